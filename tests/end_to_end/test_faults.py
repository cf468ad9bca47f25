"""Broken streams, limits, other addons and faults of our own, against a real mitmdump."""

import http.client
import resource
import threading
from pathlib import Path

import pytest

from tests.support.cases import LEAK, LS, PATHS, PROTOCOLS, block, dsml, request_for, turn
from tests.support.proxy import KEY, SCRIPT, ask, mitmdump, post, read_until, saved_flows, sending, wait_until
from tests.support.reading import read
from tests.support.replies import sse, stream_for
from tests.support.upstream import DROP, Answer, answer_for

ADDONS = Path(__file__).parent / "addons"
ERRORS = {
    "chat": {"error": {"message": "overloaded"}},
    "responses": {"type": "response.failed", "response": {"status": "failed", "error": {"message": "overloaded"}}},
    "messages": {"type": "error", "error": {"message": "overloaded"}},
}


def before_finish(protocol):
    events = stream_for(LEAK, protocol, 16)
    return events[: -1 if protocol == "responses" else -2]


def is_lifted(proxy, upstream, protocol="chat", size=4):
    return read(ask(proxy, upstream, LEAK, protocol, answer_for(LEAK, protocol, size)), protocol).calls == [LS]


@pytest.mark.parametrize("with_length", [False, True])
def test_upstream_drops_at_every_point(proxy, upstream, protocol, with_length):
    events = before_finish(protocol)
    for count in range(len(events)):
        for torn in ([], [events[count][:30]]):
            answer = Answer([*events[:count], *torn, DROP, *events], with_length=with_length)
            with pytest.raises(http.client.IncompleteRead) as broken:
                ask(proxy, upstream, LEAK, protocol, answer)
            assert b"".join(events).startswith(broken.value.partial)
    assert is_lifted(proxy, upstream, protocol)


def test_upstream_errors_or_just_ends_at_every_point(proxy, upstream, protocol):
    events = before_finish(protocol)
    for count in range(1, len(events) + 1):
        for ending in ([sse(ERRORS[protocol])], [], [b'data: {"torn']):
            parts = events[:count] + ending
            assert ask(proxy, upstream, LEAK, protocol, Answer(parts)) == b"".join(parts)


@pytest.mark.parametrize("garbage", [b'data: {"content": "x\n\n', b'data: {"content": "\xff"}\n\n'])
def test_an_unreadable_event_in_held_text_lifts_nothing(proxy, upstream, protocol, garbage):
    events = stream_for(LEAK, protocol)
    parts = [*events[:25], garbage, *events[25:]]
    assert ask(proxy, upstream, LEAK, protocol, Answer(parts)) == b"".join(parts)
    assert wait_until(lambda: proxy.said("not valid JSON or UTF-8"))
    sent = ask(proxy, upstream, LEAK, protocol, Answer([garbage, *events]))
    assert read(sent.removeprefix(garbage), protocol).calls == [LS]


def test_an_unreadable_request_or_body_passes(proxy, upstream):
    answer = answer_for(LEAK, "chat")
    assert post(proxy.url + upstream.serve(answer) + PATHS["chat"], b'{"model": "\xff') == b"".join(answer.parts)
    assert ask(proxy, upstream, LEAK, "chat", Answer([b'{"a": \xff'], "application/json")) == b'{"a": \xff'


def test_a_hang_up_and_sigterm_both_save_what_there_was(upstream, tmp_path):
    events, end = stream_for(LEAK, "chat"), threading.Event()
    url = upstream.serve(Answer([b"".join(events[:20]), end.wait, *events[20:]])) + PATHS["chat"]
    with mitmdump(upstream.url, "-w", tmp_path / "out.flow") as proxy:
        with sending(proxy.url + url, request_for(LEAK, "chat")) as response:
            read_until(response, b"List")
        wait_until(lambda: proxy.said("upstream-failed"))
        assert is_lifted(proxy, upstream)
        with sending(proxy.url + url, request_for(LEAK, "chat")) as response:
            read_until(response, b"List")
            proxy.process.terminate()
            assert proxy.process.wait(30) == 0
            with pytest.raises((http.client.IncompleteRead, ConnectionError)):
                response.read()
    end.set()
    hung_up, _, interrupted = saved_flows(tmp_path / "out.flow")
    assert hung_up.response.content == interrupted.response.content == b"".join(events[:20])
    assert KEY.encode() not in (tmp_path / "out.flow").read_bytes()


