"""Rewrites one reply. It owns the limits, faults and keep-alive, around any framing and protocol."""

from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any

from dsml_lift.explain.causes import likely_causes
from dsml_lift.explain.describe import describe
from dsml_lift.jsontext import read_object, write_bytes
from dsml_lift.keywords import settings_from
from dsml_lift.settings import LimitExceeded, Settings
from dsml_lift.turn.history import cleaned_request
from dsml_lift.turn.policy import Turn
from dsml_lift.turn.report import Outcome, Report, TurnReport
from dsml_lift.wire.entries import Entry
from dsml_lift.wire.fast_path import FastPath
from dsml_lift.wire.memory import LIFTED
from dsml_lift.wire.protocols import PROTOCOLS

# How much of a reply is still read after a fault, if its events must be kept in step with those already sent.
_READ_AFTER_FAULT = 2**27


class Unreadable(Exception):
    """An event that may have carried a part of the held text."""


class Pump:
    """Lifts the calls out of one reply, streamed or not, as its bytes arrive.

    `protocol` is "chat", "responses", "messages" or "ollama", and `request` is the client's JSON body.
    `user_agent` is its User-Agent header. `options` are the `dsml_` options without that prefix.
    Raises ValueError or TypeError for a bad argument.

    Send `request_body()` upstream. Give `feed` each chunk of the decoded reply, call `close` at its end, and send
    the client what they return. Neither raises: after a fault nothing is lifted, and the reply goes on.
    """

    def __init__(
        self,
        protocol: str,
        request: bytes | str | Mapping[str, Any],
        *,
        user_agent: str = "",
        settings: Settings | None = None,
        **options: object,
    ) -> None:
        if protocol not in PROTOCOLS:
            raise ValueError(f"the protocol {protocol!r} is none of {', '.join(PROTOCOLS)}")
        if settings and options:
            raise TypeError("give settings or options, not both")
        self._protocol = PROTOCOLS[protocol]
        self._settings = settings or settings_from(options)
        self.request = self._protocol.request(_as_bytes(request), self._settings, user_agent)
        self.fault: Exception | None = None
        # What `request_body` changed, in words.
        self.notes: list[str] = []
        self.takes_shortcuts = True
        self._reader = self._protocol.reader(self.request)
        self.turns = self._reader.turns
        self._framer, self._outbox = self._reader.framer, self._reader.outbox
        self._max_event = int(self._settings.max_event)
        # Framed and not yet read, last first.
        self._unread: list[bytes] = []
        self._room_after_fault = _READ_AFTER_FAULT
        self._passes_unread = False
        self._fast_path = FastPath(self._reader, self._max_event)
        self._quiet_since = 0.0
        if len(self.request.raw) > self._settings.max_request:
            self.stop(LimitExceeded("max_request", self._settings.max_request))

    def request_body(self) -> bytes:
        """The request as upstream should get it. It is the one that was given, unless its history needs a change."""
        request = self.request
        if not self.fault:
            if self._settings.history == "clean" and cleaned_request(request):
                self.notes.append("removed leaked markup from the history")
            if self._protocol.may_store and LIFTED.put_back(request):
                self.notes.append("put lifted calls back before their outputs")
        return write_bytes(request.body) if self.notes else request.raw

    def feed(self, chunk: bytes) -> bytes:
        """Take the reply's next bytes, cut anywhere. Returns what the client may have now, which may be nothing."""
        if self.fault:
            return self._feed_after_fault(chunk)
        try:
            sent = self._fast_path.take(chunk)
        except Exception as fault:
            return self._give_up(fault, [])
        return self._run(self._take_complete) if sent is None else sent

    def close(self, broken: bool = False) -> bytes:
        """The reply has ended, or its connection is `broken`. Returns the client's last bytes."""

        def end(out: list[bytes]) -> None:
            self._take_complete(out, is_last=True)
            self._reader.end(broken)

        sent = b"" if self._passes_unread else self._run(end)
        return sent + self._release([])  # After a fault in `end`, something may be left.

    @property
    def is_error(self) -> bool:
        """After `close`: an unstreamed reply was replaced by an error, which should go out with status 502."""
        return self._reader.is_error

    @property
    def outcome(self) -> Outcome:
        """After `close`: one word for what happened."""
        return self.report().outcome

    @property
    def explanation(self) -> str:
        """After `close`: what happened, for people. It may be reworded."""
        return describe(self.report(), self.request)

    def turn(self, index: int = 0) -> Turn:
        return self._reader.turn(index)

    def report(self) -> Report:
        fault = f"{self.fault}" if isinstance(self.fault, LimitExceeded | Unreadable) else repr(self.fault)
        turns = [_as_sent(turn) if self.fault else turn.report() for turn in self.turns.values()]
        report = Report(turns=turns, fault=fault if self.fault else "")
        report.causes = likely_causes(self.request, report)
        return report

    def stop(self, fault: Exception) -> bytes:
        """Give up from outside. The rest of the reply must still go through `feed` and `close`."""

        def step(out: list[bytes]) -> None:
            raise fault

        return b"" if self.fault else self._run(step)

    def _run(self, step: Callable[[list[bytes]], None]) -> bytes:
        out: list[bytes] = []
        try:
            self._fast_path.pause()
            step(out)
            self._outbox.drain(out)
            self._keep_alive(out)
        except Exception as fault:
            return self._give_up(fault, out)
        self._fast_path.resume()
        return b"".join(out)

    def _take_complete(self, out: list[bytes], is_last: bool = False) -> None:
        """Move events to the outbox. At every point each is in exactly one of the framer, `_unread` and it."""
        if self._framer.rest:
            self._unread[:0] = reversed(self._framer.take_events(is_last))
        while self._unread:
            if self._fast_path.skim(self._unread, out):
                continue
            if len(self._unread[-1]) > self._max_event:
                raise LimitExceeded("max_event", self._max_event)
            self._outbox.waiting.append(entry := Entry(self._unread.pop()))
            if not self._fast_path.read(entry):
                self._read(entry)
            if not is_last:
                self._outbox.drain(out)
        if len(self._framer.rest) > self._max_event:
            raise LimitExceeded("max_event", self._max_event)

    def _read(self, entry: Entry) -> None:
        framing, reader = self._framer.framing, self._reader
        if framing.reports_failure(entry.raw):
            self._fast_path.forget()
            reader.fail(entry)
        if not (payload := framing.payload(entry.raw)):
            return
        if (data := read_object(payload)) is not None:
            if reader.read(data, entry) and len(entry.spans) <= 1:
                if entry.spans and not self.fault:
                    self._fast_path.learn(entry, self.takes_shortcuts)
                return
        elif payload == b"[DONE]":
            reader.read_done(entry)
        elif payload.startswith(b"{") and any(each.spans for each in self._outbox.waiting):
            raise Unreadable("upstream sent an event that is not valid JSON or UTF-8 while text was held")
        self._fast_path.forget()

    def _keep_alive(self, out: list[bytes]) -> None:
        if not self._outbox.waiting:
            self._quiet_since = 0.0
        elif out or not self._quiet_since:
            self._quiet_since = monotonic()
        elif 0 < self._settings.keepalive <= monotonic() - self._quiet_since:
            self._outbox.keep_alive(out)
            self._quiet_since = monotonic()

    def _give_up(self, fault: Exception, out: list[bytes]) -> bytes:
        """Pass the rest on unread. If the client has had changes, the rest must agree with them, so read on."""
        if self.fault:
            return self._release(out)
        self.fault = fault
        self._fast_path.forget()
        self._reader.abandon()
        if not (self._outbox.has_edited or self._outbox.rewrites_all):
            return self._release(out)
        self._max_event = _READ_AFTER_FAULT
        self._outbox.keep_blocks()
        return b"".join(out) + self._run(self._take_complete)

    def _feed_after_fault(self, chunk: bytes) -> bytes:
        self._room_after_fault -= len(chunk)
        if self._passes_unread or self._room_after_fault < 0:
            return self._release([]) + chunk
        self._framer.rest += chunk
        return self._run(self._take_complete)

    def _release(self, out: list[bytes]) -> bytes:
        self._passes_unread = True
        self._fast_path.forget()
        held = [*self._outbox.release(), *reversed(self._unread), bytes(self._framer.rest)]
        self._unread.clear()
        self._framer.rest.clear()
        return b"".join([*out, *held])


def _as_bytes(request: bytes | str | Mapping[str, Any]) -> bytes:
    if isinstance(request, Mapping):
        return write_bytes(dict(request))
    if isinstance(request, str):
        return request.encode("utf-8", "backslashreplace")
    if not isinstance(request, bytes | bytearray):
        raise TypeError(f"the request must be bytes, a string or a dictionary, not {type(request).__name__}")
    return bytes(request)


def _as_sent(turn: Turn) -> TurnReport:
    """A turn that a fault kept from its verdict reached the client with no repair."""
    report = turn.report()
    if not turn.verdict:
        report.recoveries = []
        for call in report.calls:
            call.origin, call.recoveries, call.steps = "native", [], []
    return report
