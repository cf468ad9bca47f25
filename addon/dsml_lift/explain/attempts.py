"""Says of each request to upstream what came of it, and why."""

from collections.abc import Iterator

from dsml_lift.common.jsontext import Json
from dsml_lift.common.printable import one_line
from dsml_lift.explain.cost import tokens
from dsml_lift.explain.glossary import PROBLEMS
from dsml_lift.turn.asking import SHOWS_A_CALL
from dsml_lift.turn.report import AttemptReport, Report


def in_brief(attempt: AttemptReport) -> str:
    result = f"failed, {one_line(attempt.failure)}" if attempt.failure else attempt.problem or attempt.result
    return f"{result} ({tokens(attempt.input_tokens, attempt.output_tokens)})"


def in_full(attempt: AttemptReport, report: Report) -> Iterator[str]:
    yield f"{in_brief(attempt)}."
    if attempt.problem:
        yield PROBLEMS[attempt.problem]
    if attempt is report.attempts[0]:
        return
    if attempt.upstream_said:
        yield f'Upstream said: "{attempt.upstream_said}"'
    if attempt.delivered and not report.calls and report.problem in SHOWS_A_CALL:
        yield "It ended in prose, so the call that was lost has not run."
    yield "The request had a note." if attempt.has_note else "The request was the same."


def attempts_as_json(report: Report) -> list[Json]:
    return [
        {
            "number": number,
            "has_note": attempt.has_note,
            "result": attempt.result,
            "problem": str(attempt.problem or ""),
            "failure": attempt.failure,
            "reasons": Report(turns=[attempt.turn]).reasons if attempt.turn else [],
            "input_tokens": attempt.input_tokens,
            "output_tokens": attempt.output_tokens,
        }
        for number, attempt in enumerate(report.attempts, 1)
    ]
