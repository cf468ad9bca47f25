"""How upstream ends a turn, and how we end one with an error."""

import json

import pytest

from tests.support.cases import CASES, LEAK, LS, block, turn
from tests.support.reading import read
from tests.support.replies import DONE, body_for, chat_chunk, events_for, framed, ndjson, sse, stream_for
from tests.support.wire import sent_by, start

DEAD = CASES["value-never-closed-on-stop"]
THOUGHT = turn(reasoning="Hm.\n" + block("bash", command="ls"))
FAILURES = {
    "error line": b'error: {"code": 500, "message": "no memory"}\n\n',
    "error event": b'event: error\ndata: {"message": "no memory"}\n\n',
    "error event in words": b"event: error\r\ndata: no memory\r\n\r\n",
    "error key": sse({"error": {"message": "no memory"}}),
    "error type": b'data: {"type": "error", "message": "no memory"}\n\n',
    "error object": sse({"object": "error", "message": "no memory"}),
    "bare error": b'{"error": "no memory"}\n\n',
}


def assert_unchanged(case, protocol, events, ending):
    pump = start(case, protocol)
    assert sent_by(pump, events) == b"".join(events)
    report = pump.report()
    assert ({each.ending for each in report.turns} | {ending}, report.calls, report.fault) == ({ending}, [], "")
    return report


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.parametrize("case", [LEAK, THOUGHT], ids=["text", "reasoning"])
def test_nothing_is_lifted_wherever_a_failure_stands(protocol, failure, case):
    events = stream_for(case, protocol, 16)
    for place in range(1, len(events)):
        assert_unchanged(case, protocol, [*events[:place], FAILURES[failure], *events[place:]], "failed")


def test_ollamas_error_line():
    lines = stream_for(LEAK, "ollama", 16)
    for place in range(1, len(lines)):
        for rest in (lines[place:], []):
            assert_unchanged(LEAK, "ollama", [*lines[:place], ndjson({"error": "no memory"}), *rest], "failed")


def test_an_error_reaches_the_client_at_once(protocol):
    events = stream_for(LEAK, protocol, 16)
    for place in range(1, len(events)):
        pump, parts = start(LEAK, protocol), [*events[:place], FAILURES["error line"]]
        assert b"".join(map(pump.feed, parts)) == b"".join(parts)


def test_a_leak_before_a_failure_is_reported(protocol):
    events = [*stream_for(LEAK, protocol)[:-4], FAILURES["error line"]]
    assert assert_unchanged(LEAK, protocol, events, "failed").outcome == "unrecovered"


@pytest.mark.parametrize(
    ("later", "ending"), [("error", "failed"), ("content_filter", "filtered"), ("refusal", "filtered")]
)
def test_a_later_failing_reason_takes_the_finish_back(later, ending):
    *events, done = stream_for(LEAK, "chat")
    assert_unchanged(LEAK, "chat", [*events, sse(chat_chunk({}, later)), done], ending)
    *events, stop = stream_for(LEAK, "messages")
    again = sse({"type": "message_delta", "delta": {"stop_reason": later}})
    assert_unchanged(LEAK, "messages", [*events, again, stop], ending)


def test_the_worst_reason_counts():
    for reasons in (["stop", "length"], ["length", "stop"]):
        events = [chat_chunk({"content": LEAK["content"]}), *(chat_chunk({}, reason) for reason in reasons)]
        sent_by(pump := start(LEAK, "chat"), map(sse, events))
        assert pump.report().turns[0].ending == "length"


def test_an_error_on_the_choice():
    last = chat_chunk({}, "stop")
    last["choices"][0]["error"] = {"code": 502}
    assert_unchanged(LEAK, "chat", [*stream_for(LEAK, "chat")[:-2], sse(last), DONE], "failed")


def test_only_the_finish_of_a_clean_reply_waits_and_only_for_the_last_event(any_protocol):
    pump, events = start(LEAK, any_protocol), stream_for(turn("Hello.", reasoning="Hm."), any_protocol)
    assert b"".join(map(pump.feed, events[:-2])) == b"".join(events[:-2])
    assert b"".join(map(pump.feed, events[-2:])) == b"".join(events[-2:])


