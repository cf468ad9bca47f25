"""A transport as a part of a program: arguments, reports, threads, cancelling, proxies and closing."""

import asyncio
import logging
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from dsml_lift import AsyncTransport, Transport
from dsml_lift.exchange import attempt
from tests.support.cases import LEAK, LS, PATHS, PROTOCOLS, block, request_for, turn
from tests.support.proxy import AUTHORITY, KEY, ROOT, free_port, mitmdump, wait_until
from tests.support.reading import read
from tests.support.replies import body_for, stream_for
from tests.support.transports import DEAD, NATIVE, PACKAGES, dead_then
from tests.support.upstream import Answer, Script, Silence, Upstream, answer_for, tls_context

streamed_or_not = pytest.mark.parametrize("size", [0, 8], ids=["unstreamed", "streamed"])
each_package = pytest.mark.parametrize("httpx", PACKAGES, ids=lambda package: package.__name__)
REQUEST = request_for(LEAK, "chat")


def url_of(upstream, answer):
    return upstream.url + upstream.serve(answer) + PATHS["chat"]


def test_importing_loads_no_http_client_and_no_mitmproxy():
    program = "import sys, dsml_lift; dsml_lift.Transport(); dsml_lift.AsyncTransport(); print(*sys.modules)"
    environment = os.environ | {"PYTHONPATH": str(ROOT / "addon")}
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True, env=environment).split()
    assert not {"httpx", "httpx2", "mitmproxy"} & set(loaded)


@pytest.mark.parametrize("kind", [Transport, AsyncTransport])
@pytest.mark.parametrize(
    ("arguments", "error", "named"),
    [
        ({"retries": -1}, ValueError, "retries"),
        ({"retrys": 1}, ValueError, "retrys"),
        ({"filter": "~d a"}, ValueError, "filter"),
        ({"websocket": "allow"}, ValueError, "websocket"),
        ({"keep_credentials": True}, ValueError, "keep_credentials"),
        ({"on_turn": "print"}, TypeError, "on_turn"),
        ({"transport": "http://127.0.0.1"}, TypeError, "transport"),
    ],
)
def test_a_bad_argument_is_refused_at_once(kind, arguments, error, named):
    with pytest.raises(error, match=named):
        kind(**arguments)


@each_package
def test_blocking_and_async_parts_are_not_mixed(httpx):
    with pytest.raises(TypeError, match="handle_request"):
        Transport(httpx.AsyncHTTPTransport())
    with pytest.raises(TypeError, match="handle_async_request"):
        AsyncTransport(httpx.HTTPTransport())
    with pytest.raises(TypeError, match="AsyncTransport"):
        Transport(on_turn=asyncio.sleep)


def test_a_wrapped_transport_gets_every_attempt_and_is_closed(every_way):
    httpx, seen = every_way.httpx, []

    def answer(request):
        seen.append(request.content)
        return httpx.Response(200, content=body_for(DEAD if len(seen) < 3 else LEAK, "chat"))

    class Wrapped(httpx.MockTransport):
        def close(self):
            seen.append("closed")

        async def aclose(self):
            self.close()

    body = request_for(LEAK, "chat", False)
    got = every_way.send("http://model.test/v1/chat/completions", {"transport": Wrapped(answer)}, json=body)
    assert (read(got.body, "chat").calls, len(seen), seen[-1]) == ([LS], 4, "closed")


def test_a_transport_inside_another_changes_nothing_twice(way, upstream):
    script = dead_then(answer_for(LEAK, "chat"))
    got = way.ask(upstream, script, options={"transport": way.transport_class()})
    assert (read(got.body, "chat").calls, len(script.requests), got.outcomes) == ([LS], 2, ["clean"])


