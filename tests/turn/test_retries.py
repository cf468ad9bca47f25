"""dsml_dead_turn=auto. tests/agents shows that the real agents do what these tests assume."""

import json

import pytest

from dsml_lift.turn.agents import agent_of
from dsml_lift.turn.attempts import MOST_REQUESTS, SECONDS_KEPT, Attempts
from dsml_lift.turn.retry import CURABLE
from dsml_lift.wire.pump import Pump
from tests.support.cases import CASES, LEAK, block, dsml, request_for, turn
from tests.support.inprocess import pump, run, start
from tests.support.replies import stream_for

CODEX, OPENCODE = "codex_exec/0.177.3 (Debian 12.0.0; x86_64)", "opencode/1.19.5 ai-sdk/provider-utils/4.0.23"
PI, CLAUDE = "pi/1.10.0 (linux; node/v22.22.3; x64)", "claude-cli/2.1.358 (external, cli)"
DEAD = turn('On it.\n\n<§tool_calls>\n<§invoke name="bash">\n<§parameter name="command" string="true">rm')
NEXT_TURN = '\n\n<§tool_calls>\n<§invoke name="bash">'


def is_retried(case, protocol="chat", size=4, user_agent=PI, **options):
    return run(case, protocol, size, user_agent=user_agent, **options)[0].error is not None


def writes(*contents):
    arguments = (json.dumps({"path": "a", "content": dsml(each)}, ensure_ascii=False) for each in contents)
    calls = [{"name": "write_file", "arguments": each} for each in arguments]
    return turn("Writing.", native_calls=calls, finish_reason="tool_calls")


@pytest.mark.parametrize("size", [0, 4])
@pytest.mark.parametrize("user_agent", [CODEX, "codex-tui/0.177.3 (x)", OPENCODE, PI, CLAUDE])
def test_three_errors_and_then_the_text(protocol, size, user_agent):
    results = [run(DEAD, protocol, size, user_agent=user_agent) for _ in range(4)]
    said = "server error: dsml-lift: the model wrote a tool call that stops before its end."
    assert [seen.error for seen, _ in results] == [said, said, said, None]
    assert [report.turns[0].attempt for _, report in results] == [1, 2, 3, 4]
    seen, report = results[-1]
    assert (seen, report.gave_up, report.outcome) == (run(DEAD, protocol, size)[0], True, "unrecovered")


@pytest.mark.parametrize("user_agent", ["", "OpenAI/Python 2.54", "pip/25.1", "my-pi/1", "codexy/1", "x opencode/1"])
def test_other_programs_are_not_retried(user_agent):
    assert not is_retried(DEAD, user_agent=user_agent)


def test_explicit_values_ignore_the_agent_and_the_count(protocol):
    for value in ("pass", "error"):
        chunks = stream_for(DEAD, protocol)
        sent = {pump(start(DEAD, protocol, user_agent=each, dead_turn=value), chunks) for each in ["", *[PI] * 5]}
        assert len(sent) == 1


@pytest.mark.parametrize(
    "case",
    [
        DEAD | {"finish_reason": "length"},
        DEAD | {"finish_reason": "content_filter"},
        DEAD | {"tool_choice": "none"},
        DEAD | {"user": f"Why does this fail?\n{DEAD['content']}"},
        LEAK | {"tool_choice": "none"},
        LEAK | {"tool_choice": {"type": "function", "function": {"name": "read_file"}}},
        LEAK | {"user": LEAK["content"]},
        CASES["backtick-fence"],
        CASES["narration-mentions-opener"],
        CASES["first-call-closed-second-cut"],
        DEAD | {"native_calls": [{"name": "read_file", "arguments": '{"path": "a"}'}]},
    ],
)
def test_what_a_retry_cannot_or_must_not_fix(protocol, case):
    assert run(case, protocol, 4, user_agent=PI)[0] == run(case, protocol, 4)[0]


def test_a_call_that_the_user_wants_as_text_is_not_retried():
    assert not is_retried(turn(block("deploy", target="x")), unoffered="text")


def test_each_message_is_one_sentence():
    assert all(each.endswith(".") and each.count(".") == 1 for each in CURABLE.values())


@pytest.mark.parametrize(
    "other", [{"user": "Something else."}, {"model": "deepseek-pro"}, {"tools": LEAK["tools"][:1]}]
)
def test_requests_are_counted_apart(protocol, other):
    assert all(is_retried(case, protocol) for _ in range(3) for case in (DEAD, DEAD | other))
    assert not is_retried(DEAD | other, protocol)


@pytest.mark.parametrize("end", [[DEAD, DEAD], [LEAK], [turn("Hello.")]])
def test_a_later_run_of_the_same_prompt_has_all_its_retries(end):
    for case in (DEAD, DEAD, *end):
        is_retried(case)
    assert [is_retried(DEAD) for _ in range(4)] == [True, True, True, False]


