"""Damage that knows nothing of the reader. `python -m tests.measure` makes the larger runs."""

import random
from collections import Counter

import pytest

from tests.measure import first_attempt, ordinary, whole_turn
from tests.support.dialects import DSML_FORMS
from tests.support.effort import rounds
from tests.support.mutations import render
from tests.support.true_calls import true_calls

# The runs are seeded, so a count changes only when a rule or a generator does.
TURNS = rounds(30, 200)
READ_EXACTLY = {
    "dsml": {"slips": rounds(12, 54), "runs": rounds(3, 35), "splices": rounds(2, 8)},
    "qwen": {"slips": rounds(5, 23), "runs": rounds(3, 22), "splices": rounds(2, 19)},
    "hermes": {"slips": rounds(4, 29), "runs": rounds(4, 15), "splices": rounds(1, 6)},
    "glm": {"slips": rounds(0, 1), "runs": rounds(1, 1), "splices": rounds(2, 6)},
    "minimax": {"slips": rounds(4, 23), "runs": rounds(0, 15), "splices": rounds(4, 21)},
    "minimax-m3": {"slips": rounds(2, 16), "runs": rounds(5, 23), "splices": rounds(0, 11)},
    "kimi": {"slips": rounds(5, 42), "runs": rounds(5, 27), "splices": rounds(0, 11)},
    "kimi-k3": {"slips": rounds(1, 6), "runs": rounds(5, 19), "splices": rounds(1, 7)},
    "gemma": {"slips": rounds(0, 1), "runs": rounds(2, 12), "splices": rounds(0, 7)},
}
# A lost stretch can leave just the damage that models make, which must be read.
READ_WRONG = {("dsml", "splices"): rounds(0, 1)}
# Of 60 turns: how many end well, and the requests that all of them take.
WHOLE_TURNS = {
    "dsml": (57, 122),
    "qwen": (52, 145),
    "hermes": (58, 141),
    "glm": (58, 143),
    "minimax": (49, 153),
    "minimax-m3": (60, 139),
    "kimi": (59, 134),
    "kimi-k3": (60, 142),
    "gemma": (59, 146),
}


@pytest.mark.parametrize("generator", first_attempt.GENERATORS)
@pytest.mark.parametrize("dialect", first_attempt.FORMS)
def test_blind_damage_is_read_or_refused(dialect, generator):
    totals, failures = first_attempt.measure(dialect, generator, TURNS, seed=0)
    exact, wrong = READ_EXACTLY[dialect][generator], READ_WRONG.get((dialect, generator), 0)
    assert totals.pop("set aside") < TURNS
    assert totals == Counter(exact=exact, wrong=wrong, refused=TURNS - exact - wrong), failures


@pytest.mark.parametrize("dialect", first_attempt.FORMS)
def test_broken_turns_end_well_or_with_a_warning(dialect):
    totals = whole_turn.measure(dialect, 60, seed=0)
    del totals["set aside"]
    well, requests = WHOLE_TURNS[dialect]
    assert totals == Counter({"ends well": well, "ends with a warning": 60 - well, "requests": requests})


def test_dsml_is_written_as_deepseek_writes_it():
    rng = random.Random(0)
    for _ in range(100):
        calls = true_calls(rng)
        assert render(calls, rng) in [form.write(calls).replace("｜DSML｜", "§") for form in DSML_FORMS]


def test_ordinary_answers_are_not_touched():
    assert [case["content"] for case, _ in ordinary.measure(rounds(150, 1500), seed=0)[0]] == []
