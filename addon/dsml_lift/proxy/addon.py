"""The hooks. They decide which flows are ours and which path each takes; the work is done elsewhere."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from mitmproxy import ctx, flowfilter, http
from mitmproxy.addonmanager import Loader
from mitmproxy.exceptions import OptionsError
from mitmproxy.flow import Flow

from dsml_lift.printable import one_line
from dsml_lift.proxy import credentials, options, record, view
from dsml_lift.proxy.commands import Commands
from dsml_lift.proxy.lift import CannotLift, lift, place, protocol_of, start_reply, warn
from dsml_lift.proxy.live import LiveReply, RequestCopy
from dsml_lift.proxy.replay import SpentReplay
from dsml_lift.settings import LimitExceeded, Settings
from dsml_lift.turn.history import cleaned_request
from dsml_lift.wire.protocols import protocol_at

logger = logging.getLogger(__name__)

_WEBSOCKET = (
    "this WebSocket passes through and is not lifted. To keep Codex on HTTP, use a [model_providers] entry "
    "with supports_websockets = false in place of openai_base_url"
)


@dataclass
class _Exchange:
    """All that we know about a model flow while it is under way."""

    flow: http.HTTPFlow
    settings: Settings
    selected: bool = True
    request_copy: RequestCopy | None = None
    live_reply: LiveReply | None = None
    # The reply's headers are in, and every other addon has yet to see them.
    awaits_stream: bool = False


class DsmlLift:
    def __init__(self) -> None:
        self.settings = Settings.model_validate({})
        self.addons = [Commands(lambda: self.settings), SpentReplay()]
        self._filter: flowfilter.TFilter | None = None
        self._exchanges: dict[str, _Exchange] = {}
        self._unmask: dict[str, Callable[[], None]] = {}

    def load(self, loader: Loader) -> None:
        options.declare(loader)
        view.register(lambda: self.settings)

    def configure(self, updated: set[str]) -> None:
        if any(name.startswith(options.PREFIX) for name in updated):
            settings = options.read()
            try:
                self._filter = flowfilter.parse(settings.filter) if settings.filter else None
            except ValueError as error:
                raise OptionsError(f"dsml_filter: {error}") from None
            self.settings = settings

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        if not protocol_at(request.path):
            return
        if flow.is_replay == "request" and flow.live:
            record.clear(flow)
            if credentials.is_masked(request):
                warn(
                    flow, "this flow's credentials were masked when it was saved. Save with dsml_keep_credentials=true"
                )
        if request.headers.get("upgrade", "").lower() == "websocket" and self._selects(flow):
            warn(flow, _WEBSOCKET)
        if request.method == "POST":
            exchange = self._exchanges[flow.id] = _Exchange(flow, self.settings)
            if flow.live and request.stream:  # Its headers leave before the `request` hook.
                exchange.request_copy = RequestCopy(request, self.settings.max_request)
                if self._selects(flow):
                    request.anticomp()

    def request(self, flow: http.HTTPFlow) -> None:
        if not (exchange := self._exchanges.get(flow.id)):
            return
        with _contained(flow):
            if exchange.request_copy:
                exchange.request_copy.store()
                exchange.request_copy = None
            exchange.selected = bool(protocol_of(flow)) and self._selects(flow)
            if exchange.selected and flow.live and not flow.request.stream:
                flow.request.anticomp()
                if exchange.settings.history == "clean":
                    _clean_history(flow, exchange.settings)

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        response, exchange = flow.response, self._exchanges.get(flow.id)
        if not (response and flow.live and response.raw_content is None):
            return
        if exchange and exchange.selected and response.status_code == 200:
            exchange.awaits_stream = True
        elif _is_event_stream(response):
            response.stream = response.stream or True

    def update(self, flows: Sequence[Flow]) -> None:
        """Runs after each hook has been through every addon, mitmproxy's own saving included."""
        for flow in flows:
            if unmask := self._unmask.pop(flow.id, None):
                unmask()
            exchange = self._exchanges.get(flow.id)
            if exchange and exchange.awaits_stream:
                exchange.awaits_stream = False
                with _contained(exchange.flow):
                    _choose_path(exchange)

    def response(self, flow: http.HTTPFlow) -> None:
        self._end(flow, completed=True)

    def error(self, flow: http.HTTPFlow) -> None:
        self._end(flow, completed=False)

    def websocket_end(self, flow: http.HTTPFlow) -> None:
        self._mask_while_saved(flow)

    def done(self) -> None:
        view.unregister()
        # mitmproxy is about to save the flows that are under way. When the script only reloads, they go on.
        if ctx.master.should_exit.is_set():
            for exchange in list(self._exchanges.values()):
                self._end(exchange.flow, completed=False)

    def _selects(self, flow: http.HTTPFlow) -> bool:
        return not self._filter or bool(self._filter(flow))

    def _end(self, flow: http.HTTPFlow, completed: bool) -> None:
        exchange = self._exchanges.pop(flow.id, None)
        with _contained(flow):
            if exchange and exchange.live_reply:
                exchange.live_reply.store()
            elif record.exists(flow):
                record.tidy(flow)
            elif exchange and exchange.selected and completed and flow.response and flow.response.status_code == 200:
                lift(flow, exchange.settings)
        self._mask_while_saved(flow)

    def _mask_while_saved(self, flow: http.HTTPFlow) -> None:
        saves = ctx.options.save_stream_file and not self.settings.keep_credentials
        if saves and protocol_at(flow.request.path) and flow.id not in self._unmask:
            self._unmask[flow.id] = credentials.mask(flow)


def _choose_path(exchange: _Exchange) -> None:
    """Stream the reply through us, or let mitmproxy gather it for the `response` hook."""
    flow, settings = exchange.flow, exchange.settings
    response = flow.response
    assert response
    if response.headers.get("content-encoding", "identity").lower() != "identity":
        # Only mitmproxy decodes, and only whole bodies. Another addon's stream goes first.
        response.stream = response.stream if callable(response.stream) else False
        return
    # A dead turn changes the status, which is too late once the headers have gone.
    is_gathered = "content-length" in response.headers or settings.dead_turn == "error"
    if response.stream or _is_event_stream(response) or not is_gathered:
        response.stream = response.stream or True
        exchange.selected = False  # If the next line fails, it has been said once.
        exchange.live_reply = LiveReply(flow, start_reply(flow, settings))


def _clean_history(flow: http.HTTPFlow, settings: Settings) -> None:
    reply = start_reply(flow, settings)
    if not reply.fault and (cleaned := cleaned_request(reply.request)):
        flow.request.content = cleaned
        logger.info("dsml: removed leaked markup from the history [%s]", place(flow))


def _is_event_stream(response: http.Response) -> bool:
    return "text/event-stream" in response.headers.get("content-type", "").lower()


@contextmanager
def _contained(flow: http.HTTPFlow) -> Iterator[None]:
    """Whatever goes wrong, the flow goes on, and one line says why."""
    try:
        yield
    except (CannotLift, LimitExceeded) as reason:
        warn(flow, f"left unchanged: {reason}")
    except Exception as fault:
        logger.error("dsml: left unchanged after a fault: %s [%s]", one_line(repr(fault)), place(flow))