@pytest.mark.skipif(len(PACKAGES) < 2, reason="needs httpx2")
def test_one_transport_serves_both_packages_but_a_wrapped_one_only_its_own(upstream):
    url = url_of(upstream, answer_for(LEAK, "chat"))
    with Transport() as transport:
        for httpx in PACKAGES:
            assert read(httpx.Client(transport=transport).post(url, json=REQUEST).content, "chat").calls == [LS]
    old, new = PACKAGES
    with pytest.raises(TypeError, match="from httpx, but the client uses httpx2"):
        new.Client(transport=Transport(old.HTTPTransport())).post(url, json=REQUEST)


@each_package
@streamed_or_not
def test_connections_are_reused_and_closed(httpx, upstream, size):
    url = url_of(upstream, answer_for(LEAK, "chat", size))
    with httpx.Client(transport=Transport()) as client:
        first, second = (client.post(url, json=REQUEST).extensions["network_stream"] for _ in range(2))
        assert first is second
        socket = first.get_extra_info("socket")
    assert socket.fileno() == -1


@streamed_or_not
def test_asking_again_needs_only_one_connection(way, upstream, size):
    kind = way.httpx.AsyncHTTPTransport if way.is_async else way.httpx.HTTPTransport
    script = dead_then(answer_for(DEAD, "chat", size), answer_for(NATIVE, "chat", size), size=size)
    got = way.ask(upstream, script, size=size, options={"transport": kind(limits=way.httpx.Limits(max_connections=1))})
    assert read(got.body, "chat").calls == [LS]


def test_the_log_says_what_happened_and_holds_no_key(way, upstream, caplog):
    caplog.set_level(logging.INFO, "dsml_lift")
    for script in (Script(answer_for(LEAK, "chat")), dead_then(answer_for(NATIVE, "chat")), dead_then()):
        url = f"{upstream.url}{upstream.serve(script)}/{KEY}{PATHS['chat']}?key={KEY}"
        got = way.send(url.replace("://", f"://me:{KEY}@"), json=REQUEST)
        assert KEY not in got.turns[0][1]
    assert [each.levelname for each in caplog.records] == ["INFO", "INFO", "WARNING"]
    assert ["lifted bash" in caplog.messages[0], "asked again" in caplog.messages[1]] == [True, True]
    assert KEY not in caplog.text


def test_the_callback_comes_before_the_calls_and_explains(way, upstream):
    told, order = [], []

    def watch(body):
        order.append((b'"bash"' in body, len(told)))

    way.ask(upstream, answer_for(LEAK, "chat"), leaves=watch, options={"on_turn": lambda *turn: told.append(turn)})
    ((outcome, explanation),) = told
    assert (outcome, "bash" in explanation) == ("lifted", True)
    assert {count for has_call, count in order if has_call} == {1}


@streamed_or_not
def test_a_callback_that_raises_loses_no_reply(way, upstream, size, caplog):
    got = way.ask(upstream, answer_for(LEAK, "chat", size), size=size, options={"on_turn": lambda *_: 1 / 0})
    assert read(got.body, "chat").calls == [LS]
    assert "ZeroDivisionError" in caplog.text


@each_package
def test_an_async_callback_is_awaited_and_a_heavy_turn_is_judged_off_the_loop(httpx, upstream, monkeypatch):
    judge, threads, told = attempt.judge, [], []
    monkeypatch.setattr(attempt, "judge", lambda *turn: threads.append(threading.current_thread()) or judge(*turn))
    heavy = turn(block("bash", command="ls " * 100_000))

    async def on_turn(outcome, _):
        await asyncio.sleep(0)
        told.append(outcome)

    async def main():
        async with httpx.AsyncClient(transport=AsyncTransport(on_turn=on_turn)) as client:
            for size in (0, 5000):
                await client.post(url_of(upstream, answer_for(heavy, "chat", size)), json=REQUEST)

    asyncio.run(main())
    assert told == ["lifted"] * 2
    assert [each is threading.current_thread() for each in threads] == [False] * 2


@streamed_or_not
def test_a_fault_of_ours_loses_no_reply(way, upstream, size, monkeypatch, caplog):
    monkeypatch.setattr(attempt, "judge", lambda *_: 1 / 0)
    answer = answer_for(LEAK, "chat", size)
    got = way.ask(upstream, answer, size=size)
    assert (got.body, got.outcomes) == (b"".join(answer.parts), ["fault"])
    assert [each.levelname for each in caplog.records] == ["ERROR"]


