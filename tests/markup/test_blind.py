"""Damage that knows nothing of the repairs. `python -m tests.support.blind` makes the larger run."""

from tests.support.blind import measure


def test_blind_damage_gives_no_wrong_call_and_no_silent_miss():
    totals, failures = measure(1000, seed=0)
    assert [failure for failure in failures if failure[0] != "refused"] == []
    assert totals["exact"] >= 800
