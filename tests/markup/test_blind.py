"""Damage that knows nothing of the reader. `python -m tests.measure` makes the larger runs."""

import random

import pytest

from tests.measure import first_attempt, ordinary, whole_turn
from tests.support.dialects import DSML_FORMS
from tests.support.effort import rounds
from tests.support.mutations import render
from tests.support.true_calls import true_calls


@pytest.mark.parametrize("generator", first_attempt.GENERATORS)
@pytest.mark.parametrize("dialect", first_attempt.FORMS)
def test_blind_damage_is_seldom_wrong_or_silent(dialect, generator):
    count = rounds(30, 200)
    totals, failures = first_attempt.measure(dialect, generator, count, seed=0)
    # A lost stretch can leave just the damage that models make, which must be read.
    allowed = rounds(1, 2) if dialect == "dsml" and generator != "slips" else 0
    assert len(failures) <= allowed, failures
    assert totals["set aside"] < count


@pytest.mark.parametrize("dialect", first_attempt.FORMS)
def test_most_broken_turns_end_well(dialect):
    totals = whole_turn.measure(dialect, 60, seed=0)
    assert totals["ends well"] >= 45
    assert totals["runs wrong"] + totals["ends in silence"] <= 1


def test_dsml_is_written_as_deepseek_writes_it():
    rng = random.Random(0)
    for _ in range(100):
        calls = true_calls(rng)
        assert render(calls, rng) in [form.write(calls).replace("｜DSML｜", "§") for form in DSML_FORMS]


def test_ordinary_answers_are_not_touched():
    assert [case["content"] for case, _ in ordinary.measure(rounds(150, 1500), seed=0)[0]] == []
