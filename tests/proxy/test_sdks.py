"""The official SDKs, through a real mitmdump."""

import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from tests.support.cases import CASES, LEAK, LS, PATHS, block, options_of, protocols_of, request_for, tool, turn
from tests.support.effort import spread
from tests.support.proxy import AUTHORITY, mitmdump, read_until, sending
from tests.support.reading import assert_as_expected
from tests.support.replies import stream_for
from tests.support.sdk import ask_sdk, client_for
from tests.support.upstream import Answer, Upstream, answer_for, tls_context


@pytest.mark.parametrize("size", [0, 16])
def test_every_case(proxy, upstream, protocol, size):
    client = client_for(protocol, proxy.url)
    # The Messages SDK repairs the cut-off JSON of that case by itself.
    cases = [case for name, case in CASES.items() if name != "native-left-open-but-cut-off"]
    for case in spread(cases, 25, f"{protocol} {size}"):
        if protocol in protocols_of(case) and not options_of(case) and (size or not case.get("streamed_only")):
            request = request_for(case, protocol, stream=bool(size))
            seen = ask_sdk(client, upstream.serve(answer_for(case, protocol, size)), protocol, request)
            assert_as_expected(case, protocol, request, seen)


@pytest.mark.parametrize("case", [case for case in CASES.values() if "live" in case], ids=lambda case: case["id"])
def test_what_is_not_held_arrives_while_upstream_waits(proxy, upstream, protocol, case):
    sign, events, arrived = case["live"].encode(), stream_for(case, protocol), threading.Event()
    events.insert(1 + next(n for n, event in enumerate(events) if sign in event), arrived.wait)
    with sending(proxy.url + upstream.serve(Answer(events)) + PATHS[protocol], request_for(case, protocol)) as response:
        try:
            assert sign in read_until(response, sign)
        finally:
            arrived.set()


def client_tls(version):
    context = ssl.create_default_context(cafile=AUTHORITY)
    context.set_alpn_protocols([version])
    # Some HTTP clients would offer HTTP/1.1 first, and mitmproxy would take it.
    context.set_alpn_protocols = lambda _: None
    return context


@pytest.mark.parametrize("upstream_speaks", ["http/1.1", "h2"])
@pytest.mark.parametrize("mode", ["regular", "reverse"])
def test_tls_and_http_versions(tmp_path, mode, upstream_speaks):
    tls, authority = tls_context(tmp_path, [upstream_speaks])
    options = {"ssl_verify_upstream_trusted_ca": authority, "connection_strategy": "lazy"}
    with Upstream(tls) as upstream, mitmdump(mode == "reverse" and upstream.url, **options) as proxy:
        url, via = (
            (upstream.url, {"proxy": proxy.url}) if mode == "regular" else (f"https://localhost:{proxy.port}", {})
        )
        for protocol, size, http2 in ((p, s, h) for p in PATHS for s in (0, 3) for h in (False, True)):
            client = client_for(protocol, url, verify=client_tls("h2" if http2 else "http/1.1"), http2=http2, **via)
            prefix = upstream.serve(answer_for(LEAK, protocol, size)) + "/any/prefix"
            assert ask_sdk(client, prefix, protocol, request_for(LEAK, protocol, bool(size))).calls == [LS]
        assert (":path" in upstream.received[-1].headers) == (upstream_speaks == "h2")
        assert "/messages HTTP/2.0" in proxy.log


def test_tools_belong_to_their_own_flow(proxy, upstream):
    count = 12
    together, client = threading.Barrier(count), client_for("chat", proxy.url)

    def call_of(number):
        case = turn(block("probe", n=str(number)), tools=[tool(f"probe_{number}", n="integer!")])
        events = stream_for(case, "chat")
        prefix = upstream.serve(Answer([*events[:9], lambda: together.wait(30), *events[9:]]))
        return ask_sdk(client, prefix, "chat", request_for(case, "chat")).calls

    with ThreadPoolExecutor(count) as pool:
        assert list(pool.map(call_of, range(count))) == [
            [{"name": f"probe_{n}", "arguments": {"n": n}}] for n in range(count)
        ]


@pytest.mark.parametrize("size", [0, 4])
def test_going_on_with_previous_response_id(proxy, upstream, size):
    def client(answer):
        return client_for("responses", proxy.url + upstream.serve(answer) + "/v1").responses

    request = request_for(LEAK, "responses", size > 0)
    first = client(answer_for(LEAK, "responses", size)).create(**request)
    first = list(first)[-1].response if size else first
    call = first.output[-1].to_dict()
    output = {"type": "function_call_output", "call_id": call["call_id"], "output": "a.txt"}
    client(answer_for(turn("Done."), "responses", 0)).create(model="m", previous_response_id=first.id, input=[output])
    assert upstream.received[-1].json["input"] == [call, output]


def test_a_dead_turn_is_an_error_for_the_sdks(upstream):
    case = CASES["value-never-closed-on-stop"]
    with mitmdump(upstream.url, dsml_dead_turn="error") as proxy:
        for protocol, size in ((p, s) for p in PATHS for s in (0, 4)):
            client, prefix = client_for(protocol, proxy.url), upstream.serve(answer_for(case, protocol, size))
            try:
                error = ask_sdk(client, prefix, protocol, request_for(case, protocol, bool(size))).error
            except (openai.APIError, anthropic.APIError) as raised:
                error = str(raised)
                assert size or raised.status_code == 502
            assert "could not be recovered" in error
