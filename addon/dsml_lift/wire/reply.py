"""Reads one of upstream's replies, and passes on all of it that need not wait for the verdict.

Nothing is changed before `deliver`, so after a fault the events that are held can always go out as they came.
"""

from contextlib import suppress

from dsml_lift.common.faults import LimitExceeded, Unreadable
from dsml_lift.common.jsontext import read_object, write_bytes
from dsml_lift.turn.verdict import Verdict
from dsml_lift.wire.codec import Codec
from dsml_lift.wire.entries import Entry
from dsml_lift.wire.fast_path import FastPath

# Up to these sizes, even the worst input is read in tens of milliseconds.
SHORT_REQUEST = 2**18
_SHORT_TEXT = 2**14


class Reply:
    def __init__(self, codec: Codec, holds_all: bool = False) -> None:
        self.codec = codec
        self.uses_fast_path = not holds_all
        self._holds_all = holds_all
        self.fault: Exception | None = None
        # Its last event is in, so it can be judged.
        self.is_complete = False
        # It is unstreamed, and was replaced by an error.
        self.is_error = False
        self._framer, self._outbox = codec.framer, codec.outbox
        self._max_event = int(codec.request.settings.max_event)
        self._fast_path = FastPath(codec, self._max_event)
        # Framed and not yet read, last first.
        self._unread: list[bytes] = []
        self._is_reading = True
        self._passes_on = False
        self._ends_in_error = False
        self._last_sent = b""

    @property
    def is_short_prose(self) -> bool:
        if self._framer.rest or len(self.codec.request.raw) > SHORT_REQUEST:
            return False
        turns = self.codec.turns.values()
        if any(turn.natives or turn.gate.has_tag for turn in turns):
            return False
        return sum(turn.gate.length + turn.reasoning.length for turn in turns) <= _SHORT_TEXT

    def feed(self, chunk: bytes) -> bytes:
        if not self._is_reading:
            return self._take_tail(chunk)
        try:
            # A chunk is nearly always one whole event.
            sent = None if self._framer.rest else self._fast_path.take(chunk)
        except Exception as fault:
            return self.stop(fault) + chunk
        if sent is None:
            self._framer.rest += chunk
            sent = self._read_events(is_last=False)
        if sent:
            self._last_sent = sent
        return sent

    def close(self, is_broken: bool) -> bytes:
        if not self._is_reading:
            return b""
        sent = self._read_events(is_last=True)
        if self._is_reading:
            self.codec.end(is_broken)
            self._complete()
        return sent

    def deliver(self, verdicts: list[Verdict], source: Codec) -> bytes:
        """All that is held, changed as the verdicts say. `source` has read the attempt that they come from."""
        if self.fault:
            return b""
        try:
            for verdict in verdicts:
                self.codec.write(verdict, source)
            sent = self._outbox.rewritten()
        except Exception as fault:
            return self.stop(fault)
        self._ends_in_error = self.codec.ends_in_error
        self.is_error |= self._ends_in_error and not self.codec.streamed
        tail = self._release()
        return sent if self._ends_in_error else sent + tail

    def break_off(self, message: str, in_stream: bool) -> bytes:
        """Forget a half-received event, and return the error that should end the reply in its place."""
        self._framer.rest.clear()
        if self._framer.is_decided and self.codec.streamed:
            return self._framer.framing.encode(self.codec.error_event(message))
        if in_stream and not self._framer.is_decided:
            return self.codec.usual_framing.encode(self.codec.error_event(message))
        self.is_error = True
        return write_bytes(self.codec.error_body(message))

    def keep_alive(self, is_changed: bool) -> bytes:
        """An unstreamed reply may get white space only if it `is_changed` anyway."""
        if self._passes_on:
            return b""
        if not self._framer.is_decided:
            return self.codec.usual_framing.filler if self.codec.request.wants_stream() else b""
        if not self.codec.streamed:
            # Ollama's stream of one line reads as a whole body, and its clients take no blank line.
            blank = b" " if self.codec.request.wants_stream() else b"\n"
            return blank if is_changed else b""
        self._fast_path.queue_held()
        event = self.codec.sign_of_life(self._last_sent)
        return self._framer.framing.encode(event) if event else self._framer.framing.filler

    def stop(self, fault: Exception) -> bytes:
        """Let all that is held go as it came, and pass the rest on unread."""
        if self._passes_on:
            return b""
        self.fault, self.is_complete = fault, False
        with suppress(Exception):  # The turn may refuse its text, which has gone out anyway.
            self._fast_path.catch_up()
        return b"".join(self._outbox.release()) + self._release()

    def _read_events(self, is_last: bool) -> bytes:
        """At every point each event is in exactly one of the framer, `_unread`, the outbox and `out`."""
        out: list[bytes] = []
        try:
            self._unread = self._framer.take_events(is_last)[::-1]
            while self._unread and self._is_reading:
                self._read_next(out)
            if is_last:
                self._fast_path.catch_up()
            if self._is_reading and len(self._framer.rest) > self._max_event:
                raise LimitExceeded("max_event", self._max_event)
        except Exception as fault:
            out.append(self.stop(fault))
        return b"".join(out)

    def _read_next(self, out: list[bytes]) -> None:
        sent = self._fast_path.take(self._unread[-1])
        if sent is not None:
            self._unread.pop()
            out.append(sent)
            return
        self._fast_path.catch_up()
        if len(self._unread[-1]) > self._max_event:
            raise LimitExceeded("max_event", self._max_event)
        self._outbox.waiting.append(entry := Entry(self._unread.pop()))
        self._read(entry)
        if self.codec.is_complete:
            self._complete()
        elif not self._holds_all:
            self._outbox.drain(out)

    def _read(self, entry: Entry) -> None:
        framing, codec = self._framer.framing, self.codec
        if framing.reports_failure(entry.raw):
            codec.fail(entry)
        if not (payload := framing.payload(entry.raw)):
            return
        if (data := read_object(payload)) is not None:
            if codec.read(data, entry) and len(entry.spans) <= 1:
                if entry.spans:
                    self._fast_path.learn(entry, self.uses_fast_path)
                return
        elif payload == b"[DONE]":
            codec.read_done(entry)
        elif payload.startswith(b"{") and any(each.spans for each in self._outbox.waiting):
            raise Unreadable("upstream sent an event that is not valid JSON or UTF-8 while text was held")
        else:
            codec.has_other_output = True
        self._fast_path.forget()

    def _complete(self) -> None:
        self.codec.settle()
        self._fast_path.forget()
        self._is_reading, self.is_complete = False, True

    def _take_tail(self, chunk: bytes) -> bytes:
        """What follows the reply's last event is not read."""
        if self._ends_in_error:
            return b""
        if self._passes_on:
            return chunk
        self._framer.rest += chunk
        if len(self._framer.rest) > self._max_event:
            return self.stop(LimitExceeded("max_event", self._max_event))
        return b""

    def _release(self) -> bytes:
        """The bytes that were never read."""
        self._is_reading, self._passes_on = False, True
        self._fast_path.forget()
        unread = b"".join([*reversed(self._unread), self._framer.rest])
        self._unread.clear()
        self._framer.rest.clear()
        return unread
