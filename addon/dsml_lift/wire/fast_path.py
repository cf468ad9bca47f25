"""Takes a delta of a known shape past the full path, which would parse its JSON. It handles no fault.

Text is *calm* if it has no character that may start a call. While nothing is held, such a delta goes out at once, and
the turn gets its text later.
"""

from dsml_lift.wire.codec import Codec
from dsml_lift.wire.delta_matcher import DeltaMatcher, Shape, unescaped
from dsml_lift.wire.entries import Entry, Slot, Span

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
        # The newest delta that waits, with its text's place. The next one nearly always frees it, as in a live call.
        self._newest: tuple[bytes, int, int] | None = None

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
        return self._take_text(event, text, matcher) if text else None

    def catch_up(self) -> None:
        """Before anything else looks at the outbox or the turn: give them what they have not had."""
        self._is_calm = False
        if self._matcher:
            self._queue_newest(self._matcher)
            if self._skimmed:
                self._feed(self._matcher.slot, "")

    def check_size(self) -> None:
        """Raises LimitExceeded. The codec sees only the text that takes the full path."""
        if self._matcher:
            self._codec.check_size(self._matcher.slot.channel)

    def learn(self, delta: Entry, uses_fast_path: bool) -> None:
        """The outbox needs the shape even with no matcher, to tell which emptied deltas can be left out."""
        delta.pattern = self._shape = Shape.of(delta, self._shape)
        self._matcher = self._shape.matcher() if uses_fast_path else None

    def forget(self) -> None:
        self._shape = self._matcher = None

    def _take_text(self, event: bytes, text: str, matcher: DeltaMatcher) -> bytes:
        """For a delta that may have to wait, or that may free those before it."""
        channel = matcher.slot.channel
        end = self._feed(matcher.slot, text)
        if end > self._max_text:
            self._codec.check_size(channel)
        freed = self._freed(matcher)
        if channel.cleared < end or self._outbox.waiting:
            self._newest, self._is_calm = (event, end - len(text), end), False
            return freed
        self._is_calm = channel.is_calm
        return freed + event

    def _feed(self, slot: Slot, text: str) -> int:
        """Give the turn the skimmed text and then this. Returns where it ends."""
        if self._skimmed:
            text = unescaped(self._skimmed) + text
            self._skimmed.clear()
        slot.channel.feed(text)
        slot.end = slot.channel.length
        return slot.end

    def _freed(self, matcher: DeltaMatcher) -> bytes:
        """The earlier events that need wait no longer."""
        if not self._outbox.waiting:
            event, _, end = self._newest or (b"", 0, 0)
            if end <= matcher.slot.channel.cleared:
                self._newest = None
                return event
        self._queue_newest(matcher)
        out: list[bytes] = []
        self._outbox.drain(out)
        return b"".join(out)

    def _queue_newest(self, matcher: DeltaMatcher) -> None:
        if self._newest:
            event, start, end = self._newest
            span = Span(matcher.slot, start, end, matcher.path)
            self._outbox.waiting.append(Entry(event, (span,), matcher.block, pattern=self._shape))
            self._newest = None
