"""Turns counted by outcome, and what asking again cost, as the last line of `run` and `serve` gives them."""

from collections import Counter

from pydantic import BaseModel

from dsml_lift.common.printable import counted
from dsml_lift.explain.cost import Cost
from dsml_lift.turn.report import Report


class Totals(BaseModel):
    outcomes: Counter[str] = Counter()
    actions: Counter[str] = Counter()
    cost: Cost = Cost()

    def add(self, report: Report) -> None:
        self.outcomes[report.outcome] += 1
        self.actions.update(actions(report))
        self.cost.add(report)

    def __str__(self) -> str:
        if not (total := self.outcomes.total()):
            return "no model turns seen"
        parts = [listed(each) for each in (self.outcomes, self.actions) if each]
        if self.cost.requests:
            parts.append(str(self.cost))
        return f"{counted(total, 'turn')}: {'; '.join(parts)}"


def listed(counts: Counter[str]) -> str:
    return ", ".join(f"{n} {name}" for name, n in counts.most_common())


def actions(report: Report) -> list[str]:
    """What was done to a turn, whatever its outcome."""
    done = []
    if report.retried:
        done.append("retried")
    if report.stripped:
        done.append("stripped")
    return done
