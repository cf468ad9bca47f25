"""Judges each block by the rest of the turn, and keeps the result.

A call that reads well is still refused if the text beside it may be a damaged tag, if an earlier call was lost, if
the model's turn had already ended, or if something later casts doubt on it.
"""

import re
from itertools import groupby

from dsml_lift.common.report_names import Reason
from dsml_lift.markup.dialects import DSML, Role
from dsml_lift.markup.one_block.block_parts import BlockParts
from dsml_lift.markup.pieces import MarkupBlock, Piece, RawCall, Reading, SpareTag, TurnFacts, Unread, place_of
from dsml_lift.markup.streaming.prose import NEARBY, REST_OF_TAG, dialect_of_clue, follows_answer, prose_before
from dsml_lift.markup.streaming.quoting import Quoting
from dsml_lift.markup.tags import MARKER, Tag
from dsml_lift.request.request import Request
from dsml_lift.resolve.calls import NotACall

_WHOLE_TAG = re.compile(r"</?\w[^<>|]*>")
_HALF_A_TAG = re.compile(r"(?:>\s*|<[^<>\s]*)\Z")
_OTHER_XML = "XML with no marker calls no offered tool"


class WholeTurn:
    """Is told of the blocks and clues in the order of the text, and fills `reading`."""

    def __init__(self, text: str, request: Request, turn: TurnFacts, quoting: Quoting, reading: Reading) -> None:
        self._text, self._request, self._turn, self._quoting, self._reading = text, request, turn, quoting, reading
        # Where the last block ended.
        self.prose_start = 0
        # What the text has had so far.
        self.has_call = False
        self._has_lost_call = False
        self._has_opener = False
        self._has_other_dialect = False
        # The last block had calls, and left its wrapper open.
        self._is_in_wrapper = False
        # The blocks before this one hold no call that could still be refused.
        self._refused_up_to = 0

    @property
    def may_guess_name(self) -> bool:
        """Keys with no tool's name may be the rest of an earlier call, or of a native one."""
        return not (self._has_opener or self._turn.beside_native)

    def check_before(self, first: Tag) -> None:
        """Raises NotACall if what precedes a block spoils it."""
        if first.start < self._turn.sent:
            raise NotACall(Reason.MALFORMED, "a call's start has already gone out as text", first)
        if self._quoting.may_be_in_value:
            raise NotACall(Reason.AMBIGUOUS, "the call may be part of a value that began in a quote", first)
        before = prose_before(self._text, self.prose_start, first.start)
        follows_part_of_a_call = self.has_call or first.role is Role.VALUE
        if follows_part_of_a_call and first.is_opener and _has_half_a_tag(before):
            raise NotACall(Reason.MALFORMED, "the rest of a tag stands before this one", first)
        if first.role is Role.END or first.opens(Role.WRAPPER):
            return
        if REST_OF_TAG.search(before):
            raise NotACall(Reason.MALFORMED, "the tag follows text that may be a damaged call", first)
        if self._is_in_wrapper and before.strip():
            raise NotACall(Reason.MALFORMED, "text stands between the calls of a block", first)

    def check_after(self, parts: BlockParts) -> None:
        """Raises NotACall if the line that follows a block spoils it."""
        if not parts.seen:
            return
        last = parts.seen[-1]
        if last.role is Role.END or last.ends_wrapper:
            return
        next_line = self._text[parts.end : parts.end + NEARBY].lstrip().partition("\n")[0]
        if REST_OF_TAG.search(next_line):
            raise NotACall(Reason.MALFORMED, "text stands where a tag should", last)

    def note_clue(self, clue: re.Match[str]) -> None:
        if clue["turn_end"] is None:
            if not self._has_lost_call:
                self._note_lost_call("a call has lost its tags", clue.start(), clue.end(), dialect_of_clue(clue))
        elif self.has_call or self._turn.beside_native or (clue["token"] and self._text[: clue.start()].strip()):
            self._end_turn(clue.start())

    def add_mention(self, block: MarkupBlock) -> None:
        self._keep([Unread(block[0].start, block[-1].end, Reason.MENTIONED, "markup stands in a sentence")])

    def add_other_xml(self, block: MarkupBlock) -> None:
        # A block inside a value of somebody's broken XML must not run.
        if any(isinstance(piece, Unread) and piece.may_run_on for piece in block):
            self._has_lost_call = True
        self._keep([Unread(block[0].start, block[-1].end, Reason.MENTIONED, _OTHER_XML)])

    def add_block(self, block: MarkupBlock, tags: list[Tag], parts: BlockParts) -> None:
        if tags and self._may_end_earlier_value(tags[0]):
            self._refuse_all_calls("a later closer may be the true end of a value")
        if tags and self._has_lost_its_start(block, tags, parts.glue):
            self._note_lost_call("a call has lost its start", tags[0].start, tags[0].end, tags[0].dialect.name)
        markers = (tag.start for tag in tags if tag.is_marked and tag.dialect.is_deepseek)
        first_marker = next(markers, None)
        self._keep([self._judged(piece, first_marker) for piece in block])
        self._remember(tags, parts)

    def finish(self) -> None:
        """Refuses the calls that only the finished turn puts in doubt."""
        pieces = self._reading.pieces
        calls = [piece for piece in pieces if isinstance(piece, RawCall)]
        if self._may_be_in_other_models_call(calls):
            self._refuse_all_calls("DSML may be a value of another model's call")
        if _has_damaged_pair(calls, pieces, self._turn.cut_off):
            self._refuse_all_calls("a damaged call came twice, and may have been meant once")

    def _keep(self, block: MarkupBlock) -> None:
        self.prose_start = block[-1].end
        if block[-1].end > self._turn.sent:
            self._reading.blocks.append(block)
        else:
            self._reading.passed_over += [piece for piece in block if isinstance(piece, Unread)]

    def _judged(self, piece: Piece, first_marker: int | None) -> Piece:
        """The piece, or what it becomes after a lost call or past the end of the turn."""
        if isinstance(piece, SpareTag):
            if piece.is_end_token:
                self._end_turn(piece.end)
            return piece
        if self._reading.turn_end is not None:
            if self.has_call:
                return _unread(piece, Reason.PAST_END, "the model went on after the end of its turn")
            return _unread(piece, Reason.AMBIGUOUS, "a call follows the end of the turn")
        if isinstance(piece, Unread):
            self._has_lost_call = True
            return piece
        if piece.dialect == DSML.name and not self._request.offer.has(piece.name):
            if first_marker is None:
                self._has_lost_call = True
                return _unread(piece, Reason.MALFORMED, f"{piece.name}: the request does not offer it")
            if first_marker >= piece.end:  # The model's own markup starts later.
                return _unread(piece, Reason.MENTIONED, _OTHER_XML)
        if self._has_lost_call or self._quoting.may_hide_call:
            return _unread(piece, Reason.AFTER_LOST, f"{piece.name}: it follows a call that was lost")
        self.has_call = True
        return piece

    def _remember(self, tags: list[Tag], parts: BlockParts) -> None:
        """Notes what a block means for those after it."""
        self._is_in_wrapper = False
        for tag in tags:
            if tag.is_opener:
                self._has_opener = True
            if not tag.dialect.is_deepseek:
                self._has_other_dialect = True
            if tag.role is Role.WRAPPER and parts.calls:
                self._is_in_wrapper = tag.is_opener
            if tag.role is Role.END:
                self._end_turn(tag.end)

    def _may_end_earlier_value(self, first: Tag) -> bool:
        """A value's closer after prose may be the true end of an earlier value, which held closers and that prose."""
        if not (self.has_call and first.closes(Role.VALUE)):
            return False
        return bool(self._text[self.prose_start : first.start].strip())

    def _has_lost_its_start(self, block: MarkupBlock, tags: list[Tag], glue: list[Tag]) -> bool:
        """Closers after an answer are stray. After any other text, they end a call whose start is lost."""
        first = tags[0]
        # Only DeepSeek is known to write a value's tag outside any call.
        if any(tag.role is Role.VALUE and tag.dialect is not DSML for tag in glue):
            return True
        if not (first.has_slash and isinstance(block[0], SpareTag)):
            return False
        # These end a turn, not a call.
        if first.role is Role.END or first.word == "response":
            return False
        if all(tag.marker and tag.role not in (Role.VALUE, Role.CALL) for tag in tags):
            return False
        return not follows_answer(self._text, self.prose_start, first.start)

    def _may_be_in_other_models_call(self, calls: list[RawCall]) -> bool:
        has_lost_other_call = self._has_other_dialect and self._has_lost_call
        if not has_lost_other_call or self._request.is_deepseek:
            return False
        return any(call.dialect == DSML.name and MARKER in call.markup for call in calls)

    def _note_lost_call(self, detail: str, start: int, end: int, dialect: str) -> None:
        place = place_of(self._text, start, end)
        self._reading.passed_over.append(Unread(start, end, Reason.MALFORMED, detail, place, dialect))
        self._has_lost_call = True

    def _end_turn(self, position: int) -> None:
        if self._reading.turn_end is None:
            self._reading.turn_end = position

    def _refuse_all_calls(self, detail: str) -> None:
        blocks = self._reading.blocks
        for block in blocks[self._refused_up_to :]:
            for number, piece in enumerate(block):
                if isinstance(piece, RawCall):
                    block[number] = _unread(piece, Reason.AMBIGUOUS, detail)
        self._refused_up_to = len(blocks)


def _has_half_a_tag(prose: str) -> bool:
    return _HALF_A_TAG.search(_WHOLE_TAG.sub(" .", prose)) is not None


def _has_damaged_pair(calls: list[RawCall], pieces: list[Piece], cut_off: bool) -> bool:
    """Whether a call stands exactly twice in a row, with damage. A run of tokens that came twice looks like that."""
    opens = [piece.opens for piece in pieces if isinstance(piece, SpareTag) and not piece.is_end_token]
    is_balanced = cut_off or opens.count(True) == opens.count(False)
    for _, group in groupby(calls, key=lambda call: (call.name, call.arguments)):
        same = list(group)
        if len(same) != 2:
            continue
        if not is_balanced or not all(call.is_official for call in same):
            return True
    return False


def _unread(piece: RawCall | Unread, reason: Reason, detail: str) -> Unread:
    return Unread(piece.start, piece.end, reason, detail, piece.place, piece.dialect)
