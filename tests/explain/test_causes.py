"""The explanation of a turn: what happened, where, why and what to do."""

import json
import re

import pytest

from dsml_lift.common.report_names import Problem, Reason, Recovery
from dsml_lift.explain.delivery import agent_got
from dsml_lift.explain.describe import describe, summary
from dsml_lift.explain.explanation import diagnosis, happened, problems
from dsml_lift.explain.glossary import OUTCOMES, PROBLEMS, REASONS, RECOVERIES
from dsml_lift.turn import causes
from dsml_lift.turn.report import Outcome
from tests.support.cases import CASES, LEAK, LS, block, dsml, protocols_of, tool, turn
from tests.support.inprocess import run, start
from tests.support.replies import body_for, sse, stream_for

CUT = turn(LEAK["content"].partition("s</")[0])
CALLED = {"role": "assistant", "tool_calls": [{"function": {"name": "a"}}]}


def after(*assistant_texts):
    history = [{"role": "assistant", "content": text} for text in assistant_texts]
    return LEAK | {"history": [*history, {"role": "user", "content": "Go on."}]}


def shown(reply):
    """With the line breaks of its sentences undone."""
    return " ".join(describe(reply.report(), reply.request).split())


def finished(case, protocol="chat", chunks=None, **options):
    reply = start(case, protocol, **options)
    for chunk in stream_for(case, protocol) if chunks is None else chunks:
        reply.feed(chunk)
    reply.close()
    return reply


@pytest.mark.parametrize(
    ("names", "sentences"),
    [(Recovery, RECOVERIES), (Reason, REASONS), (Problem, PROBLEMS), (Outcome.__args__, OUTCOMES)],
)
def test_every_name_has_its_sentence(names, sentences):
    assert set(sentences) == set(names)
    assert all(re.fullmatch(r"\S+ .{15,}\.", sentence) for sentence in sentences.values())


def test_every_case_that_is_not_clean_has_a_place_a_cause_and_a_step():
    for case in CASES.values():
        reply = finished(case, protocols_of(case)[0], [body_for(case, protocols_of(case)[0])])
        report = reply.report()
        assert bool(report.causes) == (report.outcome != "clean"), case["id"]
        assert all(all(diagnosis(cause, report)) for cause in report.causes)
        if report.outcome != "clean" and report.turns[0].markup:
            assert re.search(r"^ +\^+$", describe(report, reply.request), re.M), case["id"]


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (LEAK, ["server-parser"]),
        (turn(block("Bash", cmd="ls")), ["server-parser"]),
        (turn("Hello."), []),
        (CUT, ["model-damage"]),
        (CASES["live-garbled-wrapper"], ["model-damage"]),
        (CUT | {"finish_reason": "length"}, ["token-limit"]),
        (CUT | {"finish_reason": "content_filter"}, ["content-filter"]),
        (LEAK | {"finish_reason": "content_filter"}, ["content-filter"]),
        (LEAK | {"tool_choice": "none"}, ["tool-choice-none"]),
        (LEAK | {"tool_choice": {"type": "function", "function": {"name": "read_file"}}}, ["tool-choice-other"]),
        (LEAK | {"tools": None}, ["no-tools"]),
        (LEAK | {"tools": [tool("bash")]}, ["flattened-tool"]),
        (turn(block("deploy", to="prod")), ["unoffered-tool"]),
        (LEAK | {"user": LEAK["content"]}, ["echoed-input"]),
        (after(CUT["content"]), ["history-imitation"]),
        (after(f"```\n{LEAK['content']}\n```"), ["server-parser"]),
        (turn(reasoning=LEAK["content"]), ["call-in-reasoning"]),
        (CASES["native-empty-arguments-content-has-them"], ["partial-parse"]),
    ],
)
def test_the_cause_is_the_same_in_every_protocol(case, expected, protocol):
    assert run(case, protocol, 4)[1].causes == run(case, protocol)[1].causes == expected


def test_calls_in_the_history_of_a_request_with_no_tools():
    assert run(LEAK | {"tools": None, "history": [CALLED]})[1].causes == ["history-without-tools"]


