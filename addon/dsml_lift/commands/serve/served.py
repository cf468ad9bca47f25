"""Runs inside the proxy of `dsml-lift serve`: goes on through the user's own proxy, logs, and counts."""

from collections import Counter

from mitmproxy import ctx, http

from dsml_lift.commands.launch.chaining import log_in, send_through
from dsml_lift.commands.launch.totals import Totals, listed
from dsml_lift.commands.launch.turn_watch import TurnWatch
from dsml_lift.commands.serve.lifecycle import Lifecycle
from dsml_lift.commands.serve.log_format import LineFormat, model_in
from dsml_lift.commands.serve.metrics import Metrics
from dsml_lift.common.printable import one_line
from dsml_lift.proxy import record
from dsml_lift.proxy.flow_log import warn
from dsml_lift.proxy.masking import masked_line
from dsml_lift.proxy.own_keys import OwnKeys
from dsml_lift.turn.report import Report


class Served:
    def __init__(self) -> None:
        # The URL of the user's proxy, with its password. None means directly.
        self.outer: str | None = None
        self.metrics: Metrics | None = None
        self._totals = Totals()
        self._causes = Counter[str]()
        self.lifecycle = Lifecycle()
        self.log_format = LineFormat()
        self.addons = [TurnWatch(self._count), self.lifecycle]

    def load(self, _: object) -> None:
        if terminal := ctx.master.addons.get("termlog"):
            terminal.logger.setFormatter(self.log_format)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if self.outer:
            send_through(flow, self.outer)

    def http_connect_upstream(self, flow: http.HTTPFlow) -> None:
        if self.outer:
            log_in(flow.request, self.outer)

    def response(self, flow: http.HTTPFlow) -> None:
        if flow.response and flow.response.status_code >= 400:
            self._log_failure(flow, f"HTTP {flow.response.status_code}")

    def error(self, flow: http.HTTPFlow) -> None:
        # Agents hang up as soon as they have read the last event.
        if flow.error and flow.client_conn.connected:
            self._log_failure(flow, masked_line(OwnKeys(flow.request).masked_text(flow.error.msg)))

    def last_line(self) -> str:
        if self._causes:
            return f"{self._totals}. Likeliest causes: {listed(self._causes)}"
        return str(self._totals)

    def _log_failure(self, flow: http.HTTPFlow, why: str) -> None:
        if record.exists(flow) or ctx.master.should_exit.is_set():  # It has had its line.
            return
        if flow in self.lifecycle.taken:
            warn(flow, f"the request failed: {one_line(why)}")

    def _count(self, flow: http.HTTPFlow, report: Report) -> None:
        self._totals.add(report)
        self._causes.update(report.causes[:1])
        if self.metrics:
            self.metrics.add(report, model_in(flow.request))


# mitmproxy takes a script only by its path, so the command and the script meet here.
SERVED = Served()
