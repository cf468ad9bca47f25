"""Prometheus counters of turns and extra requests. Clients choose the model's name, so that label is bounded here."""

import re
from functools import partial

from prometheus_client import CollectorRegistry, Counter, disable_created_metrics, start_http_server

from dsml_lift.commands.launch.totals import actions
from dsml_lift.turn.report import Report

MOST_MODELS = 20
_LONGEST_NAME = 80
# Upstream chooses this number, and a counter is a float that only grows.
_MOST_TOKENS = 2**53
_UNUSUAL = re.compile(r"[^\w.:/@+\[\]-]", re.ASCII)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        self._models: set[str] = set()
        counter = partial(Counter, registry=self._registry)
        self._turns = counter("dsml_turns", "Model turns.", ["outcome", "model", "cause"])
        self._actions = counter("dsml_actions", "Turns that were retried or stripped.", ["action", "model"])
        self._extra_requests = counter(
            "dsml_extra_requests", "Requests that were sent to ask again.", ["problem", "result", "model"]
        )
        self._extra_tokens = counter(
            "dsml_extra_tokens", "Tokens that upstream counted for those requests.", ["problem", "direction", "model"]
        )

    def serve(self, host: str, port: int) -> int:
        """Returns the port. Raises OSError."""
        return start_http_server(port, host, self._registry)[0].server_port

    def add(self, report: Report, model: str) -> None:
        model = self._label(model)
        # Only the likeliest cause, so that the series add up to the number of turns.
        self._turns.labels(report.outcome, model, next(iter(report.causes), "none")).inc()
        for action in actions(report):
            self._actions.labels(action, model).inc()
        problem = report.problem or "none"
        for attempt in report.attempts[1:]:
            self._extra_requests.labels(problem, attempt.result, model).inc()
            for direction, tokens in (("input", attempt.input_tokens), ("output", attempt.output_tokens)):
                if tokens and 0 < tokens < _MOST_TOKENS:
                    self._extra_tokens.labels(problem, direction, model).inc(tokens)

    def _label(self, model: str) -> str:
        # A local server names a model by its file, whose end says the most.
        name = _UNUSUAL.sub("_", model[-_LONGEST_NAME:]) or "unknown"
        if len(self._models) < MOST_MODELS:
            self._models.add(name)
        return name if name in self._models else "other"
