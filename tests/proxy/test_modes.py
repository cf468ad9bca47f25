"""Asking again in each of mitmproxy's modes, with HTTP/1.1 and HTTP/2 on both sides."""

import asyncio
import http.client
import json
import os
import socket
import ssl
from contextlib import ExitStack

import h2.connection
import h2.events
import openai
import pytest

from tests.support.cases import LEAK, LS, PATHS, block, request_for, turn
from tests.support.proxy import AUTHORITY, BIN, CONFDIR, SCRIPT, dsml_lift, free_port, mitmdump, running, wait_until
from tests.support.reading import read
from tests.support.replies import stream_for
from tests.support.upstream import DROP, Answer, Script, Silence, Upstream, answer_for, tls_context

DEAD = turn(LEAK["content"].partition("s</")[0])
PYTHON_PATH = str(SCRIPT.parent)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    (old, authority), (new, _) = tls_context(folder), tls_context(folder, ["h2"])
    with Upstream() as plain, Upstream(old) as http1, Upstream(new) as http2:
        yield {"plain": plain, "http1": http1, "http2": http2}, {"ssl_verify_upstream_trusted_ca": authority}


@pytest.fixture(scope="module")
def regular(servers):
    """With lazy connections, the client's HTTP version does not follow upstream's."""
    with mitmdump(None, connection_strategy="lazy", **servers[1]) as proxy:
        yield proxy


def assert_asks_again(proxy_url, base_url, upstream, http2=False):
    """The client is async because httpx's other one garbles HTTP/2 headers when threads share it."""
    trust = ssl.create_default_context(cafile=AUTHORITY)
    client = openai.DefaultAsyncHttpxClient(proxy=proxy_url, verify=trust, http2=http2, timeout=30)
    expected = [[f"echo {number}"] for number in range(4)] + [[], []]

    async def calls(number):
        size, later = number % 2 * 40, turn(block("bash", command=f"echo {number}"))
        dead = answer_for(DEAD, "chat", size)
        last = [answer_for(later, "chat", size), Answer([b"busy"], status=402), DROP][max(number - 3, 0)]
        script = Script(dead, dead, last)
        url = base_url + upstream.serve(script) + PATHS["chat"]
        reply = await client.post(url, json=request_for(LEAK, "chat", size > 0))
        assert len(script.requests) == 3
        return [call["arguments"]["command"] for call in read(reply.content, "chat").calls]

    async def in_turn_and_at_once():
        async with client:
            assert [await calls(number) for number in range(6)] == expected
            assert await asyncio.gather(*map(calls, range(6))) == expected

    asyncio.run(in_turn_and_at_once())


@pytest.mark.parametrize("http2", [False, True], ids=["http1 client", "http2 client"])
@pytest.mark.parametrize("server", ["plain", "http1", "http2"])
def test_regular(regular, servers, server, http2):
    upstream = servers[0][server]
    assert_asks_again(regular.url, upstream.url, upstream, http2)
    assert "crashed" not in regular.log


def test_reverse_to_http2(servers):
    upstream = servers[0]["http2"]
    with mitmdump(upstream.url, **servers[1]) as proxy:
        assert_asks_again(None, proxy.url, upstream)


def test_upstream_mode_sends_every_attempt_through_the_outer_proxy(servers):
    received = [upstream.received for upstream in servers[0].values()]
    before = sum(map(len, received))
    with ExitStack() as stack:
        outer = stack.enter_context(mitmdump(None, scripts=(), **servers[1]))
        proxy = stack.enter_context(
            mitmdump(None, mode=f"upstream:{outer.url}", ssl_verify_upstream_trusted_ca=AUTHORITY)
        )
        for upstream in servers[0].values():
            assert_asks_again(proxy.url, upstream.url, upstream, http2=True)
        assert "crashed" not in proxy.log
        assert wait_until(lambda: outer.log.count("POST ") == sum(map(len, received)) - before)


def test_socks_which_has_the_layers_of_transparent_mode(upstream):
    script = Script(answer_for(DEAD, "chat"), answer_for(LEAK, "chat"))
    with mitmdump(None, mode="socks5") as proxy, socket.create_connection(("127.0.0.1", proxy.port), 30) as link:
        link.sendall(b"\x05\x01\x00")
        assert link.recv(2) == b"\x05\x00"
        link.sendall(b"\x05\x01\x00\x01" + socket.inet_aton("127.0.0.1") + upstream.port.to_bytes(2))
        assert link.recv(10).startswith(b"\x05\x00")
        client = http.client.HTTPConnection("127.0.0.1", upstream.port)
        client.sock = link
        client.request("POST", upstream.serve(script) + PATHS["chat"], json.dumps(request_for(LEAK, "chat")))
        assert read(client.getresponse().read(), "chat").calls == [LS]


