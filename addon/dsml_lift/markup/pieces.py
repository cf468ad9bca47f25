"""What the parser returns, and what it may ask about the request."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

from dsml_lift.jsontext import Json, write_value
from dsml_lift.recoveries import Reason, Recovery


class Evidence(Protocol):
    """The request's tools, as far as they help to tell structure from data."""

    @property
    def trusts_unmarked(self) -> bool:
        """Whether markup with no marker at all may count for this model."""

    def offers(self, name: str) -> bool: ...

    def declares(self, tool: str | None, key: str) -> bool | None:
        """Whether the tool (any tool, for None) takes this key. None when there is no schema to ask."""


class Encoding(Enum):
    TEXT = auto()
    JSON = auto()
    UNSTATED = auto()


@dataclass(frozen=True, slots=True)
class RawArgument:
    key: str | None
    text: str
    encoding: Encoding = Encoding.UNSTATED


def raw_arguments(members: Json) -> list[RawArgument]:
    return [
        RawArgument(key, value, Encoding.TEXT)
        if isinstance(value, str)
        else RawArgument(key, write_value(value), Encoding.JSON)
        for key, value in members.items()
    ]


@dataclass(slots=True)
class RawCall:
    start: int
    end: int
    name: str
    arguments: list[RawArgument]
    recoveries: set[Recovery] = field(default_factory=set)
    markup: str = ""


@dataclass(slots=True)
class Unread:
    """Markup that is no call, and stays text."""

    start: int
    end: int
    reason: Reason
    detail: str


@dataclass(slots=True)
class Framing:
    """A tag that holds nothing: a wrapper, a spare closer or an end token."""

    start: int
    end: int
    opens: bool


Piece = RawCall | Unread | Framing
# Pieces with only white space between them. Whatever no block covers is prose.
Block = list[Piece]


def without(text: str, pieces: list[Piece]) -> str:
    """The text less the pieces, and less the white space that follows them up to the next piece or the end."""
    if not pieces:
        return text
    starts = [piece.start for piece in pieces[1:]] + [len(text)]
    gaps = (text[piece.end : start] for piece, start in zip(pieces, starts, strict=True))
    return text[: pieces[0].start] + "".join(gap for gap in gaps if gap.strip())
