"""Real healthy turns, in the form of tests/cases/. Each should keep its bytes and cost one request."""

import json
import lzma
from collections import Counter

from tests.support.asking import chunks_for, play
from tests.support.wire import PROTOCOLS

COLUMNS = ("runs", "bytes changed", "asked again", "not clean")


def measure(path):
    """The number of turns, the totals, and the ids of the turns that were touched."""
    totals, touched = Counter(), set()
    with lzma.open(path) as lines:
        cases = list(map(json.loads, lines))
    for case in cases:
        for protocol in case.get("protocols", PROTOCOLS):
            for size in (0, 4):
                chunks = chunks_for(case, protocol, size)
                played = play([chunks], protocol, request=case)
                harms = [played.sent != b"".join(chunks), len(played.requests) > 1, played.report.outcome != "clean"]
                totals.update(dict(zip(COLUMNS, [1, *map(int, harms)], strict=True)))
                if any(harms):
                    touched.add(case["id"])
    return len(cases), totals, sorted(touched)
