"""The hooks. They decide which flows are ours and which path each takes; the work is done elsewhere.

A reply that a client waits for is read through a tap (tap.py). Any other is lifted whole (finished_flows.py).
"""

import logging
from dataclasses import dataclass
from functools import partial

from mitmproxy import ctx, flowfilter, http
from mitmproxy.addonmanager import Loader

from dsml_lift.common.settings import Settings
from dsml_lift.exchange.preparing import prepare
from dsml_lift.proxy import har, log, options, record, replay, saving, tap, view
from dsml_lift.proxy.bodies import content_of, set_content
from dsml_lift.proxy.commands import Commands
from dsml_lift.proxy.finished_flows import lift
from dsml_lift.proxy.flow_log import contained, place, warn
from dsml_lift.proxy.jobs import Job
from dsml_lift.proxy.live import LiveReply
from dsml_lift.proxy.model_flow import has_client, model_request, protocol_of, user_agent
from dsml_lift.proxy.patches import Patches
from dsml_lift.proxy.request_copy import RequestCopy
from dsml_lift.request.agents import agent_of
from dsml_lift.wire.framing import is_stream
from dsml_lift.wire.protocols import protocol_at
from dsml_lift.wire.reply import SHORT_REQUEST
from dsml_lift.wire.signing import signs_header

logger = logging.getLogger(__name__)

_WEBSOCKET = (
    "this WebSocket passes through and is not lifted. To keep Codex on HTTP, use a [model_providers] entry "
    "with supports_websockets = false in place of openai_base_url"
)
_UPGRADE_REQUIRED = 426
_NO_TAP = "dsml: this mitmproxy lacks %s. Use the one that dsml-lift installs"


@dataclass
class _Watched:
    """All that we know about a model flow while it is under way."""

    flow: http.HTTPFlow
    settings: Settings
    # It is a model request that the filter lets through, and nothing has gone wrong with it.
    selected: bool = True
    request_copy: RequestCopy | None = None
    live_reply: LiveReply | None = None
    link: tap.Tap | None = None

    @property
    def needs_reader(self) -> bool:
        return self.selected and not self.live_reply


