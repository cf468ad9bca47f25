"""What every protocol's reader shares: it feeds events' text to turns, and ends them. It never sees bytes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from dsml_lift.jsontext import Json, write_value
from dsml_lift.markup.channel import Channel
from dsml_lift.resolve.tools import Tool
from dsml_lift.settings import LimitExceeded
from dsml_lift.turn.policy import Ending, Turn, Verdict
from dsml_lift.turn.request import Request
from dsml_lift.wire.endings import worst
from dsml_lift.wire.entries import Entry, Path, Slot, Span
from dsml_lift.wire.framing import Framer
from dsml_lift.wire.outbox import Outbox


@dataclass
class _Closing:
    """A finish that upstream has sent, and may still take back."""

    ending: Ending
    reply_id: object
    entry: Entry
    announce: Callable[[Verdict], None]


class Reader(ABC):
    """A subclass says what each of its protocol's events means, and how a verdict is written."""

    index_key: ClassVar[str] = ""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.turns: dict[int, Turn] = {}
        self.framer = Framer(self.is_whole)
        self.outbox = Outbox(self.framer, self.index_key)
        # An unstreamed reply was replaced by an error, so its status must say so.
        self.is_error = False
        self.max_held = int(request.settings.max_held)
        self._is_abandoned = False
        # No turn ends better than this.
        self._best_ending = Ending.STOP
        self._native_slots: dict[Turn, list[Slot]] = {}
        self._closings: dict[Turn, _Closing] = {}
        self._last_entries: dict[Turn, Entry] = {}

    @abstractmethod
    def is_whole(self, data: Json) -> bool:
        """Whether this object is a whole reply, and not one event of it."""

    @abstractmethod
    def read_event(self, data: Json, entry: Entry) -> bool:
        """Take in one event. True if it is nothing but a delta."""

    @abstractmethod
    def read_body(self, data: Json, entry: Entry) -> None: ...

    @abstractmethod
    def error_body(self, message: str) -> Json: ...

    def read_done(self, entry: Entry) -> None:
        """Take in `data: [DONE]`."""
        self.confirm()

    def late_text(self, turn: Turn, text: str) -> tuple[Json, ...]:
        """The events that add text to a turn after a call has begun, if the protocol has any."""
        return ()

    @property
    def streamed(self) -> bool:
        return bool(self.framer.framing.media_types)

    def read(self, data: Json, entry: Entry) -> bool:
        """Take in an event or a body. True if it is nothing but a delta."""
        if has_failed := bool(data.get("error")) or "error" in (data.get("type"), data.get("object")):
            self._best_ending = Ending.FAILED
        if not self.streamed:
            self._read_whole(data, entry)
            return False
        self.outbox.note(data)
        is_delta = self.read_event(data, entry)
        if has_failed:
            self.fail(entry)
        return is_delta and not has_failed

    def turn(self, index: int = 0) -> Turn:
        if index not in self.turns:
            self.turns[index] = Turn(self.request)
            if self._is_abandoned:
                self.turns[index].abandon()
        return self.turns[index]

    def start_native(self, turn: Turn, tool: Tool, native_id: str, delta: Callable[[str], Json]) -> Slot:
        slot = Slot(native := turn.start_native(tool, native_id), delta)
        self._native_slots.setdefault(turn, []).append(slot)
        if self._is_abandoned:
            native.release()
        elif native.holding and turn.text.edits:
            # While a possible twin is held the markup waits too, so that a fault can still send both as they came.
            self.outbox.waiting[0].waits_for = native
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
            self.check_held(channel)

    def repeat(self, entry: Entry, slot: Slot, path: Path | None, whole: Any, is_decoded: bool = False) -> None:
        """The event holds all of the slot's text. If no delta brought it, it is read from here."""
        if slot.start == slot.end and whole:
            self.carry(Entry(b""), slot, None, write_value(whole) if is_decoded else whole)
        entry.spans += (Span(slot, slot.start, slot.end, path, False, is_decoded),)

    def check_held(self, channel: Channel) -> None:
        if channel.length - channel.cleared > self.max_held:
            raise LimitExceeded("max_held", self.max_held)

    def finish(self, turn: Turn, ending: Ending, reply_id: object, entry: Entry) -> Verdict:
        """End the turn at this event. The protocol then adds the verdict's calls or error to it."""
        if self._is_abandoned or turn.verdict:
            return Verdict()
        ending = worst(ending, self._best_ending)
        choice = next(index for index, each in self.turns.items() if each is turn)
        self._last_entries[turn] = entry
        verdict = turn.finish(ending, f"{reply_id} {choice}")
        if ending.is_failure:
            entry.before += self._give_back(turn, verdict.returned_text)
        for slot in self._native_slots.pop(turn, []):
            if self.streamed and slot.channel.edits and not slot.channel.length:
                self.outbox.fill(slot, entry)
        if len(self.turns) > 1:
            verdict.error = ""  # The other choices may be good.
            for native in turn.natives.calls:
                native.withheld &= bool(native.edits)
        entry.is_last |= bool(verdict.error)
        if verdict.error and verdict.breaks_off:
            self._break_off(turn, entry)
        return verdict

    def finish_unless_retracted(
        self, turn: Turn, ending: Ending, reply_id: object, entry: Entry, announce: Callable[[Verdict], None]
    ) -> None:
        """An error or a worse reason may follow a finish, and a call can't be taken back. So wait for `confirm`."""
        closing = self._closings.setdefault(turn, _Closing(ending, reply_id, entry, announce))
        closing.ending = worst(closing.ending, ending)
        closing.entry.awaits_verdict = True
        if self._is_abandoned or ending.is_failure or not depends_on_ending(turn):
            self._conclude(turn)

    def confirm(self) -> None:
        """Upstream has no more to say, so its finishes stand."""
        for turn in list(self._closings):
            self._conclude(turn)

    def fail(self, entry: Entry) -> None:
        """Upstream reports an error. Nothing waits for what may follow it, and nothing after it is lifted."""
        self._best_ending = Ending.FAILED
        self.confirm()
        for turn in filter(_holds_back, self.turns.values()):
            self.finish(turn, Ending.FAILED, "", entry)
        self.outbox.keep_blocks()

    def end(self, is_broken: bool) -> None:
        """The body has ended. That alone finishes no turn."""
        if is_broken:
            self._best_ending = worst(self._best_ending, Ending.DROPPED)
        self.confirm()
        # The last event may be torn, so nothing can be added after it.
        if not self.outbox.waiting:
            self.outbox.waiting.append(Entry(b""))
        for turn in self.turns.values():
            self.finish(turn, Ending.DROPPED, "", self.outbox.waiting[-1])
        self.outbox.keep_blocks()

    def abandon(self) -> None:
        """After a fault: take back every decision that has not gone out, and from now on hold and decide nothing."""
        self._is_abandoned, self.is_error = True, False
        self.confirm()
        for turn in self.turns.values():
            if turn.verdict and (last := self._last_entries.get(turn)) and last in self.outbox.waiting:
                turn.verdict = None
                last.undo()
            taken = turn.abandon()
            if not turn.verdict:
                for native in turn.natives.calls:
                    native.edits.clear()
                    native.withheld = False
                self.outbox.waiting.appendleft(Entry(b"", before=self._give_back(turn, taken)))

    def _conclude(self, turn: Turn) -> None:
        closing = self._closings.pop(turn)
        closing.entry.awaits_verdict = False
        closing.announce(self.finish(turn, closing.ending, closing.reply_id, closing.entry))

    def _break_off(self, turn: Turn, last: Entry) -> None:
        """Drop the end of what is being withheld: the calls that are, or else the text. Other calls go whole."""
        withheld = {native for native in turn.natives.calls if native.withheld}
        sent = set(turn.natives.calls) - withheld
        is_cut = False
        for entry in self.outbox.waiting:
            channels = {span.slot.channel for span in entry.spans}
            is_cut |= bool(channels & withheld) if withheld else not all(span.is_delta for span in entry.spans)
            if is_cut and entry is not last and not (channels and channels <= sent):
                entry.undo()
                entry.dropped = True
        last.dropped = any(span.slot.channel in withheld for span in last.spans)

    def _give_back(self, turn: Turn, markup: str) -> tuple[Json, ...]:
        """No call came of the markup that was taken out of the text."""
        if not self.outbox.has_edited:
            turn.text.edits.clear()
        return self.late_text(turn, markup) if markup and turn.text.edits else ()

    def _read_whole(self, data: Json, entry: Entry) -> None:
        self.read_body(data, entry)
        for turn in self.turns.values():
            if turn.verdict and turn.verdict.error:
                entry.replace_by(self.error_body(turn.verdict.error))
                self.is_error = True


def depends_on_ending(turn: Turn) -> bool:
    """Whether what the client gets may differ with how the turn ends."""
    return _holds_back(turn) or _is_only_thought(turn)


def _holds_back(turn: Turn) -> bool:
    return bool(turn.text.edits) or not all(each.is_clear for each in (turn.text, *turn.natives.calls))


def _is_only_thought(turn: Turn) -> bool:
    """Then a call may come out of the reasoning."""
    return bool(turn.reasoning.length) and not (turn.natives.calls or turn.text.read().strip())
