"""No key leaves the proxy in a file or a log, and a full disk does not end it."""

import json
import os
import resource
import socket
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
from mitmproxy import http
from mitmproxy.test import tflow

from dsml_lift.proxy.masking import masked, masked_line
from tests.proxy.keys import HEADERS, SECRET, assert_private
from tests.support.cases import LEAK, LS, PATHS, request_for
from tests.support.proxy import (
    BIN,
    CONFDIR,
    FLOWS,
    SCRIPT,
    ask,
    free_port,
    mitmdump,
    offline,
    post,
    running,
    saved_flows,
    sending,
    wait_until,
)
from tests.support.reading import read
from tests.support.upstream import Answer, Script, Silence, answer_for

BY_HAND = Path(__file__).parent / "saves_by_hand.py"


def through(proxy, target):
    with closing(HTTPConnection("127.0.0.1", proxy.port, timeout=30)) as connection:
        connection.request("POST", target, json.dumps(request_for(LEAK, "chat")), HEADERS)
        return connection.getresponse().read()


@pytest.mark.parametrize("is_reverse", [True, False])
def test_no_file_or_log_holds_a_key_that_came_before_any_model_request(upstream, tmp_path, is_reverse):
    refusal = Answer([f"Wrong key: {SECRET}".encode()], "text/plain", status=401, with_length=True)
    flows, har = tmp_path / "out", tmp_path / "out.har"
    target = upstream.url if is_reverse else None
    with mitmdump(target, "-w", flows, hardump=har, flow_detail=4, popen={"umask": 0}) as proxy:
        for answer, path in ((refusal, "/v1/models"), (answer_for(LEAK, "chat"), PATHS["chat"])):
            url = f"{'' if is_reverse else upstream.url}{upstream.serve(answer)}{path}?key={SECRET}"
            sent = through(proxy, url)
            assert HEADERS.items() <= dict(upstream.received[-1].headers).items()
            assert (SECRET.encode() in sent) == (answer is refusal)
        wait_until(lambda: proxy.log.count("<< ") == 2)
        assert SECRET not in proxy.log
    assert_private(flows)
    assert_private(har)


def test_a_flow_that_is_under_way_at_exit_is_masked(upstream, tmp_path):
    script = Script(Answer([b": wait\n\n", Silence()]))
    with (
        mitmdump(upstream.url, "-w", tmp_path / "out") as proxy,
        sending(f"{proxy.url}{upstream.serve(script)}/events", {}, HEADERS),
    ):
        proxy.process.terminate()
        proxy.process.wait(30)
    assert_private(tmp_path / "out")


@pytest.mark.parametrize("keep", ["false", "true"])
def test_every_command_that_saves(upstream, tmp_path, keep):
    (tmp_path / "appended").touch(0o644)
    popen = {"cwd": tmp_path, "umask": 0}
    with mitmdump(
        upstream.url, scripts=[SCRIPT, BY_HAND], popen=popen, flow_detail=2, dsml_keep_credentials=keep
    ) as proxy:
        post(f"{proxy.url}{upstream.serve(answer_for(LEAK, 'chat'))}/v1/models?key={SECRET}", {}, HEADERS)
        wait_until(lambda: "<< " in proxy.log)
        assert "The flow is as it was: True" in proxy.log
        assert SECRET not in proxy.log
    files = list(tmp_path.iterdir())
    assert len(files) == 9
    for file in files:
        if keep == "true":
            assert SECRET.encode() in file.read_bytes()
        else:
            assert_private(file)


def test_the_log_of_serve_holds_no_key_even_from_a_request_that_cannot_be_read(upstream):
    port = free_port()
    with running([BIN / "dsml-lift", "serve", upstream.url, "--port", str(port), *CONFDIR], port) as proxy:
        post(f"{proxy.url}{upstream.serve(answer_for(LEAK, 'chat'))}/m?key={SECRET[:6]}", {})
        for request in (
            f"GET /?key={SECRET} HTTP/1.1\r\nHost: a\r\nX-Api-Key: {SECRET}\r\n",
            f"GET /?key={SECRET} HTTP/one\r\n\r\n",
            f"GET / HTTP/1.1\r\nAuthorization Bearer {SECRET}\r\n\r\n",
        ):
            with socket.create_connection(("127.0.0.1", port)) as client:
                client.sendall(request.encode())
                client.shutdown(socket.SHUT_WR)
                client.recv(1000)
        wait_until(lambda: all(words in proxy.log for words in ("before completing", "request line", "header line")))
        assert SECRET[:6] not in proxy.log


def test_the_rest_of_a_log_line_stays():
    line = r"Client closed connection: b'GET /?v=1 HTTP/1.1\r\nHost: a\r\napi-key: {}\r\nAccept: */*'"
    assert masked_line(line.format("a b")) == line.format("[masked by dsml-lift]")


