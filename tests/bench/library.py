"""The cost of the transports beside the bare SDKs, and of `lift` and `Pump`."""

import asyncio
import json
import time
from contextlib import contextmanager

import anthropic
import openai

from dsml_lift import AsyncTransport, Pump, Transport, lift
from tests.bench.workloads import argument, clean_stream, large_request
from tests.support.cases import LEAK, PROTOCOLS, request_for
from tests.support.replies import stream_for
from tests.support.upstream import Answer, Upstream

_PAIRS = 5


def _creator(protocol, url, is_async, transport):
    sdk = anthropic if protocol == "messages" else openai
    name = ("Async" if is_async else "") + ("Anthropic" if sdk is anthropic else "OpenAI")
    http = (sdk.DefaultAsyncHttpxClient if is_async else sdk.DefaultHttpxClient)(transport=transport)
    client = getattr(sdk, name)(base_url=url if sdk is anthropic else f"{url}/v1", api_key="none", http_client=http)
    return (client.chat.completions if protocol == "chat" else getattr(client, protocol)).create


@contextmanager
def _readers(protocol, url, is_async):
    """Two functions that each read one reply to its end: with the bare SDK, and through a transport."""
    request = request_for(LEAK, protocol)
    ours = AsyncTransport() if is_async else Transport()
    creators = [_creator(protocol, url, is_async, transport) for transport in (None, ours)]

    async def count(create):
        return len([None async for _ in await create(**request)])

    with asyncio.Runner() as runner:
        if is_async:
            yield [lambda create=create: runner.run(count(create)) for create in creators]
        else:
            yield [lambda create=create: len([None for _ in create(**request)]) for create in creators]


def _milliseconds(work, clock):
    began = clock()
    work()
    return (clock() - began) * 1e3


def _median_pair(bare, ours, clock):
    bare(), ours()  # The first request opens the connection.
    pairs = [(_milliseconds(bare, clock), _milliseconds(ours, clock)) for _ in range(_PAIRS)]
    return sorted(pairs, key=lambda pair: pair[1] / pair[0])[_PAIRS // 2]


def transports():
    """The server is a thread of this process, so a long stream is timed by the client's own thread."""
    with Upstream() as upstream:
        for is_async, protocol in ((way, protocol) for way in (False, True) for protocol in PROTOCOLS):
            name = f"{'AsyncTransport' if is_async else 'Transport'}, {protocol}"
            for kind in ("prose", "code", "native"):
                url = upstream.url + upstream.serve(Answer(clean_stream(kind, protocol, 2000)))
                with _readers(protocol, url, is_async) as readers:
                    theirs, ours = _median_pair(*readers, time.thread_time)
                figures = f"{theirs:.0f} ms", f"{ours:.0f} ms", f"{ours / theirs:.2f}×"
                yield f"{name}, CPU for 2,000 events of {kind}", *figures, ours <= 1.1 * theirs
            for kind, events in (
                ("clean", clean_stream("prose", protocol, 20)),
                ("leaked", stream_for(LEAK, protocol)),
            ):
                with _readers(protocol, upstream.url + upstream.serve(Answer(events)), is_async) as readers:
                    theirs, ours = _median_pair(*readers, time.perf_counter)
                figures = f"{theirs:.1f} ms", f"{ours:.1f} ms", f"{ours - theirs:+.1f} ms"
                yield f"{name}, a short {kind} turn", *figures, ours - theirs <= 5


def lifting():
    """Nothing else does this work, so the baseline is `json` writing and reading the same input."""
    large = large_request()
    inputs = {
        "a short answer": ("All done.", {"tools": LEAK["tools"]}),
        "a short leak": (LEAK["content"], {"tools": LEAK["tools"]}),
        "a 1 MB leak": (argument(10**6), {"tools": LEAK["tools"]}),
        "a leak after 5 MB of messages": (LEAK["content"], {"tools": large["tools"], "messages": large["history"]}),
    }
    for name, (text, given) in inputs.items():
        baseline, work = lambda t=text, g=given: json.loads(json.dumps([t, g])), lambda t=text, g=given: lift(t, **g)
        theirs, ours = _median_pair(baseline, work, time.perf_counter)
        yield f"lift, {name}", f"{theirs:.2f} ms", f"{ours:.2f} ms", f"{ours - theirs:+.1f} ms", ours - theirs <= 35
    events, request = clean_stream("prose", "chat", 2000), request_for(LEAK, "chat")

    def pumped():
        pump = Pump("chat", request)
        return [*map(pump.feed, events), pump.close()]

    parse = [event.removeprefix(b"data: ") for event in events[:-1]]
    theirs, ours = _median_pair(lambda: list(map(json.loads, parse)), pumped, time.perf_counter)
    yield "Pump, 2,000 events of prose", f"{theirs:.1f} ms", f"{ours:.1f} ms", f"{ours / theirs:.2f}×", ours <= theirs
