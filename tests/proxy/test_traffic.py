"""What passes untouched, what servers really send, and the options."""

import gzip
import json
import socket
import ssl
import threading

import openai
import pytest
from mitmproxy.net import encoding

from tests.support.cases import LEAK, LS, PATHS, PROTOCOLS, block, request_for, turn
from tests.support.effort import rounds
from tests.support.proxy import AUTHORITY, KEY, ask, mitmdump, offline, post, read_until, sending, wait_until
from tests.support.reading import read
from tests.support.replies import body_for, chat_chunk, cut, sse, stream_for
from tests.support.upstream import DROP, Answer, Upstream, answer_for, tls_context

SHAPES = {
    "crlf": lambda body: body.replace(b"\n", b"\r\n"),
    "cr": lambda body: body.replace(b"\n", b"\r"),
    "bom": lambda body: b"\xef\xbb\xbf" + body,
    "no space": lambda body: body.replace(b"data: ", b"data:"),
    "several data lines": lambda body: body.replace(b'data: {"', b'data: {\ndata: "'),
    "no done": lambda body: body.replace(b"data: [DONE]\n\n", b""),
    "no final blank line": lambda body: body.replace(b"data: [DONE]\n\n", b"").rstrip(),
    "comments and blank lines": lambda body: body.replace(b"\n\n", b"\n\n: keep-alive\n\n\n"),
    "spaced json": lambda body: body.replace(b'":', b'": '),
}
CLEAN = turn("Use <b>é</b> when a < b.")


@pytest.mark.parametrize("shape", SHAPES)
def test_streams_as_servers_send_them(proxy, upstream, protocol, shape):
    leak, clean = (SHAPES[shape](b"".join(stream_for(case, protocol))) for case in (LEAK, CLEAN))
    for size in (rounds(61, 7), 10**6):
        seen = read(ask(proxy, upstream, LEAK, protocol, Answer(list(cut(leak, size)))), protocol)
        assert (seen.calls, seen.text, seen.finish) == ([LS], "Listing.\n\n", "tool_calls")
        assert ask(proxy, upstream, CLEAN, protocol, Answer(list(cut(clean, size)))) == clean


@pytest.mark.parametrize("choices", [None, [], [None], [{"index": 0, "delta": None}]])
def test_chunks_with_nothing_in_their_choices(proxy, upstream, choices):
    odd = sse(chat_chunk({}) | {"choices": choices})
    sent = ask(proxy, upstream, LEAK, "chat", Answer([odd + event for event in stream_for(LEAK, "chat")]))
    assert read(sent.replace(odd, b""), "chat").calls == [LS]
    assert sent.count(odd) == len(stream_for(LEAK, "chat"))


@pytest.mark.parametrize("with_length", [False, True])
@pytest.mark.parametrize("content_type", ["text/event-stream; charset=utf-8", "application/json"])
def test_framing_and_content_type_do_not_matter(proxy, upstream, protocol, with_length, content_type):
    pretty = json.dumps(json.loads(body_for(LEAK, protocol)), indent=1).encode().replace(b"\n", b"\n\n", 1)
    for parts in (stream_for(LEAK, protocol), [b"\n", b"\n", *cut(pretty, 50)]):
        answer = Answer(parts, content_type, with_length=with_length)
        assert read(ask(proxy, upstream, LEAK, protocol, answer), protocol).calls == [LS]


@pytest.mark.parametrize("coding", ["gzip", "br", "zstd"])
@pytest.mark.parametrize("size", [0, 4])
def test_upstream_compresses_although_asked_not_to(proxy, upstream, protocol, coding, size):
    def compressed(case):
        plain = answer_for(case, protocol, size)
        packed = encoding.encode(b"".join(plain.parts), coding)
        return packed, Answer(list(cut(packed, 99)), plain.content_type, headers={"content-encoding": coding})

    sent = ask(proxy, upstream, LEAK, protocol, compressed(LEAK)[1])
    assert read(sent, protocol).calls == [LS]
    assert upstream.received[-1].headers["accept-encoding"] == "identity"
    packed, answer = compressed(CLEAN)
    assert ask(proxy, upstream, CLEAN, protocol, answer) == packed


def test_a_compressed_request_with_lone_surrogates_and_a_query(proxy, upstream, protocol):
    case = turn(block("shell", cmd="ls"), user="\ud83d")
    body = gzip.compress(json.dumps(request_for(case, protocol)).encode())
    url = proxy.url + upstream.serve(answer_for(case, protocol)) + PATHS[protocol] + f"?key={KEY}"
    assert read(post(url, body, {"content-encoding": "gzip"}), protocol).calls == [LS]
    assert upstream.received[-1].body == body
    assert KEY not in "".join(wait_until(lambda: proxy.said("lifted bash")))


