"""Runs inside the proxy of `dsml-lift serve`, which is the command's own process, and counts for the command."""

from collections import Counter
from functools import partial

from mitmproxy import http

from dsml_lift.commands.launch.totals import Totals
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
        self.totals = Totals()
        self.causes = Counter[str]()
        self.metrics: Metrics | None = None
        self.addons = [TurnWatch(self._count)]

    def _count(self, flow: http.HTTPFlow, report: Report) -> None:
        self.totals.add(report)
        self.causes.update(report.causes[:1])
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
