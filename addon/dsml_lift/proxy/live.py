"""Runs an exchange over a live connection: it owns the clock, and decides when to write, ask again and end.

An attempt is one request to upstream and its reply. It is judged once its last event is in, which may be before its
body ends. The connections belong to the link (link.py).
"""

from collections.abc import Callable, Iterable
from copy import copy
from functools import partial
from math import inf
from time import monotonic

from mitmproxy import http

from dsml_lift.common import in_steps
from dsml_lift.common.settings import LimitExceeded, Settings
from dsml_lift.exchange import DEAD_TURN_STATUS, DEADLINE_STATUS, Exchange, silence_past
from dsml_lift.explain.causes import diagnosed
from dsml_lift.proxy import record
from dsml_lift.proxy.bodies import content_of, decoded, is_compressed, set_content
from dsml_lift.proxy.flow_log import announce, contained, log_fault, warn
from dsml_lift.proxy.garbage import FULL_COLLECTIONS, HEAVY
from dsml_lift.proxy.link import FlowLink
from dsml_lift.proxy.model_flow import delivery, has_long_request, new_exchange
from dsml_lift.proxy.outgoing import Outgoing
from dsml_lift.wire.framing import is_stream
from dsml_lift.wire.packing import unpack
from dsml_lift.wire.signing import is_signed

Stream = Callable[[bytes], bytes | Iterable[bytes]]

# Seconds that we wait for the end of a body after its last event.
_LINGER = 2.0
# Seconds before a later request, in which a hang-up that came while we judged is noticed.
_PAUSE = 0.01


