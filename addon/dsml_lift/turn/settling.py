"""Makes a turn's report. Its outcome and causes are settled here, once."""

from dsml_lift.common.faults import cause_of, worded
from dsml_lift.common.report_names import Reason
from dsml_lift.turn.causes import likely_causes
from dsml_lift.turn.report import AttemptReport, LeftAlone, Report, TurnReport
from dsml_lift.turn.request import Request


def settled(
    request: Request, turns: list[TurnReport], attempts: list[AttemptReport], fault: Exception | None, silence: str
) -> Report:
    """`silence` is why we stopped waiting for the first reply, if we did."""
    if silence:
        first, *others = turns or [TurnReport(ending="dropped")]
        left = [*first.left, LeftAlone(reason=Reason.UPSTREAM_FAILED, detail=silence)]
        turns = [first.model_copy(update={"left": left, "error": silence}), *others]
    later = attempts[1:]
    report = Report(
        turns=turns,
        attempts=attempts if later or attempts[0].problem else [],
        fault=worded(fault) if fault else "",
        gave_up=bool(later) and not any(attempt.delivered for attempt in later),
    )
    causes = [cause_of(fault)] if fault else likely_causes(request, report)
    return report.model_copy(update={"causes": causes})
