"""Sends each turn to a real server with and without the proxy, on the same seeds."""

from collections import Counter
from itertools import product

from tests.measure.real_model import judging, relay, tasks
from tests.support.proxy import mitmdump

OWN_REPEAT, LATER_REPEAT = "repeats in the first reply", "repeats from a later request"
COLUMNS = ["turns", judging.RIGHT, judging.WRONG, OWN_REPEAT, LATER_REPEAT, judging.STALL, judging.ANSWER, "requests"]
LEAKED, READABLE, LIFTED = "first replies that leak", "valid JSON that names an offered tool", "lifted at once"
LEAK_COLUMNS = [LEAKED, READABLE, LIFTED]


def _count_turn(row, turn, first, delivered, requests):
    verdict = judging.verdict(turn, delivered)
    if verdict == judging.REPEAT:
        is_own = all(judging.holds(first, step) for step in judging.repeated_steps(turn, delivered))
        verdict = OWN_REPEAT if is_own else LATER_REPEAT
    row.update({"turns": 1, verdict: 1, "requests": requests})


def _count_leak(row, first, delivered, requests):
    leaks = judging.leaks(first)
    if not leaks:
        return
    row[LEAKED] += 1
    if not all(leak.get("name") in list(tasks.KEYS) for leak in leaks):
        return
    row[READABLE] += 1
    if requests == 1 and judging.calls(delivered):
        row[LIFTED] += 1


def measure(server, task_set, seeds):
    """The totals with no proxy, those with it, and those of the leaks."""
    direct, proxied, leaks = Counter(), Counter(), Counter()
    with mitmdump(server.url) as proxy:
        for turn, seed in product(tasks.turns(task_set), seeds):
            request = tasks.request(turn, seed)
            first = relay.ask(server, request)
            server.requests = 0
            delivered = relay.ask(proxy, request)
            _count_turn(direct, turn, first, first, requests=1)
            _count_turn(proxied, turn, first, delivered, server.requests)
            _count_leak(leaks, first, delivered, server.requests)
    return direct, proxied, leaks


def wrong_share(row):
    """Of the turns that had calls, those whose calls were wrong or repeated."""
    bad = row[judging.WRONG] + row[OWN_REPEAT] + row[LATER_REPEAT]
    with_calls = bad + row[judging.RIGHT]
    return f"{bad / with_calls:.0%}" if with_calls else "no calls"
