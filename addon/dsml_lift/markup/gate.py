"""Lets prose through as it arrives, and holds everything from the first tag that may open a block."""

from itertools import chain

from dsml_lift.markup.block import CONTEXT, BlockReader
from dsml_lift.markup.channel import Channel
from dsml_lift.markup.lexer import Lexer
from dsml_lift.markup.parser import parse
from dsml_lift.markup.pieces import Block, Evidence, Unread, place_of
from dsml_lift.markup.scanner import Scanner
from dsml_lift.markup.spelling import ALARMS, Role
from dsml_lift.recoveries import Reason


class Gate(Channel):
    alarms = ALARMS

    def __init__(self, evidence: Evidence, max_nesting: int) -> None:
        super().__init__()
        self._scanner = Scanner(evidence)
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
        if (self._pending or ALARMS[0] in text or ALARMS[1] in text) and self._watching:
            self._scan(self._pending + text, final=False)
        else:
            self.cleared = self.length

    def take(self, cut_off: bool, beside_native: bool = False) -> tuple[str, list[Block]]:
        """Parse the held text, which ends at `length`, once the turn is over."""
        if self._pending:
            self._scan(self._pending, final=True)
        if not self._holding:
            return "", []
        held, before = self.read(self.cleared), self.read(max(0, self.cleared - CONTEXT), self.cleared)
        reader = BlockReader(before + held, self._scanner.evidence, cut_off, self._max_nesting)
        reader.may_guess_name = not beside_native
        blocks = parse(reader, self._scanner, len(before), cut_off)
        for piece in chain.from_iterable(blocks):
            piece.start -= len(before)
            piece.end -= len(before)
        self._scanned = self.length
        return held, blocks

    def passed_over(self, cut_off: bool) -> list[Unread]:
        """Why markup that was never held is no call. Ask once the text is complete."""
        scanner, quoting = self._scanner, self._scanner.quoting
        found = [Unread(0, 0, Reason.MENTIONED, "a tag stands in a sentence")] * bool(scanner.mentions)
        if quoting.quoted_tags or scanner.strays:
            scanner.catch_up(self.read(self._scanned))
            self._scanned = self.length
        # Dialects share tags, and the one that could read a tool's name knows best.
        verdicts = [left for strays in scanner.strays for left in strays.verdict(cut_off)]
        found += sorted(verdicts, key=lambda left: left.reason is not Reason.UNOFFERED)[:1]
        if not quoting.quoted_tags:
            return found
        end = self.read(max(0, self.length - CONTEXT)).rstrip()
        last = max(Lexer(end).tags(), key=lambda tag: tag.end, default=None)
        ends_in_closer = last and last.end == len(end) and last.slash and last.role is not Role.PARAMETER
        if not cut_off and (quoting.has_doubt or (quoting.is_open and ends_in_closer and quoting.quoted_tags > 1)):
            place = place_of(end, *((last.start, last.end) if last else (0, 0)))
            return [*found, Unread(0, 0, Reason.QUOTE_NOT_CLOSED, "a call stands in a quote that is not closed", place)]
        return [*found, Unread(0, 0, Reason.QUOTED, "markup stands in code or a quotation")]

    def open(self) -> None:
        """Hold nothing from now on."""
        self._holding = self._watching = False
        self._pending = ""
        self.cleared = self.length

    def _scan(self, text: str, final: bool) -> None:
        if self._scanner.head.search(text):
            self._scanner.skip(self.read(self._scanned, self.cleared))
            stop, self._holding = self._scanner.seek(text, 0, final)
            self._scanned = self.cleared + stop
        else:
            stop = len(text) if final else self._scanner.undecided_from(text)
        self.cleared += stop
        self._pending = "" if self._holding else text[stop:]


def parse_whole(text: str, evidence: Evidence, max_nesting: int) -> list[Block]:
    """The unquoted markup in a finished text."""
    return parse(BlockReader(text, evidence, False, max_nesting), Scanner(evidence), 0, False)
