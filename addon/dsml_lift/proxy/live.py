"""Drives an exchange over a live flow, and records what the client got. The connections belong to the tap."""

from collections.abc import Callable, Iterable
from copy import copy
from functools import partial
from typing import TYPE_CHECKING

from mitmproxy import http

from dsml_lift.common.settings import Settings
from dsml_lift.exchange.actions import Action, Ask, Close, Done, Head, Pause, Send, SendWhole, Start, WakeIn, Work
from dsml_lift.exchange.at_once import handled
from dsml_lift.exchange.events import Data, Drop, End, Event, HangUp, Headers, Tick
from dsml_lift.exchange.exchange import Exchange
from dsml_lift.proxy import record
from dsml_lift.proxy.bodies import content_of
from dsml_lift.proxy.flow_log import announce, contained, log_fault
from dsml_lift.proxy.model_flow import delivery, new_exchange
from dsml_lift.turn.report import Report
from dsml_lift.wire.packing import unpacked_or_as_is

if TYPE_CHECKING:
    from dsml_lift.proxy.tap import Tap

Stream = Callable[[bytes], bytes | Iterable[bytes]]


class LiveReply:
    """The tap calls the `on_` methods."""

    _exchange: Exchange

    def __init__(self, flow: http.HTTPFlow, settings: Settings, tap: "Tap") -> None:
        self._flow = flow
        self._settings = settings
        self._tap = tap
        # Whether the `response` hook must leave the reply alone.
        self.is_taken = False
        # From the start of the exchange until it is recorded, or left to mitmproxy.
        self._is_open = False
        self._has_client = True
        # Another addon's `stream`. It gets upstream's bytes, and we lift what it returns.
        self._other: Stream | None = None
        # The first reply as it came, and the body as it went out.
        self._first = Headers(0, {})
        self._is_first = True
        self._original = bytearray()
        self._sent = bytearray()
        self._max_record = int(settings.max_record)
        self._has_started = False
        self._report: Report | None = None

    def on_sent(self) -> None:
        """The first request has gone, as the last addon left it."""
        self.is_taken = True
        with contained(self._flow):
            self._exchange = new_exchange(self._flow, self._settings, can_ask=True)
            self._is_open = True
        if self._is_open:
            self._handle(Tick())
        else:
            self._tap.step_aside()

    def wants(self, response: http.Response, has_body: bool) -> bool:
        """Whether we read this reply. If not, it is left to mitmproxy."""
        self._is_open = self.is_taken = self._is_open and has_body and self._exchange.reads(response.status_code)
        return self.is_taken

    def on_headers(self, response: http.Response) -> None:
        event = Headers(response.status_code, response.headers.copy())
        if self._is_first:
            self._first = event
            self._other = response.stream if callable(response.stream) else None
            response.stream = False
        self._handle(event)

    def on_data(self, chunk: bytes) -> None:
        if self._other and chunk:
            chunk = joined(self._other(chunk))
        if self._is_first and len(self._original) <= self._max_record:
            self._original += chunk
        self._perform(self._exchange.handle(Data(chunk)))

    def on_trailers(self, trailers: http.Headers) -> None:
        assert self._flow.response
        if self._is_first and not self._flow.request.http_version.startswith("HTTP/1"):  # None can be sent there.
            self._flow.response.trailers = trailers

    def on_end(self) -> None:
        last = joined(self._other(b"")) if self._other else b""
        if not last:
            self._handle(End())
            return
        if self._is_first:
            self._original += last
        self._tap.run_aside(lambda: list(handled(self._exchange, Data(last), End())), self._perform)

    def on_drop(self, why: str) -> None:
        self._handle(Drop(why if self._is_first else "the connection failed"))

    def on_timer(self) -> None:
        self._handle(Drop("the flow was killed") if self._flow.error and not self._is_first else Tick())

    def on_hang_up(self) -> None:
        self._has_client = False
        if self._is_open:
            self._handle(HangUp())

    def on_fault(self, fault: Exception) -> None:
        """Something raised, such as another addon's `stream`. The client must not take the reply for whole."""
        log_fault(self._flow, "broke off a reply", fault)
        with contained(self._flow):
            self.abandon()
        self._tap.break_off("an addon failed")

    def abandon(self) -> None:
        """Record the reply as far as it has come, with no wait for a thread."""
        if not self._is_open:
            return
        self._has_client = False
        for action in handled(self._exchange, HangUp("shut-down")):
            match action:
                case Done(report):
                    self._report = report
                case Close(failure):
                    self._keep_in_flow(failure)
                    self._store(self._recorded(failure))
        self._is_open = False

    def _handle(self, event: Event) -> None:
        self._perform(self._exchange.handle(event))

    def _perform(self, actions: list[Action]) -> None:
        for action in actions:
            match action:
                case Send() if self._has_client:
                    self._tap.send(action.data)
                    if len(self._sent) <= self._max_record:
                        self._sent += action.data
                case Start(head) if self._has_client:
                    self._start(head)
                case SendWhole(head, body):
                    self._change_head(head, len(body))
                    self._sent = bytearray(body)
                case Pause():
                    self._is_first = False
                    self._tap.leave_upstream()
                case Ask():
                    self._ask(action)
                case WakeIn(seconds):
                    self._tap.wake_in(seconds)
                case Work(job):
                    self._tap.run_aside(job, self._perform)
                case Done(report):
                    self._report = report
                case Close(failure):
                    self._close(failure)

    def _start(self, head: Head) -> None:
        response = self._change_head(head, None)
        self._has_started = response.stream = True
        if self._flow.request.is_http11:  # Without chunks, the client would take a dropped connection for the end.
            response.headers["transfer-encoding"] = "chunked"
        self._tap.start()

    def _change_head(self, head: Head, length: int | None) -> http.Response:
        flow = self._flow
        if not flow.response:
            flow.response = http.Response.make(head.status)
            flow.response.http_version = flow.request.http_version
        if head.status != flow.response.status_code:
            record.set_status(flow.response, head.status)
        head.change(flow.response.headers, length)
        return flow.response

    def _ask(self, ask: Ask) -> None:
        request = self._flow.request.copy()
        ask.change(request.headers)
        request.raw_content = ask.body or request.raw_content
        self._tap.ask(request)

    def _close(self, failure: str) -> None:
        self._keep_in_flow(failure)

        def end(draft: http.HTTPFlow | None) -> None:
            self._store(draft)
            if self._has_client and failure:
                self._tap.break_off(failure)
            elif self._has_client:
                self._tap.finish()

        if self._report and self._report.outcome != "clean":
            self._tap.run_aside(partial(self._recorded, failure), end)
        else:
            end(None)

    def _keep_in_flow(self, failure: str) -> None:
        self._is_open = False
        if self._flow.response:
            self._flow.response.raw_content = self._body_sent(failure)

    def _body_sent(self, failure: str) -> bytes | None:
        """None if it is too long to record."""
        if not self._has_started:
            return b"" if failure else bytes(self._sent)
        return bytes(self._sent) if len(self._sent) <= self._max_record else None

    def _recorded(self, failure: str) -> http.HTTPFlow | None:
        """A copy of the flow with the turn's record, which a thread may make while the loop reads the flow."""
        flow = self._flow
        if not (self._report and flow.response):
            return None
        with contained(flow):
            report = self._report.with_delivery(delivery(flow, not failure))
            draft = copy(flow)
            draft.metadata = dict(flow.metadata)
            coding = self._first.headers.get("content-encoding", "")
            original = unpacked_or_as_is(bytes(self._original), coding, self._max_record)
            is_changed = len(original) <= self._max_record and original != content_of(flow.response, self._max_record)
            status = self._first.status if self._first.status not in (0, flow.response.status_code) else None
            record.store(draft, report, original if is_changed else None, status)
            announce(flow, report)
            return draft
        return None

    def _store(self, draft: http.HTTPFlow | None) -> None:
        if draft:
            self._flow.metadata, self._flow.marked, self._flow.comment = draft.metadata, draft.marked, draft.comment


def joined(chunks: bytes | Iterable[bytes]) -> bytes:
    return chunks if isinstance(chunks, bytes) else b"".join(chunks)
