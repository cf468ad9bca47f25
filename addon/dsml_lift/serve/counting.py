"""Runs inside the proxy of `dsml-lift serve`, which is the command's own process, and counts for the command."""

from collections import Counter

from mitmproxy import http

from dsml_lift.common.jsontext import as_text, read_object
from dsml_lift.launch.totals import Totals
from dsml_lift.launch.turn_watch import TurnWatch
from dsml_lift.proxy import options
from dsml_lift.proxy.bodies import content_of
from dsml_lift.serve.metrics import Metrics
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
        if self.metrics:
            self.metrics.add(report, _model_of(flow.request))


def _model_of(request: http.Request) -> str:
    content = content_of(request, options.read().max_request) or b""
    body = read_object(content) or {}
    return as_text(body.get("model"))


# mitmproxy takes a script only by its path, so the command and the script meet here.
SERVED = Served()
