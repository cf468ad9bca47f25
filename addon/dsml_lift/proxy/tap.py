"""The one module that uses the private side of mitmproxy's HTTP layer. It must know nothing of turns.

A tap stands in front of mitmproxy's own stream for one model flow, and no other flow is touched. It gives upstream's
reply to a LiveReply, and does what an addon can't: keep a timer, write at any time, and send one more request.
mitmproxy's stream still runs the hooks and ends the flow, so other addons see one request and one reply.
"""

import itertools
import pkgutil
from collections import deque
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeVar

from mitmproxy import ctx, http

from dsml_lift.proxy.jobs import Job
from dsml_lift.proxy.live import LiveReply

core: Any  # Its types differ between mitmproxy 11 and 12.
with suppress(ImportError):  # `missing_names` says which.
    from mitmproxy.proxy import commands, events

    @dataclass
    class DsmlJobHook(commands.StartHook):
        """The addon's `dsml_job` ends with the job. Unlike a timer, a hook outlives the client's connection."""

        job: Job

    core = import_module("mitmproxy.proxy.layers.http")

_NAMES = (
    "commands:RequestWakeup",
    "commands:SendData",
    "commands:StartHook",
    "events:Wakeup",
    "events:CommandCompleted",
    "layers.http:Http1Server",
    "layers.http:HttpLayer.event_to_child",
    "layers.http:HttpStream.send_response",
    "layers.http:GetHttpConnection",
    "layers.http:GetHttpConnectionCompleted",
    "layers.http:SendHttp",
    "layers.http:DropStream",
    *(
        f"layers.http:{side}{part}"
        for side in ("Request", "Response")
        for part in ("Headers", "Data", "Trailers", "EndOfMessage", "ProtocolError.code")
    ),
)
# HTTP/2 would map a used id to its closed stream. A client's ids are never negative.
_FRESH_IDS = itertools.count(-1, -1)
# A timer can't be cancelled, and keeps its flow in memory until it fires.
_LONGEST_SLEEP = 10.0
_CLIENT_CLOSED_REQUEST = 499
_MULTIPLEXED = (b"h2", b"h3")
# Seconds that a shutdown waits for a flow's job.
_LAST_WAIT = 2.0
T = TypeVar("T")


def missing_names() -> list[str]:
    """What we need and this mitmproxy lacks."""
    missing = []
    for name in _NAMES:
        try:
            pkgutil.resolve_name(f"mitmproxy.proxy.{name}")
        except (ImportError, AttributeError):
            missing.append(f"mitmproxy.proxy.{name}")
    return missing


