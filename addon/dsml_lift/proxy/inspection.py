"""What there is to say about a flow, for the view and `report`. The flow is only read."""

from dataclasses import dataclass, field

from mitmproxy import http

from dsml_lift.common.settings import Settings
from dsml_lift.exchange.at_once import read_reply
from dsml_lift.exchange.exchange import Exchange
from dsml_lift.proxy import old_records, record
from dsml_lift.proxy.bodies import content_of
from dsml_lift.proxy.finished_flows import rewrite
from dsml_lift.proxy.model_flow import new_exchange
from dsml_lift.request.request import Request
from dsml_lift.turn.report import Report, TurnReport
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
    request = new_exchange(flow, settings).request
    if not record.exists(flow):
        report = _worked_out(flow, settings)
        notes = [] if report.outcome == "clean" else [_NOT_APPLIED]
        return Inspection(report, request, recorded=False, notes=notes)
    report, notes = old_records.brought_up_to_date(flow, settings)
    if edited := record.edited(flow):
        if "reply" in edited:
            flow = flow.copy()
            record.clear(flow)
        notes = [_EDITED.format(" and the ".join(edited))]
        return Inspection(_worked_out(flow, settings), request, recorded=False, notes=notes)
    return Inspection(report, request, recorded=True, notes=notes)


def received(flow: http.HTTPFlow, settings: Settings) -> list[TurnReport] | None:
    """The turns in the bytes that the client got, or None if the flow may not hold those bytes."""
    if not flow.response or flow.response.raw_content is None or old_records.may_hold_unsent_bytes(flow):
        return None
    return [Verdict.unchanged(turn).report() for turn in read_back(flow, settings).turns.values()]


def read_back(flow: http.HTTPFlow, settings: Settings) -> Exchange:
    """An exchange that has read the reply which the flow holds now."""
    assert flow.response
    exchange = new_exchange(flow, settings.without_size_limits())
    read_reply(exchange, content_of(flow.response, record.LONGEST_BODY) or b"")
    return exchange


def _worked_out(flow: http.HTTPFlow, settings: Settings) -> Report:
    report = rewrite(flow, settings).exchange.report()
    if report.outcome != "clean":
        return report.with_delivery("offline")
    return report.with_delivery("broken" if flow.error else "")
