"""The hooks. They decide which flows are ours and which path each takes; the work is done elsewhere."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from mitmproxy import ctx, flowfilter, http
from mitmproxy.addonmanager import Loader
from mitmproxy.flow import Flow

from dsml_lift.printable import one_line
from dsml_lift.proxy import credentials, options, record, view
from dsml_lift.proxy.commands import Commands
from dsml_lift.proxy.lift import CannotLift, has_client, lift, place, protocol_of, start_reply, user_agent, warn
from dsml_lift.proxy.live import LiveReply, RequestCopy
from dsml_lift.proxy.replay import SpentReplay
from dsml_lift.proxy.saving import Masking, PrivateFiles
from dsml_lift.settings import LimitExceeded, Settings
from dsml_lift.turn.agents import agent_of
from dsml_lift.wire.framing import is_stream
from dsml_lift.wire.protocols import protocol_at

logger = logging.getLogger(__name__)

_WEBSOCKET = (
    "this WebSocket passes through and is not lifted. To keep Codex on HTTP, use a [model_providers] entry "
    "with supports_websockets = false in place of openai_base_url"
)
_UPGRADE_REQUIRED = 426
# Inside a string the quotes would be escaped, so this needs no parsing.
_ASKS_FOR_STREAM = re.compile(rb'"stream"\s*:\s*true')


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
        self.addons = [Commands(lambda: self.settings), SpentReplay(), Masking(at_model_paths=True), PrivateFiles()]
        self._filter: flowfilter.TFilter | None = None
        self._exchanges: dict[str, _Exchange] = {}

    def load(self, loader: Loader) -> None:
        options.declare(loader)
        view.register(lambda: self.settings)

    def configure(self, updated: set[str]) -> None:
        if any(name.startswith(options.PREFIX) for name in updated):
            self.settings = options.read(updated)
            self._filter = flowfilter.parse(self.settings.filter) if self.settings.filter else None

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
            _meet_websocket(flow, self.settings)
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
                _mend_history(flow, exchange.settings)

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        response, exchange = flow.response, self._exchanges.get(flow.id)
        if not (response and flow.live and response.raw_content is None):
            return
        if exchange and exchange.selected and response.status_code == 200:
            exchange.awaits_stream = True
        elif _is_stream(response):
            response.stream = response.stream or True

    def update(self, flows: Sequence[Flow]) -> None:
        """Runs after each hook has been through every addon."""
        for flow in flows:
            exchange = self._exchanges.get(flow.id)
            if exchange and exchange.awaits_stream:
                exchange.awaits_stream = False
                with _contained(exchange.flow):
                    _choose_path(exchange)

    def response(self, flow: http.HTTPFlow) -> None:
        self._end(flow, completed=True)

    def error(self, flow: http.HTTPFlow) -> None:
        self._end(flow, completed=False)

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
                exchange.live_reply.store(completed)
            elif record.exists(flow):
                record.tidy(flow)
            elif exchange and exchange.selected and completed and _awaits_lift(flow):
                lift(flow, exchange.settings)


def _awaits_lift(flow: http.HTTPFlow) -> bool:
    return bool(flow.response and flow.response.status_code == 200 and not record.is_restored(flow))


def _choose_path(exchange: _Exchange) -> None:
    """Stream the reply through us, or let mitmproxy gather it for the `response` hook."""
    flow, settings = exchange.flow, exchange.settings
    response = flow.response
    assert response
    if response.headers.get("content-encoding", "identity").lower() != "identity":
        # Only mitmproxy decodes, and only whole bodies. Another addon's stream goes first.
        response.stream = response.stream if callable(response.stream) else False
        return
    is_json = "json" in response.headers.get("content-type", "").lower() and not _is_stream(response)
    # A dead turn changes the status of an unstreamed reply, which is too late once the headers have gone.
    is_gathered = "content-length" in response.headers or settings.dead_turn == "error"
    if is_json and settings.dead_turn == "auto" and agent_of(user_agent(flow)):
        is_gathered |= not _ASKS_FOR_STREAM.search(flow.request.get_content(strict=False) or b"")
    if response.stream or _is_stream(response) or not is_gathered:
        response.stream = response.stream or True
        exchange.selected = False  # If the next lines fail, it has been said once.
        exchange.live_reply = LiveReply(flow, start_reply(flow, settings))


def _meet_websocket(flow: http.HTTPFlow, settings: Settings) -> None:
    agent = agent_of(user_agent(flow))
    if agent and agent.falls_back_to_http and settings.websocket == "auto" and has_client(flow) and not flow.response:
        why = f"refused a WebSocket, which is not lifted, so that {agent.name} uses HTTP"
        flow.response = http.Response.make(_UPGRADE_REQUIRED, f"dsml-lift {why}. dsml_websocket=allow lets it through.")
        logger.info("dsml: %s [%s]", why, place(flow))
    else:
        warn(flow, _WEBSOCKET)


def _mend_history(flow: http.HTTPFlow, settings: Settings) -> None:
    pump = start_reply(flow, settings)
    if (body := pump.request_body()) is not pump.request.raw:
        flow.request.content = body
    for note in pump.notes:
        logger.info("dsml: %s [%s]", note, place(flow))


def _is_stream(response: http.Response) -> bool:
    return is_stream(response.headers.get("content-type", ""))


@contextmanager
def _contained(flow: http.HTTPFlow) -> Iterator[None]:
    """Whatever goes wrong, the flow goes on, and one line says why."""
    try:
        yield
    except (CannotLift, LimitExceeded) as reason:
        warn(flow, f"left unchanged: {reason}")
    except Exception as fault:
        logger.error("dsml: left unchanged after a fault: %s [%s]", one_line(repr(fault)), place(flow))
