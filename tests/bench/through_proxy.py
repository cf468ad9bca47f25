"""The cost in a real mitmdump: CPU, a large request, memory, and two workers behind nginx."""

import http.client
import json
import os
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from tests.bench.workloads import UNKNOWN_MODEL, both_proxies, clean_streams, large_request
from tests.support.cases import LEAK, LS, PROTOCOLS, block, tool, turn
from tests.support.proxy import ROOT, ask, free_port, mitmdump, post, read_until, running, sending
from tests.support.reading import read
from tests.support.replies import stream_for
from tests.support.upstream import DROP, Answer, Upstream, answer_for
from tests.support.wire import PATHS, request_for


def _cpu_seconds(proxy, path, request, expected):
    clock = (~proxy.process.pid << 3) | 2  # Linux's CPU clock of a process. psutil's counts only hundredths.
    before = time.clock_gettime(clock)
    assert post(proxy.url + path, request) == expected
    time.sleep(0.2)  # The flow is stored after its last byte has gone.
    return time.clock_gettime(clock) - before


def cpu():
    """Events come one at a time, as from a model."""
    return _compare_cpu("CPU", 4000, _paced)


def flat_out():
    """Events come with no pause, so they pile up."""
    return _compare_cpu("CPU flat out", 50_000, list)


def _paced(events):
    pause = partial(time.sleep, 0.001)
    return [part for event in events for part in (event, pause)]


def _compare_cpu(title, count, parts_of):
    """Two copies of one proxy can differ by 8%, so the result is the median of five pairs of processes."""
    streams = list(clean_streams(count))
    rounds = [list(_cpu_of_a_pair(streams, parts_of)) for _ in range(5)]
    for (kind, protocol, _), *pairs in zip(streams, *rounds, strict=True):
        theirs, ours = sorted(pairs, key=lambda pair: pair[1] / pair[0])[2]
        figures = f"{theirs:.2f} s", f"{ours:.2f} s", f"{ours / theirs:.2f}×"
        target = 1.05 if kind.startswith(("prose", "code")) else 1.10
        yield f"{title}, {kind}, {protocol}", *figures, ours <= target * theirs


def _cpu_of_a_pair(streams, parts_of):
    """Both proxies work at once on the same core, so that both meet the same changes in the machine's speed."""
    with Upstream() as upstream, ThreadPoolExecutor(2) as pool:
        first, second = both_proxies(upstream.url)
        with first as bare, second as addon:
            for proxy in (bare, addon):
                os.sched_setaffinity(proxy.process.pid, {max(os.sched_getaffinity(0))})
                ask(proxy, upstream, LEAK, "chat", answer_for(turn("Warming up.\n" * 50), "chat"))
            for kind, protocol, events in streams:
                path = upstream.serve(Answer(parts_of(events))) + PATHS[protocol]
                request = request_for(LEAK | {"model": UNKNOWN_MODEL} if UNKNOWN_MODEL in kind else LEAK, protocol)
                measure = partial(_cpu_seconds, path=path, request=request, expected=b"".join(events))
                yield tuple(pool.map(measure, (bare, addon)))


def request_size():
    with Upstream() as upstream:
        upstream.keeps_requests = False
        with mitmdump(upstream.url, "-q", scripts=()) as bare, mitmdump(upstream.url, "-q") as addon:
            for name, case, protocol in (
                (n, c, p) for n, c in (("clean", turn("Hello.")), ("leak", LEAK)) for p in PROTOCOLS
            ):
                body = json.dumps(request_for(case | large_request(), protocol), ensure_ascii=False).encode()
                path, spent = (
                    upstream.serve(answer_for(case, protocol)) + PATHS[protocol],
                    {bare.port: [], addon.port: []},
                )
                for proxy in (bare, addon) * 21:
                    began = time.perf_counter()
                    reply = post(proxy.url + path, body)
                    spent[proxy.port].append((time.perf_counter() - began) * 1e3)
                assert read(reply, protocol).calls == [LS] * (name == "leak")
                theirs, ours = map(median, spent.values())
                work = f"{len(body) / 1e6:.1f} MB request, {name} reply, {protocol}"
                yield work, f"{theirs:.0f} ms", f"{ours:.0f} ms", f"{ours - theirs:+.0f} ms", ours - theirs <= 35


def memory():
    with Upstream() as upstream, mitmdump(upstream.url, "-q") as proxy:
        upstream.keeps_requests = False
        urls = {}
        for protocol in PROTOCOLS:
            events = stream_for(LEAK, protocol, 8)
            ends = {"whole": events[10:], "dropped": [DROP], "hung up": [lambda: time.sleep(0.05), *events[10:]]}
            for way, end in ends.items():
                urls[protocol, way] = proxy.url + upstream.serve(Answer(events[:10] + end)) + PATHS[protocol]
        resident = {}
        for number in range(1, 10_001):
            protocol, way = PROTOCOLS[number // 6 % 3], ("dropped", "hung up", *["whole"] * 4)[number % 6]
            with (
                sending(urls[protocol, way], request_for(LEAK, protocol)) as reply,
                suppress(http.client.IncompleteRead),
            ):
                read_until(reply, b"Listing") if way == "hung up" else reply.read()
            if number in (1000, 10_000):
                resident[number] = psutil.Process(proxy.process.pid).memory_info().rss / 2**20
    early, late = resident.values()
    yield (
        "Memory after 10,000 flows",
        f"{early:.0f} MiB",
        f"{late:.0f} MiB",
        f"{late / early - 1:+.1%}",
        late <= 1.1 * early,
    )


def balanced():
    nginx, port, count = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin"), free_port(), 300
    if not nginx:
        yield "Two workers behind nginx", "", "", "nginx is not installed", False
        return
    with (
        Upstream() as upstream,
        mitmdump(upstream.url) as one,
        mitmdump(upstream.url) as two,
        tempfile.TemporaryDirectory() as folder,
    ):
        config = (ROOT / "docs" / "nginx.conf").read_text()
        for documented, actual in ((8080, port), (8081, one.port), (8082, two.port)):
            config = config.replace(f":{documented};", f":{actual};")
        Path(folder, "nginx.conf").write_text(config)

        def gets_own_call(number):
            protocol = PROTOCOLS[number % 3]
            case = turn(block("probe", n=str(number)), tools=[tool(f"probe_{number}", n="integer!")])
            paced = [part for event in stream_for(case, protocol, 16) for part in (event, lambda: time.sleep(0.01))]
            reply = post(
                f"http://127.0.0.1:{port}{upstream.serve(Answer(paced))}{PATHS[protocol]}", request_for(case, protocol)
            )
            return read(reply, protocol).calls == [{"name": f"probe_{number}", "arguments": {"n": number}}]

        # The namespace of tests/agents/on-loopback has no other user for nginx to become.
        command = [nginx, "-p", folder, "-c", f"{folder}/nginx.conf", "-g", "user root; master_process off;"]
        with running(command, port), ThreadPoolExecutor(50) as pool:
            right = sum(pool.map(gets_own_call, range(count)))
        shares = [len(worker.said("lifted")) for worker in (one, two)]
    result = f"workers took {shares[0]} and {shares[1]}"
    yield "Two workers behind nginx", f"{count} streams", f"{right} right", result, right == count and all(shares)
