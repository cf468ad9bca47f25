"""A text that arrives in pieces and goes out in the same pieces, unless its end is replaced."""

from io import StringIO


class Channel:
    """On its own it holds nothing back. Subclasses keep `cleared` behind `length` while they are unsure."""

    # While all is clear, only text with one of these characters can make it hold anything back.
    alarms = ""

    def __init__(self) -> None:
        # Everything before this offset may be sent.
        self.cleared = 0
        # What goes out in place of all that was held, if that differs.
        self.replacement: str | None = None
        # The client has had an event of it.
        self.is_seen = False
        self._buffer = StringIO()

    def feed(self, text: str) -> None:
        self._buffer.write(text)
        self.cleared = self._buffer.tell()

    @property
    def length(self) -> int:
        return self._buffer.tell()

    @property
    def is_clear(self) -> bool:
        return self.cleared == self.length

    @property
    def is_calm(self) -> bool:
        """Whether text with no alarm may go out before the channel has it."""
        return self.cleared == self.length

    def read(self, start: int = 0, end: int | None = None) -> str:
        """A stretch as it arrived."""
        length = self.length
        self._buffer.seek(start)
        text = self._buffer.read(None if end is None else end - start)
        self._buffer.seek(length)
        return text

    def replace_held(self, whole: str) -> None:
        """Make this the whole text. It must start with what was cleared."""
        if whole[self.cleared :] != self.read(self.cleared):
            self.replacement = whole[self.cleared :]

    def is_edited(self, start: int, end: int) -> bool:
        return self.replacement is not None and end > max(start, self.cleared)

    def final(self, start: int, end: int) -> str:
        """A stretch as it goes out. The replacement goes whole to the stretch in which it starts."""
        if self.replacement is None or end <= self.cleared:
            return self.read(start, end)
        if start > self.cleared or start == end:
            return ""
        return self.read(start, self.cleared) + self.replacement