class Tap:
    """Make one in the `request` hook. That raises LookupError if the client has gone."""

    # What is done with the result of the job.
    _then: Callable[[Any], None]

    def __init__(self, flow: http.HTTPFlow) -> None:
        handler = ctx.master.addons.get("proxyserver").connections[flow.client_conn.id]
        self._layer, self._stream = _find(handler.layer.context, flow)
        _forget_closed_connections(handler.transports, self._stream.context.layers)
        self._flow = flow
        self._id: int = self._stream.stream_id
        self._client = self._layer.connections[flow.client_conn]
        # Each wake-up counts as activity, which keeps mitmproxy from closing the connection as idle.
        self._longest_sleep = min(_LONGEST_SLEEP, handler.timeout_watchdog.timeout / 2)
        self._hook = self._stream._paused.command
        self._reply: LiveReply | None = None
        # Commands for mitmproxy, which `handle_event` returns.
        self._out: list[Any] = []
        # What came while mitmproxy's stream was waiting for a hook.
        self._waiting: deque[Any] = deque()
        # The request in flight, by its id, and the same id once its body is ours to read.
        self._asked: int | None = None
        self._reading: int | None = None
        self._server: Any = None
        self._headers: Any = None
        self._connecting: tuple[Any, http.Request] | None = None
        self._failure: Any = None
        self._timer: Any = None
        # From when the first request has gone: upstream's events are for the reply, not for mitmproxy's stream.
        self._owns_upstream = False
        self._has_started = self._writes_chunks = False
        # While a job runs, only its thread may touch the reply, and all that comes must wait.
        self._job: Job | None = None
        self._postponed: deque[Any] = deque()
        self._hang_up: Any = None

    def attach(self, reply: LiveReply) -> None:
        queue = self._stream._paused_event_queue
        for event in [each for each in queue if _is_from_upstream(each)]:
            queue.remove(event)
            self._waiting.append(event)
        self._reply = reply
        self._layer.command_sources[self._hook] = self
        self._layer.streams[self._id] = self

    def outwaits_job(self) -> bool:
        """At shutdown: whether the reply is free of its job after a short wait."""
        while self._job:
            if not futures.wait([self._job.future], _LAST_WAIT).done:
                return False
            self._take_result(self._job)
        return True

    # What a LiveReply can ask for.

    def start(self) -> None:
        response = self._flow.response
        assert response
        self._has_started = True
        is_chunked = response.headers.get("transfer-encoding") == "chunked"
        self._writes_chunks = is_chunked and isinstance(self._client, core.Http1Server)
        self._out += self._client.handle_event(core.ResponseHeaders(self._id, response, False))

    def send(self, data: bytes) -> None:
        if self._writes_chunks:  # mitmproxy would search the headers for each, which costs as much as our reading.
            self._out.append(commands.SendData(self._client.conn, b"%x\r\n%s\r\n" % (len(data), data)))
        else:
            self._out += self._client.handle_event(core.ResponseData(self._id, data))

    def run_aside(self, work: Callable[[], T], then: Callable[[T], None]) -> None:
        """Run slow work in a thread, and `then` on the loop. Until then the reply hears of nothing."""
        self._job, self._then = Job(work), then
        self._watch(self._job)

    def wake_in(self, seconds: float) -> None:
        self._timer = commands.RequestWakeup(min(max(seconds, 0), self._longest_sleep))
        self._out.append(self._timer)

    def ask(self, request: http.Request) -> None:
        first = self._flow.server_conn
        address, is_tls = (request.host, request.port), request.scheme == "https"
        command = core.GetHttpConnection(address, is_tls, first.via, first.transport_protocol)
        self._connecting = command, request
        self._out.append(command)

    def leave_upstream(self) -> None:
        """Cancel the request in flight. An HTTP/1 connection is closed even with none: many servers drop theirs
        after a stream without saying so, and a request sent at that moment would be lost."""
        self._connecting = None
        is_in_flight = self._asked is not None
        if self._server and (is_in_flight or not _is_multiplexed(self._server)):
            self._cancel(self._server, self._asked or self._id)
        self._server = None
        self._forget_request()

    def finish(self) -> None:
        self._end()
        stream, has_started = self._stream, self._has_started
        stream.server_state = lambda _: stream.send_response(already_streamed=has_started)
        self._forward(core.ResponseEndOfMessage(self._id))

    def break_off(self, why: str) -> None:
        self._end()
        code = (self._failure or core.ResponseProtocolError).code
        self._forward(core.ResponseProtocolError(self._id, why, code))

    def step_aside(self) -> None:
        self._reply = self._timer = self._reading = None
        self._owns_upstream = False

    # What mitmproxy calls.

    def handle_event(self, event: Any) -> list[Any]:
        """Returns mitmproxy's commands. Nearly every event is a chunk of the reply, so that comes first."""
        is_chunk = type(event) is core.ResponseData and event.stream_id == self._reading
        try:
            if is_chunk and self._reply and not self._job:
                self._reply.on_data(event.data)
            else:
                self._sort(event)
                self._catch_up()
        except Exception as fault:
            is_ours = self._owns_upstream and not self._job
            if not (is_ours and self._reply):
                raise
            self._reply.on_fault(fault)
            self._catch_up()
        out, self._out = self._out, []
        return out

    def _watch(self, job: Job) -> None:
        hook: Any = DsmlJobHook(job)
        hook.blocking = self  # With True, it would pause the whole connection.
        self._out.append(hook)

    def _take_result(self, job: Job) -> None:
        self._job = None
        self._then(job.future.result())

    def _catch_up(self) -> None:
        while not self._job:
            if self._hang_up:
                self._take_hang_up()
            elif self._postponed:
                self._sort(self._postponed.popleft())
            elif self._waiting and not self._stream._paused:
                self._take(self._waiting.popleft())
            else:
                return

    def _sort(self, event: Any) -> None:
        """Queue an event for `_catch_up`, or give it to whoever waits for it."""
        command = getattr(event, "command", None)
        if isinstance(event, core.RequestProtocolError):
            self._hang_up = self._hang_up or event
        elif _is_from_upstream(event) or isinstance(event, events.Wakeup):
            self._waiting.append(event)
        elif isinstance(command, DsmlJobHook):
            self._after_job(command.job)
        elif self._job:
            self._postponed.append(event)
        elif not isinstance(event, events.CommandCompleted):
            self._forward(event)
        elif self._stream._paused and command is self._stream._paused.command:
            self._resume(event)
        else:
            self._on_connection(event)

    def _after_job(self, job: Job) -> None:
        if not job.future.done():  # The script is being reloaded, so no addon waited.
            self._watch(job)
        elif job is self._job:  # At shutdown its result has been taken already.
            self._take_result(job)

    def _forward(self, event: Any) -> None:
        """Give mitmproxy's stream an event, and take over once it has sent the first request."""
        has_sent = False
        for command in self._stream.handle_event(event):
            sent = command.event if isinstance(command, core.SendHttp) else None
            if isinstance(sent, core.RequestProtocolError) and self._owns_upstream:
                continue  # It knows only the first request, and we have cancelled the one in flight.
            if isinstance(sent, core.RequestEndOfMessage):
                has_sent, self._server = True, command.connection
            self._out.append(command)
        if has_sent and self._reply:
            self._asked, self._owns_upstream = self._id, True
            self._reply.on_sent()

    def _resume(self, event: Any) -> None:
        response, reply = self._flow.response, self._reply
        if not (self._headers and response and reply):
            self._forward(event)
            return
        # Every addon has now seen the first reply's headers.
        if self._flow.error or not reply.wants(response, has_body=not self._headers.end_stream):
            self.step_aside()
            self._forward(event)
            return
        # With no `stream`, mitmproxy leaves the headers for us to send.
        others_stream = response.stream
        response.stream = False
        self._forward(event)
        response.stream = others_stream
        self._headers = None
        if self._flow.error:
            self.step_aside()
        else:
            self._reading = self._id
            reply.on_headers(response)

    def _take(self, event: Any) -> None:
        reply = self._reply
        if isinstance(event, events.Wakeup):
            if reply and event.command is self._timer:
                reply.on_timer()
        elif not self._owns_upstream:
            self._forward(event)
        elif reply and event.stream_id == self._asked:
            self._take_from_upstream(event, reply)

    def _take_from_upstream(self, event: Any, reply: LiveReply) -> None:
        is_first = self._asked == self._id
        if isinstance(event, core.ResponseData):
            reply.on_data(event.data)
        elif isinstance(event, core.ResponseHeaders) and is_first:
            self._headers = event
            self._forward(event)
        elif isinstance(event, core.ResponseHeaders):
            self._reading = self._asked
            reply.on_headers(event.response)
        elif isinstance(event, core.ResponseTrailers):
            reply.on_trailers(event.trailers)
        elif isinstance(event, core.ResponseEndOfMessage):
            self._forget_request()
            reply.on_end()
        else:
            self._failure, self._server = event, None
            self._forget_request()
            reply.on_drop(event.message)

    def _take_hang_up(self) -> None:
        """mitmproxy saves the flow when it hears of this, so the record must be stored first."""
        if self._reply and self._owns_upstream:
            reply = self._reply
            self._end()
            reply.on_hang_up()
        else:
            event = self._hang_up
            self._hang_up = self._reply = None
            self._forward(event)

    def _on_connection(self, event: Any) -> None:
        """The connection for a later request is there, or has failed."""
        server, error = event.reply
        if server and not server.connected:  # It closed while a job ran, and may be forgotten by now.
            server, error = None, "the connection closed"
        if error:
            self._forget_error(event.command)
        request = self._request_awaiting(event.command)
        if not (self._reply and request):
            self._release_unused(server)
            return
        self._connecting = None
        if error:
            self._reply.on_drop(error)
        else:
            self._send_request(request, server)

    def _request_awaiting(self, command: Any) -> http.Request | None:
        if not self._connecting:
            return None
        awaited, request = self._connecting
        return request if awaited is command else None

    def _forget_error(self, command: Any) -> None:
        """If it were kept, it would fail the client's next request too."""
        for connection in self._layer.connections:
            if command.connection_spec_matches(connection):
                connection.error = None

    def _release_unused(self, server: Any) -> None:
        """mitmproxy shares no HTTP/1 connection among a multiplexing client's requests, and opens only five."""
        is_http1 = server and not _is_multiplexed(server)
        if is_http1 and _is_multiplexed(self._flow.client_conn):
            self._cancel(server, self._id)

    def _send_request(self, request: http.Request, server: Any) -> None:
        self._server = server
        self._asked = fresh = next(_FRESH_IDS)
        self._layer.streams[fresh] = self
        parts = [core.RequestHeaders(fresh, request, False), core.RequestData(fresh, request.raw_content)]
        if request.trailers:
            parts.append(core.RequestTrailers(fresh, request.trailers))
        parts.append(core.RequestEndOfMessage(fresh))
        self._out += (core.SendHttp(part, server) for part in parts)

    def _cancel(self, server: Any, stream_id: int) -> None:
        code = core.ErrorCode.CANCEL if hasattr(core, "ErrorCode") else _CLIENT_CLOSED_REQUEST
        self._out.append(core.SendHttp(core.RequestProtocolError(stream_id, "cancelled", code), server))

    def _forget_request(self) -> None:
        if self._asked not in (None, self._id):
            self._out.append(core.DropStream(self._asked))
        self._asked = self._reading = None

    def _end(self) -> None:
        if self._asked is not None:
            self.leave_upstream()
        self._reply = self._timer = self._connecting = None


