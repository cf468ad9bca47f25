"""Keeps events in order until their text is decided, then sends each as it came or with its changes."""

from collections import deque
from collections.abc import Iterator

from dsml_lift.common.jsontext import Json, read_object
from dsml_lift.wire.entries import Entry, Span, dig
from dsml_lift.wire.framing import Framer
from dsml_lift.wire.numbering import Numbering


class Outbox:
    def __init__(self, framer: Framer, index_key: str) -> None:
        self.waiting: deque[Entry] = deque()
        self._framer = framer
        self._numbering = Numbering(index_key)
        # That of the event before, if its text was edited.
        self._last_pattern: object = None

    def drain(self, out: list[bytes]) -> None:
        """Add to `out` all that need not wait for the verdict."""
        waiting = self.waiting
        while waiting and waiting[0].is_ready:
            entry = waiting.popleft()
            if entry.followers:
                waiting.appendleft(entry.heading(entry.followers))
            if entry.block:
                self._numbering.open(entry.block)
            for span in entry.spans:
                span.slot.channel.is_seen = True
            out.append(entry.raw)

    def release(self) -> list[bytes]:
        raw = [entry.raw for entry in self._each_event()]
        self.waiting.clear()
        return raw

    def rewritten(self) -> bytes:
        """All that waits, with its changes. If this raises, all still waits."""
        out: list[bytes] = []
        for entry in self._each_event():
            out += self._encode(entry)
            if entry.is_last:
                break
        self.waiting.clear()
        return b"".join(out)

    def empty_delta(self) -> Json | None:
        """A delta with no text for the open block whose text waits, if there is one."""
        if not self.waiting:
            return None
        head = self.waiting[0]
        if not (head.block and head.spans):
            return None
        if head.block.sent_index is None:
            return None
        return head.spans[0].slot.delta("") | {self._numbering.index_key: head.block.sent_index}

    def _each_event(self) -> Iterator[Entry]:
        for entry in self.waiting:
            yield entry
            yield from map(entry.like, entry.followers or ())

    def _encode(self, entry: Entry) -> list[bytes]:
        """What goes out for one of upstream's events."""
        numbering = self._numbering
        if entry.block and entry.block.is_left_out:
            numbering.leave_out(entry.raw)
            return []
        if entry.block:
            numbering.open(entry.block)
        edited = _edited(entry)
        has_no_new_field = entry.pattern is not None and entry.pattern is self._last_pattern
        self._last_pattern = entry.pattern if edited else None
        if not (edited or entry.is_changed or numbering.differs):
            return [entry.raw]
        numbering.is_ours = True
        is_emptied = bool(edited) and not _final(edited[0])
        if (is_emptied and has_no_new_field) or (entry.dropped and not entry.before):
            numbering.leave_out(entry.raw)
            return []
        return self._with_additions(entry, edited)

    def _with_additions(self, entry: Entry, edited: list[Span]) -> list[bytes]:
        framing = self._framer.framing
        data = read_object(framing.payload(entry.raw))
        out = [framing.encode(self._numbering.added(event, data or {})) for event in entry.before]
        if entry.dropped:
            self._numbering.leave_out(entry.raw)
        else:
            out.append(entry.raw if data is None else self._changed(entry, edited, data))
        return out + list(map(framing.encode, entry.after))

    def _changed(self, entry: Entry, edited: list[Span], data: Json) -> bytes:
        kind = data.get("type")
        for span in edited:
            assert span.path
            dig(data, span.path[:-1])[span.path[-1]] = _final(span)
        for change in entry.changes:
            change(data)
        if not (self._numbering.renumber(data, entry.block) or edited or entry.changes):
            return entry.raw
        framing = self._framer.framing
        # A framing may name an event by its type.
        return framing.with_payload(entry.raw, data) if data.get("type") == kind else framing.encode(data)


def _edited(entry: Entry) -> list[Span]:
    return [span for span in entry.spans if span.path and span.slot.channel.is_edited(span.start, span.end)]


def _final(span: Span) -> str:
    return span.slot.channel.final(span.start, span.end)
