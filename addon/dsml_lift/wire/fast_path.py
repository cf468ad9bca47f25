"""Takes a delta of a known shape past the full path, which would parse its JSON. It handles no fault.

Text is *calm* if it has no character that may start a call. While nothing is held, such a delta goes out at once, and
the turn gets its text later.
"""

from collections import deque

from dsml_lift.wire.codec import Codec
from dsml_lift.wire.delta_matcher import DeltaMatcher, Shape, unescaped
from dsml_lift.wire.entries import Delta, Entry, Slot

# After so many bytes of calm text, the turn gets them and the limit on prose is checked.
_MOST_SKIMMED = 2**18


class FastPath:
    def __init__(self, codec: Codec, max_event: int) -> None:
        self._codec, self._outbox = codec, codec.outbox
        self._max_event = max_event
        self._max_text = int(min(codec.request.settings.max_prose, codec.request.settings.max_held))
        self._shape: Shape | None = None
        self._matcher: DeltaMatcher | None = None
        self._is_calm = False
        # Calm text that has gone out and that the turn has not had, still escaped.
        self._skimmed = bytearray()
        # Deltas that wait behind the outbox. Most are freed by the next one, and never need an entry.
        self._held: deque[Delta] = deque()

    def take(self, event: bytes) -> bytes | None:
        """What the client may have now, or None if the event is not taken. After an error it is not taken either."""
        # Most events end in these few lines, where every call that is saved shows in the CPU time.
        matcher = self._matcher
        if not matcher or len(event) > self._max_event:
            return None
        if not (event.startswith(matcher.head) and event.endswith(matcher.tail)):
            return None
        middle = event[matcher.middle]
        calm = self._is_calm and matcher.match_calm(middle)
        if calm and len(self._skimmed) < _MOST_SKIMMED:
            self._skimmed += calm[1]
            return event
        text = matcher.text_in(middle)
        return self._take_text(event, text, matcher.slot) if text else None

    def queue_held(self) -> None:
        """Before anything else looks at the outbox."""
        if self._held and (matcher := self._matcher):
            self._outbox.waiting.append(matcher.example.heading(self._held))
            self._held = deque()

    def catch_up(self) -> None:
        """Before the full path runs: give the outbox and the turn what they have not had. Raises LimitExceeded."""
        self._is_calm = False
        self.queue_held()
        if self._skimmed and self._matcher:
            self._feed(self._matcher.slot, "")

    def learn(self, delta: Entry, uses_fast_path: bool) -> None:
        """The outbox needs the shape even with no matcher, to tell which emptied deltas can be left out."""
        delta.pattern = self._shape = Shape.of(delta, self._shape)
        self._matcher = self._shape.matcher() if uses_fast_path else None

    def forget(self) -> None:
        self._shape = self._matcher = None

    def _take_text(self, event: bytes, text: str, slot: Slot) -> bytes:
        """For a delta that may have to wait, or that may free those before it."""
        channel, held, waiting = slot.channel, self._held, self._outbox.waiting
        end = self._feed(slot, text)
        out: list[bytes] = []
        if waiting:
            self._outbox.drain(out)
        held.append((event, end - len(text), end))
        while held and not waiting:
            oldest, _, its_end = held[0]
            if its_end > channel.cleared:
                break
            held.popleft()
            out.append(oldest)
        self._is_calm = not held and channel.is_calm
        return b"".join(out)

    def _feed(self, slot: Slot, text: str) -> int:
        """Give the turn the skimmed text and then this. Returns where it ends."""
        if self._skimmed:
            text = unescaped(self._skimmed) + text
            self._skimmed.clear()
        slot.channel.feed(text)
        slot.end = slot.channel.length
        if slot.end > self._max_text:
            self._codec.check_size(slot.channel)
        return slot.end
