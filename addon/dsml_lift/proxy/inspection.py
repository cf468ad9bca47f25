"""What there is to say about a flow, for the view and `report`. The flow is only read."""

from dataclasses import dataclass, field

from mitmproxy import http

from dsml_lift.common.settings import Settings
from dsml_lift.explain.causes import diagnosed, likely_causes
from dsml_lift.explain.left_by_options import note_dialects_off
from dsml_lift.proxy import record
from dsml_lift.proxy.bodies import content_of
from dsml_lift.proxy.lift import rewrite, start_reply
from dsml_lift.turn.report import Report, TurnReport
from dsml_lift.turn.request import Request
from dsml_lift.turn.verdict import Verdict

_NOT_APPLIED = "This reply is as upstream sent it. What follows is what the command dsml.lift would make of it."
_EDITED = "The {} was edited after the turn was recorded. What follows is about the flow as it is now."


@dataclass
class Inspection:
    report: Report
    request: Request
    # The report says what the addon did. If not, it says what the addon would do.
    recorded: bool
    notes: list[str] = field(default_factory=list)


def examine(flow: http.HTTPFlow, settings: Settings) -> Inspection:
    """Raises CannotLift or UnreadableRecord."""
    request = start_reply(flow, settings).request
    if not record.exists(flow):
        report = _worked_out(flow, settings)
        return Inspection(report, request, False, [_NOT_APPLIED] * (report.outcome != "clean"))
    report = record.stored_report(flow)
    if edited := record.edited(flow):
        if "reply" in edited:
            flow = flow.copy()
            record.clear(flow)
        return Inspection(_worked_out(flow, settings), request, False, [_EDITED.format(" and the ".join(edited))])
    if not report.delivery:
        _complete(report, request, flow, settings)
    reasons = report.unrecovered
    note_dialects_off(report, request)  # Earlier releases did not record these.
    if report.unrecovered != reasons:
        report.causes = likely_causes(request, report)
    return Inspection(report, request, True)


def received(flow: http.HTTPFlow, settings: Settings) -> list[TurnReport] | None:
    """The turns in the bytes that the client got, or None if the flow may not hold those bytes."""
    body = content_of(flow.response, record.LONGEST_BODY) if flow.response else None
    # Version 1 kept, after a broken connection, what the client would have got.
    if body is None or flow.metadata.get("dsml_version") == 1:
        return None
    reply = start_reply(flow, settings.without_size_limits())
    reply.feed(body)
    reply.close()
    return [Verdict.unchanged(turn).report() for turn in reply.turns.values()]


def _worked_out(flow: http.HTTPFlow, settings: Settings) -> Report:
    reply = rewrite(flow, settings)[0]
    report = diagnosed(reply)
    if report.outcome != "clean":
        report.delivery = "offline"
    elif flow.error:
        report.delivery = "broken"
    return report


def _complete(report: Report, request: Request, flow: http.HTTPFlow, settings: Settings) -> None:
    """0.1.0 did not record how a turn ended or where its markup failed. Upstream's reply still shows both."""
    report.delivery = "broken" if flow.error else ""
    again = [] if report.fault else rewrite(flow, settings)[0].report().turns
    for turn, reread in zip(report.turns, again, strict=False):
        turn.ending, turn.dialect = reread.ending, reread.dialect
        for left, same in zip(turn.left, reread.left, strict=False):
            if left.reason is same.reason:
                left.line, left.start, left.end = same.line, same.start, same.end
    report.causes = likely_causes(request, report)