def test_empty_http2_frames_are_not_the_end_and_a_reset_is_no_success(tmp_path):
    tls, authority = tls_context(tmp_path, ["h2"])
    with Upstream(tls) as upstream, mitmdump(None, ssl_verify_upstream_trusted_ca=authority) as proxy:
        trust = ssl.create_default_context(cafile=AUTHORITY)
        client = openai.DefaultHttpxClient(proxy=proxy.url, verify=trust, http2=True)

        def received(protocol, frames):
            url = upstream.url + upstream.serve(Answer(frames)) + PATHS[protocol]
            return client.post(url, json=request_for(LEAK, protocol)).content

        for protocol in PROTOCOLS:
            events = stream_for(LEAK, protocol)
            frames = [frame for piece in cut(b"".join(events), 150) for frame in (piece, b"")]
            assert read(received(protocol, frames), protocol).calls == [LS]
            assert received(protocol, events[:20]) == b"".join(events[:20])
            with pytest.raises(Exception, match="StreamReset"):
                received(protocol, [*events[:20], DROP])


def test_remote_references_are_never_fetched(proxy, upstream):
    schema = {"properties": {"command": {"$ref": f"{upstream.url}/schema.json"}}, "$ref": "#"}
    case = LEAK | {"tools": [{"name": "bash", "parameters": schema}]}
    assert read(ask(proxy, upstream, case, "chat", answer_for(case, "chat")), "chat").calls == [LS]
    assert "/schema.json" not in [request.path for request in upstream.received]


def test_error_replies_pass(proxy, upstream, protocol):
    body = body_for(LEAK, protocol)
    assert ask(proxy, upstream, LEAK, protocol, Answer([body], "application/json", 429)) == body


@pytest.mark.parametrize(
    ("path", "body"), [("/v1/embeddings", request_for(LEAK, "chat")), ("/room/messages", {"text": "hi"})]
)
def test_other_traffic_passes_and_streams(proxy, upstream, path, body):
    events, arrived = stream_for(LEAK, "chat"), threading.Event()
    with sending(
        proxy.url + upstream.serve(Answer([*events[:20], arrived.wait, *events[20:]])) + path, body
    ) as response:
        first = response.read(len(b"".join(events[:20])))
        arrived.set()
        assert first + response.read() == b"".join(events)
    assert upstream.received[-1].headers["accept-encoding"] == "gzip"


def test_a_websocket_passes_with_a_warning(proxy, upstream):
    headers = {"connection": "Upgrade", "upgrade": "websocket"}
    accept = Answer([], status=101, with_length=True, headers=headers)
    request = f"GET {upstream.serve(accept)}/v1/responses HTTP/1.1\r\nHost: x\r\nSec-WebSocket-Version: 13\r\n"
    with socket.create_connection(("127.0.0.1", proxy.port), 30) as client:
        client.sendall(f"{request}Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n".encode())
        assert client.recv(99).startswith(b"HTTP/1.1 101")
    assert len(wait_until(lambda: proxy.said("supports_websockets = false"))) == 1


def test_options_take_effect(upstream):
    options = {"dsml_filter": "!~u skip", "dsml_history": "clean", "dsml_keepalive": "0.01"}
    with mitmdump(upstream.url, **options) as proxy:
        leaky = LEAK | {
            "history": [{"role": "assistant", "content": LEAK["content"]}, {"role": "user", "content": "?"}]
        }
        answer, request = answer_for(LEAK, "chat"), request_for(leaky, "chat")
        assert post(f"{proxy.url}{upstream.serve(answer)}/skip/chat/completions", request) == b"".join(answer.parts)
        assert upstream.received[-1].body == json.dumps(request).encode()
        ask(proxy, upstream, leaky, "chat", answer)
        assert upstream.received[-1].json["messages"][1]["content"] == "Listing."
        ask(proxy, upstream, LEAK, "chat", answer)
        assert upstream.received[-1].body == json.dumps(request_for(LEAK, "chat")).encode()

        arrived, events = threading.Event(), stream_for(LEAK, "responses")
        comments = [part for _ in range(3) for part in (lambda: arrived.wait(0.05), b": busy\n\n")]
        url = (
            proxy.url
            + upstream.serve(Answer([*events[:20], *comments, arrived.wait, *events[20:]]))
            + PATHS["responses"]
        )
        with sending(url, request_for(LEAK, "responses")) as response:
            first = read_until(response, b'"delta":""')
            arrived.set()
            assert read(first + response.read(), "responses").calls == [LS]


@pytest.mark.parametrize(
    "option",
    [
        "dsml_unoffered=maybe",
        "dsml_substring=maybe",
        "dsml_filter=~~",
        "dsml_models=(",
        "dsml_max_held=lots",
        "dsml_histroy=x",
    ],
)
def test_a_bad_option_stops_the_start_and_is_named(option):
    result = offline("--set", option, "-r", "missing.flow")
    assert result.returncode != 0
    assert option.partition("=")[0] in result.stdout + result.stderr