class DsmlLift:
    def __init__(self) -> None:
        self.settings = Settings()
        self.addons = [Commands(lambda: self.settings), replay.Replay()]
        self._patches = Patches()
        self._filter: flowfilter.TFilter | None = None
        self._watched: dict[str, _Watched] = {}

    def load(self, loader: Loader) -> None:
        options.declare(loader)
        view.register(lambda: self.settings)
        for module in (saving, har, log, replay):
            module.patch(self._patches)
        if missing := tap.missing_names():
            logger.error(_NO_TAP, ", ".join(missing))  # mitmproxy exits after an error while it starts.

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
        is_websocket = request.headers.get("upgrade", "").lower() == "websocket"
        if is_websocket and self._selects(flow):
            _meet_websocket(flow, self.settings)
        if request.method == "POST":
            watched = self._watched[flow.id] = _Watched(flow, self.settings)
            if flow.live and request.stream:  # Its headers leave before the `request` hook.
                watched.request_copy = RequestCopy(request, self.settings.max_request)
                if self._selects(flow):
                    _ask_for_no_compression(request)

    async def request(self, flow: http.HTTPFlow) -> None:
        if not (watched := self._watched.get(flow.id)):
            return
        with contained(flow):
            if watched.request_copy:
                watched.request_copy.store()
                watched.request_copy = None
            watched.selected = bool(protocol_of(flow)) and self._selects(flow)
            is_unsent = flow.live and not flow.request.stream
            if watched.selected and is_unsent:
                _ask_for_no_compression(flow.request)
                await _prepare(flow, watched.settings)
        with contained(flow):
            if watched.selected and _awaits_upstream(flow):
                self._tap(watched)

    async def dsml_job(self, job: Job) -> None:
        """A hook of our own, which tells a tap when its job has ended."""
        await job.wait()

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        response = flow.response
        if not (response and flow.live):
            return
        if response.raw_content is not None:  # It is all there, as in server replay.
            return
        watched = self._watched.get(flow.id)
        if watched and watched.needs_reader and response.status_code == 200:
            if not callable(response.stream):  # Another addon's stream goes first.
                response.stream = False
        elif is_stream(response.headers.get("content-type", "")):
            response.stream = response.stream or True  # Another addon's function stays.

    def response(self, flow: http.HTTPFlow) -> None:
        self._end(flow, completed=True)

    def error(self, flow: http.HTTPFlow) -> None:
        self._end(flow, completed=False)

    def done(self) -> None:
        view.unregister()
        if not ctx.master.should_exit.is_set():
            # The script only reloads. Its flows go on, and its next copy patches mitmproxy again.
            self._patches.undo()
            return
        # mitmproxy is about to save the flows that are under way.
        for watched in list(self._watched.values()):
            if not watched.link or watched.link.outwaits_job():
                self._end(watched.flow, completed=False)

    def _selects(self, flow: http.HTTPFlow) -> bool:
        return not self._filter or bool(self._filter(flow))

    def _tap(self, watched: _Watched) -> None:
        watched.selected = False  # If the next lines fail, it has been said once.
        try:
            link = tap.Tap(watched.flow)
            reply = LiveReply(watched.flow, watched.settings, link)
            link.attach(reply)
            watched.live_reply, watched.link = reply, link
        except LookupError:
            if watched.flow.client_conn.connected:  # mitmproxy forgets the streams of a client that has gone.
                raise
        watched.selected = True

    def _end(self, flow: http.HTTPFlow, completed: bool) -> None:
        watched = self._watched.pop(flow.id, None)
        live_reply = watched.live_reply if watched else None
        with contained(flow):
            if live_reply and live_reply.is_taken:
                live_reply.abandon()  # It is still open only at shutdown.
            elif record.exists(flow):
                record.tidy(flow)
            elif watched and completed and _awaits_lift(watched):
                lift(flow, watched.settings)


def _awaits_upstream(flow: http.HTTPFlow) -> bool:
    """A client is waiting, and no other addon has answered it."""
    return has_client(flow) and not flow.response


def _awaits_lift(watched: _Watched) -> bool:
    response = watched.flow.response
    if not watched.selected or record.is_restored(watched.flow):
        return False
    return response is not None and response.status_code == 200


def _meet_websocket(flow: http.HTTPFlow, settings: Settings) -> None:
    agent = agent_of(user_agent(flow))
    may_refuse = settings.websocket == "auto" and _awaits_upstream(flow)
    if may_refuse and agent and agent.falls_back_to_http:
        why = f"refused a WebSocket, which is not lifted, so that {agent.name} uses HTTP"
        flow.response = http.Response.make(_UPGRADE_REQUIRED, f"dsml-lift {why}. dsml_websocket=allow lets it through.")
        logger.info("dsml: %s [%s]", why, place(flow))
    else:
        warn(flow, _WEBSOCKET)


def _ask_for_no_compression(request: http.Request) -> None:
    if not signs_header(request.headers, request.path, "accept-encoding"):
        request.anticomp()


async def _prepare(flow: http.HTTPFlow, settings: Settings) -> None:
    if len(content_of(flow.request, SHORT_REQUEST) or b"") > SHORT_REQUEST:
        job = Job(partial(_mend_history, flow, settings))
        await job.wait()
        job.future.result()
    else:
        _mend_history(flow, settings)


def _mend_history(flow: http.HTTPFlow, settings: Settings) -> None:
    protocol, request = model_request(flow, settings)
    changes = prepare(protocol, request)
    if changes:
        set_content(flow.request, request.raw)
    for change in changes:
        logger.info("dsml: %s [%s]", change, place(flow))
