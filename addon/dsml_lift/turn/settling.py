"""Makes a turn's report. Its outcome and causes are settled here, once."""

from dsml_lift.common.faults import cause_of, worded
from dsml_lift.common.report_names import Reason
from dsml_lift.request.request import Request
from dsml_lift.turn.causes import likely_causes
from dsml_lift.turn.report import AttemptReport, LeftAlone, Report, Stopped, TurnReport


def settled(
    request: Request, turns: list[TurnReport], attempts: list[AttemptReport], fault: Exception | None, stopped: Stopped
) -> Report:
    first, *later = attempts
    if stopped == "deadline" and not later:
        turns = _timed_out(turns, silence_of(request))
    is_rescued = any(attempt.delivered for attempt in later)
    report = Report(
        turns=turns,
        attempts=attempts if later or first.problem else [],
        fault=worded(fault) if fault else "",
        gave_up=bool(later) and not is_rescued,
        stopped="" if is_rescued else stopped,
        upstream_said=first.upstream_said,
    )
    causes = [cause_of(fault)] if fault else likely_causes(request, report)
    return report.model_copy(update={"causes": causes})


def silence_of(request: Request) -> str:
    return f"upstream sent nothing for dsml_deadline={request.settings.deadline:g} seconds"


def _timed_out(turns: list[TurnReport], silence: str) -> list[TurnReport]:
    first, *others = turns or [TurnReport(ending="dropped")]
    left = [LeftAlone(reason=Reason.UPSTREAM_FAILED, detail=silence)]
    return [first.model_copy(update={"left": left + first.left, "error": silence}), *others]