@pytest.mark.parametrize("protocol", ["chat", "messages"])
def test_a_finish_stands_at_the_end_of_the_body_but_not_if_it_broke(protocol):
    events = stream_for(LEAK, protocol)[:-1]
    assert read(sent_by(start(LEAK, protocol), events), protocol).calls == [LS]
    pump = start(LEAK, protocol)
    assert b"".join(map(pump.feed, events)) + pump.close(broken=True) == b"".join(events)
    assert (pump.outcome, pump.report().turns[0].ending) == ("unrecovered", "dropped")


@pytest.mark.parametrize(
    ("finish", "ending"), [("stop", "stop"), ("length", "length"), ("content_filter", "filtered"), (None, "dropped")]
)
def test_the_report_has_the_true_ending(any_protocol, finish, ending):
    case = LEAK | {"finish_reason": finish or "stop"}
    events = stream_for(case, any_protocol)
    for chunks in [events, [body_for(case, any_protocol)]] if finish else [events[:20]]:
        sent_by(pump := start(case, any_protocol), chunks)
        assert pump.report().turns[0].ending == ending


@pytest.mark.parametrize("protocol", ["chat", "messages", "ollama"])
@pytest.mark.parametrize("reason", ["STOP", "stop_sequence", "tool_use", "max_tokens", "MAX_TOKENS", "end_turn"])
def test_other_words_for_a_finish(protocol, reason):
    usual = b'"end_turn"' if protocol == "messages" else b'"stop"'
    for reply in (b"".join(stream_for(LEAK, protocol)), body_for(LEAK, protocol)):
        sent = sent_by(start(LEAK, protocol), [reply.replace(usual, json.dumps(reason).encode())])
        assert read(sent, protocol).calls == [LS]
        assert (f'"{reason}"'.encode() in sent) or reason.lower() != "max_tokens"


@pytest.mark.parametrize(
    ("limit", "ending"), [(13, "length"), (12, "length"), (14, "stop"), (-1, "stop"), ("", "stop")]
)
def test_a_completed_response_that_spent_all_its_tokens_was_cut_off(limit, ending):
    """Only a model that stopped by itself gets a broken closer repaired. Every reply here has used 13 tokens."""
    unclosed = turn(LEAK["content"].rpartition("oke>")[0])
    for case, calls in ((unclosed, [LS] * (ending == "stop")), (LEAK, [LS])):
        for chunks in (stream_for(case, "responses"), [body_for(case, "responses")]):
            pump = start(case, "responses", {"max_output_tokens": limit})
            assert read(sent_by(pump, chunks), "responses").calls == calls
            assert pump.report().turns[0].ending == ending


def test_a_dead_turn_ends_in_the_protocols_error(any_protocol):
    *events, last = stream_for(DEAD, any_protocol)
    seen = read(sent_by(start(DEAD, any_protocol, dead_turn="error"), [*events, last, last]), any_protocol)
    assert (seen.text, seen.finish or None) == (DEAD["content"], None)
    assert "could not be recovered" in seen.error
    pump = start(DEAD, any_protocol, dead_turn="error")
    assert "could not be recovered" in read(sent_by(pump, [body_for(DEAD, any_protocol)]), any_protocol).error
    assert pump.is_error


def test_text_on_ollamas_last_line_comes_before_the_error():
    *lines, last = events_for(DEAD, "ollama")
    last["message"]["content"] = "!"
    seen = read(sent_by(start(DEAD, "ollama", dead_turn="error"), framed([*lines, last], "ollama")), "ollama")
    assert seen.text == DEAD["content"] + "!"
    assert seen.error


@pytest.mark.parametrize("reason", ["end", "END", "eos", "COMPLETE", "tool_call", "tool-calls", "normal"])
def test_other_words_for_a_finished_turn(reason):
    events = [chat_chunk({"content": LEAK["content"]}), chat_chunk({}, reason)]
    assert read(sent_by(start(LEAK, "chat"), map(sse, events)), "chat").calls == [LS]
