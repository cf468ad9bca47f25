"""Lets prose through as it arrives, and holds everything from the first unquoted tag on."""

from itertools import chain

from dsml_lift.markup.channel import Channel
from dsml_lift.markup.parser import parse
from dsml_lift.markup.pieces import Block, Evidence
from dsml_lift.markup.scanner import Scanner, undecided_from
from dsml_lift.markup.tags import HEAD, may_hold_call

# What stands before the first tag shows whether it is part of a sentence.
_CONTEXT = 16


class Gate(Channel):
    alarms = "<"

    def __init__(self, evidence: Evidence, max_nesting: int) -> None:
        super().__init__()
        self.scanner = Scanner(evidence)
        self._max_nesting = max_nesting
        self._holding = False
        self._watching = True
        # What may be the start of a tag.
        self._pending = ""
        # Quoting matters only at a tag, so the scanner catches up from here when one comes.
        self._scanned = 0

    def feed(self, text: str) -> None:
        self.length += self._buffer.write(text)
        if self._holding:
            return
        if (self._pending or "<" in text) and self._watching:
            self._scan(self._pending + text, final=False)
        else:
            self.cleared = self.length

    def take(self, cut_off: bool) -> tuple[str, list[Block]]:
        """Parse the held text, which ends at `length`, and clear it. The caller may then replace it."""
        if self._pending:
            self._scan(self._pending, final=True)
        if not self._holding:
            return "", []
        held = self.read(self.cleared)
        before = self.read(max(0, self.cleared - _CONTEXT), self.cleared).replace("<", "x")
        blocks, ends_in_value = parse(before + held, len(before), self.scanner, cut_off, self._max_nesting)
        for piece in chain.from_iterable(blocks):
            piece.start -= len(before)
            piece.end -= len(before)
        self._holding = False
        self._scanned = self.cleared = self.length
        # Text that comes later may be the rest of that value.
        self._watching = not ends_in_value
        return held, blocks

    def open(self) -> None:
        """Hold nothing from now on."""
        self._holding = self._watching = False
        self._pending = ""
        self.cleared = self.length

    def _scan(self, text: str, final: bool) -> None:
        if HEAD.search(text):
            self.scanner.skip(self.read(self._scanned, self.cleared))
            stop, self._holding = self.scanner.seek(text, 0, final)
            self._scanned = self.cleared + stop
        else:
            stop = len(text) if final else undecided_from(text)
        self.cleared += stop
        self._pending = "" if self._holding else text[stop:]


def parse_whole(text: str, evidence: Evidence, max_nesting: int) -> list[Block]:
    """The unquoted markup in a finished text."""
    return parse(text, 0, Scanner(evidence), False, max_nesting)[0] if may_hold_call(text) else []
