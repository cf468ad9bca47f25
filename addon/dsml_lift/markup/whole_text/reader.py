"""Splits a finished text into prose and blocks. It sees the whole text, so chunking can't matter.

This is the main loop: pass the prose, read a block, and have `whole_turn` judge it by what came before.
"""

import re

from dsml_lift.common.jsontext import INVALID, read_prefix
from dsml_lift.common.report_names import Reason
from dsml_lift.markup.dialects import Dialect
from dsml_lift.markup.one_block.block import MOST_TAGS, BlockParser
from dsml_lift.markup.one_block.cutting import Cutter
from dsml_lift.markup.one_block.values import Values
from dsml_lift.markup.pieces import Reading, TurnFacts, Unread, place_of
from dsml_lift.markup.streaming.prose import NEARBY, ProseWatcher, clue_pattern, starts_next_turn
from dsml_lift.markup.tags import Tag
from dsml_lift.markup.whole_text.mentions import Mentions
from dsml_lift.markup.whole_text.whole_turn import WholeTurn
from dsml_lift.request.request import Request
from dsml_lift.resolve.calls import NotACall

_JSON_START = re.compile(
    r"""
    \s*+
    (?= [\[{] [\s\[{\d,]*+ " )  # An object or a list, up to its first string.
    """,
    re.VERBOSE,
)
# A clue that starts before a tag may reach this far into it.
_LONGEST_CLUE = 128
# What a call holds is no Markdown, so quoting reads this in its place: a line that is neither blank nor a sentence.
_BLOCK_STAND_IN = "<>."
# As MOST_TAGS, for blocks of one tag or a few.
_MOST_BLOCKS = 15_000


def read_tags(text: str, request: Request, turn: TurnFacts, dialects: tuple[Dialect, ...]) -> Reading:
    """Reads the tags of DSML and of these dialects."""
    if _is_one_json_value(request.prefix + text, turn.cut_off):
        return Reading()
    return _TextParser(text, request, turn, dialects).read()


def _is_one_json_value(text: str, cut_off: bool) -> bool:
    start = _JSON_START.match(text)
    if not start:
        return False
    value, end = read_prefix(text, start.end())
    if value is INVALID:
        return cut_off
    return not text[end:].strip()


class _TextParser:
    def __init__(self, text: str, request: Request, turn: TurnFacts, dialects: tuple[Dialect, ...]) -> None:
        self._text, self._request, self._turn = text, request, turn
        self._prose = ProseWatcher(request, dialects)
        self._tags = self._prose.tags
        self._clues = clue_pattern(request, dialects)
        self._values = Values(text, self._tags, turn.cut_off, request.settings.max_nesting)
        self._cutter = Cutter(text, self._tags, turn.cut_off, turn.sent)
        self._mentions = Mentions(text, self._tags, self._clues, request, turn.cut_off)
        self._reading = Reading(dialects=dialects)
        self._whole = WholeTurn(text, request, turn, self._prose.quoting, self._reading)
        self._prose_read_to = 0
        self._tags_read = 0

    def read(self) -> Reading:
        position = 0
        while head := self._tags.head.search(self._text, position):
            start = head.start()
            self._pass_prose(start)
            if self._turn.ignores_quotes:
                self._prose.quoting.forget()
            if length := self._prose_length(start):
                position = start + length
                continue
            first = self._tags.at(self._text, start)
            assert first
            position = self._read_block(first)
            if self._tags_read > MOST_TAGS or len(self._reading.blocks) > _MOST_BLOCKS:
                return self._flood_at(first)
        self._pass_prose(len(self._text))
        self._note_tags_in_prose()
        self._whole.finish()
        return self._reading

    def _prose_length(self, start: int) -> int:
        if self._whole.has_call and starts_next_turn(self._text, start, self._tags):
            return 1
        return self._prose.prose_length(self._text, start, is_complete=True)

    def _pass_prose(self, end: int) -> None:
        """Follow the quoting up to here, and note the clues on the way that are neither quoted nor in a sentence."""
        for clue in self._clues.finditer(self._text, self._prose_read_to, end + _LONGEST_CLUE):
            if clue.start() >= end:
                break
            self._read_prose_to(clue.start())
            if self._prose.quoting.is_quoting or self._prose.is_in_sentence:
                continue
            self._whole.note_clue(clue)
        self._read_prose_to(end)

    def _read_prose_to(self, end: int) -> None:
        self._prose.feed(self._text[self._prose_read_to : end])
        self._prose_read_to = end

    def _read_block(self, first: Tag) -> int:
        """Returns where the prose goes on."""
        parser = BlockParser(self._text, self._tags, self._values, self._request, self._turn.cut_off)
        parts, refusal = parser.parts, None
        try:
            self._whole.check_before(first)
            parser.read(first.start, self._whole.may_guess_name)
            self._whole.check_after(parts)
        except NotACall as raised:
            refusal = raised.with_traceback(None)  # Or this frame would be left for the garbage collector.
        if not (parts.seen or refusal):
            return first.start + 1

        block = self._cutter.pieces(parts, refusal, first)
        tags = parts.seen or self._tag_at(block[0].start)
        if self._mentions.is_in_sentence(block):
            self._whole.add_mention(block)
        elif self._mentions.is_other_xml(block, tags, parts, self._whole.prose_start, self._whole.has_call):
            self._whole.add_other_xml(block)
        else:
            self._whole.add_block(block, tags, parts)
        self._tags_read += len(parts.seen)
        self._prose.feed(_BLOCK_STAND_IN)
        self._prose_read_to = block[-1].end
        return block[-1].end

    def _flood_at(self, first: Tag) -> Reading:
        """No call of it counts, and all of it stays text."""
        detail = f"the turn has more than {MOST_TAGS:,} tags or {_MOST_BLOCKS:,} blocks"
        place = place_of(self._text, first.start, first.end)
        return Reading(passed_over=[Unread(0, 0, Reason.MALFORMED, detail, place, first.dialect.name)])

    def _tag_at(self, position: int) -> list[Tag]:
        tag = self._tags.at(self._text, position)
        return [tag] if tag else []

    def _note_tags_in_prose(self) -> None:
        if self._prose.has_mention:
            self._reading.passed_over.append(Unread(0, 0, Reason.MENTIONED, "a tag stands in a sentence"))
        quoting = self._prose.quoting
        if quoting.open_quote_hides_call and not self._turn.cut_off:
            self._reading.passed_over.append(self._call_in_open_quote())
        elif quoting.has_quoted_tag:
            self._reading.passed_over.append(Unread(0, 0, Reason.QUOTED, "markup stands in code or a quotation"))

    def _call_in_open_quote(self) -> Unread:
        unread = Unread(0, 0, Reason.QUOTE_NOT_CLOSED, "a call stands in a quote that is not closed")
        tail = self._text[-NEARBY:].rstrip()
        for tag in self._tags.all(tail, with_plain=True):
            unread.place = place_of(tail, tag.start, tag.end)
            unread.dialect = tag.dialect.name
        return unread
