"""How damaged turns come out when the model is not asked again."""

import random
from collections import Counter
from typing import NamedTuple

from tests.support import blind
from tests.support.cases import turn
from tests.support.dialects import DSML_FORMS, WRITTEN
from tests.support.inprocess import run
from tests.support.true_calls import TOOLS, true_calls

FORMS = {"dsml": DSML_FORMS} | {name: [form] for name, form in WRITTEN.items()}
GENERATORS = {"slips": blind.slips, "runs": blind.runs, "splices": blind.splices}
VERDICTS = ("exact", "refused", "silent", "wrong", "set aside")


class Failure(NamedTuple):
    verdict: str
    content: str
    owed: list
    sent: list


def calls_for(generator, rng):
    return true_calls(rng, counts=(2, 2, 3)) if generator == "splices" else true_calls(rng)


def turn_with(markup, form, rng):
    content = rng.choice(["", "On it.\n\n", "先看一下。\n\n"]) + markup
    return turn(tools=TOOLS, model=form.model) | {"content": content}


def verdict_on(sent, owed, is_warned):
    """A call is wrong if it is not a true one, or goes out without an earlier one."""
    if sent != owed[: len(sent)]:
        return "wrong"
    if sent == owed:
        return "exact"
    return "refused" if is_warned else "silent"


def measure(dialect, generator, count, seed):
    """The number of each verdict, and the turns that were wrong or silent. Those set aside are on top of `count`."""
    totals, failures = Counter(), []
    rng = random.Random(f"{dialect} {generator} {seed}")
    while totals.total() - totals["set aside"] < count:
        form = rng.choice(FORMS[dialect])
        damaged = GENERATORS[generator](form, calls_for(generator, rng), rng)
        if not damaged:
            totals["set aside"] += 1
            continue
        case = turn_with(damaged.text, form, rng)
        # Streaming costs more, so only one turn in ten is streamed.
        size = rng.randint(8, 80) if rng.random() < 0.1 else 0
        seen, report = run(case, size=size)
        verdict = verdict_on(seen.calls, damaged.owed, is_warned=report.outcome == "unrecovered")
        totals[verdict] += 1
        if verdict in ("silent", "wrong"):
            failures.append(Failure(verdict, case["content"], damaged.owed, seen.calls))
    return totals, failures