@pytest.mark.parametrize("coding", ["identity", "gzip"])
@pytest.mark.parametrize(
    "path, asked, status, answered",
    [
        ("/oauth/token", "grant_type=a&refresh_token=@", 200, '{"access_token": "@", "expires_in": 5}'),
        ("/login", '{"user": "a", "password": "@"}', 200, '{"apiKey":"@"}'),
        (PATHS["chat"], "{}", 400, '{"error": "@ is not valid"}'),
    ],
)
def test_a_key_in_a_login_or_a_refusal_is_masked(path, asked, status, answered, coding):
    flow = tflow.tflow(
        req=http.Request.make("POST", f"http://a{path}", asked.replace("@", SECRET), {"x-api-key": SECRET}),
        resp=http.Response.make(status, answered.replace("@", SECRET), {"content-encoding": coding}),
    )
    before = flow.get_state()
    with masked([flow]):
        for message, text in ((flow.request, asked), (flow.response, answered)):
            assert message.text == text.replace("@", "masked-by-dsml-lift")
            assert message.headers["content-length"] == str(len(message.raw_content))
    assert flow.get_state() == before


def test_a_prompt_a_reply_and_harmless_headers_are_saved_whole():
    body, headers = b'{"password": "a"}', {"access-control-allow-credentials": "true"}
    flow = tflow.tflow(
        req=http.Request.make("POST", f"http://a{PATHS['chat']}", body),
        resp=http.Response.make(200, body, headers),
    )
    before = flow.get_state()
    with masked([flow]):
        assert flow.get_state() == before


def test_masked_flows_are_replayed_with_no_mask_sent_and_no_key_logged(upstream, tmp_path):
    prefix, file = upstream.serve(answer_for(LEAK, "chat")), tmp_path / "out"
    paths = [f"{prefix}{PATHS['chat']}?key={SECRET}&v=1", f"{prefix}/sk-{SECRET}{PATHS['chat']}"]
    with mitmdump(upstream.url, "-w", file) as proxy:
        replies = [through(proxy, path) for path in paths]
    asked = len(upstream.received)
    with mitmdump(upstream.url, "--server-replay", file, server_replay_extra="404", keepserving="true") as proxy:
        through(proxy, f"/missing?key={SECRET}")
        assert [through(proxy, path) for path in paths] == replies
        assert "non-replay request" in proxy.log
        assert SECRET not in proxy.log
    said = offline("--client-replay", file).stdout
    assert "sent without them" in said
    assert "not sent" in said
    (request,) = upstream.received[asked:]
    assert request.path == f"{prefix}{PATHS['chat']}?v=1"
    assert not HEADERS.keys() & dict(request.headers)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_log_on_the_full_disk_does_not_stop_the_serving(upstream):
    def log_to_the_full_disk():
        os.dup2(os.open("/dev/full", os.O_WRONLY), 1)

    # A line that mitmproxy can't print before it has loaded us would end it.
    popen = {"preexec_fn": log_to_the_full_disk, "fresh": True}
    with mitmdump(upstream.url, "-w", "/dev/full", popen=popen, termlog_verbosity="warn") as proxy:
        for _ in range(3):
            assert read(ask(proxy, upstream, LEAK, "chat", answer_for(LEAK, "chat")), "chat").calls == [LS]


def test_a_full_disk_stops_the_saving_and_not_the_serving(upstream, tmp_path):
    def fill_the_disk_soon():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    with mitmdump(
        upstream.url, "-w", tmp_path / "out", popen={"preexec_fn": fill_the_disk_soon, "fresh": True}
    ) as proxy:
        for _ in range(20):
            assert read(ask(proxy, upstream, LEAK, "chat", answer_for(LEAK, "chat")), "chat").calls == [LS]
        assert len(proxy.said("saving has stopped")) == 1
        assert "Traceback" not in proxy.log
    assert proxy.process.returncode == 0
    assert 0 < len(saved_flows(tmp_path / "out")) < 20


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_rewriting_a_file_onto_a_full_disk_fails():
    result = offline("-r", FLOWS / "well-formed.flow", "-w", "/dev/full")
    assert result.returncode == 1
    assert "/dev/full can't be written" in result.stderr


@pytest.mark.parametrize("signed, sent", [("accept-encoding;host", "gzip"), ("host", "identity")])
def test_a_signed_accept_encoding_stays(proxy, upstream, signed, sent):
    headers = {"authorization": f"AWS4-HMAC-SHA256 Credential=a/b, SignedHeaders={signed}, Signature=c"}
    url = proxy.url + upstream.serve(answer_for(LEAK, "chat")) + PATHS["chat"]
    assert read(post(url, request_for(LEAK, "chat"), headers), "chat").calls == [LS]
    assert upstream.received[-1].headers["accept-encoding"] == sent


def test_a_remembered_call_goes_only_to_its_key(proxy, upstream):
    url = proxy.url + upstream.serve(answer_for(LEAK, "responses")) + PATHS["responses"]
    sent = post(url, request_for(LEAK, "responses"), {"authorization": "Bearer a"})
    _, output = [item for item in read(sent, "responses").history if "call_id" in item]
    for key, is_put_back in (("b", False), ("a", True)):
        post(
            url, {"model": "m", "previous_response_id": "resp_7", "input": [output]}, {"authorization": f"Bearer {key}"}
        )
        assert (b'"arguments"' in upstream.received[-1].body) == is_put_back
