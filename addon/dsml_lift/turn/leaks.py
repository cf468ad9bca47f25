"""The markup in a finished turn's text and reasoning: which of it is a call, and what the text is without it."""

import re
from functools import cached_property

from dsml_lift.common.report_names import Reason, Recovery
from dsml_lift.markup.dialects import known_for
from dsml_lift.markup.pieces import (
    NOWHERE,
    MarkupBlock,
    Piece,
    Place,
    RawCall,
    Reading,
    SpareTag,
    TurnFacts,
    Unread,
    is_meant,
    without,
)
from dsml_lift.markup.streaming.prose import NEARBY
from dsml_lift.markup.tags import tags_for
from dsml_lift.markup.whole_text.forms import read
from dsml_lift.markup.whole_text.named_objects import may_end_in_object
from dsml_lift.markup.whole_text.unknown_forms import call_in_unknown_form, ends_in_closer
from dsml_lift.resolve.calls import NotACall, ToolCall
from dsml_lift.turn.echo import Echoes
from dsml_lift.turn.report import LeftAlone
from dsml_lift.turn.stripping import sure_markup
from dsml_lift.turn.thoughts import answer_in, closing_blocks, inline_drafts, is_no_text
from dsml_lift.turn.turn import Ending, Turn

_TAG = re.compile(r"<[^<>\n]*>")
_WORD = re.compile(r"\w")