def test_a_dropped_connection_an_error_and_a_limit_are_not_the_models_fault(protocol):
    half = stream_for(LEAK, protocol)[:20]
    error = sse({"type": "error", "error": {"message": "overloaded"}})
    assert finished(LEAK, protocol, half).report().causes == ["dropped-connection"]
    assert finished(LEAK, protocol, [*half, error]).report().causes == ["upstream-error"]
    assert finished(LEAK, protocol, [*half, b"data: {oops\n\n"]).report().causes == ["unreadable-reply"]
    assert finished(LEAK, protocol, max_held="20").report().causes == ["limit"]


def test_a_turn_cut_off_by_the_token_limit_is_not_blamed_on_the_server():
    text = shown(finished(turn(LEAK["content"] + CUT["content"], finish_reason="length")))
    assert "Raise the limit on output tokens" in text
    assert "Update the server" not in text


def test_the_offending_tag_is_marked_in_its_line():
    reply = finished(CUT)
    lines = describe(reply.report(), reply.request).split("\n")
    carets = next(number for number, line in enumerate(lines) if line.strip().startswith("^"))
    tag = dsml('<§parameter name="command" string="true">')
    assert lines[carets - 1].strip() == tag + "l"
    # Each of the marker's two bars is two columns wide.
    assert lines[carets] == " " * lines[carets - 1].index("<") + "^" * (len(tag) + 2)


def test_a_native_call_that_runs_on_is_marked_in_its_value_and_is_not_called_text():
    value = dsml('a = 1\nb = 2</think>Done.<§tool_calls>\n<§invoke name="bash">')
    native = {"name": "write_file", "arguments": json.dumps({"path": "a.py", "content": value})}
    report = run(turn(native_calls=[native], finish_reason="tool_calls"), native_calls="live")[1]
    _, where = problems(report)[0]
    assert (where.line[: where.start], where.line[where.start : where.end]) == (
        "b = 2</think>Done.",
        dsml("<§tool_calls>"),
    )
    assert next(happened(report)).startswith("The server made a real call")
    assert (report.causes[0], "check what it wrote" in diagnosis("run-on", report).step) == ("run-on", True)
    kept_back = report.turns[0].model_copy(update={"calls": [report.calls[0].model_copy(update={"withheld": True})]})
    report = report.model_copy(update={"turns": [kept_back], "delivery": "sent"})
    assert "it did not run" in diagnosis("run-on", report).step
    assert agent_got(report) == "No text, no call that can run and 1 that can't."


@pytest.mark.parametrize("delivery", ["", "offline", "broken", "sent"])
def test_sent_is_said_only_of_what_the_agent_got(delivery):
    for case, options in ((LEAK, {}), (CUT, {"dead_turn": "error"})):
        reply = finished(case, **options)
        text = describe(reply.report().model_copy(update={"delivery": delivery}), reply.request)
        assert bool(re.search(r"\bsent\b", text)) == (delivery == "sent" and case is LEAK)


def test_the_log_line_advises_only_where_the_user_has_to_act():
    assert summary(run(LEAK)[1]) == "dsml: lifted bash"
    assert "Likely cause: token-limit. Raise" in summary(run(CUT | {"finish_reason": "length"})[1])


@pytest.mark.parametrize("size", [0, 4])
def test_open_invokes_in_the_history_do_not_cancel_a_lift(protocol, size):
    seen, report = run(after(dsml('<§invoke name="bash">\n') * 70), protocol, size)
    assert [{"name": call["name"], "arguments": call["arguments"]} for call in seen.calls] == [LS]
    assert (report.outcome, report.causes) == ("lifted", ["history-imitation"])


def test_a_diagnosis_that_fails_changes_no_result(monkeypatch):
    expected = run(after("It writes `<invoke>`."))
    monkeypatch.setattr(causes, "holds_leak", lambda *_: 1 / 0)
    assert run(after("It writes `<invoke>`.")) == expected


@pytest.mark.parametrize("texts", [["<invoke>" * 600_000], ["<invoke>" * 30] * 20_000], ids=len)
def test_diagnosis_reads_little_of_a_5_MB_history(monkeypatch, texts):
    read = []
    monkeypatch.setattr(causes, "holds_leak", lambda text, _: read.append(text))
    assert run(after(*texts))[1].causes == ["server-parser"]
    assert 0 < sum(map(len, read)) <= 50_000


def test_a_leak_is_found_at_the_end_of_a_long_message_and_behind_much_prose():
    assert run(after("<b>a</b>\n" * 50_000 + LEAK["content"], *["Done. " * 1000] * 100))[1].causes == [
        "history-imitation"
    ]
