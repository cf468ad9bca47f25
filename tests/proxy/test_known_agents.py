"""What the proxy adds to the turn's rules: statuses, who is really waiting, and Codex's WebSocket."""

import gzip
import json
import threading

import pytest

from dsml_lift.proxy import record
from tests.support.cases import LEAK, PATHS, request_for, turn
from tests.support.proxy import mitmdump, offline, post, read_until, saved_flows, sending
from tests.support.replies import body_for, stream_for
from tests.support.upstream import Answer, Script, answer_for

PI = {"user-agent": "pi/1.10.0 (linux; node/v22.22.3; x64)"}
DEAD = turn(LEAK["content"][:-45])


def reply_to(proxy, upstream, protocol, answer, stream=True):
    """Its status and its decoded body."""
    url = proxy.url + upstream.serve(answer) + PATHS[protocol]
    with sending(url, request_for(DEAD, protocol, stream), PI) as response:
        data = response.read()
        return response.status, gzip.decompress(data) if "content-encoding" in response.headers else data


@pytest.fixture(scope="module")
def erring(upstream):
    with mitmdump(upstream.url, dsml_dead_turn="error") as running:
        yield running


@pytest.mark.parametrize("form", ["sized", "chunked", "compressed"])
def test_an_unstreamed_dead_turn_is_a_502_if_the_option_says_so(erring, upstream, protocol, form):
    body = body_for(DEAD, protocol)
    answer = Answer([b"\n", body], "application/json", with_length=form == "sized")
    if form == "compressed":
        answer.parts, answer.headers = [gzip.compress(body)], {"content-encoding": "gzip"}
    status, sent = reply_to(erring, upstream, protocol, script := Script(answer), stream=False)
    assert (status, len(script.requests)) == (502, 1)
    assert "dsml-lift: the model wrote" in json.loads(sent)["error"]["message"]


def test_by_default_no_agent_gets_an_error(proxy, upstream):
    answer = answer_for(DEAD, "chat", 0)
    assert reply_to(proxy, upstream, "chat", answer, stream=False) == (200, answer.parts[0])


@pytest.mark.parametrize(
    ("path", "content_type"),
    [
        ("/api/generate", "application/x-ndjson"),
        ("/api/pull", "application/ndjson; charset=utf-8"),
        (PATHS["chat"], "application/json"),
    ],
)
def test_any_stream_goes_on_as_it_comes(proxy, upstream, path, content_type):
    first = b"".join(stream_for(turn("first"), "chat", 5)[:2]) if "chat" in path else b'{"response": "first"}\n'
    got_first, waits = threading.Event(), []
    answer = Answer([first, lambda: waits.append(got_first.wait(60))], content_type)
    with sending(proxy.url + upstream.serve(answer) + path, request_for(DEAD, "chat"), PI) as response:
        read_until(response, b"first")
        got_first.set()
        response.read()
    assert waits == [True]


def test_no_agent_waits_for_a_saved_reply(upstream, tmp_path):
    with mitmdump(upstream.url, "-w", tmp_path / "raw.flow", scripts=()) as bare:
        _, original = reply_to(bare, upstream, "chat", answer_for(DEAD, "chat"))
    offline("-r", tmp_path / "raw.flow", "-w", tmp_path / "read.flow")
    (flow,) = saved_flows(tmp_path / "read.flow")
    report = record.stored_report(flow)
    assert (flow.response.content, report.retried, report.delivery) == (original, False, "offline")


def test_client_replay_asks_once_and_server_replay_not_at_all(upstream, tmp_path):
    script, file = Script(answer_for(DEAD, "chat")), tmp_path / "raw.flow"
    with mitmdump(upstream.url, "-w", file, scripts=()) as bare:
        _, original = reply_to(bare, upstream, "chat", script)
    offline("-C", file)
    assert len(script.requests) == 2
    with mitmdump(upstream.url, "--server-replay", file) as proxy:
        assert post(proxy.url + script.requests[0].path, script.requests[0].body) == original
    assert len(script.requests) == 2


@pytest.mark.parametrize(("user_agent", "status"), [("codex-tui/0.177.3", 426), (PI["user-agent"], 418), ("x", 418)])
def test_only_codex_is_refused_a_websocket(proxy, upstream, user_agent, status):
    url = proxy.url + upstream.serve(Answer([b""], "text/plain", 418, with_length=True)) + PATHS["responses"]
    headers = {"connection": "Upgrade", "upgrade": "websocket", "user-agent": user_agent}
    with sending(url, None, headers, "GET") as response:
        assert response.status == status
