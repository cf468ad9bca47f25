"""Keeps events in order until their text is decided, then sends each as it came or with its changes."""

from bisect import bisect_left
from collections import deque

from dsml_lift.jsontext import Json, read_object, read_value, write_bytes
from dsml_lift.wire.entries import Entry, Slot, Span, dig
from dsml_lift.wire.sse import data_of, new_event, with_data

_SEQUENCE = "sequence_number"


class Outbox:
    def __init__(self, index_key: str) -> None:
        self.waiting: deque[Entry] = deque()
        # Later events must be renumbered, so none can go out unread.
        self.renumbers = False
        self.left_out: list[int] = []
        self._index_key = index_key
        self._shift = 0
        self._last_pattern: object = None
        self._is_numbered = False

    def drain(self, out: list[bytes]) -> None:
        """Add to `out` all that may go. An entry leaves only once it is there, so a fault loses nothing."""
        waiting = self.waiting
        while waiting and waiting[0].is_ready:
            out += self._encode(waiting[0])
            waiting.popleft()

    def release(self) -> list[bytes]:
        raw = [entry.raw for entry in self.waiting]
        self.waiting.clear()
        return raw

    def note(self, data: Json) -> None:
        self._is_numbered |= isinstance(data.get(_SEQUENCE), int)

    def keep_alive(self, out: list[bytes]) -> None:
        """Give the client an event: a block's start that was kept back, or else a delta with no text."""
        head = self.waiting[0]
        if head.opens_block and head.block and head.block.optional:
            head.block.optional = False
            self.drain(out)
        elif head.spans and not head.opens_block:
            out.append(self._inserted(head.spans[0].slot.delta(""), read_object(data_of(head.raw)) or {}))

    def fill(self, slot: Slot, last: Entry) -> None:
        """Add the delta for a call that had none and got its arguments from a twin."""
        closers = (each for each in self.waiting if not each.opens_block and any(s.slot is slot for s in each.spans))
        next(closers, last).before += (slot.delta(slot.final()),)

    def next_index(self, upstream_index: int) -> int:
        return upstream_index - bisect_left(self.left_out, upstream_index)

    def rewrite_body(self, entry: Entry, data: Json) -> bytes:
        edited = _edited(entry)
        if not (edited or entry.changes):
            return entry.raw
        _apply(entry, edited, data)
        return write_bytes(data)

    def _encode(self, entry: Entry) -> list[bytes]:
        block = entry.block
        if block and entry.opens_block:
            block.left_out = block.optional and block.is_emptied
            block.optional = False
            if block.left_out:
                self.left_out = sorted([*self.left_out, block.index])
                self.renumbers = True
        edited = _edited(entry)
        pattern, self._last_pattern = self._last_pattern, entry.pattern if edited else None
        if not (edited or entry.changes or entry.before or entry.after or entry.dropped or self.renumbers):
            return [entry.raw]
        if block and block.left_out:
            return self._drop()
        if edited and entry.pattern and entry.pattern is pattern and not _final(edited[0]):
            return self._drop()  # It has no text left, and nothing else that the event before it lacked.
        data = read_object(data_of(entry.raw))
        out = [self._inserted(event, data or {}) for event in entry.before]
        if entry.dropped:
            return out
        if data is None:
            return [*out, entry.raw]
        _apply(entry, edited, data)
        renumbered = self._renumber(data)
        out.append(with_data(entry.raw, data) if edited or entry.changes or renumbered else entry.raw)
        return out + [new_event(event) for event in entry.after]

    def _drop(self) -> list[bytes]:
        self._shift -= self._is_numbered
        self.renumbers |= self._is_numbered
        return []

    def _inserted(self, event: Json, following: Json) -> bytes:
        if isinstance(following.get(_SEQUENCE), int):
            event = {**event, _SEQUENCE: following[_SEQUENCE]}
        self._renumber(event)
        self._shift += self._is_numbered
        self.renumbers |= self._is_numbered
        return new_event(event)

    def _renumber(self, data: Json) -> bool:
        before = data.get(_SEQUENCE), data.get(self._index_key)
        if isinstance(before[0], int):
            data[_SEQUENCE] += self._shift
        if isinstance(before[1], int):
            data[self._index_key] = self.next_index(before[1])
        return before != (data.get(_SEQUENCE), data.get(self._index_key))


def _edited(entry: Entry) -> list[Span]:
    return [span for span in entry.spans if span.path and span.slot.channel.is_edited(span.start, span.end)]


def _final(span: Span) -> str:
    return span.slot.channel.final(span.start, span.end)


def _apply(entry: Entry, edited: list[Span], data: Json) -> None:
    for span in edited:
        assert span.path
        dig(data, span.path[:-1])[span.path[-1]] = read_value(_final(span)) if span.is_decoded else _final(span)
    for change in entry.changes:
        change(data)
