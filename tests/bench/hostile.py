"""Requests and turns that are full of markup, where work could grow faster than its input and hold up other streams."""

import gzip
import json
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from statistics import median
from threading import Event

from dsml_lift.markup.one_block.block import MOST_TAGS
from tests.bench.in_process import median_pair
from tests.bench.workloads import STREAM_ONLY, clean_stream, large_request
from tests.support.cases import LEAK, LS, PATHS, block, dsml, request_for, tool, turn
from tests.support.inprocess import run
from tests.support.proxy import mitmdump, post, sending
from tests.support.reading import read
from tests.support.upstream import Answer, Upstream, answer_for

_SIZE = 5 * 10**6
_CALLS = 14_000
# Just under the defaults of the limits.
_MOST_PROSE = 4 * 10**6
_MOST_HELD = 8 * 10**6
_MOST_REQUEST = 66 * 10**6
_MOST_RECORD = 240 * 10**6
_LONG_REPLY = "a reply of 1.6 million characters"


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
        ("native and as many lifted calls", _twins, 400),
    ):
        small, large = make(count // 10), make(count)
        assert run(large)[1].outcome == "lifted"
        ten, once = median_pair(lambda c=small: [bool(run(c)) for _ in range(10)], lambda c=large: run(c))
        ratio = once / ten * 10
        yield f"{count:,} {name}", f"{ten * 100:.0f} ms", f"{once * 1e3:.0f} ms", f"{ratio:.1f}×", ratio <= 12


def _longest_gap(proxy, upstream, case, answer=None, is_packed=False):
    """In seconds, between the events of a stream that sends one each 5 ms while the case is served, and its reply."""
    events, is_done, arrivals = clean_stream("prose", "chat", 3), Event(), []

    def paced():
        while not is_done.is_set():
            yield from (events[2], lambda: time.sleep(0.005))

    def listen(reply):
        arrivals.extend(time.perf_counter() for line in reply if line.strip())

    body = json.dumps(request_for(case, "chat"), ensure_ascii=False).encode()
    body, headers = (gzip.compress(body, 1), {"content-encoding": "gzip"}) if is_packed else (body, {})
    answers = Answer(paced()), answer or answer_for(case, "chat")
    steady, leak = (proxy.url + upstream.serve(each) + PATHS["chat"] for each in answers)
    with sending(steady, request_for(LEAK, "chat")) as reply, ThreadPoolExecutor(1) as pool:
        pool.submit(listen, reply)
        try:
            time.sleep(0.1)
            sent = post(leak, body, headers, timeout=600)
            time.sleep(0.1)
        finally:
            is_done.set()
    assert arrivals[-1] - arrivals[0] > 0.1, "the stream was not paced"
    return max(later - earlier for earlier, later in pairwise(arrivals)), sent


def neighbour():
    said = {"role": "assistant", "content": _repeated(block("bash", command="pwd") + "\n")}
    requests = {
        "no markup": large_request(),
        "logged blocks": {"user": _logged(_SIZE // len(_logged(1).encode()))},
        "blocks like the leak": {"user": _repeated(block("bash", command="ls", timeout=1) + "\n")},
        "blocks with the leak's words": {"user": _logged(_SIZE // len(_logged(1).encode()), "{} && ls")},
        "openers": {"user": _repeated('<§invoke name="bash">ls\n')},
        "markers": {"user": _repeated("§ls")},
        "assistant's blocks": {"history": [said, {"role": "user", "content": "Go on."}]},
    }
    with Upstream() as upstream:
        upstream.keeps_requests = False
        with mitmdump(upstream.url, "-q", scripts=[STREAM_ONLY]) as bare, mitmdump(upstream.url, "-q") as addon:
            for name, fields in requests.items():
                runs = [[_longest_gap(proxy, upstream, LEAK | fields) for _ in range(5)] for proxy in (bare, addon)]
                theirs, ours = (median(gap for gap, _ in each) * 1e3 for each in runs)
                result = "lifted" if read(runs[1][0][1], "chat").calls == [LS] else "refused"
                yield f"Neighbour's delay, 5 MB of {name}", f"{theirs:.0f} ms", f"{ours:.0f} ms", result, ours <= 300


def _calling(schema, **arguments):
    return turn(block("t", **arguments), tools=[tool("t") | {"parameters": schema}])


def _turns_at_the_limits():
    # Each call has six tags, and they share the characters that may be held.
    count = MOST_TAGS // 6 - 1
    calls = turn("".join(block("bash", command=f"echo {n} ".ljust(320, "a")) for n in range(count)))
    yield "the most calls, in short events", calls, 16, False
    yield "the most calls, unstreamed", calls, 0, False
    yield "the longest argument, in a million events", turn(block("bash", command="a" * _MOST_HELD)), 8, False
    yield "the most openers", turn(dsml('<§invoke name="a">') * (_MOST_HELD // 24)), 4000, False
    yield "the most bare markers", turn(dsml("§") * (_MOST_HELD // 6)), 4000, False
    yield "a million brackets after a call", turn(LEAK["content"] + "\n" + "<" * 10**6), 4000, False
    quoted = '"' + "`" * _MOST_HELD + dsml('</§parameter>"')
    yield "the longest quote in a value", turn(block("bash", command=quoted)), 4000, False
    history = [{"role": "user", "content": f"{n} " + "word " * 40} for n in range(_MOST_REQUEST // 242)]
    yield "the longest request", LEAK | {"history": history, "user": "One emoji makes all of it wide 🙂"}, 4, False
    prose = "word " * (_MOST_RECORD // 5) + "🙂\n"
    yield "the longest reply", turn(prose), 4000, False
    last_call = block("bash", command="a" * _MOST_HELD)
    yield "the longest call after the longest prose", turn(prose[-_MOST_PROSE:] + last_call), 4000, False


def _heavy_turns():
    """The name, the case, the characters in an event (0 is unstreamed), and whether the request is gzipped."""
    calls = turn("\n".join(block("bash", command=f"echo {n}") for n in range(_CALLS)))
    yield f"{_CALLS:,} calls in long events", calls, 4000, False
    yield f"{_CALLS:,} calls in short events", calls, 16, False
    yield f"{_CALLS:,} calls, unstreamed", calls, 0, False
    yield _LONG_REPLY, turn(block("bash", command="word " * 320_000)), 4, False
    yield "a call after a million lines", turn("a\n" * 10**6 + block("bash", command="ls")), 200, False
    history = {"history": [{"role": "user", "content": f"{n} " + "word " * 40} for n in range(200_000)]}
    yield "a request of 50 MB", LEAK | history, 4, False
    yield "the same, gzipped", LEAK | history, 4, True
    pattern = {"patternProperties": {"^([a-z]+_?)+$": {"type": "integer"}}}
    yield "a pattern that backtracks", _calling(pattern, **{"a" * 40 + ".b": "1"}), 4, False
    keys = [f"k{n}" for n in range(3000)]
    anchors = {
        "properties": {key: {"$ref": f"#{key}"} for key in keys},
        "$defs": {key: {"$anchor": key, "type": "integer"} for key in keys},
    }
    yield "3,000 anchors", _calling(anchors, **dict.fromkeys(keys, "1")), 400, False
    unions = {
        "properties": {key: {"$ref": "#/$defs/all"} for key in keys},
        "$defs": {"all": {"anyOf": [{"anyOf": [{"const": n}, {"type": "null"}]} for n in range(3000)]}},
    }
    yield "3,000 keys of nested unions", _calling(unions, **dict.fromkeys(keys, "1")), 400, False


def heavy_neighbour():
    return _delays(_heavy_turns())


def neighbour_at_limits():
    return _delays(_turns_at_the_limits())


def _delays(turns):
    with Upstream() as upstream:
        upstream.keeps_requests = False
        with mitmdump(upstream.url, "-q", scripts=[STREAM_ONLY]) as bare, mitmdump(upstream.url, "-q") as addon:
            for name, case, size, is_packed in turns:
                answer = answer_for(case, "chat", size)
                theirs, _ = _longest_gap(bare, upstream, case, answer, is_packed)
                ours, sent = _longest_gap(addon, upstream, case, answer, is_packed)
                calls = read(sent, "chat").calls if b'"tool_calls":' in sent else []
                figures = (f"{gap * 1e3:.0f} ms" for gap in (theirs, ours))
                target = 0.3 if name == _LONG_REPLY else 2
                yield f"Neighbour's delay, {name}", *figures, f"{len(calls):,} lifted", ours <= target
