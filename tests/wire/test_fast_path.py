"""The fast path against the full one, on events that only look like their neighbours."""

import gc
import json
import random

import pytest

from dsml_lift.common.channel import Channel
from dsml_lift.wire import reply as reply_module
from dsml_lift.wire.delta_matcher import Shape
from dsml_lift.wire.entries import Entry, Slot, Span
from tests.bench.workloads import recorded_stream
from tests.servers.scripts import ROUTES
from tests.support.cases import block, turn
from tests.support.effort import rounds
from tests.support.replies import cut, events_for, framed, sse, stream_for
from tests.support.wire import sent_by, start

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
    reply = start(case, protocol, shortcuts=shortcuts)
    return [*map(reply.feed, events), reply.close()], reply.report()


# Fields that differ from one event to the next.
_VARYING = {
    "none": lambda rng, n: {},
    "padding": lambda rng, n: {"obfuscation": "".join(rng.choices('aB3é<"', k=rng.randint(0, 9)))},
    "a clock": lambda rng, n: {"created": 1790000000 + n // 30},
    "usage": lambda rng, n: {"usage": {"prompt_tokens": 3, "completion_tokens": n, "total_tokens": n + 3}},
    "timings": lambda rng, n: {"timings": {"n": n, "ms": rng.choice([0, -1, 1e-7, rng.random()])}},
}


def varied(case, protocol, size, field, rng):
    events = events_for(case, protocol, size)
    added = (_VARYING[field](rng, n) if "usage" not in event else {} for n, event in enumerate(events))
    first, ascii_only = rng.random() < 0.5, rng.random() < 0.5
    merged = [more | event | more if first else event | more for event, more in zip(events, added, strict=True)]
    return framed(merged, protocol, ascii_only)


def test_both_paths_send_the_same_bytes_at_the_same_time(any_protocol):
    rng = random.Random(any_protocol)
    for _ in range(rounds(25, 250)):
        case = rng.choice(_CASES)
        events = varied(case, any_protocol, lambda: rng.randint(1, 5), rng.choice([*_VARYING]), rng)
        for number in rng.sample(range(len(events)), rng.randint(0, 4)):
            event = events[number]
            # Near a quote, or after a colon: where the text and the fields that vary are.
            place = rng.choice([n + rng.randint(0, 1) for n, byte in enumerate(event) if byte in b'":'][-20:])
            events[number] = event[:place] + rng.choice(_INSERTS) + event[place:]
        if rng.random() < 0.3:
            events = list(cut(b"".join(events), lambda: rng.randint(1, 3000)))
        assert outcome(case, any_protocol, events, True) == outcome(case, any_protocol, events, False)


@pytest.fixture
def count_parsed(monkeypatch):
    parsed, read_object = [], reply_module.read_object
    monkeypatch.setattr(reply_module, "read_object", lambda data: parsed.append(data) or read_object(data))

    def count(protocol, events):
        assert len(events) > 900
        assert sent_by(start(_CASES[0], protocol), events) == b"".join(events)
        return len(parsed)

    return count


@pytest.mark.parametrize("field", _VARYING)
def test_few_events_of_a_long_reply_are_parsed(any_protocol, field, count_parsed):
    assert count_parsed(any_protocol, varied(turn(_TEXT * 30), any_protocol, 4, field, random.Random(0))) < 20


def test_few_events_with_an_id_line_are_parsed(protocol, count_parsed):
    events = stream_for(turn(_TEXT * 30), protocol, 4)
    assert count_parsed(protocol, [b"id: e-%x\n%s" % each for each in enumerate(events)]) < 20


@pytest.mark.parametrize(("server", "protocol"), ROUTES)
def test_few_of_a_real_servers_events_are_parsed(server, protocol, count_parsed):
    assert count_parsed(protocol, recorded_stream(server, protocol, 1000)) < 40


@pytest.mark.parametrize("alarm", ["<", "｜", "é", "\\", '"', "/", "\n", "]", "-", "😀"])
def test_no_spelling_of_an_alarm_is_calm(alarm):
    channel, shape = Channel(), None
    channel.alarms = f"|{alarm}~"
    span = Span(Slot(channel, dict), 0, 1, ("text",))
    for text in "abcd":
        shape = Shape.of(Entry(sse({"text": text}), (span,)), shape)
    match_calm = shape.matcher().match_calm
    units = alarm.encode("utf-16-be").hex(" ", 2).split()
    spellings = {json.dumps(alarm, ensure_ascii=False)[1:-1].replace("/", each) for each in ("/", "\\/")}
    spellings |= {"".join(f"\\u{case(unit)}" for unit in units) for case in (str.lower, str.upper)}
    for spelling in spellings:
        for text in (spelling, f"先a{spelling}b"):
            assert not match_calm(f'"{text}"'.encode())
    assert match_calm('"a 先 \\u5148 \\t ｝ \\u003e"'.encode())


def test_a_long_held_value_leaves_few_objects_for_the_garbage_collector(any_protocol):
    case = turn(block("bash", command="word " * 4000))
    events, reply = stream_for(case, any_protocol, 4), start(case, any_protocol)
    gc.collect()
    before = len(gc.get_objects())
    assert b"word" not in b"".join(map(reply.feed, events[:4000]))
    gc.collect()
    assert len(gc.get_objects()) - before < 1000