def own_call_script(number, all_are_waiting):
    protocol, size = PROTOCOLS[number % 3], number % 2 * 40
    later = answer_for(turn(block("bash", command=f"echo {number}")), protocol, size)
    later.parts.insert(0, all_are_waiting.wait)
    return dead_then(later, protocol=protocol, size=size), protocol, request_for(LEAK, protocol, size > 0)


def test_120_broken_turns_at_once_each_get_their_own_calls(way, upstream):
    count = 120  # httpx alone allows 100 connections, and the SDKs allow more.
    all_are_waiting = threading.Barrier(count, timeout=60)
    turns = [own_call_script(number, all_are_waiting) for number in range(count)]
    posts = [{"url": upstream.url + upstream.serve(each) + PATHS[name], "json": body} for each, name, body in turns]

    async def on_a_loop():
        async with way.httpx.AsyncClient(transport=AsyncTransport(), timeout=60) as client:
            return await asyncio.gather(*(client.post(**post) for post in posts))

    def in_threads():
        with way.httpx.Client(transport=Transport(), timeout=60) as client, ThreadPoolExecutor(count) as pool:
            return list(pool.map(lambda post: client.post(**post), posts))

    replies = asyncio.run(on_a_loop()) if way.is_async else in_threads()
    calls = [read(reply.content, protocol).calls for reply, (_, protocol, _) in zip(replies, turns, strict=True)]
    assert calls == [[{"name": "bash", "arguments": {"command": f"echo {number}"}}] for number in range(count)]


def test_a_blocking_transport_works_inside_an_event_loop(upstream):
    async def as_in_a_notebook():
        with PACKAGES[-1].Client(transport=Transport()) as client:
            return client.post(url_of(upstream, dead_then(answer_for(LEAK, "chat"))), json=REQUEST).content

    assert read(asyncio.run(as_in_a_notebook()), "chat").calls == [LS]


def test_no_request_follows_when_the_client_leaves_a_broken_turn(every_way, upstream):
    script = dead_then(answer_for(NATIVE, "chat"))
    got = every_way.ask(upstream, script, leaves=lambda body: b"Listing" in body)
    assert (len(script.requests), len(got.turns)) == (1, 1)


def test_closing_from_another_thread_stops_the_asking(upstream):
    has_closed = threading.Event()
    script = dead_then(Answer([has_closed.wait, *stream_for(DEAD, "chat")]))
    httpx, told = PACKAGES[-1], []
    with (
        httpx.Client(transport=Transport(on_turn=lambda *turn: told.append(turn))) as client,
        client.stream("POST", url_of(upstream, script), json=REQUEST) as response,
        ThreadPoolExecutor(1) as pool,
    ):
        reading = pool.submit(response.read)
        wait_until(lambda: script.requests[1:])
        response.close()
        has_closed.set()
        assert isinstance(reading.exception(30), httpx.HTTPError | None)
    assert (len(script.requests), len(told)) == (2, 1)


@each_package
@streamed_or_not
@pytest.mark.parametrize("library", ["asyncio", "anyio"])
@pytest.mark.parametrize(("attempt", "has_headers"), [(1, False), (1, True), (2, False), (3, True)])
def test_cancelling_ends_the_request_in_flight_and_none_follows(httpx, upstream, size, library, attempt, has_headers):
    dead, silence, told = answer_for(DEAD, "chat", size), Silence(), []
    stalled = Answer([b"".join(dead.parts)[:-30], silence], dead.content_type) if has_headers else silence
    script = Script(*[dead] * (attempt - 1), stalled, dead)

    async def main():
        async with httpx.AsyncClient(transport=AsyncTransport(on_turn=lambda *turn: told.append(turn))) as client:
            scope = anyio.CancelScope()

            async def post():
                with scope:
                    await client.post(url_of(upstream, script), json=request_for(LEAK, "chat", size > 0))

            task = asyncio.create_task(post())
            assert await asyncio.to_thread(silence.has_begun.wait, 30)
            (task if library == "asyncio" else scope).cancel()
            await asyncio.wait([task])
            assert task.cancelled() or scope.cancelled_caught
            assert await asyncio.to_thread(silence.was_cancelled.wait, 30)

    asyncio.run(main())
    assert len(script.requests) == attempt
    assert attempt == 1 or [outcome for outcome, _ in told] == ["interrupted"]


