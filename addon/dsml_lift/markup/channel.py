"""A text that arrives in pieces and goes out in the same pieces, unless a stretch of it is replaced."""

from bisect import bisect_right
from io import StringIO
from typing import NamedTuple


class Edit(NamedTuple):
    start: int
    end: int
    text: str


class Channel:
    """On its own it holds nothing back. Subclasses keep `cleared` behind `length` while they are unsure."""

    # While all is clear, only text with one of these characters can make it hold anything back.
    alarms = ""

    def __init__(self) -> None:
        self.length = 0
        # Everything before this offset may be sent.
        self.cleared = 0
        self.edits: list[Edit] = []
        self._buffer = StringIO()

    def feed(self, text: str) -> None:
        self.cleared = self.length = self.length + self._buffer.write(text)

    @property
    def is_clear(self) -> bool:
        return self.cleared == self.length

    def read(self, start: int = 0, end: int | None = None) -> str:
        """A stretch as it arrived."""
        self._buffer.seek(start)
        text = self._buffer.read(None if end is None else end - start)
        self._buffer.seek(self.length)
        return text

    def replace_from(self, start: int, text: str) -> None:
        if text != self.read(start):
            self.edits.append(Edit(start, self.length, text))

    def is_edited(self, start: int, end: int) -> bool:
        return bool(self.edits) and bool(self._edits_in(start, end))

    def final(self, start: int = 0, end: int | None = None) -> str:
        """A stretch as it goes out. A replacement goes whole to the stretch in which it starts."""
        end = self.length if end is None else end
        parts: list[str] = []
        position = start
        for edit in self._edits_in(start, end):
            if edit.start >= start:
                parts += self.read(position, edit.start), edit.text
            position = min(edit.end, end)
        return "".join(parts) + self.read(position, end)

    def _edits_in(self, start: int, end: int) -> list[Edit]:
        if not self.length:
            return self.edits
        first = bisect_right(self.edits, start, key=lambda edit: edit.end)
        return self.edits[first : bisect_right(self.edits, end - 1, key=lambda edit: edit.start)]
