"""Broken streams, limits, other addons and faults of our own, against a real mitmdump."""

import http.client
import json
import threading
from functools import partial
from itertools import product
from pathlib import Path

import pytest

from dsml_lift.proxy import record
from tests.support.cases import LEAK, LS, PATHS, PROTOCOLS, block, dsml, request_for, turn
from tests.support.effort import rounds, spread
from tests.support.proxy import (
    KEY,
    SCRIPT,
    ask,
    cap_memory_and_time,
    mitmdump,
    post,
    read_until,
    saved_flows,
    sending,
    wait_until,
)
from tests.support.reading import read
from tests.support.replies import sse, stream_for
from tests.support.sdk import ask_sdk, client_for
from tests.support.upstream import DROP, Answer, answer_for

ADDONS = Path(__file__).parent / "addons"
CAPPED = {"preexec_fn": partial(cap_memory_and_time, megabytes=1024, seconds=120)}
ERRORS = {
    "chat": {"error": {"message": "overloaded"}},
    "responses": {"type": "response.failed", "response": {"status": "failed", "error": {"message": "overloaded"}}},
    "messages": {"type": "error", "error": {"message": "overloaded"}},
}


def with_native(name, **arguments):
    """The text is only markup, so its block is left out and the call's is renumbered."""
    call = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}
    return turn(block("bash", command="ls"), native_calls=[call], finish_reason="tool_calls")


TWIN, OTHER = with_native("bash", command="ls -l"), with_native("read_file", path="a/long/path/to/a/file")
every_turn = pytest.mark.parametrize("case", [LEAK, TWIN, OTHER], ids=["leak", "twin", "other call"])


def before_finish(protocol, case):
    return stream_for(case, protocol, 16)[: -1 if protocol == "responses" else -2]


def is_lifted(proxy, upstream, protocol="chat", size=4):
    return read(ask(proxy, upstream, LEAK, protocol, answer_for(LEAK, protocol, size)), protocol).calls == [LS]


@every_turn
@pytest.mark.parametrize("with_length", [False, True])
def test_upstream_drops_at_every_point(proxy, upstream, protocol, with_length, case):
    events = before_finish(protocol, case)
    for count in spread(range(len(events)), 3, f"{protocol} {with_length}"):
        for torn in ([], [events[count][:30]]):
            answer = Answer([*events[:count], *torn, DROP, *events], with_length=with_length)
            with pytest.raises(http.client.IncompleteRead) as broken:
                ask(proxy, upstream, LEAK, protocol, answer)
            assert broken.value.partial == b"".join([*events[:count], *torn])
    assert is_lifted(proxy, upstream, protocol)


@every_turn
def test_upstream_errors_or_just_ends_at_every_point(proxy, upstream, protocol, case):
    events = before_finish(protocol, case)
    for count in spread(range(1, len(events) + 1), 3, protocol):
        for ending in ([sse(ERRORS[protocol])], [], [b'data: {"torn']):
            parts = events[:count] + ending
            assert ask(proxy, upstream, case, protocol, Answer(parts)) == b"".join(parts)


@every_turn
@pytest.mark.parametrize("garbage", [b'data: {"content": "x\n\n', b'data: {"content": "\xff"}\n\n'])
def test_an_unreadable_event_in_held_text_lifts_nothing(proxy, upstream, protocol, garbage, case):
    events = stream_for(case, protocol)
    for place in (25, len(events) - 4) if case is TWIN else (25,):
        parts = [*events[:place], garbage, *events[place:]]
        assert ask(proxy, upstream, case, protocol, Answer(parts)) == b"".join(parts)
    assert wait_until(lambda: proxy.said("not valid JSON or UTF-8"))
    sent = ask(proxy, upstream, case, protocol, Answer([garbage, *events]))
    assert read(sent.removeprefix(garbage), protocol).calls[-1] == LS


def test_an_unreadable_request_or_body_passes(proxy, upstream):
    answer = answer_for(LEAK, "chat")
    assert post(proxy.url + upstream.serve(answer) + PATHS["chat"], b'{"model": "\xff') == b"".join(answer.parts)
    assert ask(proxy, upstream, LEAK, "chat", Answer([b'{"a": \xff'], "application/json")) == b'{"a": \xff'


@pytest.mark.parametrize(
    ("case", "place"), [(LEAK, 20), (TWIN | {"content": LEAK["content"]}, -3)], ids=["leak", "twin"]
)
def test_a_hang_up_and_sigterm_both_save_what_there_was(upstream, tmp_path, case, place):
    events, end = stream_for(case, "chat"), threading.Event()
    url = upstream.serve(Answer([b"".join(events[:place]), end.wait, *events[place:]])) + PATHS["chat"]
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
    for flow in (hung_up, interrupted):
        assert record.original_body(flow) == b"".join(events[:place])
        assert read(flow.response.content, "chat").text == "Listing."
    assert KEY.encode() not in (tmp_path / "out.flow").read_bytes()