def _forget_closed_connections(transports: dict[Any, Any], stack: list[Any]) -> None:
    """mitmproxy keeps them for as long as the client stays, and looks through them all for each request."""
    for connection, transport in list(transports.items()):
        if transport.handler and transport.handler.done():  # It never opened.
            del transports[connection]
    for layer in stack:
        if isinstance(layer, core.HttpLayer):
            for connection in layer.connections.keys() - transports.keys() - _in_use(layer):
                if not connection.connected:  # One through an outer proxy has no transport of its own.
                    del layer.connections[connection]


def _in_use(layer: Any) -> set[Any]:
    """The connections that may still be written to, even if they are closed."""
    used = {layer.context.client, layer.context.server, *layer.waiting_for_establishment}
    for stream in layer.streams.values():
        if isinstance(stream, Tap):
            used |= {stream._server, stream._stream.context.server}
        else:
            used.add(stream.context.server)
    return used


def _is_multiplexed(connection: Any) -> bool:
    return connection.alpn in _MULTIPLEXED


def _is_from_upstream(event: Any) -> bool:
    kinds = core.ResponseHeaders, core.ResponseData, core.ResponseTrailers, core.ResponseEndOfMessage
    return isinstance(event, (*kinds, core.ResponseProtocolError))


def _find(context: Any, flow: http.HTTPFlow) -> tuple[Any, Any]:
    for layer, stream in _streams(context.layers):
        if getattr(stream, "flow", None) is flow:
            return layer, stream
    raise LookupError("no HttpStream has the flow")


def _streams(stack: list[Any]) -> Iterator[tuple[Any, Any]]:
    """Each stream with its layer. A CONNECT tunnel is a stream with more layers on top of it."""
    for layer in stack:
        if isinstance(layer, core.HttpLayer):
            for stream in layer.streams.values():
                if isinstance(stream, core.HttpStream):
                    yield layer, stream
                    above = stream.context.layers
                    yield from _streams(above[above.index(stream) + 1 :])
