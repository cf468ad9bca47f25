"""Fills in what the records of earlier releases lack, from the request and the reply that their flows still hold."""

from mitmproxy import http

from dsml_lift.common.settings import Settings
from dsml_lift.explain.causes import likely_causes
from dsml_lift.proxy.finished_flows import rewrite
from dsml_lift.turn.report import Report
from dsml_lift.turn.request import Request


def fill_in(report: Report, request: Request, flow: http.HTTPFlow, settings: Settings) -> None:
    if not report.delivery:
        _add_endings_and_places(report, request, flow, settings)


def may_hold_unsent_bytes(flow: http.HTTPFlow) -> bool:
    """Version 1 kept, after a broken connection, what the client would have got."""
    return flow.metadata.get("dsml_version") == 1


def _add_endings_and_places(report: Report, request: Request, flow: http.HTTPFlow, settings: Settings) -> None:
    """0.1.0 did not record how a turn ended or where its markup failed. Upstream's reply still shows both."""
    report.delivery = "broken" if flow.error else ""
    again = [] if report.fault else rewrite(flow, settings)[0].report().turns
    for turn, reread in zip(report.turns, again, strict=False):
        turn.ending, turn.dialect = reread.ending, reread.dialect
        for left, same in zip(turn.left, reread.left, strict=False):
            if left.reason is same.reason:
                left.line, left.start, left.end = same.line, same.start, same.end
    report.causes = likely_causes(request, report)
