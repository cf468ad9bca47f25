"""How broken turns end for the user, when the proxy asks again and the model may break the next attempt too."""

import random
from collections import Counter

from tests.measure.first_attempt import FORMS, GENERATORS, calls_for, turn_with, verdict_on
from tests.support.asking import play
from tests.support.blind import Damaged

CHANCE_OF_DAMAGE_AGAIN = 1 / 3
ENDINGS = {"exact": "ends well", "refused": "ends with a warning", "silent": "ends in silence", "wrong": "runs wrong"}


def measure(dialect, count, seed):
    """The number of each ending, of the attempts that were set aside and drawn anew, and of all requests."""
    totals = Counter()
    rng = random.Random(f"{dialect} whole turn {seed}")
    for _ in range(count):
        form, generator = rng.choice(FORMS[dialect]), rng.choice(list(GENERATORS))
        attempts = []
        while not attempts:
            calls = calls_for(generator, rng)
            attempts = _one_attempt(generator, form, calls, rng, totals)
        while rng.random() < CHANCE_OF_DAMAGE_AGAIN:
            attempts += _damaged_again(generator, form, calls, rng, totals)
        attempts.append(Damaged(form.write(calls), calls))
        played = play([turn_with(each.text, form, rng) for each in attempts], size=0)
        totals[ENDINGS[_verdict(played, attempts)]] += 1
        totals["requests"] += len(played.requests)
    return totals


def _one_attempt(generator, form, calls, rng, totals):
    if damaged := GENERATORS[generator](form, calls, rng):
        return [damaged]
    totals["set aside"] += 1
    return []


def _damaged_again(generator, form, calls, rng, totals):
    while not (attempt := _one_attempt(generator, form, calls, rng, totals)):
        pass
    return attempt


def _verdict(played, attempts):
    """By the attempt that the sent calls fit best, since the proxy may fall back on an earlier one."""
    sent, is_warned = played.seen.calls, played.report.outcome == "unrecovered"
    verdicts = {verdict_on(sent, each.owed, is_warned) for each in attempts[: len(played.requests)]}
    return next(verdict for verdict in ENDINGS if verdict in verdicts)
