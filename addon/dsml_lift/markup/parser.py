"""Splits a finished text into prose and blocks of markup. It sees the whole text, so chunking can't matter."""

import re
from collections.abc import Iterator
from contextlib import suppress

from dsml_lift.markup.invoke import InvokeReader, Source
from dsml_lift.markup.layout import Layout
from dsml_lift.markup.pieces import Block, Evidence, Framing, Piece, RawCall, Unread
from dsml_lift.markup.scanner import Scanner
from dsml_lift.markup.tags import OFFICIAL_WRAPPERS, PARTIAL_HEAD, Role, Tag, skip_space, starts_line
from dsml_lift.markup.values import Unclosed
from dsml_lift.recoveries import NotACall, Reason, Recovery
from dsml_lift.settings import LimitExceeded

_SENTENCE_AFTER = re.compile(r"[ \t]++[^\s{]|[,;:)，。、]|\.(?!\S)")
_FULL_STOP = re.compile(r"[.!?。！] ?\Z")
_SENTENCE_BEFORE = re.compile(r"[^\s.!?。…] \Z")


def parse(text: str, position: int, scanner: Scanner, cut_off: bool, max_nesting: int) -> tuple[list[Block], bool]:
    """The blocks in a text from a position on, and whether it ends inside a value."""
    source = Source(Layout(text), scanner.evidence, cut_off, max_nesting)
    blocks: list[Block] = []
    # Openers that are not closed yet: dropped with their block, or left as text.
    unclosed: dict[str, bool] = {}
    while True:
        start, opens = scanner.seek(text, position, final=True)
        if not opens:
            return blocks, False
        if not (tag := source.layout.at.get(start)):  # It lies inside another tag's attribute.
            scanner.skip("<")
            position = start + 1
            continue
        reader = BlockReader(source, unclosed)
        blocks.append(block := reader.read(tag))
        if scanner.in_foreign_value:
            block[:] = map(_as_data, block)
        position = block[-1].end
        if reader.ends_in_value:
            return blocks, True
        # What a call holds is no Markdown, but the line that it ends on is no longer blank.
        scanner.skip("<>")


def _as_data(piece: Piece) -> Piece:
    if not isinstance(piece, RawCall):
        return piece
    return Unread(piece.start, piece.end, Reason.AMBIGUOUS, "the call may be part of a value in XML with no marker")


def calls_anywhere(text: str, evidence: Evidence, max_nesting: int) -> Iterator[RawCall]:
    """Every call that can be read in a text, even if it is quoted or stands inside another."""
    source = Source(Layout(text), evidence, False, max_nesting)
    for tag in filter(source.opens_call, source.layout.tags):
        with suppress(NotACall, LimitExceeded):
            yield InvokeReader(source, tag).read()


