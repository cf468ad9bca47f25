import pytest

from dsml_lift.turn.attempts import Attempts


@pytest.fixture(autouse=True)
def fresh_count(monkeypatch):
    """The count of attempts belongs to the process, so one test's would reach the next."""
    monkeypatch.setattr("dsml_lift.turn.retry.ATTEMPTS", Attempts())
