import itertools

import pytest

from dsml_lift.wire import pump as pump_module
from tests.support.cases import CASES, LEAK
from tests.support.inprocess import pump, start
from tests.support.reading import events_in, read
from tests.support.replies import stream_for


@pytest.fixture(autouse=True)
def slow_upstream(monkeypatch):
    monkeypatch.setattr(pump_module, "monotonic", itertools.count(1).__next__)


@pytest.mark.parametrize(
    "name", ["v4-parallel-calls", "cut-inside-value", "native-near-twin", "native-arguments-wrapper"]
)
def test_the_client_gets_events_while_text_is_held_and_the_result_is_the_same(protocol, name):
    case, events = CASES[name], stream_for(CASES[name], protocol, 2)
    reply = start(case, protocol)
    sent = [reply.feed(event) for event in events]
    silences = [
        len(list(run)) for has_event, run in itertools.groupby(any(events_in(each)) for each in sent) if not has_event
    ]
    assert 0 < max(silences) <= 4
    seen, quiet = read(b"".join(sent), protocol), read(pump(start(case, protocol, keepalive="0"), events), protocol)
    assert (seen.text, seen.calls, seen.finish) == (quiet.text, quiet.calls, quiet.finish)


def test_upstreams_comments_become_events_while_text_is_held(protocol):
    reply = start(LEAK, protocol)
    for event in stream_for(LEAK, protocol)[:15]:
        reply.feed(event)
    assert list(events_in(b"".join(reply.feed(b": keep-alive\n\n") for _ in range(4))))


def test_a_clean_reply_gets_none(protocol):
    events = [part for event in stream_for(CASES["healthy-native-call"], protocol, 40) for part in (event, b": hm\n\n")]
    assert pump(start(LEAK, protocol), events) == b"".join(events)
