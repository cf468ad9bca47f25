"""Splits a finished text into prose and blocks of markup. It sees the whole text, so chunking can't matter."""

import re
from collections.abc import Iterator
from contextlib import suppress

from dsml_lift.markup.audit import objections
from dsml_lift.markup.block import BlockReader
from dsml_lift.markup.dialects.reader import DialectReader, ends_again
from dsml_lift.markup.lexer import Lexer, Token
from dsml_lift.markup.pieces import Block, Evidence, Piece, RawCall, Unread
from dsml_lift.markup.scanner import SENTENCE_AFTER, Scanner
from dsml_lift.markup.signs import Sign, Signs
from dsml_lift.markup.spelling import MARKED, Role
from dsml_lift.recoveries import Reason
from dsml_lift.settings import LimitExceeded

_WORDS_BEFORE = re.compile(r"(?:[^\s.!?。！…] |[^\x00-\x7f。！…])<\Z")


def parse(reader: BlockReader, scanner: Scanner, position: int, cut_off: bool) -> list[Block]:
    text, blocks = reader.lexer.text, []
    prose_start = 0
    while (found := scanner.seek(text, position, final=True))[1]:
        first = reader.lexer.at(found[0]) or Token(found[0], found[0] + 1, Role.DEBRIS)
        block = _in_dialect(reader, scanner, first) or reader.read(first, prose_start)
        position = prose_start = block[-1].end
        if _is_in_sentence(text, first.start, position, cut_off):
            block = [reader.unread(first, position, Reason.MENTIONED, "markup stands in a sentence")]
        if scanner.in_value:
            block = [_refused(piece, "the call may be part of a value that began before it") for piece in block]
        blocks.append(block)
        # What a call holds is no Markdown, but the line that it ends on is no longer blank.
        scanner.skip("<>.")
    calls = [piece for block in blocks for piece in block if isinstance(piece, RawCall)]
    marked = [call for call in calls if call.dialect == "dsml"]
    reasons = {id(call): why for call, why in objections(text, marked, scanner.evidence)}
    for dialect in scanner.evidence.dialects:
        own = [call for call in calls if call.dialect == dialect.name]
        gaps = zip(own, [*(call.start for call in own[1:]), len(text)], strict=False)
        last = max((call.end for call, end in gaps if ends_again(dialect, text[call.end : end])), default=0)
        reasons |= {id(call): "a later closer may be the true end of a value" for call in own if call.end <= last}
    return [[_refused(piece, reasons.get(id(piece))) for piece in block] for block in blocks]


def _in_dialect(reader: BlockReader, scanner: Scanner, first: Token) -> Block:
    """Nothing if the block is DSML, as is one that opens in another model's form and goes on with the marker."""
    if not scanner.dialect:
        return []
    text = reader.lexer.text
    other = DialectReader(scanner.dialect, text, scanner.evidence)
    block = other.read(first.start)
    is_refused = first.is_tag and not any(isinstance(piece, RawCall) for piece in block)
    if is_refused and scanner.evidence.trusts_unmarked and MARKED.search(text, first.end, block[-1].end):
        return []
    reader.ends_inside |= other.ends_inside
    return block


def _is_in_sentence(text: str, start: int, end: int, cut_off: bool) -> bool:
    """Whether a sentence goes on at both ends of a block."""
    may_go_on = cut_off and text.find("\n", start) < 0
    goes_on = may_go_on or SENTENCE_AFTER.match(text, end) or not text[end : end + 1].isascii()
    return bool(goes_on and _WORDS_BEFORE.search(text, max(0, start - 2), start + 1))


def _refused(piece: Piece, why: str | None) -> Piece:
    if why and isinstance(piece, RawCall):
        return Unread(piece.start, piece.end, Reason.AMBIGUOUS, why, piece.place, piece.dialect)
    return piece


def calls_anywhere(text: str, evidence: Evidence, max_nesting: int, most_openers: int) -> Iterator[RawCall]:
    """Every call in a text, even if it is quoted or stands inside another, that holds at most so many openers."""
    signs = Signs(Lexer(text), evidence)
    tags = signs.lexer.tags(with_plain=True)
    starts = [tag.start for tag in tags if signs.of(tag) in (Sign.CALL, Sign.WRAP, Sign.NAME)]
    for stretch in _stretches(text, starts, most_openers):
        reader = BlockReader(stretch, evidence, False, max_nesting)
        with suppress(LimitExceeded):
            pieces = reader.pieces_at(reader.lexer.after(Token(0, 0, Role.TEXT)))
            yield from (piece for piece in pieces if isinstance(piece, RawCall))
    for dialect in evidence.dialects:
        for stretch in _stretches(text, [opener.start() for opener in dialect.opens.finditer(text)], most_openers):
            opener = dialect.opens.match(stretch)
            if opener and isinstance(piece := DialectReader(dialect, stretch, evidence).piece_at(opener), RawCall):
                yield piece


def _stretches(text: str, starts: list[int], most_openers: int) -> Iterator[str]:
    """Each call is read from a stretch of its own, so that those which never end cost no more than those that do."""
    ends = [*starts[most_openers + 1 :], *[len(text)] * (most_openers + 1)]
    return (text[start:end] for start, end in zip(starts, ends, strict=False))
