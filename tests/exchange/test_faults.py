"""A limit or a fault in a turn that has both markup and native calls."""

import itertools
import json
from unittest import mock

import pytest

from dsml_lift.common.faults import LimitExceeded
from tests.support.cases import block, dsml, turn
from tests.support.inprocess import run
from tests.support.reading import read
from tests.support.replies import body_for, ndjson, stream_for
from tests.support.wire import sent_by, start

MARKUP = block("bash", command="ls")
LONG = "x" * 3000
NATIVES = {
    "twin": {"name": "bash", "arguments": {"command": LONG}},
    "other": {"name": "write_file", "arguments": {"path": "a", "content": dsml("`<§x>` ") + LONG}},
}
every_turn = pytest.mark.parametrize(("prose", "native"), list(itertools.product(["", "Listing.\n\n"], NATIVES)))


def mixed(prose, native):
    call = NATIVES[native] | {"arguments": json.dumps(NATIVES[native]["arguments"], ensure_ascii=False)}
    return turn(prose + MARKUP, reasoning="Hm.", native_calls=[call], finish_reason="tool_calls")


def assert_whole_and_truly_reported(pump, sent, protocol, prose, native):
    seen, report = read(sent, protocol), pump.report()
    assert (seen.calls, seen.finish, seen.tokens) == ([NATIVES[native]], "tool_calls", 13)
    assert seen.text == prose + MARKUP
    assert (report.outcome, report.recoveries) == ("fault", [])
    assert {call.origin for call in report.calls} <= {"native"}


@every_turn
@pytest.mark.parametrize("limit", ["max_held", "max_event"])
@pytest.mark.parametrize("size", [0, 1500])
def test_past_a_limit(any_protocol, prose, native, limit, size):
    case = mixed(prose, native)
    chunks = stream_for(case, any_protocol, size) if size else [body_for(case, any_protocol)]
    sent = sent_by(pump := start(case, any_protocol, **{limit: "1kB"}, native_calls="hold"), chunks)
    assert f"dsml_{limit}" in pump.report().fault
    assert_whole_and_truly_reported(pump, sent, any_protocol, prose, native)
    assert sent == b"".join(chunks)


@every_turn
def test_past_a_limit_after_keep_alive_events(any_protocol, prose, native):
    case = mixed(prose, native)
    pump = start(case, any_protocol, max_held="1kB", native_calls="hold")
    sent = b"".join(pump.feed(event) + pump.keep_alive() for event in stream_for(case, any_protocol, 16))
    assert_whole_and_truly_reported(pump, sent, any_protocol, prose, native)


@every_turn
def test_stopped_at_every_point(any_protocol, prose, native):
    case = mixed(prose, native)
    events = stream_for(case, any_protocol, itertools.chain([50] * 5, itertools.repeat(900)).__next__)
    for place in range(1, len(events)):
        pump = start(case, any_protocol, max_record=len(b"".join(events[:place])))
        sent = sent_by(pump, events)
        assert "dsml_max_record" in pump.report().fault
        seen = read(sent, any_protocol)
        assert seen.calls == [NATIVES[native]]
        assert not any(call.origin != "native" for call in pump.report().calls)
        assert MARKUP in seen.text


@every_turn
def test_upstream_fails_at_every_point(any_protocol, prose, native):
    case = mixed(prose, native)
    events = stream_for(case, any_protocol, itertools.chain([50] * 5, itertools.repeat(900)).__next__)
    failure = ndjson({"error": "no memory"}) if any_protocol == "ollama" else b'error: {"message": "no memory"}\n\n'
    for place in range(1, len(events)):
        pump = start(case, any_protocol)
        sent = b"".join(map(pump.feed, [*events[:place], failure]))
        assert sent.endswith(failure)
        sent = sent.removesuffix(failure) + sent_by(pump, events[place:])
        assert read(sent, any_protocol).calls == [NATIVES[native]]
        assert {call.origin for call in pump.report().calls} <= {"native"}
        assert {each.ending for each in pump.report().turns} <= {"failed"}


@every_turn
def test_past_a_limit_before_any_change(any_protocol, prose, native):
    case = mixed(prose, native)
    events = stream_for(case, any_protocol, 100)
    assert sent_by(pump := start(case, any_protocol, max_request="100"), events) == b"".join(events)
    assert "dsml_max_request" in pump.report().fault


