"""Tells `run` and `serve` of each turn that their proxy has read."""

from collections.abc import Callable
from contextlib import suppress

from mitmproxy import ctx, flowfilter, http

from dsml_lift.proxy import record
from dsml_lift.proxy.model_flow import has_turn
from dsml_lift.turn.report import Report


class TurnWatch:
    """Hands over each turn once it has ended. It must be loaded after the addon."""

    def __init__(self, count: Callable[[http.HTTPFlow, Report], None]) -> None:
        self._count = count
        self._filter: flowfilter.TFilter | None = None
        self._under_way: dict[str, http.HTTPFlow] = {}

    def configure(self, updated: set[str]) -> None:
        if "dsml_filter" in updated:
            with suppress(ValueError):  # The addon reports it.
                self._filter = flowfilter.parse(ctx.options.dsml_filter) if ctx.options.dsml_filter else None

    def request(self, flow: http.HTTPFlow) -> None:
        # A turn that the filter passes over is not read, so it is not known to be clean.
        if flow.live and self.selects(flow):
            self._under_way[flow.id] = flow

    def response(self, flow: http.HTTPFlow) -> None:
        if self._under_way.pop(flow.id, None) and has_turn(flow):
            self._count(flow, _report(flow))

    # Agents hang up as soon as they have read the last event, and may end before we hear of it.
    error = response

    def done(self) -> None:
        for flow in list(self._under_way.values()):
            self.response(flow)

    def selects(self, flow: http.HTTPFlow) -> bool:
        return not self._filter or bool(self._filter(flow))


def _report(flow: http.HTTPFlow) -> Report:
    if record.exists(flow):
        return record.stored_report(flow)
    has_request = flow.request.raw_content is not None
    has_reply = flow.response and flow.response.raw_content is not None
    if has_request and has_reply:  # A clean turn leaves no record.
        return Report()
    return Report(fault="it was not read")
