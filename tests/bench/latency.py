"""The delay of each piece of text with 100 paced streams at once. Sender and receivers share one clock and one loop."""

import asyncio
import json
from collections import deque
from itertools import cycle
from statistics import median, quantiles
from time import perf_counter

from tests.bench.workloads import both_proxies, clean_stream
from tests.support.cases import LEAK, PATHS, PROTOCOLS, request_for
from tests.support.proxy import free_port

_STREAMS, _EVENTS, _INTERVAL = 100, 100, 0.04


async def _delays(port, upstream_port, protocol):
    events, sent_at, delays = clean_stream("prose", protocol, _EVENTS), {}, []
    body = json.dumps(request_for(LEAK, protocol)).encode()
    connected = asyncio.Barrier(_STREAMS)

    async def serve(reader, writer):
        if not (request_line := await reader.readline()):
            return writer.close()  # mitmproxy connects ahead of any request.
        number = int(request_line.split(b"/")[1])
        await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(len(body))
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
        await connected.wait()
        began = perf_counter() + 0.2 + _INTERVAL * number / _STREAMS
        for position, event in enumerate(events):
            await asyncio.sleep(began + position * _INTERVAL - perf_counter())
            sent_at[number].append(perf_counter())
            writer.write(b"%x\r\n%s\r\n" % (len(event), event))
        writer.write(b"0\r\n\r\n")
        return writer.close()

    async def receive(number):
        sent_at[number] = deque()
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        head = f"POST /{number}{PATHS[protocol]} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
        writer.write(head.encode() + body)
        for position in range(len(events)):
            event = await reader.readuntil(b"\n\n")
            delay = perf_counter() - sent_at[number].popleft()
            # The finish has no text, and waits for the stream's last event.
            is_ending = position >= len(events) - 2
            if b"delta" in event and not is_ending:
                delays.append(delay * 1e3)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", upstream_port, backlog=_STREAMS):
        await asyncio.wait_for(asyncio.gather(*map(receive, range(_STREAMS))), 120)
    return delays


def latency():
    upstream_port = free_port()
    first, second = both_proxies(f"http://127.0.0.1:{upstream_port}")
    with first as bare, second as addon:
        for protocol in PROTOCOLS:
            delays = {upstream_port: [], bare.port: [], addon.port: []}
            for port, _ in zip(cycle(delays), range(9)):
                delays[port] += asyncio.run(_delays(port, upstream_port, protocol))
            direct, *proxied = delays.values()
            theirs, ours = (median(each) - median(direct) for each in proxied)
            tails = (quantiles(each, n=100)[-1] - median(direct) for each in proxied)
            figures = [f"{middle:.2f} ms (p99 {tail:.1f})" for middle, tail in zip((theirs, ours), tails, strict=True)]
            yield f"Added latency, {protocol}", *figures, f"{ours / theirs:.2f}×", ours <= 1.25 * theirs
