"""Runs inside the proxy of `dsml-lift serve`: goes on through the user's own proxy, and counts for the command."""

from collections import Counter
from functools import partial

from mitmproxy import http

from dsml_lift.commands.launch.chaining import log_in, send_through
from dsml_lift.commands.launch.totals import Totals, listed
from dsml_lift.commands.launch.turn_watch import TurnWatch
from dsml_lift.commands.serve.metrics import Metrics
from dsml_lift.common.jsontext import as_text, read_object
from dsml_lift.proxy.bodies import content_of
from dsml_lift.proxy.jobs import Job
from dsml_lift.proxy.model_flow import has_long_request
from dsml_lift.proxy.record import LONGEST_BODY
from dsml_lift.turn.report import Report


class Served:
    def __init__(self) -> None:
        # The URL of the user's proxy, with its password. None means directly.
        self.outer: str | None = None
        self.metrics: Metrics | None = None
        self._totals = Totals()
        self._causes = Counter[str]()
        self.addons = [TurnWatch(self._count)]

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if self.outer:
            send_through(flow, self.outer)

    def http_connect_upstream(self, flow: http.HTTPFlow) -> None:
        if self.outer:
            log_in(flow.request, self.outer)

    def last_line(self) -> str:
        if self._causes:
            return f"{self._totals}. Likeliest causes: {listed(self._causes)}"
        return str(self._totals)

    def _count(self, flow: http.HTTPFlow, report: Report) -> None:
        self._totals.add(report)
        self._causes.update(report.causes[:1])
        if not self.metrics:
            return
        add = partial(_add_to_metrics, self.metrics, flow.request, report)
        if has_long_request(flow):
            Job(add)
        else:
            add()


def _add_to_metrics(metrics: Metrics, request: http.Request, report: Report) -> None:
    body = read_object(content_of(request, LONGEST_BODY) or b"") or {}
    metrics.add(report, as_text(body.get("model")))


# mitmproxy takes a script only by its path, so the command and the script meet here.
SERVED = Served()