class BlockReader:
    def __init__(self, source: Source, unclosed: dict[str, bool]) -> None:
        self.ends_in_value = False
        self._source = source
        self._layout = source.layout
        self._text = source.layout.text
        self._unclosed = unclosed
        self._pieces: Block = []
        self._framing: list[Tag] = []
        self._marked = False
        self._in_unknown = False

    def read(self, first: Tag) -> Block:
        tag: Tag | None = first
        while tag and not self._is_next_block(tag) and (piece := self._read_piece(tag)):
            self._pieces.append(piece)
            if isinstance(piece, Framing):
                self._framing.append(tag)
            tag = self._layout.after(piece.end)
        if len(self._framing) == len(self._pieces):
            return self._stray_or_mention()
        rest = skip_space(self._text, self._pieces[-1].end)
        if self._source.cut_off and PARTIAL_HEAD.match(self._text, rest):
            self._pieces.append(Framing(rest, len(self._text), opens=False))
        damage = self._framing_damage()
        for piece in self._pieces:
            if isinstance(piece, RawCall):
                piece.recoveries |= damage
        return self._pieces

    def _is_next_block(self, tag: Tag) -> bool:
        """An opener after the block's end goes back to the scanner, because it may be quoted."""
        if tag.closing or not self._pieces or not isinstance(self._pieces[-1], Framing):
            return False
        last = self._framing[-1]
        return last.closing and (last.role is Role.WRAPPER or len(self._framing) == len(self._pieces)) and tag.marked

    def _read_piece(self, tag: Tag) -> Piece | None:
        self._marked |= tag.marked
        last = self._pieces[-1] if self._pieces else None
        if tag.closing:
            return self._read_closer(tag, last)
        if not tag.structural and not self._is_wrapped():
            return None
        if self._is_mentioned(tag):
            return Unread(tag.start, tag.end, Reason.MENTIONED, "a tag stands in a sentence")
        follows_damage = isinstance(last, Unread) and tag.role is Role.PARAMETER
        if self._source.opens_call(tag) and not follows_damage and not self._holds_nothing(tag):
            return self._read_call(tag)
        holds_text = not tag.neighbour and not self._layout.ends_text(tag)
        if "name" in tag.attributes or (holds_text and (self._in_unknown or tag.role is Role.PARAMETER)):
            return self._read_orphan(tag)
        if not tag.structural and holds_text:
            return None
        stays = holds_text and not (tag.role is Role.WRAPPER and tag.whole)
        self._unclosed[tag.name] = not stays
        self._in_unknown = tag.role is Role.OTHER
        if stays:
            return Unread(tag.start, tag.end, Reason.MALFORMED, f"the tag {tag.name!r} opens no call")
        return Framing(tag.start, tag.end, opens=True)

    def _read_closer(self, tag: Tag, last: Piece | None) -> Piece | None:
        dropped = self._unclosed.pop(tag.name, None)
        if not tag.structural and dropped is None:
            return None
        if isinstance(last, Unread) and tag.role not in (Role.WRAPPER, Role.END):
            return Unread(tag.start, tag.end, last.reason, last.detail)
        if dropped is False or (tag.broken and last is None):
            return Unread(tag.start, tag.end, Reason.MENTIONED, "the closer of a tag that stays")
        return Framing(tag.start, tag.end, opens=False)

    def _is_wrapped(self) -> bool:
        return any(self._unclosed.values()) if len(self._unclosed) < self._source.max_nesting else True

    def _holds_nothing(self, tag: Tag) -> bool:
        """An invoke with no name that nothing follows, or one that is at once written again."""
        following = tag.neighbour
        if following and following.role is tag.role is Role.INVOKE and not following.closing and not tag.empty:
            return following.attributes == tag.attributes or not tag.attributes
        return not tag.attributes and self._layout.ends_text(tag)

    def _is_mentioned(self, tag: Tag) -> bool:
        may_go_on = self._source.cut_off and tag.empty and self._layout.ends_text(tag)
        if self._pieces or tag.legacy or not (may_go_on or self._layout.text_follows_on_line(tag)):
            return False
        if tag.role is Role.PARAMETER or self._text.startswith("{", tag.end):
            return self._layout.is_mention(tag)
        begins = starts_line(self._text, tag.start) or _FULL_STOP.search(self._text, max(0, tag.start - 2), tag.start)
        return not begins or bool(_SENTENCE_AFTER.match(self._text, tag.end))

    def _read_call(self, tag: Tag) -> Piece:
        reader = InvokeReader(self._source, tag)
        call = None
        try:
            call = reader.read()
        except NotACall as failure:
            unread = self._unread(tag, reader, failure)
        tags, index = self._layout.tags, tag.index
        while index < len(tags) and tags[index].start <= skip_space(self._text, reader.position):
            self._marked |= tags[index].marked
            index += 1
        evidence = self._source.evidence
        name = call.name if call else tag.key
        if self._marked or (evidence.trusts_unmarked and evidence.offers(name) and (call or tag.frames_calls)):
            return call or unread
        return Unread(
            tag.start, (call or unread).end, Reason.MENTIONED, "XML with no marker that calls no offered tool"
        )

    def _read_orphan(self, tag: Tag) -> Piece:
        following = tag.neighbour
        if tag.role is Role.INVOKE and following and following.attributes == tag.attributes and not tag.empty:
            return Framing(tag.start, tag.end, opens=True)
        reader = InvokeReader(self._source, tag)
        failure = NotACall(Reason.NO_NAME if self._marked else Reason.MENTIONED, "an argument stands in no call")
        try:
            reader.skip_orphan()
        except Unclosed as unclosed:
            failure = unclosed
        return self._unread(tag, reader, failure)

    def _unread(self, tag: Tag, reader: InvokeReader, failure: NotACall) -> Unread:
        self.ends_in_value = isinstance(failure, Unclosed)
        end = len(self._text) if self.ends_in_value else reader.position
        return Unread(tag.start, end, failure.reason, failure.detail)

    def _stray_or_mention(self) -> Block:
        start, end = self._pieces[0].start, self._pieces[-1].end
        text_after = self._layout.text_follows_on_line(self._framing[-1])
        inside = text_after and (not starts_line(self._text, start) or _SENTENCE_AFTER.match(self._text, end))
        ends_sentence = len(self._pieces) == 1 and _SENTENCE_BEFORE.search(self._text, max(0, start - 2), start)
        if inside or ends_sentence or not self._marked:
            return [Unread(start, end, Reason.MENTIONED, "a tag stands in a sentence")]
        return self._pieces

    def _framing_damage(self) -> set[Recovery]:
        openers = [tag for tag in self._framing if not tag.closing]
        closers = [tag for tag in self._framing if tag.closing and tag.role is not Role.END]
        damage = {recovery for tag in self._framing for recovery in tag.damage}
        if any(tag.name not in OFFICIAL_WRAPPERS for tag in openers):
            damage.add(Recovery.GARBLED_WRAPPER)
        if len(openers) > 1:
            damage.add(Recovery.REPEATED_WRAPPER)
        if not openers or not (closers or self._source.cut_off):
            damage.add(Recovery.MISSING_WRAPPER)
        if len(self._framing) - len(openers) > 1:
            damage.add(Recovery.STRAY_TAG)
        return damage
