"""Requests and turns that are full of markup, where work could grow faster than its input and hold up other streams."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from statistics import median
from threading import Event

from tests.bench.in_process import median_pair
from tests.bench.workloads import STREAM_ONLY, clean_stream, large_request
from tests.support.cases import LEAK, LS, PATHS, block, dsml, request_for, turn
from tests.support.inprocess import run
from tests.support.proxy import mitmdump, post, sending
from tests.support.reading import read
from tests.support.upstream import Answer, Upstream, answer_for

_SIZE = 5 * 10**6


def _logged(count, command="ls {}"):
    return "\n".join(
        json.dumps({"text": block("bash", command=command.format(n))}, ensure_ascii=False) for n in range(count)
    )


def _repeated(unit):
    return dsml(unit) * (_SIZE // len(dsml(unit).encode()))


def _twins(count):
    natives = [{"name": "bash", "arguments": json.dumps({"command": f"native {n}"})} for n in range(count)]
    return turn("\n".join(block("bash", command=f"lifted {n}") for n in range(count)), native_calls=natives)


def crowded():
    for name, make, count in (
        ("blocks logged in the request", lambda n: LEAK | {"user": _logged(n)}, 1000),
        ("native and as many lifted calls", _twins, 1000),
    ):
        small, large = make(count // 10), make(count)
        assert run(large)[1].outcome == "lifted"
        ten, once = median_pair(lambda c=small: [bool(run(c)) for _ in range(10)], lambda c=large: run(c))
        ratio = once / ten * 10
        yield f"{count:,} {name}", f"{ten * 100:.0f} ms", f"{once * 1e3:.0f} ms", f"{ratio:.1f}×", ratio <= 12


def _longest_gap(proxy, upstream, case):
    """In seconds, between the events of a stream that sends one each 5 ms while the case is served."""
    events, is_done, arrivals = clean_stream("prose", "chat", 3), Event(), []

    def paced():
        while not is_done.is_set():
            yield from (events[2], lambda: time.sleep(0.005))

    def listen(reply):
        arrivals.extend(time.perf_counter() for line in reply if line.strip())

    body = json.dumps(request_for(case, "chat"), ensure_ascii=False).encode()
    steady, leak = (
        proxy.url + upstream.serve(each) + PATHS["chat"] for each in (Answer(paced()), answer_for(case, "chat"))
    )
    with sending(steady, request_for(LEAK, "chat")) as reply, ThreadPoolExecutor(1) as pool:
        pool.submit(listen, reply)
        try:
            time.sleep(0.1)
            calls = read(post(leak, body), "chat").calls
            time.sleep(0.1)
        finally:
            is_done.set()
    assert arrivals[-1] - arrivals[0] > 0.1, "the stream was not paced"
    return max(later - earlier for earlier, later in pairwise(arrivals)), calls


def neighbour():
    said = {"role": "assistant", "content": _repeated(block("bash", command="pwd") + "\n")}
    requests = {
        "no markup": large_request(),
        "logged blocks": {"user": _logged(_SIZE // len(_logged(1).encode()))},
        "blocks like the leak": {"user": _repeated(block("bash", command="ls", timeout=1) + "\n")},
        "blocks with the leak's words": {"user": _logged(_SIZE // len(_logged(1).encode()), "{} && ls")},
        "openers": {"user": _repeated('<§invoke name="bash">ls\n')},
        "markers": {"user": _repeated("§ls")},
        "assistant's blocks": {"history": [said]},
    }
    with Upstream() as upstream:
        upstream.keeps_requests = False
        with mitmdump(upstream.url, "-q", scripts=[STREAM_ONLY]) as bare, mitmdump(upstream.url, "-q") as addon:
            for name, fields in requests.items():
                runs = [[_longest_gap(proxy, upstream, LEAK | fields) for _ in range(5)] for proxy in (bare, addon)]
                theirs, ours = (median(gap for gap, _ in each) * 1e3 for each in runs)
                result = "lifted" if runs[1][0][1] == [LS] else "refused"
                yield f"Neighbour's delay, 5 MB of {name}", f"{theirs:.0f} ms", f"{ours:.0f} ms", result, ours <= 200
