"""What the reader is told about the turn, and what it returns.

It returns *pieces* of the text: calls, markup that stays unread, and spare tags. A *raw* call is as the model wrote
it, before `resolve/` fits it to a tool.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeGuard

from dsml_lift.common.report_names import Reason, Recovery
from dsml_lift.markup.dialects import Dialect
from dsml_lift.resolve.calls import RawArgument


@dataclass(frozen=True)
class TurnFacts:
    """How the text came to be."""

    cut_off: bool = False
    # The turn also has a call that the server parsed.
    beside_native: bool = False
    # So much of the text has gone out, and can't become a call.
    sent: int = 0
    ignores_quotes: bool = False


class Place(NamedTuple):
    """A tag in its line, to show to people."""

    line: str
    start: int
    end: int


NOWHERE = Place("", 0, 0)
_SHOWN = 60


def place_of(text: str, start: int, end: int) -> Place:
    before = text[max(0, start - _SHOWN) : start].rpartition("\n")[2]
    tag = text[start : min(end, start + 4 * _SHOWN)] or text[start : start + _SHOWN]
    tag, line_break, _ = tag.partition("\n")
    after = "" if line_break else text[start + len(tag) : start + len(tag) + _SHOWN].partition("\n")[0]
    return Place(before + tag + after, len(before), len(before + tag))


@dataclass(slots=True)
class RawCall:
    start: int
    end: int
    name: str
    arguments: list[RawArgument]
    markup: str = ""
    place: Place = NOWHERE
    dialect: str = "dsml"
    is_official: bool = False
    # The first tag that needed each repair.
    repaired: dict[Recovery, Place] = field(default_factory=dict)


@dataclass(slots=True)
class Unread:
    """Markup that is no call, and stays text."""

    start: int
    end: int
    reason: Reason
    detail: str
    place: Place = NOWHERE
    dialect: str = "dsml"
    # It ends in a value that never closed, so the text after it may be more of that value.
    may_run_on: bool = False


@dataclass(slots=True)
class SpareTag:
    """A tag that holds nothing: a wrapper, a spare closer or an end token."""

    start: int
    end: int
    opens: bool
    is_end_token: bool = False


Piece = RawCall | Unread | SpareTag
# Pieces with only white space between them. Whatever no block covers is prose.
MarkupBlock = list[Piece]


@dataclass
class Reading:
    """All that the reader found in one text."""

    blocks: list[MarkupBlock] = field(default_factory=list)
    # Markup outside the blocks, which stays in the text whatever happens.
    passed_over: list[Unread] = field(default_factory=list)
    # Where the model's own turn ends, if it went on past that.
    turn_end: int | None = None
    # Those whose tags were read besides DSML's.
    dialects: tuple[Dialect, ...] = ()

    @property
    def pieces(self) -> list[Piece]:
        return [piece for block in self.blocks for piece in block]

    @property
    def meant(self) -> list[RawCall | Unread]:
        """All that was meant as a call."""
        return [piece for piece in [*self.pieces, *self.passed_over] if is_meant(piece)]


def is_meant(piece: Piece) -> TypeGuard[RawCall | Unread]:
    return isinstance(piece, RawCall) or (isinstance(piece, Unread) and piece.reason.meant_as_call)


def without(text: str, pieces: list[Piece]) -> str:
    """The text less the pieces, and less the white space that follows them up to the next piece or the end."""
    if not pieces:
        return text
    starts = [piece.start for piece in pieces[1:]] + [len(text)]
    gaps = (text[piece.end : start] for piece, start in zip(pieces, starts, strict=True))
    return text[: pieces[0].start] + "".join(gap for gap in gaps if gap.strip())
