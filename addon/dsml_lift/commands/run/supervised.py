"""Runs inside the proxy of `dsml-lift run`: tells the command what happens, and ends when the command does."""

import os
import sys
import threading
from pathlib import Path
from typing import Any

from mitmproxy import ctx, http
from mitmproxy.tls import TlsData

from dsml_lift.commands.launch.addresses import bracketed, url_pattern
from dsml_lift.commands.launch.turn_watch import TurnWatch
from dsml_lift.commands.run.forwarding import Forwarding
from dsml_lift.commands.run.handover import FOLDER_VARIABLE, ROUTES_FILE, TRAFFIC_FILE, Missed, Routes, Traffic
from dsml_lift.common.printable import one_line
from dsml_lift.explain.explanation import diagnosis
from dsml_lift.proxy.masking import masked_url
from dsml_lift.proxy.model_flow import has_turn, protocol_of
from dsml_lift.turn.report import Report

_MOST_PLACES = 8
_IMITATION = "history-imitation"
# These only count a request's tokens.
_COUNTING_PATHS = ("/count_tokens", "/input_tokens")


class Supervised:
    def __init__(self) -> None:
        self._folder = Path(os.environ[FOLDER_VARIABLE])
        self._routes = Routes.model_validate_json((self._folder / ROUTES_FILE).read_bytes())
        self._traffic = Traffic()
        self._watch = TurnWatch(self._count)
        self.addons = [self._watch, Forwarding(self._routes)]

    def running(self) -> None:
        master: Any = ctx.master
        threading.Thread(target=_shut_down_at_end_of_input, args=(master,), daemon=True).start()
        urls = url_pattern(self._routes.hosts).replace("\\", "\\\\")
        for option in ("dsml_filter", "save_stream_filter"):
            _narrow(option, f'~u "(?i){urls}"')
        self._traffic.port = master.addons.get("proxyserver").listen_addrs()[0][1]
        self._publish()

    def http_connect(self, flow: http.HTTPFlow) -> None:
        if not self._routes.is_model_host(flow.request.host, flow.request.port):
            self._miss(Missed.TUNNELLED, _address(flow.request))

    def tls_failed_client(self, data: TlsData) -> None:
        if address := data.context.server.address:
            self._miss(Missed.UNTRUSTED, address[0])

    def response(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        path = masked_url(request.data.path.partition(b"?")[0]).decode(errors="replace")
        place = _address(request) + path
        if not self._routes.is_model_host(request.host, request.port):
            self._miss(Missed.OTHER_HOST if protocol_of(flow) else Missed.TUNNELLED, _address(request))
        elif flow.websocket:
            self._miss(Missed.WEBSOCKET, place)
        elif has_turn(flow):
            if not self._watch.selects(flow):
                self._miss(Missed.FILTERED, place)
        elif protocol_of(flow):
            why = f"HTTP {flow.response.status_code}" if flow.response else str(flow.error)
            self._miss(Missed.FAILED, f"{place} ({why})")
        elif request.method == "POST" and not path.endswith(_COUNTING_PATHS):
            self._miss(Missed.OTHER_PATH, place)

    error = response

    def _count(self, flow: http.HTTPFlow, report: Report) -> None:
        self._traffic.totals.add(report)
        if report.outcome in ("unrecovered", "fault"):
            self._traffic.advice = _advice(report)
        if _IMITATION in report.causes and report.outcome != "interrupted":
            self._traffic.history_leaks = ctx.options.dsml_history != "clean"
        self._publish()

    def _miss(self, why: Missed, place: str) -> None:
        place = one_line(place)
        places = self._traffic.missed.setdefault(why, [])
        if place in places or len(places) > _MOST_PLACES:
            return
        places.append(place if len(places) < _MOST_PLACES else "others")
        self._publish()

    def _publish(self) -> None:
        """At once and whole, so the command can read it at any time, and even if the proxy is killed."""
        draft = self._folder / f"{TRAFFIC_FILE}.new"
        draft.write_text(self._traffic.model_dump_json(), "utf-8")
        draft.replace(self._folder / TRAFFIC_FILE)


def _advice(report: Report) -> list[str]:
    # The history has a line of its own, which knows whether its option is set.
    for cause in report.causes:
        if cause != _IMITATION:
            why, step = diagnosis(cause, report)
            return [f"Likely cause of the last {report.outcome} turn: {why}", f"Next step: {step}"]
    return []


def _narrow(option: str, our_filter: str) -> None:
    """A filter of the user's still counts."""
    users_filter = getattr(ctx.options, option)
    setattr(ctx.options, option, f"{our_filter} & ( {users_filter} )" if users_filter else our_filter)


def _address(request: http.Request) -> str:
    """As --host takes it."""
    name = bracketed(request.host)
    return name if request.port == 443 else f"{name}:{request.port}"


def _shut_down_at_end_of_input(master: Any) -> None:
    """The command holds the other end of the pipe, so this also happens if it is killed."""
    os.read(sys.stdin.fileno(), 1)
    master.shutdown()
