"""An upstream event while it waits to go out, and the places in it that carry the turn's text."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from dsml_lift.common.channel import Channel
from dsml_lift.common.jsontext import Json, as_list

Path = tuple[str | int, ...]
# An event, and where its text starts and ends. Unlike an entry, such a tuple is no work for the garbage collector.
Delta = tuple[bytes, int, int]


def dig(data: Any, path: Path) -> Any:
    for step in path:
        data = data[step]
    return data


@dataclass(eq=False)
class Block:
    """A numbered part of a Responses or Messages reply."""

    # As upstream numbered it. None if it did not, or if the block is ours.
    index: int | None
    kind: str
    slots: dict[int, "Slot"] = field(default_factory=dict)
    # It holds nothing but text so far, and the client has not heard of it, so it can still be left out.
    optional: bool = False
    closed: bool = False
    # It is a native call that is replaced.
    dropped: bool = False
    # As the client knows it, once it does.
    sent_index: int | None = None

    @property
    def is_undecided(self) -> bool:
        written = [slot for slot in self.slots.values() if slot.end > slot.start]
        if not self.optional or any(slot.channel.cleared > slot.start for slot in written):
            return False
        return bool(written) or not self.closed

    @property
    def is_left_out(self) -> bool:
        return self.dropped or (self.optional and self._is_emptied)

    @cached_property
    def _is_emptied(self) -> bool:
        """Ask only after the verdict."""
        slots = self.slots.values()
        edited = any(slot.channel.is_edited(slot.start, slot.end) for slot in slots)
        return edited and self.closed and not any(slot.final().strip() for slot in slots)


@dataclass(slots=True, eq=False)
class Slot:
    """The stretch of a channel that one text part or call holds."""

    channel: Channel
    # Makes the protocol's event that adds this text to the slot. Where that has an index, it holds the Block.
    delta: Callable[[str], Json]
    start: int = 0
    end: int = 0

    def final(self) -> str:
        return self.channel.final(self.start, self.end)


class Span(NamedTuple):
    slot: Slot
    start: int
    end: int
    # Where the text stands in the event. None if the event must only wait for it.
    path: Path | None


@dataclass(slots=True, eq=False)
class Entry:
    """It keeps bytes and not parsed data, because a long call keeps very many entries waiting."""

    raw: bytes
    spans: tuple[Span, ...] = ()
    block: Block | None = None
    opens_block: bool = False
    # Set when the event is nothing but a delta. Neighbours with the same pattern have the same fields.
    pattern: object = None
    # The next events, if they have its pattern too.
    followers: deque[Delta] | None = None
    changes: tuple[Callable[[Json], object], ...] = ()
    before: tuple[Json, ...] = ()
    after: tuple[Json, ...] = ()
    dropped: bool = False
    # It ends the reply with our error, so nothing may follow.
    is_last: bool = False
    awaits_verdict: bool = False

    def like(self, delta: Delta) -> "Entry":
        """The entry of another event of its pattern."""
        raw, start, end = delta
        span = Span(self.spans[0].slot, start, end, self.spans[0].path)
        return Entry(raw, (span,), self.block, pattern=self.pattern, dropped=self.dropped)

    def heading(self, deltas: deque[Delta]) -> "Entry":
        """The same for the first of several, which the others follow."""
        first = self.like(deltas.popleft())
        first.followers = deltas
        return first

    def set(self, path: Path, value: Any) -> None:
        self.changes += (lambda data: dig(data, path[:-1]).update({path[-1]: value}),)

    def extend(self, path: Path, items: list[Json]) -> None:
        def change(data: Json) -> None:
            holder = dig(data, path[:-1])
            holder[path[-1]] = as_list(holder.get(path[-1])) + items

        self.changes += (change,)

    def replace_by(self, event: Json) -> None:
        self.before += (event,)
        self.dropped = True

    @property
    def is_changed(self) -> bool:
        return bool(self.changes or self.before or self.after or self.dropped)

    @property
    def is_ready(self) -> bool:
        for span in self.spans:
            if span.end > span.slot.channel.cleared:
                return False
        if self.awaits_verdict:
            return False
        return not (self.opens_block and self.block and self.block.is_undecided)
