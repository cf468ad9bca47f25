"""Rewrites one reply, streamed or not. A protocol only says what each of its events means."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from time import monotonic
from typing import Any, ClassVar

from dsml_lift.jsontext import Json, read_object, write_bytes, write_value
from dsml_lift.markup.channel import Channel
from dsml_lift.resolve.tools import Tool
from dsml_lift.settings import LimitExceeded
from dsml_lift.turn.causes import likely_causes
from dsml_lift.turn.policy import Ending, Turn, Verdict
from dsml_lift.turn.report import Report
from dsml_lift.turn.request import Request
from dsml_lift.wire.entries import Entry, Path, Slot, Span, dig
from dsml_lift.wire.outbox import Outbox
from dsml_lift.wire.shortcut import Shortcut
from dsml_lift.wire.sse import Framer, data_of

# Compiling a shortcut costs as much as reading some dozens of events, so a pattern must first repeat.
_WORTH_LEARNING = 4
_JSON_START = re.compile(rb"[ \t]*+\{")


class Unreadable(Exception):
    """An event that may have carried a part of the held text."""


class Reply(ABC):
    """`feed` and `close` never raise: after a fault, what was held is released and the rest passes through."""

    index_key: ClassVar[str] = ""

    def __init__(self, request: Request, shortcuts: bool = True) -> None:
        self.request = request
        self.turns: dict[int, Turn] = {}
        self.fault: Exception | None = None
        # An unstreamed reply was replaced by an error, so its status must say so.
        self.is_error = False
        self.outbox = Outbox(self.index_key)
        self.streamed = True
        self._settings = request.settings
        self._framer = Framer()
        self._max_event = int(self._settings.max_event)
        # Framed and not yet read, last first.
        self._unread: list[bytes] = []
        self._began = False
        self._silenced = False
        self._native_slots: dict[Turn, list[Slot]] = {}
        self._shortcut: Shortcut | None = None
        self._pattern: Json | None = None
        self._repeats = 0
        self._takes_shortcuts = shortcuts
        # Nothing is held or half seen, so text with no alarm in it can go out before the turn has it.
        self._is_calm = False
        self._quiet_since = 0.0

    @abstractmethod
    def read_event(self, data: Json, entry: Entry) -> bool:
        """Take in one event. True if it is nothing but a delta."""

    @abstractmethod
    def read_body(self, data: Json, entry: Entry) -> None: ...

    @abstractmethod
    def error_body(self, message: str) -> Json: ...

    def read_done(self, entry: Entry) -> None:  # noqa: B027
        """Take in `data: [DONE]`."""

    def feed(self, chunk: bytes) -> bytes:
        # Most events end in these few lines, where every call that is saved shows in the proxy's CPU time.
        if (shortcut := self._shortcut) and len(chunk) <= self._max_event:
            if self._is_calm and chunk.startswith(shortcut.head) and chunk.endswith(shortcut.tail):
                middle = chunk[shortcut.middle]
                if shortcut.is_calm(middle):
                    shortcut.skimmed += middle
                    return chunk
            if not self._framer.rest and (text := shortcut.text_of(chunk)):
                return self._take_delta(chunk, shortcut, text)
        if self.fault:
            return chunk
        self._framer.rest += chunk
        return self._run(self._take_complete)

    def close(self) -> bytes:
        """Upstream's body has ended. That alone finishes no turn."""
        return b"" if self.fault else self._run(self._end)

    def report(self) -> Report:
        fault = f"{self.fault}" if isinstance(self.fault, LimitExceeded | Unreadable) else repr(self.fault)
        report = Report(turns=[turn.report() for turn in self.turns.values()], fault=fault if self.fault else "")
        if not self.fault:
            report.causes = likely_causes(self.request, report)
        return report

    def stop(self, fault: Exception) -> bytes:
        """Give up from outside."""

        def step(out: list[bytes]) -> None:
            raise fault

        return b"" if self.fault else self._run(step)

    def turn(self, index: int = 0) -> Turn:
        if index not in self.turns:
            self.turns[index] = Turn(self.request)
        return self.turns[index]

    def start_native(self, turn: Turn, tool: Tool, native_id: str, delta: Callable[[str], Json]) -> Slot:
        slot = Slot(turn.start_native(tool, native_id), delta)
        self._native_slots.setdefault(turn, []).append(slot)
        return slot

    def carry(self, entry: Entry, slot: Slot, path: Path | None, text: Any) -> None:
        """The event adds this text to the slot."""
        if text and isinstance(text, str):
            channel = slot.channel
            start = channel.length
            if slot.start == slot.end:
                slot.start = start
            channel.feed(text)
            slot.end = channel.length
            entry.spans += (Span(slot, start, slot.end, path, True),)
            self._check_held(channel)

    def repeat(self, entry: Entry, slot: Slot, path: Path | None, whole: Any, is_decoded: bool = False) -> None:
        """The event holds all of the slot's text. If no delta brought it, it is read from here."""
        if slot.start == slot.end and whole:
            self.carry(Entry(b""), slot, None, write_value(whole) if is_decoded else whole)
        entry.spans += (Span(slot, slot.start, slot.end, path, False, is_decoded),)

    def finish(self, turn: Turn, ending: Ending, reply_id: object, entry: Entry) -> Verdict:
        """End the turn at this event. The protocol then adds the verdict's calls to it."""
        choice = next(index for index, each in self.turns.items() if each is turn)
        verdict = turn.finish(ending, f"{reply_id} {choice}")
        for slot in self._native_slots.pop(turn, []):
            if self.streamed and slot.channel.edits and not slot.channel.length:
                self.outbox.fill(slot, entry)
        if verdict.error and len(self.turns) > 1:
            verdict.error = ""  # The other choices may be good.
        self._silenced = bool(verdict.error)
        return verdict

    def _run(self, step: Callable[[list[bytes]], None]) -> bytes:
        out: list[bytes] = []
        try:
            if self._shortcut:
                self._shortcut.catch_up()
            step(out)
            self.outbox.drain(out)
            self._keep_alive(out)
        except Exception as fault:
            return self._give_up(fault, out)
        is_busy = self.outbox.waiting or self.outbox.renumbers or self._framer.rest
        self._is_calm = not is_busy and self._shortcut is not None and self._shortcut.slot.channel.is_clear
        return b"".join(out)

    def _take_delta(self, event: bytes, shortcut: Shortcut, text: str) -> bytes:
        slot, outbox = shortcut.slot, self.outbox
        channel, waiting = slot.channel, outbox.waiting
        try:
            shortcut.catch_up()
            channel.feed(text)
        except Exception as fault:
            return self._give_up(fault, []) + event
        end = slot.end = channel.length
        # What waits may be only this run of deltas, as after a `<` that opened no tag.
        self._is_calm = channel.cleared == end and (not waiting or waiting[0].pattern is self._pattern)
        if self._is_calm and not outbox.renumbers:
            self._quiet_since = 0.0
            return b"".join(outbox.release()) + event if waiting else event
        span = Span(slot, end - len(text), end, shortcut.path, True)
        waiting.append(Entry(event, (span,), shortcut.block, False, self._pattern))
        return self._run(lambda out: self._check_held(channel))

    def _take_complete(self, out: list[bytes]) -> None:
        if self.streamed:
            self._unread = self._framer.take_events()[::-1]
            self._take_unread(out)
        # An unstreamed body gathers where the stream's unfinished event would.
        if not self._began and _JSON_START.match(self._framer.rest):
            self.streamed = False
        if len(self._framer.rest) > self._max_event:
            raise LimitExceeded("max_event", self._max_event)

    def _take_unread(self, out: list[bytes]) -> None:
        """Move events to the outbox. At every point each is in exactly one of the two."""
        while self._unread:
            event, shortcut = self._unread[-1], self._shortcut
            if not self._began and _JSON_START.match(event):
                self._framer.rest[:0] = b"".join(reversed(self._unread))
                self._unread.clear()
                return
            if len(event) > self._max_event:
                raise LimitExceeded("max_event", self._max_event)
            entry = Entry(self._unread.pop())
            if self._silenced:
                continue
            self.outbox.waiting.append(entry)
            if shortcut and (text := shortcut.text_of(event)):
                entry.block, entry.pattern = shortcut.block, self._pattern
                self.carry(entry, shortcut.slot, shortcut.path, text)
            elif payload := data_of(event).strip():
                self._began = True
                self._read(payload, entry)
                if entry.pattern is None:
                    self._shortcut = self._pattern = None
            self.outbox.drain(out)

    def _read(self, payload: bytes, entry: Entry) -> None:
        if (data := read_object(payload)) is not None:
            self.outbox.note(data)
            if self.read_event(data, entry) and len(entry.spans) == 1:
                self._learn(data, entry)
        elif payload == b"[DONE]":
            self.read_done(entry)
        elif payload.startswith(b"{") and any(each.spans for each in self.outbox.waiting):
            raise Unreadable("upstream sent an event that is not valid JSON or UTF-8 while text was held")

    def _learn(self, data: Json, entry: Entry) -> None:
        span = entry.spans[0]
        assert span.path
        dig(data, span.path[:-1])[span.path[-1]] = ""
        data.pop("sequence_number", None)
        if data != self._pattern:
            self._pattern, self._shortcut, self._repeats = data, None, 0
        entry.pattern = self._pattern
        self._repeats += 1
        if self._repeats == _WORTH_LEARNING and self._takes_shortcuts:
            self._shortcut = Shortcut.learn(entry)

    def _check_held(self, channel: Channel) -> None:
        if channel.length - channel.cleared > self._settings.max_held:
            raise LimitExceeded("max_held", self._settings.max_held)

    def _end(self, out: list[bytes]) -> None:
        rest = bytes(self._framer.rest)
        if not self.streamed:
            out.append(self._rewrite_body(rest))
        elif rest:
            self._unread = [rest]  # The last event lacks its blank line.
        self._framer.rest.clear()
        self._take_unread(out)
        for turn in self.turns.values():
            if not turn.verdict:
                turn.finish(Ending.FAILED)
        for entry in self.outbox.waiting:
            if entry.block:
                entry.block.optional = False

    def _rewrite_body(self, body: bytes) -> bytes:
        if (data := read_object(body)) is None:
            return body
        entry = Entry(body)
        self.read_body(data, entry)
        verdicts = [turn.verdict for turn in self.turns.values()]
        if not all(verdicts) or any(verdict and verdict.returned_text for verdict in verdicts):
            return body
        error = next((verdict.error for verdict in verdicts if verdict and verdict.error), "")
        self.is_error = bool(error)
        return write_bytes(self.error_body(error)) if error else self.outbox.rewrite_body(entry, data)

    def _keep_alive(self, out: list[bytes]) -> None:
        if not self.outbox.waiting:
            self._quiet_since = 0.0
        elif out or not self._quiet_since:
            self._quiet_since = monotonic()
        elif 0 < self._settings.keepalive <= monotonic() - self._quiet_since:
            self.outbox.keep_alive(out)
            self._quiet_since = monotonic()

    def _give_up(self, fault: Exception, out: list[bytes]) -> bytes:
        self.fault, self._shortcut = fault, None
        self.is_error = False
        for turn in self.turns.values():
            turn.abandon()
        held = [*self.outbox.release(), *reversed(self._unread), bytes(self._framer.rest)]
        self._unread, self._framer = [], Framer()
        return b"".join([*out, *held])
