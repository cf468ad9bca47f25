import random

from tests.support.cases import turn
from tests.support.effort import rounds
from tests.support.inprocess import run
from tests.support.mutations import TOOLS, measure, random_calls, render, unshield


def test_calls_rendered_by_deepseek_come_back_exactly(protocol):
    rng = random.Random(protocol)
    for _ in range(rounds(50, 300)):
        calls = random_calls(rng)
        case = turn(unshield(render(calls, rng)), tools=rng.choice([TOOLS, None]))
        seen, _ = run(case, protocol, lambda: rng.randint(1, 30))
        assert (seen.calls, seen.text) == (unshield(calls), "")


def test_damage_gives_the_original_calls_or_fewer():
    totals, failures = measure(rounds(200, 500), seed=0)
    assert [failure for failure in failures if failure[0] == "wrong"] == []
    assert totals == {"recovered": rounds(157, 402), "fewer": rounds(43, 98)}
