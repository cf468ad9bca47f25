"""Splits a finished text into prose and blocks. It sees the whole text, so chunking can't matter.

block.py reads each block. This module judges what only the blocks and the prose together show.
"""

import re
from dataclasses import dataclass, field
from itertools import groupby

from dsml_lift.jsontext import INVALID, read_prefix
from dsml_lift.markup.block import BlockParser
from dsml_lift.markup.cutting import Cutter
from dsml_lift.markup.dialects import DSML, Role
from dsml_lift.markup.pieces import MarkupBlock, Piece, RawCall, Refusal, RequestFacts, SpareTag, Unread, place_of
from dsml_lift.markup.prose import RESIDUE, SENTENCE_AFTER, SENTENCE_BEFORE, TURN_END, ProseWatcher, starts_next_turn
from dsml_lift.markup.tags import MARKER, Tag, starts_line
from dsml_lift.markup.values import Values
from dsml_lift.recoveries import Reason, Recovery

# How far from a block the rest of a damaged tag is looked for.
_NEARBY = 512
# It ends as a sentence does, and holds no part of a tag.
_ANSWER = re.compile(r"[^<>]*[^<>\s][.!?。！？]")
_JSON_START = re.compile(r'\s*+(?=[\[{][\s\[{\d,]*+")')
_HALF_A_TAG = re.compile(r"\A[^<]*>\s*\Z|<[^<>\s]*\Z")


@dataclass
class Reading:
    blocks: list[MarkupBlock] = field(default_factory=list)
    # Markup outside the blocks, which stays in the text whatever happens.
    passed_over: list[Unread] = field(default_factory=list)
    # Where the model's own turn ends, if it went on past that.
    turn_end: int | None = None


@dataclass(frozen=True)
class TurnFacts:
    """How the text came to be."""

    cut_off: bool = False
    # The keys of a call with no name may not name it, since they may be what is left of a native call.
    beside_native: bool = False
    # So much of the text has gone out, and can't become a call.
    sent: int = 0
    ignores_quotes: bool = False


def read(text: str, request: RequestFacts, setting: TurnFacts = TurnFacts()) -> Reading:
    if _is_one_json_value(request.prefix + text, setting.cut_off):
        return Reading()
    return _TextParser(text, request, setting).read()


def _is_one_json_value(text: str, cut_off: bool) -> bool:
    start = _JSON_START.match(text)
    if not start:
        return False
    value, end = read_prefix(text, start.end())
    if value is INVALID:
        return cut_off
    return not text[end:].strip()


