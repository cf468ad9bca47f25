"""What the proxy adds to the turn's rules for known agents: statuses, records, and who is really waiting."""

import gzip
import json
import threading
import uuid

import pytest

from dsml_lift.proxy import record
from tests.support.cases import LEAK, PATHS, request_for, turn
from tests.support.proxy import dsml_lift, mitmdump, offline, read_until, saved_flows, sending, wait_until
from tests.support.reading import read
from tests.support.replies import body_for, stream_for
from tests.support.upstream import DROP, Answer, answer_for

PI = {"user-agent": "pi/1.10.0 (linux; node/v22.22.3; x64)"}
DEAD = turn(LEAK["content"][:-45])


def attempts(proxy, upstream, protocol, answer, count, case=DEAD, stream=True):
    """The status and body of each attempt at a new request."""
    url = proxy.url + upstream.serve(answer) + PATHS[protocol]
    body = request_for(case | {"user": str(uuid.uuid4())}, protocol, stream)
    results = []
    for _ in range(count):
        with sending(url, body, PI) as response:
            data = response.read()
            results.append((response.status, gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data))
    return results


@pytest.mark.parametrize("form", ["sized", "chunked", "compressed"])
def test_an_unstreamed_dead_turn_is_a_502_three_times(proxy, upstream, protocol, form):
    body = body_for(DEAD, protocol)
    answer = Answer([body], "application/json", with_length=form == "sized")
    if form == "compressed":
        answer.parts, answer.headers = [gzip.compress(body)], {"content-encoding": "gzip"}
    *errors, last = attempts(proxy, upstream, protocol, answer, 4, stream=False)
    assert [status for status, _ in errors] == [502] * 3
    assert json.loads(errors[0][1])["error"]["message"].startswith("server error: dsml-lift: the model wrote")
    assert last == (200, body)


def test_an_error_never_goes_out_under_status_200(proxy, upstream):
    body = body_for(DEAD, "chat")
    assert attempts(proxy, upstream, "chat", Answer([body], "application/json"), 1, stream=True) == [(200, body)]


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


def test_the_log_the_flow_and_the_report_say_what_happened(upstream, tmp_path):
    file, summary = tmp_path / "saved.flow", LEAK | {"tools": None}
    with mitmdump(upstream.url, "-w", file) as proxy:
        attempts(proxy, upstream, "chat", answer_for(DEAD, "chat"), 4)
        attempts(proxy, upstream, "chat", answer_for(summary, "chat"), 1, summary)
        with pytest.raises(Exception, match="IncompleteRead"):
            attempts(proxy, upstream, "chat", Answer([*stream_for(DEAD, "chat")[:-2], DROP]), 1)
        wait_until(lambda: proxy.said("connection broke"))
        assert [len(proxy.said(words)) for words in ("to be retried", "after 3 retries", "stripped")] == [3, 1, 1]
    flows = saved_flows(file)
    reports = [record.stored_report(flow) for flow in flows]
    assert [report.delivery for report in reports] == ["sent"] * 5 + ["broken"]
    assert [report.turns[0].attempt for report in reports] == [1, 2, 3, 4, 0, 0]
    assert [report.turns[0].ending for report in reports] == ["stop"] * 5 + ["dropped"]
    assert read(record.original_body(flows[4]), "chat").text == LEAK["content"]
    printed = dsml_lift("report", file).stdout.lower()
    assert "retried" in printed
    assert "stripped" in printed


def test_no_agent_waits_for_a_saved_reply(upstream, tmp_path):
    with mitmdump(upstream.url, "-w", tmp_path / "raw.flow", scripts=()) as bare:
        ((_, original),) = attempts(bare, upstream, "chat", answer_for(DEAD, "chat"), 1)
    offline("-r", tmp_path / "raw.flow", "-w", tmp_path / "read.flow")
    (flow,) = saved_flows(tmp_path / "read.flow")
    report = record.stored_report(flow)
    assert (flow.response.content, report.retried, report.delivery) == (original, False, "offline")


@pytest.mark.parametrize(("user_agent", "status"), [("codex-tui/0.177.3", 426), (PI["user-agent"], 418), ("x", 418)])
def test_only_codex_is_refused_a_websocket(proxy, upstream, user_agent, status):
    url = proxy.url + upstream.serve(Answer([b""], "text/plain", 418, with_length=True)) + PATHS["responses"]
    headers = {"connection": "Upgrade", "upgrade": "websocket", "user-agent": user_agent}
    with sending(url, None, headers, "GET") as response:
        assert response.status == status
