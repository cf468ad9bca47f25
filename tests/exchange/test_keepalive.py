"""Signs of life while the client waits."""

import json

import pytest

from tests.support.asking import chunks_for, play, runs
from tests.support.cases import CASES, LEAK
from tests.support.reading import events_in, read
from tests.support.replies import body_for, stream_for
from tests.support.wire import start

DEAD = CASES["value-never-closed-on-stop"]


def essence(seen):
    return seen.text, seen.reasoning, seen.calls, seen.finish


@pytest.mark.parametrize("name", ["v4-parallel-calls", "cut-inside-value", "native-near-twin", "healthy-native-call"])
def test_an_event_can_go_at_every_point_and_changes_no_other(any_protocol, name):
    case = CASES[name] | {"reasoning": "Hm."}
    exchange, events = start(case, any_protocol), stream_for(case, any_protocol, 7)
    own, mixed = b"", b""
    for event in events[:-1]:
        own += (sent := exchange.feed(event))
        alive = exchange.keep_alive()
        assert json.loads(alive) if any_protocol == "ollama" else list(events_in(alive))
        mixed += sent + alive
    end = exchange.feed(events[-1]) + exchange.close()
    assert own + end == play([case], any_protocol, 7, can_ask=False).sent
    assert essence(read(mixed + end, any_protocol)) == essence(read(own + end, any_protocol))
    assert exchange.keep_alive() == b""


@pytest.mark.parametrize("size", [0, 5])
def test_bytes_flow_during_a_later_attempt(any_protocol, size):
    exchange = start(DEAD, any_protocol, {"stream": bool(size)}, can_ask=True)
    sent = b"".join(map(exchange.feed, chunks_for(DEAD, any_protocol, size))) + exchange.close()
    exchange.request_body()
    for chunk in chunks_for(runs("ls"), any_protocol, size):
        sent += (alive := exchange.keep_alive()) + exchange.feed(chunk)
        assert alive
    assert read(sent + exchange.close(), any_protocol).calls[0]["arguments"] == {"command": "ls"}


def test_an_unstreamed_first_reply_gets_only_upstreams_own_blank_lines(protocol):
    exchange = start(LEAK, protocol, {"stream": False})
    exchange.start(200, {})
    assert (exchange.keep_alive(), exchange.feed(b"\n"), exchange.keep_alive()) == (b"", b"\n", b"")
    assert exchange.feed(body_for(LEAK, protocol)) + exchange.keep_alive() == b""


def test_a_stream_with_no_event_yet_gets_a_comment(protocol):
    pump = start(LEAK, protocol)
    pump.start(200, {})
    assert pump.keep_alive().startswith(b":")