@pytest.mark.parametrize("order", [1, -1])
def test_another_addon_that_streams(upstream, order):
    with mitmdump(upstream.url, scripts=[ADDONS / "streams.py", SCRIPT][::order]) as proxy:
        for protocol in PROTOCOLS:
            for size in (0, 4):
                seen = read(ask(proxy, upstream, LEAK, protocol, answer_for(LEAK, protocol, size)), protocol)
                assert (seen.calls, seen.text) == ([LS], "LISTing.\n\n")


def test_stream_large_bodies(upstream):
    case = turn(block("shell", cmd="ls"), user="x" * 500_000)
    with mitmdump(upstream.url, stream_large_bodies="100") as proxy:
        for protocol in PROTOCOLS:
            for size in (0, 4):
                assert read(ask(proxy, upstream, case, protocol, answer_for(case, protocol, size)), protocol).calls == [
                    LS
                ]
        # mitmproxy takes the slot back when a request of unknown length grows past the threshold.
        answer = answer_for(case, "chat")
        assert post(proxy.url + upstream.serve(answer) + PATHS["chat"], iter([b" " * 999, b"{}"])) == b"".join(
            answer.parts
        )
        assert len(wait_until(lambda: proxy.said("tools are unknown"))) == 1


def test_a_fault_in_any_layer_passes_the_reply_on_and_says_so_once(upstream):
    layers = [
        "markup.gate:Gate.feed",
        "markup.scanner:Scanner.seek",
        "markup.values:ValueReader.read",
        "resolve.schema:Schema.types",
        "turn.echo:Echoes.includes",
        "turn.twins:Natives.finish",
        "wire.sse:Framer.take_events",
        "wire.shortcut:Shortcut.learn",
        "wire.outbox:Outbox.drain",
        "wire.reply:Reply.__init__",
        "proxy.live:LiveReply.__init__",
    ]
    with mitmdump(upstream.url, scripts=[ADDONS / "breaks.py", SCRIPT]) as proxy:
        for layer in layers:
            for number, protocol in enumerate(PROTOCOLS, 1):
                answer = answer_for(LEAK, protocol)
                url = proxy.url + upstream.serve(answer) + PATHS[protocol]
                assert post(url, request_for(LEAK, protocol), {"x-break": layer}) == b"".join(answer.parts), layer
                assert is_lifted(proxy, upstream, protocol)
                assert len(proxy.said(layer)) == number


def cap_memory_and_time():
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))


@pytest.mark.parametrize(
    ("limit", "value", "case"),
    [
        ("dsml_max_request", "100kB", LEAK | {"user": "x" * 200_000}),
        ("dsml_max_event", "2kB", turn(block("bash", command="x" * 200_000))),
        ("dsml_max_held", "50kB", turn(block("bash", command="x" * 200_000))),
        ("dsml_max_record", "50kB", turn(block("bash", command="x" * 200_000))),
        ("dsml_max_nesting", "64", turn(block("bash", command=dsml('<§invoke name="a">') * 20_000))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_past_a_limit_traffic_goes_on_unchanged(upstream, limit, value, case):
    with mitmdump(upstream.url, popen={"preexec_fn": cap_memory_and_time}, **{limit: value}) as proxy:
        runs = [(protocol, size) for protocol in PROTOCOLS for size in (0, 4000)]
        for protocol, size in runs:
            answer = answer_for(case, protocol, size)
            assert ask(proxy, upstream, case, protocol, answer) == b"".join(answer.parts)
        assert is_lifted(proxy, upstream)
        assert len(proxy.said(limit)) == len(runs)


def test_the_default_limits_are_above_real_use(upstream):
    text = "0123456789abcdef" * 100_000
    case = turn(block("write_file", path="a", content=text), user="word " * 1_000_000 + "A" * 40_000_000)
    events = stream_for(case, "chat", 4)
    assert len(events) > 400_000
    answer = Answer([b"".join(events[n : n + 500]) for n in range(0, len(events), 500)])
    with mitmdump(upstream.url, popen={"preexec_fn": cap_memory_and_time}) as proxy:
        assert read(ask(proxy, upstream, case, "chat", answer), "chat").calls[0]["arguments"]["content"] == text