@pytest.mark.parametrize("order", [1, -1])
def test_another_addon_that_streams(upstream, order):
    with mitmdump(upstream.url, scripts=[ADDONS / "streams.py", SCRIPT][::order]) as proxy:
        for protocol in PROTOCOLS:
            for size in (0, 4):
                seen = read(ask(proxy, upstream, LEAK, protocol, answer_for(LEAK, protocol, size)), protocol)
                assert (seen.calls, seen.text) == ([LS], "LISTing.\n\n")
                assert read(ask(proxy, upstream, OTHER, protocol, answer_for(OTHER, protocol, size)), protocol).calls[
                    1:
                ] == [LS]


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
        "markup.streaming.gate:Gate.feed",
        "markup.tags:Tags.at",
        "markup.one_block.block:BlockParser.read",
        "resolve.schema:Schema.types",
        "turn.echo:Echoes.refuse_echo",
        "turn.judge:_Judge.finished",
        "wire.framing:Framer.take_events",
        "wire.delta_matcher:Shape.of",
        "wire.delta_matcher:DeltaMatcher.text_in",
        "wire.outbox:Outbox.drain",
        "wire.codec:Codec.read",
        "proxy.live:LiveReply.__init__",
    ]
    with mitmdump(upstream.url, scripts=[ADDONS / "breaks.py", SCRIPT]) as proxy:
        for layer in layers:
            turns = spread(product(PROTOCOLS, (LEAK, TWIN, OTHER)), 3, layer)
            for number, (protocol, case) in enumerate(turns, 1):
                answer = answer_for(case, protocol)
                url = proxy.url + upstream.serve(answer) + PATHS[protocol]
                sent = post(url, request_for(case, protocol), {"x-break": layer})
                assert sent == b"".join(answer.parts), layer
                assert is_lifted(proxy, upstream, protocol)
                assert len(proxy.said(layer)) == number


@pytest.mark.parametrize(
    ("limit", "value", "case"),
    [
        ("dsml_max_request", "100kB", LEAK | {"user": "x" * 200_000}),
        ("dsml_max_event", "2kB", turn(block("bash", command="x" * 200_000))),
        ("dsml_max_held", "50kB", turn(block("bash", command="x" * 200_000))),
        ("dsml_max_record", "50kB", turn(block("bash", command="x" * 200_000))),
        ("dsml_max_nesting", "64", turn(block("bash", command=dsml('<§invoke name="a">') * rounds(500, 20_000)))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_past_a_limit_traffic_goes_on_unchanged(upstream, limit, value, case):
    # No keep-alive may get among the bytes, however slow the machine is.
    with mitmdump(upstream.url, popen=CAPPED, dsml_keepalive=0, **{limit: value}) as proxy:
        runs = [(protocol, size) for protocol in PROTOCOLS for size in (0, 4000)]
        for protocol, size in runs:
            answer = answer_for(case, protocol, size)
            assert ask(proxy, upstream, case, protocol, answer) == b"".join(answer.parts)
        assert is_lifted(proxy, upstream)
        assert len(proxy.said(limit)) == len(runs)


@pytest.mark.parametrize("limit", ["dsml_max_held", "dsml_max_event", "dsml_max_record"])
def test_past_a_limit_the_sdks_still_get_the_native_call(upstream, limit):
    long = dsml("`<§x>` ") + "x" * 30_000
    with mitmdump(upstream.url, dsml_native_calls="hold", **{limit: "10kB"}) as proxy:
        for protocol, size, name in product(PROTOCOLS, (0, 15_000), ("bash", "write_file")):
            case = with_native(name, command=long)
            prefix = upstream.serve(answer_for(case, protocol, size))
            seen = ask_sdk(client_for(protocol, proxy.url), prefix, protocol, request_for(case, protocol, size > 0))
            assert (seen.calls, seen.finish) == ([{"name": name, "arguments": {"command": long}}], "tool_calls")
            assert seen.text == case["content"]
        assert len(wait_until(lambda: proxy.said(limit)[11:])) == 1


def test_the_default_limits_are_above_real_use(upstream):
    text = "0123456789abcdef" * 100_000
    case = turn(block("write_file", path="a", content=text), user="word " * 1_000_000 + "A" * 40_000_000)
    events = stream_for(case, "chat", rounds(100, 4))
    assert len(events) > rounds(16_000, 400_000)
    answer = Answer([b"".join(events[n : n + 500]) for n in range(0, len(events), 500)])
    with mitmdump(upstream.url, popen=CAPPED) as proxy:
        assert read(ask(proxy, upstream, case, "chat", answer), "chat").calls[0]["arguments"]["content"] == text