@pytest.mark.parametrize("size", [0, 50, 20_000])
@pytest.mark.parametrize("words", ["plain words ", "a < b "])
@pytest.mark.parametrize("part", ["content", "reasoning"])
def test_past_the_limit_on_prose_the_reply_is_unchanged(any_protocol, part, words, size):
    case = turn("", reasoning="") | {part: words * 5000}
    case["content"] += "\n" + MARKUP
    events = stream_for(case, any_protocol, size) if size else [body_for(case, any_protocol)]
    assert read(sent_by(start(case, any_protocol, max_prose="61kB"), events), any_protocol).calls
    pump = start(case, any_protocol, max_prose="29kB")
    assert sent_by(pump, events) == b"".join(events)
    assert "dsml_max_prose=29000" in pump.report().fault


def test_endless_prose_is_not_gathered_past_the_limit(any_protocol):
    case = turn("plain words " * 50_000)
    events = stream_for(case, any_protocol, 1000)
    pump = start(case, any_protocol, max_prose="10kB")
    assert b"".join(map(pump.feed, events[:400])) == b"".join(events[:400])
    assert isinstance(pump.fault, LimitExceeded)


def test_past_the_limit_on_nesting_the_call_is_refused(any_protocol):
    case = turn(block("bash", command=block("bash", command=MARKUP)))
    events = stream_for(case, any_protocol, 100)
    pump = start(case, any_protocol, max_nesting="2")
    assert sent_by(pump, events) == b"".join(events)
    report = pump.report()
    assert (report.outcome, report.attempts[0].problem) == ("unrecovered", "lost-call")
    assert "dsml_max_nesting=2" in report.unrecovered[0].detail


@pytest.mark.parametrize("between", ["", "\n...\n"], ids=["tags", "blocks"])
def test_a_flood_of_markup_is_refused_whole(monkeypatch, any_protocol, between):
    monkeypatch.setattr("dsml_lift.markup.one_block.block.MOST_TAGS", 30)
    monkeypatch.setattr("dsml_lift.markup.whole_text.reader.MOST_TAGS", 30)
    monkeypatch.setattr("dsml_lift.markup.whole_text.reader._MOST_BLOCKS", 3)
    calls = [block("bash", command=f"echo {number}") for number in range(6)]
    most = 3 if between else 5
    assert len(run(turn(between.join(calls[:most])), any_protocol)[0].calls) == most

    case = turn(between.join(calls[: most + 1]))
    events = stream_for(case, any_protocol, 100)
    pump = start(case, any_protocol)
    assert sent_by(pump, events) == b"".join(events)
    report = pump.report()
    assert (report.outcome, report.attempts[0].problem) == ("unrecovered", "lost-call")
    assert report.unrecovered[0].detail == "the turn has more than 30 tags or 3 blocks"


@every_turn
def test_a_fault_of_ours_at_the_finish(any_protocol, prose, native):
    case = mixed(prose, native)
    with mock.patch("dsml_lift.exchange.attempt.judge", side_effect=RuntimeError("broken")):
        sent = sent_by(pump := start(case, any_protocol), stream_for(case, any_protocol, 16))
    assert_whole_and_truly_reported(pump, sent, any_protocol, prose, native)


def test_a_verdict_that_could_not_be_written_is_not_reported(any_protocol):
    case = turn(MARKUP)
    events = stream_for(case, any_protocol)
    with mock.patch("dsml_lift.wire.numbering.Numbering.added", side_effect=RuntimeError("broken")):
        sent = sent_by(pump := start(case, any_protocol), events)
    assert (pump.report().calls, pump.outcome) == ([], "fault")
    assert sent == b"".join(events)


@pytest.mark.parametrize("size", [0, 16])
def test_a_failed_turn_with_a_twin_is_unchanged(any_protocol, size):
    case = mixed("", "twin") | {"finish_reason": "content_filter"}
    chunks = stream_for(case, any_protocol, size) if size else [body_for(case, any_protocol)]
    assert sent_by(pump := start(case, any_protocol), chunks) == b"".join(chunks)
    assert pump.report().turns[0].text == MARKUP


def test_an_assistant_prefix_counts_as_prose():
    case = turn(block("bash", command="ls"), history=[{"role": "assistant", "content": "word " * 100}])
    reply = start(case, "chat", max_prose=400)
    events = stream_for(case, "chat")
    assert b"".join(map(reply.feed, events)) + reply.close() == b"".join(events)
    assert reply.report().causes == ["limit"]
