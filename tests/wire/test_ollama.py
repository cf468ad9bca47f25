import json

import pytest

from tests.support.cases import CASES, LEAK, LS, options_of, protocols_of, turn
from tests.support.effort import spread
from tests.support.reading import assert_as_expected, read
from tests.support.replies import body_for, cut, events_for, framed, ndjson, ollama_line, parsed, stream_for
from tests.support.wire import sent_by, start

# Ollama's calls have an object for arguments, so they can't be cut off or hold bad JSON.
_CASES = {
    name: case
    for name, case in CASES.items()
    if "chat" in protocols_of(case)
    and not case.get("streamed_only")
    and all(isinstance(parsed(call["arguments"] or "{}"), dict) for call in case.get("native_calls", []))
}


@pytest.mark.parametrize("case", _CASES.values(), ids=_CASES)
def test_case(case):
    whole = b"".join(stream_for(case, "ollama", 16, ascii_only=True))
    replies = stream_for(case, "ollama", 3), cut(whole, 77), [body_for(case, "ollama")]
    for chunks in spread(replies, 1, case["id"]):
        sent = sent_by(pump := start(case, "ollama", **options_of(case)), chunks)
        assert_as_expected(case | {"next_request_unchecked": True}, "ollama", None, read(sent, "ollama"))
        assert not pump.fault


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\n\n"])
def test_each_clean_line_goes_out_as_it_comes(line_end):
    pump = start(LEAK, "ollama")
    for line in stream_for(turn("Plain é words, and more of them.", reasoning="Hm, so."), "ollama", 2):
        assert pump.feed(line := line.replace(b"\n", line_end)) == line
    assert (pump.close(), pump.outcome) == (b"", "clean")


@pytest.mark.parametrize("end", [b"", b"\n"])
@pytest.mark.parametrize("indent", [None, 1])
def test_an_unstreamed_reply_stays_one_object(end, indent):
    body = json.dumps(json.loads(body_for(LEAK, "ollama")), indent=indent).encode() + end
    reply = json.loads(sent_by(start(LEAK, "ollama"), cut(body, 9)))
    assert reply["message"]["tool_calls"][0]["function"] == LS | {"index": 0}


def test_text_on_the_last_line_and_no_line_end():
    last = ollama_line(2, {"content": LEAK["content"][30:]}, done=True, done_reason="stop")
    lines = [ndjson(ollama_line(1, {"content": LEAK["content"][:30]})), ndjson(last).rstrip()]
    seen = read(sent_by(start(LEAK, "ollama"), lines), "ollama")
    assert (seen.text, seen.calls) == ("Listing.\n\n", [LS])


def test_another_protocols_events_as_lines(protocol):
    lines = framed(events_for(LEAK, protocol), "ollama")
    pump = start(LEAK, protocol)
    assert pump.feed(lines[0]) == lines[0]
    events = map(json.loads, (lines[0] + sent_by(pump, lines[1:])).splitlines())
    assert read(b"".join(framed(events, protocol)), protocol).calls == [LS]
