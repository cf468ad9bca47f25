"""Takes the deltas that a matcher can read past the full path, and keeps the two in step. It handles no fault."""

from dsml_lift.wire.codec import Codec
from dsml_lift.wire.delta_matcher import DeltaMatcher, Shape
from dsml_lift.wire.entries import Entry, Span

# After so many bytes of text, the turn gets them and the limit on prose is checked.
_MOST_SKIMMED = 2**18


class FastPath:
    def __init__(self, codec: Codec, max_event: int) -> None:
        self._codec, self._framer, self._outbox = codec, codec.framer, codec.outbox
        self._max_event = max_event
        self._max_text = int(min(codec.request.settings.max_prose, codec.request.settings.max_held))
        self._shape: Shape | None = None
        self._matcher: DeltaMatcher | None = None
        # The matcher, while nothing is held or half seen: text with no alarm can go out before the turn has it.
        self._calm: DeltaMatcher | None = None
        # The only delta that waits, with its text's place. The next one nearly always frees it, as in a live call.
        self._kept: tuple[bytes, int, int] | None = None

    def take(self, chunk: bytes) -> bytes | None:
        """What the client may have now, or None if the chunk was left in the framer for the full path."""
        # Most events end in these few lines, where every call that is saved shows in the proxy's CPU time.
        matcher = self._matcher
        size = len(chunk)
        if matcher and size <= self._max_event and chunk.startswith(matcher.head) and chunk.endswith(matcher.tail):
            middle = chunk[matcher.middle]
            calm = self._calm and matcher.match_calm(middle)
            if calm and len(matcher.skimmed) < _MOST_SKIMMED:
                matcher.skimmed += calm[1]
                return chunk
            if not self._framer.rest:
                return self._take_delta(chunk, middle, matcher)
        self._framer.rest += chunk
        return None

    def pause(self) -> None:
        """Before the full path runs: give the outbox and the turn what they have not had."""
        if self._matcher:
            self._queue_kept(self._matcher)
            self._matcher.catch_up()

    def check_size(self) -> None:
        """Raises LimitExceeded. The codec sees only the text that takes the full path."""
        if self._matcher:
            self._codec.check_size(self._matcher.slot.channel)

    def resume(self) -> None:
        self._calm = None if self._framer.rest else self._if_calm()

    def skim(self, unread: list[bytes], out: list[bytes]) -> bool:
        """Pass on the calm events at the end of `unread`. True if there were any."""
        calm = self._if_calm()
        if not (calm and calm.skim(unread, out, self._max_event)):
            return False
        self.check_size()
        return True

    def read(self, entry: Entry) -> bool:
        """Read a framed event, if it has the known shape."""
        matcher = self._matcher
        if not (matcher and (text := matcher.text_of(entry.raw))):
            return False
        entry.block, entry.pattern = matcher.block, self._shape
        self._codec.carry(entry, matcher.slot, matcher.path, text)
        return True

    def learn(self, delta: Entry, uses_fast_path: bool) -> None:
        """The outbox needs the shape even with no matcher, to tell which emptied deltas can be left out."""
        delta.pattern = self._shape = Shape.of(delta, self._shape)
        self._matcher = self._shape.matcher() if uses_fast_path else None

    def forget(self) -> None:
        self._shape = self._matcher = self._calm = None

    def _if_calm(self) -> DeltaMatcher | None:
        matcher = self._matcher
        if not matcher or self._outbox.waiting:
            return None
        return matcher if matcher.slot.channel.is_calm else None

    def _take_delta(self, event: bytes, middle: bytes, matcher: DeltaMatcher) -> bytes | None:
        """For a delta that may have to wait, or that may free those before it."""
        self._framer.rest += event  # From there it goes out after a fault.
        text = matcher.text_in(middle)
        if not text:
            return None
        end = matcher.feed(text)
        self._framer.rest.clear()
        start, channel = end - len(text), matcher.slot.channel
        if end <= self._max_text and not self._outbox.waiting:
            freed = self._kept[0] if self._kept else b""
            if channel.cleared == end:
                self._kept, self._calm = None, self._if_calm()
                return freed + event
            if channel.cleared == start:
                self._kept, self._calm = (event, start, end), None
                return freed
        self._queue_kept(matcher)
        self._queue(matcher, event, start, end)
        self._codec.check_size(channel)
        out: list[bytes] = []
        self._outbox.drain(out)
        self._calm = self._if_calm()
        if len(self._outbox.waiting) == 1:
            self._kept = self._outbox.waiting.pop().raw, start, end
        return b"".join(out)

    def _queue_kept(self, matcher: DeltaMatcher) -> None:
        if self._kept:
            self._queue(matcher, *self._kept)
            self._kept = None

    def _queue(self, matcher: DeltaMatcher, event: bytes, start: int, end: int) -> None:
        span = Span(matcher.slot, start, end, matcher.path, True)
        self._outbox.waiting.append(Entry(event, (span,), matcher.block, False, self._shape))
