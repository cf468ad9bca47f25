"""Says of each request to upstream what came of it, and why."""

from dataclasses import dataclass
from typing import Literal

from dsml_lift.common.printable import one_line
from dsml_lift.explain.cost import tokens
from dsml_lift.explain.glossary import PROBLEMS
from dsml_lift.turn.report import AttemptReport, Report

# "broken" is a turn with a problem, and "failed" is a request that gave no turn that could be used.
Result = Literal["delivered", "broken", "failed"]


@dataclass(frozen=True)
class AttemptSummary:
    number: int
    has_note: bool
    result: Result
    problem: str
    failure: str
    # Why its markup or its calls could not be used.
    reasons: list[str]
    input_tokens: int | None
    output_tokens: int | None

    def brief(self) -> str:
        """For a log line or a table."""
        note = " with a note" if self.has_note else ""
        return f"attempt {self.number}{note}: {self._verdict()} ({self._tokens()})"

    def in_full(self) -> str:
        sentences = [f"{self._verdict()} ({self._tokens()})."]
        if self.problem:
            sentences.append(PROBLEMS[self.problem])
        if self.has_note:
            sentences.append("The request had a note.")
        elif self.number > 1:
            sentences.append("The request was the same.")
        return " ".join(sentences)

    def _verdict(self) -> str:
        if self.failure:
            return f"failed, {one_line(self.failure)}"
        return self.problem or self.result

    def _tokens(self) -> str:
        return tokens(self.input_tokens, self.output_tokens)


def attempts_of(report: Report) -> list[AttemptSummary]:
    return [_attempt(number, each) for number, each in enumerate(report.attempts, 1)]


def _attempt(number: int, attempt: AttemptReport) -> AttemptSummary:
    left = attempt.turn.left if attempt.turn else []
    return AttemptSummary(
        number=number,
        has_note=attempt.has_note,
        result=_result(attempt),
        problem=str(attempt.problem or ""),
        failure=attempt.failure,
        reasons=list(dict.fromkeys(str(each.reason) for each in left if each.reason.meant_as_call)),
        input_tokens=attempt.input_tokens,
        output_tokens=attempt.output_tokens,
    )


def _result(attempt: AttemptReport) -> Result:
    if attempt.failure:
        return "failed"
    if attempt.problem:
        return "broken"
    return "delivered" if attempt.delivered else "failed"
