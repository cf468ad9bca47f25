"""A clean turn has no record, so a filter for broken turns does not save its prompt."""

import threading

import pytest

from tests.support.cases import LEAK, PATHS, request_for, turn
from tests.support.proxy import ask, mitmdump, read_until, saved_flows, sending, wait_until
from tests.support.replies import stream_for
from tests.support.upstream import Answer, Silence, answer_for


@pytest.mark.parametrize("ending", ["whole", "shutdown"])
def test_not_even_after_keep_alive_events(upstream, tmp_path, protocol, ending):
    resume, file = threading.Event(), tmp_path / "out"
    *start, last = stream_for(turn("Hello there."), protocol)
    answer = Answer([*start[:4], resume.wait, *start[4:], last, *[Silence()] * (ending == "shutdown")])
    options = {"dsml_keepalive": 0.05, "save_stream_filter": "~meta dsml_outcome"}
    with mitmdump(upstream.url, "-w", file, **options) as proxy:
        ask(proxy, upstream, LEAK, protocol, answer_for(LEAK, protocol))
        with sending(proxy.url + upstream.serve(answer) + PATHS[protocol], request_for(LEAK, protocol)) as reply:
            for _ in range(6):  # Upstream has sent only four events.
                read_until(reply, b"\n\n")
            resume.set()
            read_until(reply, last)
            if ending == "whole":
                wait_until(lambda: proxy.log.count("<< ") == 2)
            proxy.process.terminate()
            proxy.process.wait(30)
    assert [flow.metadata["dsml_outcome"] for flow in saved_flows(file)] == ["lifted"]
