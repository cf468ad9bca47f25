"""Reads a finished text in whichever form its calls have: DSML first, then the dialect that its markup shows."""

from dataclasses import replace

from dsml_lift.common.report_names import Reason
from dsml_lift.markup.dialects import DIALECTS, JSON, Dialect, known_for, shown_first, turned_on
from dsml_lift.markup.pieces import Piece, RawCall, Reading, TurnFacts, Unread
from dsml_lift.markup.tags import tags_for
from dsml_lift.markup.whole_text.named_objects import calls_at_end
from dsml_lift.markup.whole_text.reader import read_tags
from dsml_lift.request.request import Request

_PLAIN_TURN = TurnFacts()


def read(text: str, request: Request, turn: TurnFacts = _PLAIN_TURN) -> Reading:
    if request.is_closed_vendors:
        return read_tags(text, request, turn, ())
    allowed = turned_on(request)
    reading = _read_in(allowed, text, request, turn)
    if len(allowed) == len(DIALECTS) or _calls_of(reading):
        return reading
    for call in _calls_of(_read_in(tuple(DIALECTS.values()), text, request, replace(turn, sent=0)))[:1]:
        left = Unread(0, 0, Reason.DIALECT_OFF, f"the dialect is {call.dialect}", call.place, call.dialect)
        return Reading(passed_over=[left])
    return reading


def dialects_of(text: str, request: Request, allowed: tuple[Dialect, ...]) -> tuple[Dialect, ...]:
    """Those in which the text may be written. A model's name helps only where damage has taken every sign."""
    likely = shown_first(text) | known_for(request.model_names)
    return tuple(each for each in allowed if each in likely)


def _read_in(allowed: tuple[Dialect, ...], text: str, request: Request, turn: TurnFacts) -> Reading:
    reading = _read_tagged(text, request, turn, dialects_of(text, request, allowed))
    if JSON not in allowed or turn.cut_off or turn.beside_native or _calls_of(reading):
        return reading
    pieces = calls_at_end(text, request, turn.ignores_quotes)
    if not pieces or not _explains_all(pieces, reading):
        return reading
    if pieces[0].start < turn.sent:  # Text that has gone out stays, whole.
        for piece in pieces:
            piece.start = piece.end = len(text)
    earlier = [block for block in reading.blocks if block[-1].end <= pieces[0].start]
    return Reading([*earlier, pieces])


def _read_tagged(text: str, request: Request, turn: TurnFacts, dialects: tuple[Dialect, ...]) -> Reading:
    other = read_tags(text, request, turn, dialects)
    if not dialects or (known_for(request.model_names) and not request.is_deepseek):
        return other
    marked = next(tags_for(()).all(text), None)
    if not (marked or request.is_deepseek):
        return other
    own = read_tags(text, request, turn, ())
    if not own.meant or _start_of(own) > _start_of(other):
        return other
    is_read = request.is_deepseek and all(isinstance(piece, RawCall) for piece in own.meant)
    starts_with_marker = marked is not None and marked.start <= _start_of(own)
    return own if is_read or starts_with_marker or not other.meant else other


def _calls_of(reading: Reading) -> list[RawCall]:
    return [piece for piece in reading.pieces if isinstance(piece, RawCall)]


def _start_of(reading: Reading) -> float:
    """Of the first block that was meant as a call."""
    meant = set(map(id, reading.meant))
    return next((block[0].start for block in reading.blocks if meant & set(map(id, block))), float("inf"))


def _explains_all(pieces: list[Piece], reading: Reading) -> bool:
    """Whether all that the tags could not be read as stands within these calls."""
    if reading.turn_end is not None and reading.turn_end < pieces[0].start:
        return False
    calls = [(piece.name, tuple(piece.arguments)) for piece in pieces if isinstance(piece, RawCall)]
    if reading.meant and len(set(calls)) < len(calls):  # The damage may be a run of tokens that came twice.
        return False
    return all(piece.start >= pieces[0].start for piece in reading.meant)