class _TextParser:
    def __init__(self, text: str, request: RequestFacts, setting: TurnFacts) -> None:
        self._text, self._request, self._setting = text, request, setting
        self._prose = ProseWatcher(request)
        self._tags = self._prose.tags
        self._values = Values(text, self._tags, setting.cut_off, request.max_nesting)
        self._cutter = Cutter(text, self._tags, setting.cut_off, setting.sent)
        self._reading = Reading()
        self._signs = _signs(request)
        # How far the quoting has read, and where the prose since the last block starts.
        self._position = self._prose_start = 0
        self._has_call = self._has_lost_call = self._has_markup = self._is_in_wrapper = self._has_other_dialect = False
        # The blocks before this one hold no call that could still be refused.
        self._refused_up_to = 0

    def read(self) -> Reading:
        text, resume = self._text, 0
        while head := self._tags.head.search(text, resume):
            self._pass_prose(head.start())
            if self._setting.ignores_quotes:
                self._prose.quoting.forget()
            if length := self._passed_length(head.start()):
                resume = head.start() + length
            else:
                resume = self._read_block(head.start())
        self._pass_prose(len(text))
        self._note_quotes()
        self._refuse_by_whole_turn()
        return self._reading

    def _refuse_by_whole_turn(self) -> None:
        pieces = [piece for block in self._reading.blocks for piece in block]
        calls = [piece for piece in pieces if isinstance(piece, RawCall)]
        wrappers = [piece.opens for piece in pieces if isinstance(piece, SpareTag) and not piece.is_end_token]
        is_balanced = wrappers.count(True) == wrappers.count(False)
        is_other_models = self._has_other_dialect and self._has_lost_call and not self._request.trusts_unmarked
        if is_other_models and any(call.dialect == DSML.name and MARKER in call.markup for call in calls):
            self._refuse_calls("DSML may be a value of another model's call")
        for _, same in groupby(calls, key=lambda call: (call.name, call.arguments)):
            repairs = [call.recoveries - {Recovery.MARKER_VARIANT, Recovery.MARKUP_IN_VALUE} for call in same]
            if len(repairs) == 2 and (any(repairs) or not is_balanced):
                self._refuse_calls("a damaged call came twice, and may have been meant once")

    def _passed_length(self, start: int) -> int:
        if self._has_call and starts_next_turn(self._text, start, self._tags.at(self._text, start)):
            return 1
        return self._prose.passed_length(self._text, start, is_complete=True)

    def _pass_prose(self, end: int) -> None:
        """Follow the quoting up to here, and note the signs of a lost call or of the turn's end on the way."""
        for sign in self._signs.finditer(self._text, self._position, end + 128):
            if sign.start() >= end:
                break
            self._prose.feed(self._text[self._position : sign.start()])
            self._position = sign.start()
            quoting = self._prose.quoting
            if not (quoting.is_quoting or SENTENCE_BEFORE.search(quoting.line)):
                self._note_sign(sign)
        self._prose.feed(self._text[self._position : end])
        self._position = end

    def _note_sign(self, sign: re.Match[str]) -> None:
        if sign["end"] is None:
            dialect = self._request.dialects[int(str(sign.lastgroup)[1:])].name
            place = place_of(self._text, *sign.span())
            if not self._has_lost_call:
                detail = "a call has lost its tags"
                self._reading.passed_over.append(Unread(0, 0, Reason.MALFORMED, detail, place, dialect))
            self._has_lost_call = True
        elif self._has_call or self._setting.beside_native or (sign["token"] and self._text[: sign.start()].strip()):
            self._end_turn(sign.start())

    def _end_turn(self, position: int) -> None:
        if self._reading.turn_end is None:
            self._reading.turn_end = position

    def _read_block(self, start: int) -> int:
        """Returns where the prose goes on."""
        reader = BlockParser(self._text, self._tags, self._values, self._request, self._setting.cut_off)
        refusal = None
        try:
            self._refuse_by_what_precedes(start)
            reader.read(start, may_guess_name=not (self._has_markup or self._setting.beside_native))
            self._refuse_by_what_follows(reader)
        except Refusal as raised:
            refusal = raised
        if not (reader.seen or refusal):
            return start + 1
        block = self._cutter.pieces(reader, refusal, start)
        if block[-1].end > self._setting.sent:
            self._reading.blocks.append(self._judged(block, reader))
        else:
            self._reading.passed_over += [piece for piece in self._judged(block, reader) if isinstance(piece, Unread)]
        # What a call holds is no Markdown, but the line that it ends on is no longer blank.
        self._prose.feed("<>.")
        self._position = self._prose_start = block[-1].end
        return self._position

    def _refuse_by_what_precedes(self, start: int) -> None:
        first = self._tags.at(self._text, start)
        assert first
        before = self._text[max(self._prose_start, start - _NEARBY) : start]
        if start < self._setting.sent:
            raise Refusal(Reason.MALFORMED, "a call's start has already gone out as text", first)
        if self._prose.quoting.in_lazy_value:
            raise Refusal(Reason.AMBIGUOUS, "the call may be part of a value that began in a quote", first)
        if self._has_call and first.is_opener and _HALF_A_TAG.search(before):
            raise Refusal(Reason.MALFORMED, "the rest of a tag stands between two calls", first)
        if first.role is Role.END or (first.role is Role.WRAPPER and first.is_opener):
            return
        if RESIDUE.search(before):
            raise Refusal(Reason.MALFORMED, "the tag follows text that may be a damaged call", first)
        if self._is_in_wrapper and before.strip():
            raise Refusal(Reason.MALFORMED, "text stands between the calls of a block", first)
        if self._has_markup and first.is_closer and first.role in (Role.VALUE, Role.CALL) and before.strip():
            raise Refusal(Reason.MALFORMED, "a closer follows text that may be a damaged call", first)

    def _refuse_by_what_follows(self, reader: BlockParser) -> None:
        if not reader.seen or reader.seen[-1].role is Role.END:
            return
        last, rest = reader.seen[-1], self._text[reader.end : reader.end + _NEARBY].lstrip()
        is_closed = last.role is Role.WRAPPER and last.has_slash
        if not is_closed and RESIDUE.search(rest.partition("\n")[0]):
            raise Refusal(Reason.MALFORMED, "text stands where a tag should", last)

    def _judged(self, block: MarkupBlock, reader: BlockParser) -> MarkupBlock:
        start, end = block[0].start, block[-1].end
        tags = reader.seen or [tag for tag in [self._tags.at(self._text, start)] if tag]
        if self._is_in_sentence(start, end):
            return [_mentioned(block, "markup stands in a sentence")]
        if tags and not self._counts(block, tags, reader):
            # A block inside a value of somebody's broken XML must not run.
            self._has_lost_call |= any(isinstance(piece, Unread) and piece.may_run_on for piece in block)
            return [_mentioned(block, "XML with no marker calls no offered tool")]
        self._doubt_earlier_calls(tags)
        self._note_lost_start(block, tags)
        first_marker = next((tag.start for tag in tags if tag.is_marked), end)
        judged = [self._in_turn(piece, has_marker=first_marker < piece.end) for piece in block]
        self._has_other_dialect |= any(tag.dialect.name != DSML.name for tag in tags)
        if any(tag.role is Role.VALUE and tag.dialect is not DSML for tag in reader.glue):
            self._has_lost_call = True
        wrappers = [tag for tag in tags if tag.role is Role.WRAPPER]
        self._is_in_wrapper = bool(reader.calls and wrappers) and wrappers[-1].is_opener
        self._has_markup |= any(tag.is_opener for tag in tags)
        for tag in (each for each in tags if each.role is Role.END):
            self._end_turn(tag.end)
        return judged

    def _in_turn(self, piece: Piece, has_marker: bool) -> Piece:
        """The piece, or what it becomes after a lost call or past the end of the turn."""
        if isinstance(piece, SpareTag):
            if piece.is_end_token:
                self._end_turn(piece.end)
            return piece
        if self._reading.turn_end is not None and self._has_call:
            return _unread(piece, Reason.PAST_END, "the model went on after the end of its turn")
        if self._reading.turn_end is not None:
            return _unread(piece, Reason.AMBIGUOUS, "a call follows the end of the turn")
        if isinstance(piece, Unread):
            self._has_lost_call = True
            return piece
        if not (has_marker or self._request.offers(piece.name)):
            return _unread(piece, Reason.MENTIONED, "XML with no marker calls no offered tool")
        if self._has_lost_call or self._prose.quoting.has_doubt:
            return _unread(piece, Reason.AFTER_LOST, f"{piece.name}: it follows a call that was lost")
        self._has_call = True
        return piece

    def _is_in_sentence(self, start: int, end: int) -> bool:
        """Whether a sentence goes on at both ends of a block."""
        text = self._text
        if not SENTENCE_BEFORE.search(text, max(0, start - 2), start):
            return False
        if self._setting.cut_off and end == len(text) and "\n" not in text[start:]:
            return True
        return bool(SENTENCE_AFTER.match(text, end)) or not text[end : end + 1].isascii()

    def _counts(self, block: MarkupBlock, tags: list[Tag], reader: BlockParser) -> bool:
        """With no marker, a block counts only if it is an enabled dialect's, or starts a line and calls a tool."""
        start, end, request = block[0].start, block[-1].end, self._request
        if all(tag.word == "tool_call" and tag.has_slash and not tag.marker for tag in tags):
            return not self._follows_answer(start)
        if any(tag.is_marked for tag in tags):
            return request.offers_any or all(tag.dialect.name == DSML.name for tag in tags)
        is_refused = isinstance(block[-1], Unread)
        if is_refused:
            tags_in_reach = self._tags.all(self._text[start:end], with_plain=True)
            signs = self._signs.finditer(self._text, start, end)
            if any(map(_shows_call, tags_in_reach)) or any(sign["end"] is None for sign in signs):
                return True
        if any(tag.dialect is not DSML for tag in tags):
            return any(map(_shows_call, tags))
        if not (request.trusts_unmarked and request.offers_any and starts_line(self._text, start)):
            return False
        calls = [*reader.calls, *filter(None, [reader.open_call])]
        if any(request.offers(call.name) for call in calls):
            return tags[0].role is not Role.OTHER
        return is_refused and tags[0].role is Role.WRAPPER and len(tags) > 1

    def _doubt_earlier_calls(self, tags: list[Tag]) -> None:
        """A value's closer that belongs to nothing may be the true end of an earlier value, which held closers."""
        first = tags[0] if tags else None
        if not (first and first.is_closer and first.role is Role.VALUE and self._has_call):
            return
        if not self._text[self._prose_start : first.start].strip():
            return
        self._refuse_calls("a later closer may be the true end of a value")

    def _refuse_calls(self, detail: str) -> None:
        blocks = self._reading.blocks
        for block in blocks[self._refused_up_to :]:
            for number, piece in enumerate(block):
                if isinstance(piece, RawCall):
                    block[number] = _unread(piece, Reason.AMBIGUOUS, detail)
        self._refused_up_to = len(blocks)

    def _note_lost_start(self, block: MarkupBlock, tags: list[Tag]) -> None:
        """Closers after an answer are stray. After any other text, they end a call that has lost its start."""
        first = tags[0] if tags else None
        if not (first and first.has_slash and isinstance(block[0], SpareTag)) or first.role is Role.END:
            return
        if first.word == "response" or all(tag.marker and tag.role not in (Role.VALUE, Role.CALL) for tag in tags):
            return
        if not self._follows_answer(first.start):
            place = place_of(self._text, first.start, first.end)
            detail = "a call has lost its start"
            self._reading.passed_over.append(Unread(0, 0, Reason.MALFORMED, detail, place, first.dialect.name))
            self._has_lost_call = True

    def _follows_answer(self, position: int) -> bool:
        before = self._text[max(self._prose_start, position - _NEARBY) : position].strip()
        return not before or _ANSWER.fullmatch(before) is not None

    def _note_quotes(self) -> None:
        quoting, passed_over = self._prose.quoting, self._reading.passed_over
        if self._prose.has_mention:
            passed_over.append(Unread(0, 0, Reason.MENTIONED, "a tag stands in a sentence"))
        if not quoting.quoted_tags:
            return
        end = self._text[-_NEARBY:].rstrip()
        last = max(self._tags.all(end, with_plain=True), key=lambda tag: tag.end, default=None)
        ends_in_call = last and last.end == len(end) and last.has_slash and last.role in (Role.CALL, Role.WRAPPER)
        is_left_open = quoting.has_doubt or (quoting.is_open and ends_in_call and quoting.quoted_tags > 1)
        if self._setting.cut_off or not is_left_open:
            passed_over.append(Unread(0, 0, Reason.QUOTED, "markup stands in code or a quotation"))
            return
        unread = Unread(0, 0, Reason.QUOTE_NOT_CLOSED, "a call stands in a quote that is not closed")
        if last:
            unread.place, unread.dialect = place_of(end, last.start, last.end), last.dialect.name
        passed_over.append(unread)


def _shows_call(tag: Tag) -> bool:
    """Anybody's XML may have a parameter or an invoke's closer, but not this."""
    if tag.is_marked:
        return True
    return tag.dialect is not DSML and (tag.word.endswith("tool_call") or (tag.role is Role.CALL and tag.is_opener))


def _signs(request: RequestFacts) -> re.Pattern[str]:
    """Finds the end of a turn, and in the group dN what is left of a call of the Nth dialect."""
    tools = "(?:" + ("|".join(map(re.escape, request.tool_names)) or "(?!)") + ")"
    residues = [
        f"(?P<d{number}>{dialect.residue.replace('{tool}', tools)})"
        for number, dialect in enumerate(request.dialects)
        if dialect.residue
    ]
    return re.compile("|".join([f"(?P<end>(?x:{TURN_END.pattern}))", *residues]))


def _unread(piece: RawCall | Unread, reason: Reason, detail: str) -> Unread:
    return Unread(piece.start, piece.end, reason, detail, piece.place, piece.dialect)


def _mentioned(block: MarkupBlock, detail: str) -> Unread:
    return Unread(block[0].start, block[-1].end, Reason.MENTIONED, detail)
