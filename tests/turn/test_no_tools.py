"""dsml_no_tools: markup in a reply to a request that wants only text."""

import json
import random

import pytest

from dsml_lift.request.agents import no_tools_mode
from tests.support import blind
from tests.support.cases import LEAK, LS, block, request_for, turn
from tests.support.inprocess import exchange_for, pump, run, start
from tests.support.replies import stream_for

PI, CLAUDE = "pi/1.10.0", "claude-cli/2.1.358 (external, cli)"
CALL = block("bash", command="ls")
SUMMARY = turn("The gist.\n\n" + CALL, tools=None)
COMPACT = "CRITICAL: Respond with TEXT ONLY. Do NOT call any tools.\n\nYour task is to create a detailed summary."


@pytest.mark.parametrize("size", [0, 1, 9])
@pytest.mark.parametrize("options", [{"user_agent": PI}, {"no_tools": "strip"}])
@pytest.mark.parametrize(
    "fields", [{}, {"tools": []}, {"tool_choice": "none"}, {"user": CALL}, {"content": SUMMARY["content"][:-45]}]
)
def test_a_summary_loses_its_markup(protocol, size, options, fields):
    seen, report = run(SUMMARY | fields, protocol, size, **options)
    assert (seen.text, seen.calls, seen.error, seen.finish) == ("The gist.\n\n", [], None, "stop")
    assert (report.stripped, report.outcome, report.turns[0].dialect) == (True, "cleaned", "dsml")
    assert 'name="bash"' in report.turns[0].markup[0]


def test_prose_after_the_markup_and_quoted_markup_stay():
    quoted = f"It was:\n```\n{CALL}\n```\n"
    seen, _ = run(SUMMARY | {"content": f"{CALL}\n\n{quoted}\n{CALL}\n\nThe end."}, size=5, user_agent=PI)
    assert seen.text.split() == f"{quoted} The end.".split()


def test_blind_damage_never_gives_a_call_or_costs_the_summary():
    rng = random.Random(1)
    for _ in range(300):
        markup = blind.damaged_dsml([LS], rng)
        seen, _ = run(SUMMARY | {"content": f"The gist.\n\n{markup}"}, size=20, user_agent=PI)
        assert (seen.calls, seen.error, seen.text[:9]) == ([], None, "The gist."), markup


@pytest.mark.parametrize(
    "fields", [{"content": CALL}, {"content": f"<think>Hm.</think>\n{CALL}"}, {"content": "", "reasoning": CALL}]
)
def test_only_markup_is_a_dead_turn(protocol, fields):
    case = SUMMARY | fields
    for options in ({"user_agent": PI}, {"no_tools": "strip"}):
        seen, report = run(case, protocol, 4, **options)
        assert (seen.text, seen.calls, seen.error) == (case["content"], [], None)
        assert report.unrecovered[0].reason == "no-tools"
    assert "no-tools" in run(case, protocol, 4, no_tools="strip", dead_turn="error")[0].error


@pytest.mark.parametrize("options", [{}, {"user_agent": PI, "no_tools": "call"}])
def test_call_is_what_other_programs_get(protocol, options):
    assert run(SUMMARY, protocol, 4, **options)[0].calls == [LS]


@pytest.mark.parametrize("content", [SUMMARY["content"], CALL, CALL[:-30], "Done.\n</§invoke>"])
def test_text_leaves_the_reply_alone_as_it_streams(protocol, content):
    case = turn(content, tools=None, reasoning=CALL)
    reply = start(case, protocol, user_agent=PI, no_tools="text", dead_turn="error")
    chunks = stream_for(case, protocol)
    sent = [reply.feed(chunk) for chunk in chunks]
    assert b"".join(sent) == b"".join(chunks)
    assert sent.count(b"") < 4
    assert (reply.close(), reply.report().outcome) == (b"", "clean")


@pytest.mark.parametrize("mode", ["auto", "call", "strip", "text"])
def test_a_request_with_tools_is_lifted_in_every_mode(mode):
    assert run(LEAK, user_agent=PI, no_tools=mode)[0].calls == [LS]


@pytest.mark.parametrize("content", [SUMMARY["content"], CALL])
def test_unoffered_text_keeps_its_meaning(protocol, content):
    reply = start(case := SUMMARY | {"content": content}, protocol, user_agent=PI, unoffered="text")
    assert pump(reply, chunks := stream_for(case, protocol)) == b"".join(chunks)
    assert reply.report().unrecovered[0].reason == "unoffered"


def text(words):
    return {"type": "text", "text": words}


RESULT = {"type": "tool_result", "tool_use_id": "a", "content": COMPACT}


@pytest.mark.parametrize(
    ("contents", "user_agent", "mode"),
    [
        ([COMPACT], CLAUDE, "strip"),
        ([[RESULT, text(COMPACT)]], CLAUDE, "strip"),
        ([[text(COMPACT), text("<system-reminder>Resume.</system-reminder>")]], CLAUDE, "strip"),
        ([COMPACT], PI, "call"),
        ([[RESULT]], CLAUDE, "call"),
        ([COMPACT, [RESULT]], CLAUDE, "call"),
        ([COMPACT, "Now run it."], CLAUDE, "call"),
        ([f"What does this mean? {COMPACT}"], CLAUDE, "call"),
    ],
)
def test_claude_codes_compaction_is_known_by_its_prompt(contents, user_agent, mode):
    body = request_for(LEAK, "messages") | {"messages": [{"role": "user", "content": each} for each in contents]}
    assert no_tools_mode(exchange_for("messages", body, user_agent=user_agent).request) == mode


@pytest.mark.parametrize(("source", "mode"), [("thread_title", "strip"), ("user", "call")])
def test_codexs_title_is_known_by_its_metadata(source, mode):
    metadata = {"x-codex-turn-metadata": json.dumps({"thread_source": source})}
    body = request_for(LEAK, "responses") | {"client_metadata": metadata}
    assert no_tools_mode(exchange_for("responses", body, user_agent="codex-tui/0.177.3").request) == mode


@pytest.mark.parametrize("user_agent", ["", "OpenAI/Python 2.54", "pip/25.1", "my-pi/1", "codexy/1", "x opencode/1"])
def test_other_programs_are_not_taken_for_an_agent(user_agent):
    assert run(SUMMARY, user_agent=user_agent)[0].calls == [LS]


_PROSE = "## Next\n\nThe tests pass, and the release notes are still to be written.\n\nThen tag <b>v2</b>."


@pytest.mark.parametrize("gap", ["\n", "\n\n"])
def test_prose_after_a_broken_tag_stays_wherever_the_markup_stops(gap):
    for end in range(len("<｜DSML｜"), len(CALL) + 1):
        seen, _ = run(SUMMARY | {"content": f"So far:\n\n{CALL[:end]}{gap}{_PROSE}"}, size=20, user_agent=PI)
        assert seen.text.startswith("So far:") and seen.text.endswith(_PROSE), CALL[:end]


def test_prose_between_damaged_calls_stays():
    rng = random.Random(2)
    for _ in range(300):
        first = CALL[: rng.randrange(len("<｜DSML｜"), len(CALL))]
        content = f"So far:\n\n{first}\n\n{_PROSE}\n\n{blind.damaged_dsml([LS], rng)}"
        assert _PROSE in run(SUMMARY | {"content": content}, user_agent=PI)[0].text, content
