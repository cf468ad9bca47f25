"""Reads one of upstream's replies, and passes on all of it that need not wait for the verdict.

Nothing is changed before `deliver`, so after a fault the events that are held can always go out as they came.
"""

from dsml_lift.common.jsontext import read_object, write_bytes
from dsml_lift.common.settings import LimitExceeded
from dsml_lift.turn.verdict import Verdict
from dsml_lift.wire.entries import Entry
from dsml_lift.wire.fast_path import SHORT_CHUNK, FastPath
from dsml_lift.wire.reader import Reader

# Up to these sizes, even the worst input is read in tens of milliseconds.
SHORT_REQUEST = 2**18
_SHORT_TEXT = 2**14
_FEW_CHOICES = 8


class Unreadable(Exception):
    """An event that may have carried a part of the held text."""


class Reply:
    # Tests turn this off, to compare the fast path with the full one.
    uses_fast_path = True

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.fault: Exception | None = None
        # It is complete and has not been judged.
        self.is_due = False
        # `feed` has left work for `catch_up`.
        self.is_behind = False
        # It is unstreamed, and was replaced by an error.
        self.is_error = False
        self._framer, self._outbox = reader.framer, reader.outbox
        self._max_event = int(reader.request.settings.max_event)
        self._fast_path = FastPath(reader, self._max_event)
        # Framed and not yet read, last first.
        self._unread: list[bytes] = []
        self._is_reading = True
        self._passes_on = False
        self._ends_in_error = False
        self._last_sent = b""

    @property
    def is_short_prose(self) -> bool:
        if self._may_take_long() or self._framer.rest:
            return False
        turns = self.reader.turns.values()
        if any(turn.natives or turn.text.has_tag for turn in turns):
            return False
        return sum(turn.text.length + turn.reasoning.length for turn in turns) <= _SHORT_TEXT

    def feed(self, chunk: bytes, may_postpone: bool = False) -> bytes:
        if not self._is_reading:
            return self._take_tail(chunk)
        try:
            sent = self._fast_path.take(chunk)
        except Exception as fault:
            return self.stop(fault)
        if sent:
            self._last_sent = sent
        if sent is not None:
            return sent
        self.is_behind = may_postpone and bool(self._framer.rest) and self._may_take_long()
        return b"" if self.is_behind else self.catch_up()

    def catch_up(self) -> bytes:
        self.is_behind = False
        sent = self._read_events(is_last=False)
        self._last_sent = sent or self._last_sent
        return sent

    def close(self, is_broken: bool) -> bytes:
        if not self._is_reading:
            return b""
        sent = self._read_events(is_last=True)
        if self._is_reading:
            self.reader.end(is_broken)
            self._complete()
        return sent

    def deliver(self, verdicts: list[Verdict], source: Reader) -> bytes:
        """All that is held, changed as the verdicts say. `source` has read the attempt that they come from."""
        try:
            for verdict in verdicts:
                self.reader.write(verdict, source)
            sent = self._outbox.rewritten()
        except Exception as fault:
            return self.stop(fault)
        self._ends_in_error = self.reader.ends_in_error
        self.is_error |= self._ends_in_error and not self.reader.streamed
        tail = self._release()
        return sent if self._ends_in_error else sent + tail

    def break_off(self, message: str, in_stream: bool) -> bytes:
        """Forget a half-received event, and return the error that should end the reply in its place."""
        self._framer.rest.clear()
        if self._framer.is_decided and self.reader.streamed:
            return self._framer.framing.encode(self.reader.error_event(message))
        if in_stream and not self._framer.is_decided:
            return self.reader.usual_framing.encode(self.reader.error_event(message))
        self.is_error = True
        return write_bytes(self.reader.error_body(message))

    def keep_alive(self, is_changed: bool) -> bytes:
        """An unstreamed reply may get white space only if it `is_changed` anyway."""
        if self._passes_on:
            return b""
        if not self._framer.is_decided:
            return self.reader.usual_framing.filler if self.reader.request.wants_stream() else b""
        if not self.reader.streamed:
            return b" " if is_changed else b""
        event = self.reader.sign_of_life(self._last_sent)
        return self._framer.framing.encode(event) if event else self._framer.framing.filler

    def stop(self, fault: Exception) -> bytes:
        """Let all that is held go as it came, and pass the rest on unread."""
        if self._passes_on:
            return b""
        self.fault, self.is_due = fault, False
        self._fast_path.pause()
        return b"".join(self._outbox.release()) + self._release()

    def _may_take_long(self) -> bool:
        """Any event may hold a tag. The text before it is then read for quotes, and at the first the request too."""
        turns = self.reader.turns
        if len(self._framer.rest) > SHORT_CHUNK or len(turns) > _FEW_CHOICES:
            return True
        texts = [turn.text for turn in turns.values()]
        if self._fast_path.skimmed_size + sum(text.backlog for text in texts) > _SHORT_TEXT:
            return True
        return len(self.reader.request.raw) > SHORT_REQUEST and not any(text.has_tag for text in texts)

    def _read_events(self, is_last: bool) -> bytes:
        out: list[bytes] = []
        try:
            self._fast_path.pause()
            self._fast_path.check_prose()
            self._take_complete(out, is_last)
            self._outbox.drain(out)
        except Exception as fault:
            return b"".join(out) + self.stop(fault)
        self._fast_path.resume()
        return b"".join(out)

    def _take_complete(self, out: list[bytes], is_last: bool) -> None:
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
            if self.reader.is_complete:
                self._complete()
                return
            self._outbox.drain(out)
        if len(self._framer.rest) > self._max_event:
            raise LimitExceeded("max_event", self._max_event)

    def _read(self, entry: Entry) -> None:
        framing, reader = self._framer.framing, self.reader
        if framing.reports_failure(entry.raw):
            reader.fail(entry)
        if not (payload := framing.payload(entry.raw)):
            return
        if (data := read_object(payload)) is not None:
            if reader.read(data, entry) and len(entry.spans) <= 1:
                if entry.spans:
                    self._fast_path.learn(entry, self.uses_fast_path)
                return
        elif payload == b"[DONE]":
            reader.read_done(entry)
        elif payload.startswith(b"{") and any(each.spans for each in self._outbox.waiting):
            raise Unreadable("upstream sent an event that is not valid JSON or UTF-8 while text was held")
        else:
            reader.has_other_output = True
        self._fast_path.forget()

    def _complete(self) -> None:
        self.reader.settle()
        self._fast_path.forget()
        self._is_reading, self.is_due = False, True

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
