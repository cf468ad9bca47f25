"""What every protocol's codec shares: it feeds events' text to turns, and writes verdicts into the events.

It says how upstream ended each turn. It frames no bytes, and overrules no verdict.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Any, ClassVar

from dsml_lift.common.channel import Channel
from dsml_lift.common.faults import LimitExceeded
from dsml_lift.common.jsontext import Json, as_object, as_text, objects_in, write_value
from dsml_lift.request.request import Request
from dsml_lift.turn.turn import Ending, Turn
from dsml_lift.turn.verdict import Verdict
from dsml_lift.wire.endings import PARSER_FAILED, worst
from dsml_lift.wire.entries import Entry, Path, Slot, Span
from dsml_lift.wire.framing import Framer
from dsml_lift.wire.framing.base import Framing
from dsml_lift.wire.framing.sse import ServerSentEvents
from dsml_lift.wire.numbering import SEQUENCE
from dsml_lift.wire.outbox import Outbox
from dsml_lift.wire.usage import Tokens, tokens_in

_SEQUENCE_NUMBER = re.compile(rb'"%s": ?(\d{1,18})' % SEQUENCE.encode())
_LONGEST_MODEL = 500


class Codec(ABC):
    """A subclass says what each of its protocol's events means, and how a verdict is written."""

    index_key: ClassVar[str] = ""
    usual_framing: ClassVar[Framing] = ServerSentEvents()

    def __init__(self, request: Request) -> None:
        self.request = request
        self.turns: dict[int, Turn] = {}
        self.framer = Framer(self.is_whole)
        self.outbox = Outbox(self.framer, self.index_key)
        self.reply_id: object = None
        # In the protocol's own form.
        self.usage: Json = {}
        self.has_other_output = False
        # Upstream has no more to say, so it can't take a finish back.
        self.is_complete = False
        self.ends_in_error = False
        # The JSON of the event that failed the turn, or else of the last one.
        self.last_payload = b""
        # For each turn, the event before which more can be added.
        self.last_entries: dict[Turn, Entry] = {}
        # No turn ends better than this.
        self._best_ending = Ending.STOP
        self._has_model = False
        self._last_entry: Entry | None = None
        self._max_held, self._max_prose = int(request.settings.max_held), int(request.settings.max_prose)

    @abstractmethod
    def is_whole(self, data: Json) -> bool:
        """Whether this object is a whole reply, and not one event of it."""

    @abstractmethod
    def read_event(self, data: Json, entry: Entry) -> bool:
        """Take in one event. True if it is nothing but a delta."""

    @abstractmethod
    def read_body(self, data: Json, entry: Entry) -> None: ...

    @abstractmethod
    def drop_natives(self, turn: Turn, dropped: set[Channel]) -> None:
        """Take these native calls out of the events that wait."""

    @abstractmethod
    def write_end(self, verdict: Verdict, last: Entry) -> None:
        """Add the verdict's text and calls at the turn's last event, and give it its finish reason."""

    @abstractmethod
    def write_usage(self, source: Any, last: Entry) -> None:
        """Make the reply tell what the codec of a later attempt was told. Agents read their context size from it."""

    @abstractmethod
    def replace_error(self, verdict: Verdict, source: Any, last: Entry) -> None:
        """Where a stream's last event is an error, give it the end that a later attempt has earned."""

    @abstractmethod
    def write_error(self, message: str, turn: Turn, last: Entry) -> None:
        """End a stream with an error in place of the turn's finish."""

    @abstractmethod
    def idle_event(self) -> Json | None:
        """An event that changes nothing, if the client has had enough of the reply to take one."""

    def error_body(self, message: str) -> Json:
        return {"error": {"message": message, "type": "server_error", "param": None, "code": "server_error"}}

    def error_event(self, message: str) -> Json:
        return self.error_body(message)

    @property
    def streamed(self) -> bool:
        return bool(self.framer.framing.media_types)

    @property
    def tokens(self) -> Tokens:
        return tokens_in(self.usage)

    @property
    def has_failed(self) -> bool:
        return Ending.FAILED in (self._best_ending, *(turn.ending for turn in self.turns.values()))

    def read(self, data: Json, entry: Entry) -> bool:
        """Take in an event or a body. True if it is nothing but a delta."""
        if not (self.turns or self._has_model):
            self._read_model(data)
        if data.get("error") or "error" in (data.get("type"), data.get("object")):
            self.fail(entry)
        if self.streamed:
            return self.read_event(data, entry) and not self.is_complete
        self.read_body(data, entry)
        self.complete(entry)
        return False

    def read_done(self, entry: Entry) -> None:
        """Take in `data: [DONE]`."""
        self.complete(entry)

    def turn(self, index: int = 0) -> Turn:
        if index not in self.turns:
            self.turns[index] = Turn(self.request)
        return self.turns[index]

    def carry(self, entry: Entry, slot: Slot, path: Path | None, text: Any) -> None:
        """The event adds this text to the slot."""
        if text and isinstance(text, str):
            channel = slot.channel
            start = channel.length
            if slot.start == slot.end:
                slot.start = start
            channel.feed(text)
            slot.end = channel.length
            entry.spans += (Span(slot, start, slot.end, path),)
            self.check_size(channel)

    def repeat(self, entry: Entry, slot: Slot, path: Path | None, whole: Any, is_decoded: bool = False) -> None:
        """The event holds all of the slot's text, or if `is_decoded` its JSON value. It counts if no delta came."""
        if slot.start == slot.end and whole:
            self.carry(Entry(b""), slot, None, write_value(whole) if is_decoded else whole)
        entry.spans += (Span(slot, slot.start, slot.end, path),)

    def check_size(self, channel: Channel) -> None:
        if channel.length - channel.cleared > self._max_held:
            raise LimitExceeded("max_held", self._max_held)
        if channel.cleared > self._max_prose:  # What has gone out is kept too, and is read again at the verdict.
            raise LimitExceeded("max_prose", self._max_prose)

    def finish(self, turn: Turn, ending: Ending, entry: Entry) -> None:
        """Upstream ends the turn at this event. An error or a worse reason may still follow."""
        turn.ending = worst(ending, turn.ending or ending)
        self.last_entries.setdefault(turn, entry)
        if ending is Ending.FAILED:
            self.last_payload = self.framer.framing.payload(entry.raw)
        entry.awaits_verdict = True

    def complete(self, entry: Entry) -> None:
        """This is the reply's last event."""
        self.is_complete = entry.awaits_verdict = True
        self._last_entry = entry
        self.last_payload = self.last_payload or self.framer.framing.payload(entry.raw)

    def fail(self, entry: Entry) -> None:
        """Upstream reports an error. Nothing waits for what may follow it."""
        self._best_ending = Ending.FAILED
        self.complete(entry)

    def end(self, is_broken: bool) -> None:
        """The body has ended with no last event."""
        if is_broken:
            self._best_ending = worst(self._best_ending, Ending.DROPPED)

    def settle(self) -> None:
        """No more will be read, so give each turn what only the whole reply shows."""
        self._note_failed_parser()
        for index, turn in self.turns.items():
            turn.ending = worst(turn.ending or Ending.DROPPED, self._best_ending)
            turn.reply_id = f"{self.reply_id} {index}"
            turn.has_other_choices = len(self.turns) > 1
            turn.has_other_output |= self.has_other_output

    def write(self, verdict: Verdict, source: "Codec") -> None:
        """Change the events that wait. `source` has read the attempt that the verdict's calls come from."""
        turn = verdict.turn
        turn.gate.replace_held(verdict.text)
        for native, call in zip(turn.natives[: verdict.kept_natives], verdict.calls, strict=False):
            if native.has_gone_out:
                native.replace_held(call.payload)
        if dropped := turn.natives[verdict.kept_natives :]:
            self.drop_natives(turn, set(dropped))
        if not (last := self.last_entries.get(turn)):
            return
        if turn.parser_failed:
            if source is not self:
                self.replace_error(verdict, source, last)
            return
        if verdict.error:
            self._end_in_error(verdict.error, turn, last)
            return
        if source is not self:
            self.write_usage(source, last)
        self.write_end(verdict, last)

    def sign_of_life(self, last_sent: bytes) -> Json | None:
        """A real event, because Codex's idle timer ignores comments.

        It repeats the last sequence number, so that no other event has to change.
        """
        event = self.outbox.empty_delta() or self.idle_event()
        numbers = _SEQUENCE_NUMBER.findall(last_sent)
        if event and numbers:
            return event | {SEQUENCE: int(numbers[-1])}
        return event

    def strip_natives(self, turn: Turn, dropped: set[Channel], message_in: Callable[[Json], Json]) -> None:
        """For protocols whose events can carry calls beside other things. Each call in an event has one span."""
        natives = set(turn.natives)
        for entry in self.outbox.waiting:
            stays = [span.slot.channel not in dropped for span in entry.spans if span.slot.channel in natives]
            if all(stays):
                continue
            if entry.pattern:
                entry.dropped = True
            else:
                entry.changes += (partial(_keep_calls, message_in, stays),)

    def _note_failed_parser(self) -> None:
        last = self._last_entry
        if not (last and self.has_failed and PARSER_FAILED.search(last.raw.decode(errors="replace"))):
            return
        turn = self.turn()
        turn.parser_failed = self.last_entries.setdefault(turn, last) is last

    def _read_model(self, data: Json) -> None:
        """Only before the turn starts, so that all of its text is read by the same rules."""
        if name := model_named_in(data):
            self.request.add_model(name[:_LONGEST_MODEL])
            self._has_model = True

    def _end_in_error(self, message: str, turn: Turn, last: Entry) -> None:
        self.ends_in_error = last.is_last = True
        if self.streamed:
            self.write_error(message, turn, last)
        else:
            last.replace_by(self.error_body(message))


def _keep_calls(message_in: Callable[[Json], Json], stays: list[bool], data: Json) -> None:
    message = message_in(data)
    message.pop("function_call", None)
    if calls := list(compress(objects_in(message.pop("tool_calls", None)), stays)):
        message["tool_calls"] = calls


def model_named_in(event: Json) -> str:
    holders = event, as_object(event.get("response")), as_object(event.get("message"))
    return next(filter(None, (as_text(holder.get("model")) for holder in holders)), "")
