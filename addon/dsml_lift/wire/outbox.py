"""Keeps events in order until their text is decided, then sends each as it came or with its changes."""

from collections import deque

from dsml_lift.jsontext import Json, as_object, read_object, read_value
from dsml_lift.wire.entries import Block, Entry, Slot, Span, dig
from dsml_lift.wire.framing import Framer

_SEQUENCE = "sequence_number"


class Outbox:
    def __init__(self, framer: Framer, index_key: str) -> None:
        self.waiting: deque[Entry] = deque()
        # The client has had text that differs from upstream's, or has not had a block.
        self.has_edited = False
        # Later events must be renumbered or dropped, so none can go out unread.
        self.rewrites_all = False
        self._framer = framer
        self._index_key = index_key
        self._next_index = 0
        self._shift = 0
        self._last_pattern: object = None
        self._is_numbered = False
        self._has_ended = False

    def drain(self, out: list[bytes]) -> None:
        """Add to `out` all that may go. An entry leaves only once it is there, so a fault loses nothing."""
        waiting = self.waiting
        while waiting and waiting[0].is_ready:
            if not self._has_ended:
                out += self._encode(waiting[0])
            if waiting.popleft().is_last:
                self._has_ended = self.rewrites_all = True

    def release(self) -> list[bytes]:
        raw = [entry.raw for entry in self.waiting]
        self.waiting.clear()
        return raw

    def note(self, data: Json) -> None:
        self._is_numbered |= isinstance(data.get(_SEQUENCE), int)

    def keep_blocks(self) -> None:
        """Stop waiting to see whether a block can be left out."""
        for entry in self.waiting:
            if entry.block and entry.block.is_undecided:
                entry.block.optional = False

    def keep_alive(self, out: list[bytes]) -> None:
        """Give the client an event: one that was kept back only by choice, or else a delta with no text."""
        self.waiting[0].waits_for = None
        self.drain(out)
        if out or self._has_ended or not self.waiting:
            return
        head = self.waiting[0]
        if head.opens_block and head.block and head.block.optional:
            head.block.optional = False
            self.drain(out)
        elif head.spans and not head.opens_block:
            out.append(self._inserted(head.spans[0].slot.delta(""), self._data_of(head) or {}))

    def fill(self, slot: Slot, last: Entry) -> None:
        """Add the delta for a call that had none and got its arguments from a twin."""
        closers = (each for each in self.waiting if not each.opens_block and any(s.slot is slot for s in each.spans))
        next(closers, last).before += (slot.delta(slot.final()),)

    def _encode(self, entry: Entry) -> list[bytes]:
        block = entry.block
        if block and block.sent_index is None and not block.left_out:
            self._open(block)
        edited = _edited(entry)
        pattern, self._last_pattern = self._last_pattern, entry.pattern if edited else None
        if not (edited or entry.changes or entry.before or entry.after or entry.dropped or self.rewrites_all):
            return [entry.raw]
        if block and block.left_out:
            return self._drop()
        if edited and entry.pattern and entry.pattern is pattern and not _final(edited[0]):
            return self._drop()  # It has no text left, and no field that the event before it lacked.
        data = self._data_of(entry)
        out = [self._inserted(event, data or {}) for event in entry.before]
        if entry.dropped:
            self._drop()
        else:
            out.append(entry.raw if data is None else self._rewritten(entry, edited, data))
        out += map(self._framer.framing.encode, entry.after)
        self.has_edited |= bool(edited) and not entry.dropped
        return out

    def _data_of(self, entry: Entry) -> Json | None:
        return read_object(self._framer.framing.payload(entry.raw))

    def _rewritten(self, entry: Entry, edited: list[Span], data: Json) -> bytes:
        kind = data.get("type")
        _apply(entry, edited, data)
        if not (self._renumber(data, entry.block) or edited or entry.changes):
            return entry.raw
        framing = self._framer.framing
        # A framing may name an event by its type.
        return framing.with_payload(entry.raw, data) if data.get("type") == kind else framing.encode(data)

    def _open(self, block: Block) -> None:
        """The client is about to hear of the block. Once the reply is changed, its indexes are dense."""
        block.left_out, block.optional = block.optional and block.is_emptied, False
        if block.left_out:
            self.has_edited = self.rewrites_all = True
            return
        keeps_index = not (self.has_edited or self.rewrites_all)
        block.sent_index = block.index if keeps_index and block.index is not None else self._next_index
        self._next_index = max(self._next_index, block.sent_index) + 1
        self.rewrites_all |= block.index not in (None, block.sent_index)

    def _drop(self) -> list[bytes]:
        self._shift -= self._is_numbered
        self.rewrites_all |= self._is_numbered
        return []

    def _inserted(self, event: Json, following: Json) -> bytes:
        event = dict(event)
        if isinstance(following.get(_SEQUENCE), int):
            event[_SEQUENCE] = following[_SEQUENCE]
        if isinstance(block := event.get(self._index_key), Block):
            if block.sent_index is None:
                self._open(block)
            event[self._index_key] = block.sent_index
        self._renumber(event, None)
        self._shift += self._is_numbered
        self.rewrites_all |= self._is_numbered
        return self._framer.framing.encode(event)

    def _renumber(self, data: Json, block: Block | None) -> bool:
        before = data.get(_SEQUENCE), data.get(self._index_key)
        if isinstance(before[0], int):
            data[_SEQUENCE] += self._shift
        if block and isinstance(before[1], int):
            data[self._index_key] = block.sent_index
        return before != (data.get(_SEQUENCE), data.get(self._index_key))


def _edited(entry: Entry) -> list[Span]:
    return [span for span in entry.spans if span.path and span.slot.channel.is_edited(span.start, span.end)]


def _final(span: Span) -> str:
    return span.slot.channel.final(span.start, span.end)


def _apply(entry: Entry, edited: list[Span], data: Json) -> None:
    for span in edited:
        assert span.path
        text = _final(span)
        dig(data, span.path[:-1])[span.path[-1]] = as_object(read_value(text)) if span.is_decoded else text
    for change in entry.changes:
        change(data)
