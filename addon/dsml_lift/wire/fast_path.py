"""Takes the deltas that a shortcut can read past the full path, and keeps the two in step. It handles no fault."""

from dsml_lift.wire.entries import Entry, Span
from dsml_lift.wire.reader import Reader
from dsml_lift.wire.shortcut import Shape, Shortcut

# A longer chunk is left for the full path, which can be postponed.
SHORT_CHUNK = 2**13


class FastPath:
    def __init__(self, reader: Reader, max_event: int) -> None:
        self._reader, self._framer, self._outbox = reader, reader.framer, reader.outbox
        self._max_event = max_event
        self._max_chunk = min(max_event, SHORT_CHUNK)
        self._shape: Shape | None = None
        self._shortcut: Shortcut | None = None
        # The shortcut, while nothing is held or half seen: text with no alarm can go out before the turn has it.
        self._calm: Shortcut | None = None
        # A delta that ended a calm, with its text's place. Most often it ends in a `<`, and the next one frees it.
        self._doubtful: tuple[bytes, int, int] | None = None

    @property
    def skimmed_size(self) -> int:
        """Of the text that has gone out and that the turn has not had."""
        return len(self._shortcut.skimmed) if self._shortcut else 0

    def take(self, chunk: bytes) -> bytes | None:
        """What the client may have now, or None if the chunk was left in the framer or outbox for the full path."""
        # Most events end in these few lines, where every call that is saved shows in the proxy's CPU time.
        shortcut = self._shortcut
        if shortcut and chunk.startswith(shortcut.head) and chunk.endswith(shortcut.tail):
            middle = chunk[shortcut.middle]
            if self._calm and len(chunk) <= self._max_chunk and (calm := shortcut.match_calm(middle)):
                shortcut.skimmed += calm[1]
                return chunk
            text = shortcut.text_in(middle) if len(chunk) <= self._max_chunk and not self._framer.rest else ""
            if text and not shortcut.slot.channel.meets_tag(text):
                return self._take_delta(chunk, shortcut, text)
        self._framer.rest += chunk
        return None

    def pause(self) -> None:
        """Before the full path runs: give the outbox and the turn what they have not had."""
        if self._shortcut:
            self._queue_doubtful()
            self._shortcut.catch_up()

    def resume(self) -> None:
        self._calm = None if self._framer.rest else self._if_calm()

    def skim(self, unread: list[bytes], out: list[bytes]) -> bool:
        """Pass on the calm events at the end of `unread`. True if there were any."""
        calm = self._if_calm()
        return bool(calm and calm.skim(unread, out, self._max_event))

    def read(self, entry: Entry) -> bool:
        """Read a framed event, if it has the known shape."""
        shortcut = self._shortcut
        if not (shortcut and (text := shortcut.text_of(entry.raw))):
            return False
        entry.block, entry.pattern = shortcut.block, self._shape
        self._reader.carry(entry, shortcut.slot, shortcut.path, text)
        return True

    def learn(self, delta: Entry, takes_shortcuts: bool) -> None:
        """The outbox needs the shape even with no shortcut, to tell which emptied deltas can be left out."""
        delta.pattern = self._shape = Shape.of(delta, self._shape)
        self._shortcut = self._shape.shortcut() if takes_shortcuts else None

    def forget(self) -> None:
        self._shape = self._shortcut = self._calm = None

    def _if_calm(self) -> Shortcut | None:
        shortcut = self._shortcut
        return shortcut if shortcut and not self._outbox.waiting and shortcut.slot.channel.is_clear else None

    def _take_delta(self, event: bytes, shortcut: Shortcut, text: str) -> bytes | None:
        try:
            end = shortcut.feed(text)
        except Exception:
            self._framer.rest += event  # The reply releases what it finds there and in the outbox.
            self._queue_doubtful()
            raise
        channel = shortcut.slot.channel
        if self._calm or self._doubtful:
            if channel.cleared == end:
                doubtful, self._doubtful, self._calm = self._doubtful, None, shortcut
                return doubtful[0] + event if doubtful else event
            if self._calm and end - channel.cleared <= self._reader.max_held:
                self._doubtful, self._calm = (event, end - len(text), end), None
                return b""
        self._queue_doubtful()
        self._queue(event, end - len(text), end)
        self._reader.check_held(channel)
        return None if self._outbox.waiting[0].is_ready else b""

    def _queue_doubtful(self) -> None:
        if self._doubtful:
            self._queue(*self._doubtful)
            self._doubtful = None

    def _queue(self, event: bytes, start: int, end: int) -> None:
        shortcut = self._shortcut
        assert shortcut
        span = Span(shortcut.slot, start, end, shortcut.path, True)
        self._outbox.waiting.append(Entry(event, (span,), shortcut.block, False, self._shape))