def test_cancelling_while_a_turn_is_judged_asks_nothing(upstream, monkeypatch):
    judge, is_judging, is_cancelled, told = attempt.judge, threading.Event(), threading.Event(), []
    monkeypatch.setattr(attempt, "judge", lambda *turn: (is_judging.set(), is_cancelled.wait(30), judge(*turn))[-1])
    script = dead_then()

    async def main():
        transport = AsyncTransport(on_turn=lambda outcome, _: told.append(outcome))
        async with PACKAGES[-1].AsyncClient(transport=transport) as client:
            task = asyncio.create_task(client.post(url_of(upstream, script), json=REQUEST))
            assert await asyncio.to_thread(is_judging.wait, 30)
            task.cancel()
            await asyncio.sleep(0)
            is_cancelled.set()
            await asyncio.wait([task])
            assert task.cancelled()

    asyncio.run(main())
    assert (len(script.requests), told) == (1, ["interrupted"])


@pytest.fixture(scope="module")
def outer():
    with mitmdump(None, scripts=[ROOT / "tests" / "support" / "outer_proxy.py"], ssl_insecure="true") as running:
        yield running


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    context, authority = tls_context(tmp_path_factory.mktemp("tls"))
    with Upstream(context) as server:
        yield server, authority


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "https_proxy"])
def test_every_attempt_goes_through_the_users_proxy(every_way, upstream, secure, outer, variable, monkeypatch):
    monkeypatch.setenv(variable, outer.url)
    monkeypatch.setenv("SSL_CERT_FILE", str(AUTHORITY))
    server, scheme = (upstream, "http") if variable == "HTTP_PROXY" else (secure[0], "https")
    # Only the proxy knows this name.
    url = f"{scheme}://model.test:{server.port}{server.serve(dead_then(answer_for(LEAK, 'chat')))}{PATHS['chat']}"
    got = every_way.send(url, json=REQUEST)
    assert (got.error, got.outcomes) == (None, ["rescued"])


def test_no_proxy_is_obeyed(every_way, upstream, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"http://127.0.0.1:{free_port()}")
    assert isinstance(every_way.ask(upstream, answer_for(LEAK, "chat")).error, every_way.httpx.ConnectError)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert every_way.ask(upstream, answer_for(LEAK, "chat")).outcomes == ["lifted"]


def test_a_server_is_trusted_only_with_its_certificate(every_way, secure, monkeypatch):
    server, authority = secure
    assert "CERTIFICATE_VERIFY_FAILED" in str(every_way.ask(server, answer_for(LEAK, "chat")).error)
    monkeypatch.setenv("SSL_CERT_FILE", str(authority))
    assert every_way.ask(server, answer_for(LEAK, "chat")).outcomes == ["lifted"]


@streamed_or_not
def test_http2_through_a_wrapped_transport(way, tmp_path, monkeypatch, size):
    context, authority = tls_context(tmp_path, ["h2"])
    monkeypatch.setenv("SSL_CERT_FILE", str(authority))
    kind = way.httpx.AsyncHTTPTransport if way.is_async else way.httpx.HTTPTransport
    with Upstream(context) as server:
        script = dead_then(answer_for(LEAK, "chat", size), size=size)
        got = way.ask(server, script, size=size, options={"transport": kind(http2=True)})
    assert (read(got.body, "chat").calls, got.response.http_version) == ([LS], "HTTP/2")