def test_serve(upstream):
    port = free_port()
    command = [BIN / "dsml-lift", "serve", upstream.url, "--port", str(port), *CONFDIR]
    with running(command, port, env={"PYTHONPATH": PYTHON_PATH}) as proxy:
        assert_asks_again(None, proxy.url, upstream)


@pytest.mark.parametrize("server", ["plain", "http2"])
def test_run(servers, tmp_path, server):
    upstream, script = servers[0][server], Script(answer_for(DEAD, "chat", 40), answer_for(LEAK, "chat", 40))
    authority = servers[1]["ssl_verify_upstream_trusted_ca"]
    own = {"PATH": os.environ["PATH"], "HOME": tmp_path, "SSL_CERT_FILE": authority, "PYTHONPATH": PYTHON_PATH}
    client = ["curl", "-s", "-d", json.dumps(request_for(LEAK, "chat"))]
    url = upstream.url + upstream.serve(script) + PATHS["chat"]
    result = dsml_lift("run", "--host", upstream.url.partition("//")[2], "--", *client, url, env=own, cwd=tmp_path)
    assert read(result.stdout.encode(), "chat").calls == [LS], result.stderr
    assert len(script.requests) == 2


class Http2Client:
    """For what httpx hides: resetting one stream, and trailers."""

    def __init__(self, proxy, upstream):
        self._upstream = upstream
        tunnel = socket.create_connection(("127.0.0.1", proxy.port), 30)
        tunnel.sendall(f"CONNECT localhost:{upstream.port} HTTP/1.1\r\n\r\n".encode())
        assert b" 200 " in tunnel.recv(999)
        trust = ssl.create_default_context(cafile=AUTHORITY)
        trust.set_alpn_protocols(["h2"])
        self.socket = trust.wrap_socket(tunnel, server_hostname="localhost")
        self._link = h2.connection.H2Connection()
        self._link.initiate_connection()

    def post(self, script):
        stream, path = self._link.get_next_available_stream_id(), self._upstream.serve(script) + PATHS["chat"]
        head = {":method": "POST", ":scheme": "https", ":authority": f"localhost:{self._upstream.port}", ":path": path}
        body = json.dumps(request_for(LEAK, "chat")).encode()
        self._link.send_headers(stream, [*head.items(), ("content-length", str(len(body)))])
        self._link.send_data(stream, body, end_stream=True)
        self.socket.sendall(self._link.data_to_send())
        return stream

    def reset(self, stream):
        self._link.reset_stream(stream)
        self.socket.sendall(self._link.data_to_send())

    def reply(self, stream):
        body, trailers = b"", {}
        while data := self.socket.recv(65536):
            for event in (each for each in self._link.receive_data(data) if getattr(each, "stream_id", 0) == stream):
                if isinstance(event, h2.events.DataReceived):
                    body += event.data
                elif isinstance(event, h2.events.TrailersReceived):
                    trailers = dict(event.headers)
                elif isinstance(event, h2.events.StreamEnded):
                    return body, trailers
        raise ConnectionError


@pytest.mark.parametrize("server", ["http1", "http2"])
def test_a_reset_stream_cancels_its_own_request_and_no_other(regular, servers, server):
    client, dead = Http2Client(regular, servers[0][server]), answer_for(DEAD, "chat", 40)
    with client.socket:
        for attempt in (1, 2, 3):
            script = Script(*[dead] * (attempt - 1), silence := Silence())
            stream = client.post(script)
            assert silence.has_begun.wait(30)
            neighbour = client.post(Script(dead, answer_for(LEAK, "chat", 40)))
            client.reset(stream)
            assert silence.was_cancelled.wait(30)
            assert read(client.reply(neighbour)[0], "chat").calls == [LS]
            assert len(script.requests) == attempt


def test_trailers_are_kept_where_the_client_can_take_them(regular, servers):
    upstream = servers[0]["http2"]
    answer = Answer(stream_for(LEAK, "chat", 40), trailers={"x-cost": "1"})
    client = Http2Client(regular, upstream)
    with client.socket:
        body, trailers = client.reply(client.post(Script(answer)))
    assert (read(body, "chat").calls, trailers) == ([LS], {b"x-cost": b"1"})
    trust = ssl.create_default_context(cafile=AUTHORITY)
    with openai.DefaultHttpxClient(proxy=regular.url, verify=trust, timeout=30) as client:
        url = upstream.url + upstream.serve(Script(answer)) + PATHS["chat"]
        assert read(client.post(url, json=request_for(LEAK, "chat")).content, "chat").calls == [LS]
