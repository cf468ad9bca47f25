"""Says of each request to upstream what came of it, and why."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from dsml_lift.common.printable import one_line
from dsml_lift.explain.cost import tokens
from dsml_lift.explain.glossary import PROBLEMS
from dsml_lift.turn.asking import SHOWS_A_CALL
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
        return f"attempt {self.number}{note}: {self.verdict()}"

    def verdict(self) -> str:
        result = f"failed, {one_line(self.failure)}" if self.failure else self.problem or self.result
        return f"{result} ({tokens(self.input_tokens, self.output_tokens)})"


def in_full(summary: AttemptSummary, report: Report) -> Iterator[str]:
    attempt = report.attempts[summary.number - 1]
    yield f"{summary.verdict()}."
    if attempt.problem:
        yield PROBLEMS[attempt.problem]
    if summary.number == 1:
        return
    if attempt.upstream_said:
        yield f'Upstream said: "{attempt.upstream_said}"'
    if attempt.delivered and not report.calls and report.problem in SHOWS_A_CALL:
        yield "It ended in prose, so the call that was lost has not run."
    yield "The request had a note." if attempt.has_note else "The request was the same."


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