class Leaks:
    def __init__(self, turn: Turn) -> None:
        self.calls: list[ToolCall] = []
        self.markup: list[str] = []
        self.left: list[LeftAlone] = []
        self.repaired: dict[Recovery, Place] = {}
        self.dialect = ""
        # The turn has no call, and ends in tags that should have held one.
        self.has_empty_block = False
        self._turn = turn
        self._request = turn.request
        self._cut_off = turn.ending is not Ending.STOP
        self._echoes = Echoes(turn.request, turn.fetched)
        self._unread: list[str] = []
        self._lifted: set[int] = set()
        self._is_after_lost = False
        self._text = turn.gate.read()
        self._reading = self._read_text()
        self._blocks = self._reading.blocks

    def read(self) -> None:
        turn = self._turn
        self._note(self._text, self._blocks)
        if self._blocks and not turn.reasoning.length:
            self._mark_drafts()
        for block in self._blocks:
            self._lift(block)
        self._note_passed_over()
        if self.calls or turn.natives:
            return
        if is_no_text(self.text()):
            self._lift_from_reasoning(turn.reasoning.read().rstrip().removesuffix("</think>"))
        self.has_empty_block = self._ends_in_empty_block()
        self._note_unknown_form()

    def read_unfinished(self) -> None:
        """Upstream did not finish the turn, so nothing is lifted."""
        meant = list(filter(_is_meant, self._blocks))
        self._note(self._text, meant)
        if meant:
            self.leave(Reason.UPSTREAM_FAILED, "upstream did not finish the turn")

    def leave(self, reason: Reason, detail: str, place: Place = NOWHERE) -> None:
        left = LeftAlone(reason=reason, detail=detail, **place._asdict())
        if left not in self.left[-1:]:
            self.left.append(left)

    def take_back(self, reason: Reason, detail: str) -> None:
        """Leave every call as text after all."""
        for call in self.calls:
            self.leave(reason, f"{call.tool.full_name}: {detail}")
        self.calls, self._lifted, self.repaired = [], set(), {}

    def text(self) -> str:
        """The text less the markup that became calls, and less stray tags."""
        dropped: list[Piece] = []
        for block in self._blocks:
            is_dropped_stray = _is_stray(block) and self.drops_stray_tags
            if is_dropped_stray or self._has_lifted_call(block):
                dropped += [piece for piece in block if self._is_spare(piece) or id(piece) in self._lifted]
        return without(self._text, dropped)

    def prose(self) -> str:
        """The text less all that was meant as a call, and less stray tags."""
        markup = [block for block in self._blocks if _is_stray(block) or _is_meant(block)]
        pieces = [piece for block in markup for piece in block]
        return without(self._text, [part for piece in pieces for part in self._sure_markup(piece)])

    def _sure_markup(self, piece: Piece) -> list[Piece]:
        """A refused call may have taken some prose in."""
        if isinstance(piece, Unread):
            return list(sure_markup(self._text, piece, tags_for(self._reading.dialects)))
        return [piece]

    @property
    def has_markup_in_text(self) -> bool:
        return any(map(_is_meant, self._blocks))

    @property
    def has_lost_call(self) -> bool:
        return any(left.reason.is_damage for left in self.left)

    @property
    def drops_stray_tags(self) -> bool:
        """Where no call came out of other markup, all stays, so that the reader sees what went wrong."""
        if not any(map(_is_stray, self._blocks)):
            return False
        others = (piece for block in self._blocks for piece in block if not isinstance(piece, SpareTag))
        return bool(self._lifted) or all(map(_is_mention, others))

    def has_prose_after_call(self) -> bool:
        """Calls end a turn, so any before other text may be examples or drafts."""
        first = next(filter(self._has_lifted_call, self._blocks), None)
        if not first:
            return False
        text = self._text[: self._reading.turn_end]
        markup = [block for block in self._blocks if _is_stray(block) or _is_meant(block)]
        pieces = [piece for block in markup for piece in block if first[0].start <= piece.start < len(text)]
        if pieces and isinstance(pieces[-1], Unread) and pieces[-1].may_run_on:  # The rest is of its value.
            text = text[: pieces[-1].end]
        after = without(text, pieces)[first[0].start :]
        return _WORD.search(_TAG.sub("", after)) is not None

    def has_echo(self) -> bool:
        """Whether any of the markup, whole or in part, only repeats text from outside."""
        if any(left.reason is Reason.ECHOED for left in self.left):
            return True
        return self.has_lost_call and self._echoes.has_part(max(self._unread, key=len, default=""))

    def _has_lifted_call(self, block: MarkupBlock) -> bool:
        return any(id(piece) in self._lifted for piece in block)

    def _is_spare(self, piece: Piece) -> bool:
        """An end token stays if markup follows it, since it shows that the markup is no call."""
        if not isinstance(piece, SpareTag):
            return False
        return not (piece.is_end_token and piece.end <= self._last_unread_start)

    @cached_property
    def _last_unread_start(self) -> int:
        return max((piece.start for block in self._blocks for piece in block if isinstance(piece, Unread)), default=-1)

    def _read_text(self) -> Reading:
        gate, text = self._turn.gate, self._text
        shows_markup = gate.has_tag or not gate.is_clear or "DSML" in text
        names = self._request.replying_models or self._request.model_names
        if not (shows_markup or may_end_in_object(text) or known_for(names)):
            return Reading()  # This spares most replies a second reading, and their request its parsing.
        return read(text, self._request, TurnFacts(self._cut_off, bool(self._turn.natives), gate.cleared))

    def _note(self, text: str, blocks: list[MarkupBlock]) -> None:
        for block in blocks:
            self.markup.append(text[block[0].start : block[-1].end])
            if any(isinstance(piece, Unread) for piece in block):
                self._unread.append(self.markup[-1])
            named = (piece.dialect for piece in block if not isinstance(piece, SpareTag))
            self.dialect = self.dialect or next(named, "dsml")

    def _note_passed_over(self) -> None:
        for unread in self._reading.passed_over:
            self.leave(unread.reason, unread.detail, unread.place)
            if unread.dialect != "dsml":
                self.dialect = self.dialect or unread.dialect
                self.markup = self.markup or [unread.place.line]
                self._unread.append(unread.place.line)

    def _note_unknown_form(self) -> None:
        is_accounted_for = self.calls or any(
            left.reason.meant_as_call or left.reason is Reason.ECHOED for left in self.left
        )
        if is_accounted_for or self._cut_off or not ends_in_closer(self.text()):
            return
        if self._request.is_closed_vendors:
            return
        if lost := call_in_unknown_form(answer_in(self.text()), self._request):
            self.leave(lost.reason, lost.detail, lost.place)
            self.markup.append(lost.place.line)
            self._unread.append(self._text[-NEARBY:])

    def _mark_drafts(self) -> None:
        ends_turn = not (self._cut_off or self._turn.natives)
        for draft in inline_drafts(self._text, self._blocks, ends_turn):
            if _is_meant(draft):
                draft[:] = [Unread(draft[0].start, draft[-1].end, Reason.DRAFT, "markup stands in a thought")]

    def _lift(self, block: MarkupBlock) -> None:
        for piece in block:
            if isinstance(piece, Unread):
                self._refuse(piece.reason, piece.detail, piece.place)
            elif isinstance(piece, RawCall):
                try:
                    self.calls.append(self._admit(piece))
                except NotACall as refusal:
                    self._refuse(refusal.reason, f"{piece.name}: {refusal.detail}", piece.place)
                else:
                    self.repaired = piece.repaired | self.repaired
                    self._lifted.add(id(piece))

    def _refuse(self, reason: Reason, detail: str, place: Place) -> None:
        self._is_after_lost |= reason.is_damage
        self.leave(reason, detail, place)

    def _admit(self, raw: RawCall) -> ToolCall:
        request = self._request
        if not request.body:
            raise NotACall(Reason.BAD_REQUEST, "the request is not valid JSON, so no guard can be checked")
        if self._is_after_lost:
            raise NotACall(Reason.AFTER_LOST, "it follows a call that was lost")
        call = request.offer.resolve(raw.name, raw.arguments)
        call.dialect = raw.dialect
        call.changes.recoveries.update(raw.repaired)
        self._echoes.refuse_echo(raw, call)
        if not request.allows(call.tool):
            raise NotACall(Reason.TOOL_CHOICE, "the request's tool_choice does not allow it")
        if call.tool.is_hosted:
            raise NotACall(Reason.HOSTED, "only the server can run this tool")
        if not call.offered and request.settings.unoffered == "text":
            raise NotACall(Reason.UNOFFERED, "it was not offered, and dsml_unoffered is text")
        return call

    def _lift_from_reasoning(self, reasoning: str) -> None:
        reading = read(reasoning, self._request)
        if any(isinstance(each, Unread) and each.reason is Reason.QUOTE_NOT_CLOSED for each in reading.meant):
            reading = read(reasoning, self._request, TurnFacts(ignores_quotes=True))  # Thought leaves fences open.
        blocks = reading.blocks
        final = [piece for block in closing_blocks(reasoning, blocks) for piece in block]
        if not final:
            for off in (each for each in reading.passed_over if each.reason is Reason.DIALECT_OFF):
                self.leave(off.reason, off.detail, off.place)
                self.dialect = off.dialect
            if blocks:
                self.leave(Reason.DRAFT, "markup in the reasoning is followed by more thought")
            return
        self._note(reasoning, [final])
        if self._cut_off or _is_stray(final):
            self.leave(Reason.INCOMPLETE, "the reasoning ends in markup that is cut off or holds no call")
            return
        self._lift(final)
        for call in self.calls:
            call.changes.recoveries.add(Recovery.FROM_REASONING)

    def _ends_in_empty_block(self) -> bool:
        if self.calls or not self._blocks:
            return False
        last = self._blocks[-1]
        if not _is_stray(last) or self._text[last[-1].end :].strip():
            return False
        tags = [piece for piece in last if isinstance(piece, SpareTag) and not piece.is_end_token]
        if any(tag.opens for tag in tags):
            return True
        return bool(tags) and not self.prose().strip()


def _is_stray(block: MarkupBlock) -> bool:
    return all(isinstance(piece, SpareTag) for piece in block)


def _is_mention(piece: Piece) -> bool:
    return isinstance(piece, Unread) and piece.reason is Reason.MENTIONED


def _is_meant(block: MarkupBlock) -> bool:
    """Whether any of it was meant as a call."""
    return any(map(is_meant, block))