class LiveReply:
    """The link calls the `on_` methods. Handing work to `run_aside` is the last thing that one of them does."""

    _exchange: Exchange

    def __init__(self, flow: http.HTTPFlow, settings: Settings, link: FlowLink) -> None:
        self._flow = flow
        self._settings = settings
        self._link = link
        self._outgoing = Outgoing(flow, link)
        # Whether the `response` hook must leave the reply alone.
        self.is_taken = False
        # From the start of the exchange until it is recorded, or left to mitmproxy.
        self._is_open = False
        self._is_first_attempt = True
        self._is_stream = False
        # Another addon's `stream`. It gets upstream's bytes, and we lift what it returns.
        self._other: Stream | None = None
        # The first attempt's body, decoded, and as it came if that differs.
        self._original: list[bytes] = []
        self._packed_original: bytes | None = None
        # The attempt under way. A compressed one is gathered, because mitmproxy decodes only whole bodies.
        self._coding = ""
        self._packed: list[bytes] = []
        # The bytes that are left until dsml_max_record.
        self._room = int(settings.max_record)
        # The bytes that could not be passed on at once.
        self._delayed = 0
        self._is_judged = False
        # When upstream last sent something, and when the client last got something.
        self._heard_at = self._wrote_at = 0.0
        # When to stop waiting for the end of a judged body, and when to send the next request.
        self._end_at = self._ask_at = inf

    def on_sent(self) -> None:
        """The first request has gone, as the last addon left it."""
        self.is_taken = True
        if has_long_request(self._flow):
            self._link.run_aside(self._open)
        else:
            self._open()

    def _open(self) -> None:
        with contained(self._flow):
            self._exchange = new_exchange(self._flow, self._settings, self._link.can_ask)
            self._exchange.request_body()
            self._is_open = True
        if not self._is_open:
            self._link.step_aside()
            return
        self._heard_at = self._wrote_at = monotonic()
        self._set_timer()

    def wants(self, response: http.Response, has_body: bool) -> bool:
        """Whether we read this reply. If not, it is left to mitmproxy."""
        if not has_body or response.status_code != 200:
            self._is_open = False
        self.is_taken = self._is_open
        return self.is_taken

    def on_headers(self) -> None:
        response = self._flow.response
        assert response
        self._heard_at = self._wrote_at = monotonic()
        self._other = response.stream if callable(response.stream) else None
        response.stream = False
        if is_compressed(response):
            self._coding = response.headers["content-encoding"]
            return
        self._is_stream = is_stream(response.headers.get("content-type", ""))
        # Upstream may keep a body of unknown length alive with blank lines. One with a length keeps its headers.
        passes_blank_lines = "content-length" not in response.headers and self._may_start()
        if self._is_stream or passes_blank_lines:
            self._outgoing.start()

    def start(self) -> None:
        """For a link that can't hold the headers back."""
        self._outgoing.start()

    def on_later_headers(self, response: http.Response) -> None:
        self._heard_at = monotonic()
        if response.status_code != 200:
            self._run(partial(self._give_up, f"HTTP {response.status_code}"))
        elif is_compressed(response):
            self._coding = response.headers["content-encoding"]

    def on_data(self, chunk: bytes) -> None:
        self._heard_at = monotonic()
        if self._other and chunk:
            chunk = joined(self._other(chunk))
        if not chunk:
            return
        if self._coding:
            self._packed.append(chunk)
            return
        # This runs for every chunk, so it does little.
        self._room -= len(chunk)
        if self._room < 0:
            self._pass_on(chunk)
            return
        if self._is_first_attempt:
            self._original.append(chunk)
        exchange = self._exchange
        if sent := exchange.feed(chunk, True):
            self._wrote_at = self._heard_at
            self._outgoing.write(sent)
        else:
            self._delayed += len(chunk)
            if self._delayed > HEAVY:
                FULL_COLLECTIONS.put_off_for(self._flow.id)
        if exchange.is_behind:
            self._link.run_aside(self._catch_up)
        elif exchange.is_due and not self._is_judged:
            self._run(self._judge)

    def on_trailers(self, trailers: http.Headers) -> None:
        assert self._flow.response
        if not self._flow.request.http_version.startswith("HTTP/1"):  # mitmproxy can't send them there.
            self._flow.response.trailers = trailers

    def on_end(self) -> None:
        """The body of the attempt under way has ended."""
        last = joined(self._other(b"")) if self._other else b""
        if last or self._coding:
            FULL_COLLECTIONS.put_off_for(self._flow.id)  # Its size is not known yet.
            self._link.run_aside(partial(self._end_with, last))
        else:
            self._run(self._close)

    def on_drop(self, why: str) -> None:
        self._run(partial(self._close_broken, why))

    def _close_broken(self, why: str) -> None:
        if not self._is_first_attempt and not self._is_judged:
            self._give_up("the connection failed")
            return
        self._outgoing.write(self._exchange.close(broken=True))
        if self._exchange.asks_again or not self._is_first_attempt:
            self._ask_or_finish()
            return
        self._store(is_whole=False)
        self._link.break_off(why)

    def on_hang_up(self) -> None:
        """The client has gone, or mitmproxy is about to."""
        if self._is_open:
            self._run(self.abandon)

    def abandon(self) -> None:
        """Record the reply as far as it has come."""
        if not self._is_open:
            return
        exchange = self._exchange
        # Agents hang up as soon as they have read the last event.
        had_all = exchange.is_over and self._outgoing.has_started
        if self._is_first_attempt:
            exchange.close(broken=True)
        is_in_later_attempt = not self._is_first_attempt and not exchange.is_over
        if exchange.asks_again or is_in_later_attempt:
            exchange.give_up("the client hung up")
        self._store(is_whole=had_all)

    def on_fault(self, fault: Exception) -> None:
        """Something raised, such as another addon's `stream`. The client must not take the reply for whole."""
        log_fault(self._flow, "broke off a reply", fault)
        with contained(self._flow):
            self.abandon()
        self._link.break_off("an addon failed")

    def on_timer(self) -> None:
        if monotonic() >= self._end_at:
            self._link.leave_upstream()
            self.on_end()
        else:
            self._run(self._do_what_is_due)

    def _run(self, work: Callable[[], None]) -> None:
        """At once if it can't be slow, and otherwise in a thread."""
        if self._exchange.is_short_prose:
            work()
        else:
            self._link.run_aside(work)

    def _do_what_is_due(self) -> None:
        now = monotonic()
        if now >= self._ask_at:
            self._ask()
        elif now >= self._heard_at + self._settings.deadline and not self._is_judged:
            self._time_out()
        elif now >= self._keep_alive_at():
            self._keep_alive()
        if self._is_open:
            self._set_timer()

    def _catch_up(self) -> None:
        if sent := self._exchange.catch_up():
            self._wrote_at = self._heard_at
            self._outgoing.write(sent)
        if self._exchange.is_due and not self._is_judged:
            self._judge()

    def _end_with(self, last: bytes) -> None:
        if self._coding:
            last = self._unpack(b"".join([*self._packed, last]))
        self._room -= len(last)
        if self._room < 0:
            self._pass_limit(last)
        elif last:
            if self._is_first_attempt:
                self._original.append(last)
            self._outgoing.write(b"".join(map(self._exchange.feed, in_steps.stretches(last))))
        if self._is_open:
            self._close()

    def _close(self) -> None:
        self._outgoing.write(self._exchange.close())
        self._ask_or_finish()

    def _judge(self) -> None:
        self._is_judged = True
        self._outgoing.write(self._exchange.judge())
        self._end_at = monotonic() + _LINGER
        self._set_timer()

    def _pass_on(self, chunk: bytes) -> None:
        """For a chunk that ends past dsml_max_record. The first of them frees all that is held."""
        if self._room + len(chunk) >= 0:
            self._link.run_aside(partial(self._pass_limit, chunk))
        else:
            self._pass_limit(chunk)

    def _pass_limit(self, chunk: bytes) -> None:
        limit = LimitExceeded("max_record", self._settings.max_record)
        if not self._is_first_attempt:
            self._give_up(str(limit))
            return
        self._outgoing.write(self._exchange.stop(limit))
        self._original.clear()
        self._outgoing.stop_keeping()
        self._wrote_at = self._heard_at
        self._outgoing.write(self._exchange.feed(chunk))

    def _unpack(self, packed: bytes) -> bytes:
        """Nothing if it can't be read. A first reply then goes out as it came."""
        coding, self._coding = self._coding, ""
        self._packed = []
        if self._is_first_attempt:
            self._packed_original = packed
        limit = self._settings.max_record
        try:
            body = unpack(packed, coding, limit)
        except ValueError:
            if self._is_first_attempt:
                self._leave_packed()
            else:
                self._give_up("its reply could not be decompressed")
            return b""
        if len(body) <= limit:
            return body
        self._outgoing.write(self._exchange.stop(LimitExceeded("max_record", limit)))
        if not self._is_first_attempt:
            self._finish(DEAD_TURN_STATUS)
        return b""

    def _leave_packed(self) -> None:
        """The `response` hook says what is wrong with a body that can't be decoded."""
        assert self._flow.response
        self._flow.response.raw_content = self._packed_original
        self.is_taken = self._is_open = False
        self._link.finish()

    def _ask_or_finish(self) -> None:
        if not self._exchange.asks_again:
            self._finish(DEAD_TURN_STATUS)
            return
        self._link.leave_upstream()
        self._end_at = inf
        self._ask_at = monotonic() + _PAUSE
        self._set_timer()

    def _ask(self) -> None:
        self._ask_at = inf
        if self._flow.error:
            self._give_up("the flow was killed")
            return
        self._is_first_attempt = self._is_judged = False
        self._coding, self._packed = "", []
        self._room = int(self._settings.max_record)
        self._heard_at = monotonic()
        self._link.ask(_later_request(self._flow.request, self._exchange.request_body()))

    def _give_up(self, why: str) -> None:
        self._outgoing.write(self._exchange.give_up(why))
        self._finish(DEAD_TURN_STATUS)

    def _time_out(self) -> None:
        silence = silence_past(self._settings.deadline)
        self._outgoing.write(self._exchange.time_out(in_stream=self._is_stream))
        if self._is_first_attempt:
            warn(self._flow, silence)
        if self._exchange.fault:  # The reply is passing unread, so no error can be written into it.
            self._store(is_whole=False)
            self._link.break_off(silence)
        else:
            self._finish(DEADLINE_STATUS)

    def _finish(self, error_status: int) -> None:
        status = None
        if self._exchange.is_error and not self._outgoing.has_started:
            status = self._flow.response.status_code if self._flow.response else None
            self._outgoing.make_error(error_status)
        self._store(is_whole=True, status=status)
        self._link.finish()

    def _may_start(self) -> bool:
        """Whether an unstreamed reply's headers may leave before its end. An error would change its status."""
        if not self._flow.response or self._settings.dead_turn == "error":
            return False
        is_packed = self._is_first_attempt and self._coding
        return not is_packed

    def _keep_alive(self) -> None:
        self._wrote_at = monotonic()
        outgoing = self._outgoing
        if outgoing.has_started:
            outgoing.write(self._exchange.keep_alive())
        elif self._may_start():
            outgoing.write(self._exchange.keep_alive())
            if outgoing.body:
                outgoing.start()

    def _keep_alive_at(self) -> float:
        if not self._settings.keepalive or self._exchange.is_over:
            return inf
        return self._wrote_at + self._settings.keepalive

    def _set_timer(self) -> None:
        deadline = inf if self._is_judged else self._heard_at + self._settings.deadline
        self._link.wake_in(min(self._ask_at, self._end_at, deadline, self._keep_alive_at()) - monotonic())

    def _store(self, is_whole: bool, status: int | None = None) -> None:
        """Put what the client got in the flow, and the first attempt and the report in its record."""
        self._is_open = False
        flow, outgoing = self._flow, self._outgoing
        if not flow.response:
            return
        original, sent = b"".join(self._original), outgoing.body
        if outgoing.has_started:
            outgoing.put_in_flow(sent)
        elif not is_whole:  # The client got nothing.
            flow.response.raw_content = sent = b""
        elif sent != original:
            outgoing.put_in_flow(sent)
        else:
            flow.response.raw_content = original if self._packed_original is None else self._packed_original
        with contained(flow):
            report = diagnosed(self._exchange)
            report.delivery = delivery(flow, is_whole)
            draft = _draft_of(flow, self._settings)
            record.store(draft, report, original if sent != original else None, status)
            flow.metadata, flow.marked, flow.comment = draft.metadata, draft.marked, draft.comment
            announce(flow, report, self._exchange.fault)


def joined(chunks: bytes | Iterable[bytes]) -> bytes:
    return chunks if isinstance(chunks, bytes) else b"".join(chunks)


def _later_request(first: http.Request, body: bytes) -> http.Request:
    """A signed one can only be repeated as it is."""
    request = first.copy()
    if is_signed(request.headers, request.path):
        return request
    # With the same key, a server would give the same broken reply, or refuse the new body.
    request.headers.pop("idempotency-key", None)
    if body != content_of(request, len(body)):
        set_content(request, body)
    return request


def _draft_of(flow: http.HTTPFlow, settings: Settings) -> http.HTTPFlow:
    """A copy that a thread may record in while the loop reads the flow. Its bodies need no decoding."""
    assert flow.response
    draft = copy(flow)
    draft.metadata = dict(flow.metadata)
    draft.request = decoded(flow.request, settings.max_request)
    draft.response = decoded(flow.response, settings.max_record)
    return draft
