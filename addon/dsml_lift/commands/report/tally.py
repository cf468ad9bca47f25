"""Sums up saved turns for `dsml-lift report`, in the form that its --json prints."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from dsml_lift.commands.report.file_formats import FileProblem
from dsml_lift.commands.report.files import SavedTurn
from dsml_lift.common.jsontext import Json
from dsml_lift.explain.attempts import attempts_of
from dsml_lift.explain.cost import Cost, cost_of
from dsml_lift.explain.explanation import diagnosis, dialect_of, reasons_of


class Tally:
    def __init__(self) -> None:
        self._turns: list[Json] = []
        self._problems: list[Json] = []
        self._cost = Cost()

    def add_turn(self, file: Path, turn: SavedTurn) -> None:
        self._turns.append(_row(file, turn))
        self._cost.add(turn.report)

    def add_problem(self, file: Path, problem: FileProblem) -> None:
        self._problems.append({"file": str(file), "message": str(problem)})

    def summary(self) -> Json:
        turns = self._turns
        attempts = [attempt for turn in turns for attempt in turn["attempts"]]
        causes = _counts(name for turn in turns for name in turn["causes"])
        return {
            "turns": turns,
            "leak_rates": _leak_rates(turns),
            "outcomes": _counts(turn["outcome"] for turn in turns),
            "reasons": _counts(name for turn in turns for name in turn["reasons"]),
            "broken_attempts": _counts(each["problem"] for each in attempts if each["problem"]),
            "recoveries": _counts(name for turn in turns for name in turn["recoveries"]),
            "causes": causes,
            "advice": {name: {"why": diagnosis(name).why, "step": diagnosis(name).step} for name in causes},
            "extra": self._cost.model_dump(),
            "problems": self._problems,
        }


def _row(file: Path, turn: SavedTurn) -> Json:
    found = turn.report
    return {
        "file": str(file),
        "flow": turn.number,
        "host": turn.host,
        "model": turn.model,
        "protocol": turn.protocol,
        "outcome": found.outcome,
        "leaked": found.leaked,
        "recorded": turn.recorded,
        "calls": [call.name for call in found.calls if call.origin != "native" or found.rescued],
        "reasons": reasons_of(found),
        "recoveries": found.recoveries,
        "causes": found.causes,
        "dialect": dialect_of(found),
        "delivery": found.delivery,
        "retried": found.retried,
        "gave_up": found.gave_up,
        "stripped": found.stripped,
        "attempts": list(map(asdict, attempts_of(found))),
        "extra": cost_of(found).model_dump(),
    }


def _leak_rates(turns: list[Json]) -> list[Json]:
    leaks = defaultdict(list)
    for turn in turns:
        leaks[turn["model"], turn["host"]].append(turn["leaked"])
    return [
        {"model": model, "host": host, "turns": len(each), "leaked": sum(each), "rate": sum(each) / len(each)}
        for (model, host), each in sorted(leaks.items())
    ]


def _counts(names: Iterable[str]) -> dict[str, int]:
    return dict(Counter(names).most_common())