def test_a_clean_reply_does_not_parse_the_request(protocol):
    assert is_retried(DEAD, protocol)
    reply = start(case := writes("a < b"), protocol, user_agent=PI)
    assert pump(reply, chunks := stream_for(case, protocol)) == b"".join(chunks)
    assert "body" not in vars(reply.request)


def attempts_at(protocol, user_agent, *bodies):
    attempts, agent = Attempts(), agent_of(user_agent)
    return [attempts.fail(Pump(protocol, body).request, agent) for body in bodies]


def test_codex_sends_back_what_it_got_of_an_attempt():
    first = request_for(DEAD, "responses") | {"prompt_cache_key": "a"}
    kept = [{"type": "reasoning", "id": "r", "summary": []}, {"type": "message", "role": "assistant", "content": "x"}]
    result = {"type": "function_call_output", "call_id": "c", "output": ""}
    others = [first | {"input": first["input"] + more} for more in (kept, kept * 2, [result])]
    assert attempts_at("responses", CODEX, first, *others, first | {"prompt_cache_key": "b"}) == [1, 2, 3, 1, 1]


def test_claude_code_stops_streaming_and_adds_reminders():
    first = request_for(DEAD, "messages")
    reminder = {"type": "text", "text": "<system-reminder>\nYour response was cut off.\n</system-reminder>"}
    parts = [{"type": "text", "text": "Go on.\n"}, reminder | {"cache_control": {"type": "ephemeral", "ttl": "1h"}}]
    later = [{"role": "assistant", "content": "On it."}, {"role": "user", "content": [reminder]}]
    changes = {"stream": False, "max_tokens": 9}, {"messages": [{"role": "user", "content": parts}]}
    bodies = [first, *(first | each for each in changes), first | {"messages": first["messages"] + later}]
    assert attempts_at("messages", CLAUDE, *bodies) == [1, 2, 3, 4]


def test_the_count_is_bounded_in_size_and_age():
    now = [0]
    attempts = Attempts(lambda: now[0])

    def fail(number):
        return attempts.fail(start(turn(user=str(number))).request, agent_of(PI))

    assert {fail(number) for number in range(MOST_REQUESTS + 1)} == {1}
    assert (fail(1), fail(0)) == (2, 1)
    now[0] += SECONDS_KEPT
    assert fail(0) == 2
    now[0] += 1
    assert (fail(1), fail(0)) == (1, 3)


@pytest.mark.parametrize("size", [0, 1, 7, 999])
@pytest.mark.parametrize("token", ["</think>", "<｜end▁of▁sentence｜>"])
def test_a_value_that_runs_on(protocol, size, token):
    case = writes(f"text\n{token}Now the tests.{NEXT_TURN}")
    seen, report = run(case, protocol, size)
    assert seen.calls[0]["arguments"] == json.loads(case["native_calls"][0]["arguments"])
    assert (report.outcome, report.unrecovered[0].reason, seen.error) == ("unrecovered", "run-on", None)
    assert run(case, protocol, size, user_agent=PI, dead_turn="error")[0] == seen
    for _ in range(3):
        reply = start(case, protocol, user_agent=PI)
        sent = pump(reply, stream_for(case, protocol, size or 3))
        assert b"runs on into its next turn" in sent
        assert b"invoke" not in sent
        assert reply.report().calls[0].withheld
    assert run(case, protocol, size, user_agent=PI)[0] == seen


def test_a_value_that_runs_to_the_token_limit_is_only_reported():
    seen, report = run(writes(f"</think>{NEXT_TURN}") | {"finish_reason": "length"}, size=4, user_agent=PI)
    assert (seen.error, report.unrecovered[0].reason) == (None, "run-on")


def test_opencode_gets_a_later_call_that_runs_on_cut_short(protocol):
    seen, report = run(writes("good", f"text</think>{NEXT_TURN}"), protocol, 4, user_agent=OPENCODE)
    assert (seen.error, [call.withheld for call in report.calls]) == (None, [False, True])
    assert seen.calls[1]["arguments"] == '{"path": "a", "content": "text</think>\\n'


@pytest.mark.parametrize(
    "content", ['END = "</think>"\nOPEN = "<§tool_calls>"', "After `</think>` comes `<§invoke>`.", "a</think>b"]
)
def test_quoted_tokens_are_harmless(protocol, content):
    reply = start(case := writes(content), protocol, user_agent=PI)
    assert pump(reply, chunks := stream_for(case, protocol)) == b"".join(chunks)
    assert reply.report().outcome == "clean"


def test_a_stray_marker_is_only_reported(protocol):
    seen, report = run(writes("text</§parameter>"), protocol, 4, user_agent=PI)
    assert (seen.error, len(seen.calls), report.unrecovered[0].reason) == (None, 1, "stray-marker")


def test_a_healthy_call_streams_live(protocol):
    reply = start(case := writes("x" * 400), protocol, user_agent=CODEX)
    assert b"xxxx" in b"".join(map(reply.feed, stream_for(case, protocol)[:40]))
