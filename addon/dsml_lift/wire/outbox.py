"""Keeps events in order until their text is decided, then sends each as it came or with its changes."""

from collections import deque
from collections.abc import Iterator

from dsml_lift.common.jsontext import Json, read_object
from dsml_lift.wire.entries import Block, Entry, Span, dig
from dsml_lift.wire.framing import Framer

SEQUENCE = "sequence_number"


class Outbox:
    def __init__(self, framer: Framer, index_key: str) -> None:
        self.waiting: deque[Entry] = deque()
        self._framer = framer
        self._index_key = index_key
        self._next_index = 0
        # An event was changed, added or left out, so later blocks are numbered densely.
        self._has_changed = False
        self._renumbers = False
        # The events that were added, less those that were left out.
        self._shift = 0
        self._last_pattern: object = None

    def drain(self, out: list[bytes]) -> None:
        """Add to `out` all that need not wait for the verdict."""
        waiting = self.waiting
        while waiting and waiting[0].is_ready:
            entry = waiting.popleft()
            if entry.followers:
                waiting.appendleft(entry.heading(entry.followers))
            if entry.block and entry.block.sent_index is None:
                self._open(entry.block)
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
        return head.spans[0].slot.delta("") | {self._index_key: head.block.sent_index}

    def _each_event(self) -> Iterator[Entry]:
        for entry in self.waiting:
            yield entry
            yield from map(entry.like, entry.followers or ())

    def _encode(self, entry: Entry) -> list[bytes]:
        block = entry.block
        if block and block.is_left_out:
            return self._drop(entry)
        if block and block.sent_index is None:
            self._open(block)
        edited = _edited(entry)
        is_like_the_last = entry.pattern is not None and entry.pattern is self._last_pattern
        self._last_pattern = entry.pattern if edited else None
        if not (edited or entry.is_changed or self._renumbers):
            return [entry.raw]
        self._has_changed = True
        if edited and is_like_the_last and not _final(edited[0]):
            return self._drop(entry)  # It has no text left, and no field that the event before it lacked.
        if entry.dropped and not entry.before:
            return self._drop(entry)
        data = read_object(self._framer.framing.payload(entry.raw))
        out = [self._inserted(event, data or {}) for event in entry.before]
        if entry.dropped:
            self._drop(entry)
        else:
            out.append(entry.raw if data is None else self._changed(entry, edited, data))
        return out + [self._framer.framing.encode(event) for event in entry.after]

    def _changed(self, entry: Entry, edited: list[Span], data: Json) -> bytes:
        kind = data.get("type")
        for span in edited:
            assert span.path
            dig(data, span.path[:-1])[span.path[-1]] = _final(span)
        for change in entry.changes:
            change(data)
        if not (self._renumber(data, entry.block) or edited or entry.changes):
            return entry.raw
        framing = self._framer.framing
        # A framing may name an event by its type.
        return framing.with_payload(entry.raw, data) if data.get("type") == kind else framing.encode(data)

    def _open(self, block: Block) -> None:
        """The client is about to hear of the block."""
        block.optional = False
        if block.index is None or self._has_changed:
            block.sent_index = self._next_index
        else:
            block.sent_index = block.index
        self._next_index = max(self._next_index, block.sent_index) + 1
        self._renumbers |= block.index not in (None, block.sent_index)

    def _drop(self, entry: Entry) -> list[bytes]:
        self._has_changed = True
        if SEQUENCE.encode() in entry.raw:
            self._shift -= 1
            self._renumbers = True
        return []

    def _inserted(self, event: Json, following: Json) -> bytes:
        event = dict(event)
        if isinstance(block := event.get(self._index_key), Block):
            if block.sent_index is None:
                self._open(block)
            event[self._index_key] = block.sent_index
        if isinstance(following.get(SEQUENCE), int):
            event[SEQUENCE] = following[SEQUENCE] + self._shift
            self._shift += 1
            self._renumbers = True
        return self._framer.framing.encode(event)

    def _renumber(self, data: Json, block: Block | None) -> bool:
        before = data.get(SEQUENCE), data.get(self._index_key)
        if isinstance(before[0], int):
            data[SEQUENCE] += self._shift
        if block and isinstance(before[1], int):
            data[self._index_key] = block.sent_index
        return before != (data.get(SEQUENCE), data.get(self._index_key))


def _edited(entry: Entry) -> list[Span]:
    return [span for span in entry.spans if span.path and span.slot.channel.is_edited(span.start, span.end)]


def _final(span: Span) -> str:
    return span.slot.channel.final(span.start, span.end)
