"""The fast path against the full one, on events that only look like their neighbours."""

import random

import pytest

from dsml_lift.wire import reply as reply_module
from tests.support.cases import PROTOCOLS, block, turn
from tests.support.inprocess import pump, start
from tests.support.replies import stream_for

_TEXT = 'Compare a < b in `Vec<T>`, then 先看 "it" 😀 \\ twice.\n```\n<x>\n```\n' * 2
_NATIVE = {"name": "write_file", "arguments": '{"path": "a", "content": "if a < b:\\n  say(\\"x\\") 先 <｜ and so on"}'}
_CASES = [
    turn(_TEXT + block("bash", command="ls -la src"), reasoning=_TEXT),
    turn(_TEXT, native_calls=[_NATIVE], finish_reason="tool_calls"),
]
_INSERTS = [
    *(
        b'"',
        b"\\",
        b"\\u003c",
        b"\\u003C",
        b"\\u0060",
        b"\\ud83d",
        b"\\ude00",
        b"\\u12",
        b"\\x",
        b"\n",
        b"\n\n",
        b"\x01",
    ),
    *(b"\xff", b"\xe5\x85", b"\x88", b"\xed\xa0\x80", b"<", b"`", b"0", b"7", b"-", b'","x":"', b'"},"x":{"y":"'),
]


def outcome(case, protocol, events, shortcuts):
    reply = start(case, protocol, shortcuts)
    return [*map(reply.feed, events), reply.close()], reply.report()


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_both_paths_send_the_same_bytes_at_the_same_time(protocol):
    rng = random.Random(protocol)
    for _ in range(300):
        case = rng.choice(_CASES)
        events = stream_for(case, protocol, lambda: rng.randint(1, 5), ascii_only=rng.random() < 0.5)
        for number in rng.sample(range(len(events)), rng.randint(0, 4)):
            event = events[number]
            # Near a quote, or after a colon: where the text and the counter are.
            place = rng.choice([n + rng.randint(0, 1) for n, byte in enumerate(event) if byte in b'":'][-14:])
            events[number] = event[:place] + rng.choice(_INSERTS) + event[place:]
        assert outcome(case, protocol, events, True) == outcome(case, protocol, events, False)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_few_events_of_a_long_reply_are_parsed(protocol, monkeypatch):
    parsed, read_object = [], reply_module.read_object
    monkeypatch.setattr(reply_module, "read_object", lambda data: parsed.append(data) or read_object(data))
    events = stream_for(turn(_TEXT * 30), protocol, 4)
    assert pump(start(_CASES[0], protocol), events) == b"".join(events)
    assert len(parsed) < 20 < 900 < len(events)
