"""Sums up saved turns for `dsml-lift report`, in the form that its --json prints."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from dsml_lift.common.jsontext import Json
from dsml_lift.explain.attempts import attempts_as_json
from dsml_lift.explain.cost import Cost, cost_of
from dsml_lift.explain.explanation import diagnosis
from dsml_lift.turn.report import Report


@dataclass
class SavedTurn:
    place: str
    host: str
    model: str
    report: Report
    # A session has neither.
    flow: int | None = None
    protocol: str = ""
    # If the addon did not see it, the report says what it would have done.
    recorded: bool = False


class Tally:
    def __init__(self) -> None:
        # Files in folders that hold no turns, and turns that the user or an error broke off.
        self.passed_over = self.unfinished = 0
        self.notes: set[str] = set()
        self.problems: list[Json] = []
        self._turns: list[Json] = []
        self._cost = Cost()

    def add_turn(self, file: Path, turn: SavedTurn) -> None:
        self._turns.append(_row(file, turn))
        self._cost.add(turn.report)

    def add_problem(self, file: Path, message: str) -> None:
        self.problems.append({"file": str(file), "message": message})

    def summary(self) -> Json:
        turns = self._turns
        attempts = [attempt for turn in turns for attempt in turn["attempts"]]
        causes = _counts(name for turn in turns for name in turn["causes"])
        return {
            "turns": turns,
            "totals": _leaks(turns) | {"unfinished": self.unfinished, "passed_over": self.passed_over},
            "leak_rates": _leak_rates(turns),
            "outcomes": _counts(turn["outcome"] for turn in turns),
            "reasons": _counts(name for turn in turns for name in turn["reasons"]),
            "broken_attempts": _counts(each["problem"] for each in attempts if each["problem"]),
            "recoveries": _counts(name for turn in turns for name in turn["recoveries"]),
            "causes": causes,
            "advice": {name: diagnosis(name)._asdict() for name in causes},
            "extra": self._cost.model_dump(),
            "notes": sorted(self.notes),
            "problems": self.problems,
        }


def _row(file: Path, turn: SavedTurn) -> Json:
    found = turn.report
    return {
        "file": str(file),
        "place": turn.place,
        "flow": turn.flow,
        "host": turn.host,
        "model": turn.model,
        "protocol": turn.protocol,
        "outcome": found.outcome,
        "leaked": found.leaked,
        "recorded": turn.recorded,
        "calls": [call.name for call in found.calls if call.origin != "native" or found.rescued],
        "reasons": found.reasons,
        "recoveries": found.recoveries,
        "causes": found.causes,
        "dialect": found.dialect,
        "delivery": found.delivery,
        "retried": found.retried,
        "gave_up": found.gave_up,
        "stripped": found.stripped,
        "attempts": attempts_as_json(found),
        "extra": cost_of(found).model_dump(),
    }


def _leak_rates(turns: list[Json]) -> list[Json]:
    groups = defaultdict(list)
    for turn in turns:
        groups[turn["model"], turn["host"]].append(turn)
    return [{"model": model, "host": host} | _leaks(each) for (model, host), each in sorted(groups.items())]


def _leaks(turns: list[Json]) -> Json:
    outcomes = [turn["outcome"] for turn in turns if turn["leaked"]]
    lifted = sum(outcome in ("lifted", "mended") for outcome in outcomes)
    return {"turns": len(turns), "leaked": len(outcomes), "rate": len(outcomes) / max(1, len(turns)), "lifted": lifted}


def _counts(names: Iterable[str]) -> dict[str, int]:
    return dict(Counter(names).most_common())


class FileProblem(Exception):
    """What keeps a file, or one flow in it, from being read."""
