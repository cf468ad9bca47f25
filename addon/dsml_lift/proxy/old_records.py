"""The one migration: makes today's report from the record of any release. The flow itself is not changed."""

from mitmproxy import http

from dsml_lift.common.jsontext import as_object, objects_in
from dsml_lift.common.settings import Settings
from dsml_lift.proxy import record
from dsml_lift.proxy.finished_flows import rewrite
from dsml_lift.turn.causes import likely_causes
from dsml_lift.turn.report import LeftAlone, Report, TurnReport


def brought_up_to_date(flow: http.HTTPFlow, settings: Settings) -> tuple[Report, list[str]]:
    """The report, and sentences for what it has no place for. Raises UnreadableRecord."""
    report = record.stored_report(flow)
    version = flow.metadata["dsml_version"]
    if version == 2:
        return report.model_copy(update={"gave_up": "dsml_gave_up" in flow.metadata}), []
    if version > 2:
        return report, []
    if not report.delivery:
        report = _with_endings_and_places(report, flow, settings)
    # In version 1 the agent did the retrying, and each of its tries was a flow.
    turns = objects_in(as_object(record.stored_fields(flow)).get("turns"))
    attempt = max((turn.get("attempt", 0) for turn in turns), default=0)
    if not attempt:
        return report, []
    if report.ended_with_error:
        return report, [f"This was attempt {attempt} at its request."]
    note = f"Its request was retried {attempt - 1} times in vain, so this reply is left as it is."
    return report.model_copy(update={"gave_up": True}), [note]


def may_hold_unsent_bytes(flow: http.HTTPFlow) -> bool:
    """Version 1 kept, after a broken connection, what the client would have got."""
    return flow.metadata.get("dsml_version") == 1


def _with_endings_and_places(report: Report, flow: http.HTTPFlow, settings: Settings) -> Report:
    """0.1.0 did not record how a turn ended or where its markup failed. Upstream's reply still shows both."""
    report = report.with_delivery("broken" if flow.error else "")
    if report.fault:
        return report.model_copy(update={"causes": ["limit" if "dsml_max_" in report.fault else "internal-error"]})
    again = rewrite(flow, settings).exchange
    turns = list(map(_filled_in, report.turns, again.report().turns))
    report = report.model_copy(update={"turns": turns + report.turns[len(turns) :]})
    return report.model_copy(update={"causes": likely_causes(again.request, report)})


def _filled_in(turn: TurnReport, reread: TurnReport) -> TurnReport:
    left = list(map(_placed, turn.left, reread.left))
    found = {"ending": reread.ending, "dialect": reread.dialect, "left": left + turn.left[len(left) :]}
    return turn.model_copy(update=found)


def _placed(left: LeftAlone, reread: LeftAlone) -> LeftAlone:
    return reread.model_copy(update={"detail": left.detail}) if left.reason is reread.reason else left
