"""The markup in one turn's text and reasoning: which of it becomes calls, which is removed, and which stays."""

import re
from functools import cached_property

from dsml_lift.markup.gate import Gate, parse_whole
from dsml_lift.markup.pieces import NOWHERE, Block, Framing, Piece, Place, RawCall, Unread, without
from dsml_lift.recoveries import NotACall, Reason, Recovery
from dsml_lift.resolve.calls import Call, resolve
from dsml_lift.turn.agents import no_tools_mode
from dsml_lift.turn.drafts import closing_blocks, inline_drafts
from dsml_lift.turn.echo import Echoes
from dsml_lift.turn.report import LeftAlone
from dsml_lift.turn.request import Request, strings_in

_WORD = re.compile(r"\w")
# Less markup than this is a tag or two, which any page about DSML has.
_SHORTEST_ECHO = 40


class Leaks:
    def __init__(self, request: Request) -> None:
        self.text = Gate(request, request.settings.max_nesting)
        self.calls: list[Call] = []
        self.markup: list[str] = []
        self.left: list[LeftAlone] = []
        self.recoveries: set[Recovery] = set()
        self.repaired: dict[Recovery, Place] = {}
        self.dialect = ""
        self.stripped = False
        # The markup of calls that is no longer in the text.
        self.taken = ""
        self._request = request
        self._settings = request.settings
        self._echoes = Echoes(request)
        self._unread: list[str] = []
        self._passed_over: list[LeftAlone] = []
        self._ends_in_opener = self._has_tags = False

    def settle(self, cut_off: bool, may_be_thought: bool, ends_turn: bool, beside_native: bool) -> None:
        """Decide all the text that is held."""
        held, blocks = self.text.take(cut_off, beside_native)
        if not blocks:
            return
        self._note(held, blocks)
        held_from = self.text.length - len(held)
        if may_be_thought:
            _mark_drafts(self.text.read(0, held_from), held, blocks, ends_turn)
        if not (self._wants_text and self._strip(held_from, held, blocks)):
            self.text.replace_from(held_from, without(held, self._lift_blocks(held, blocks)))

    def read_silent_turn(self, reasoning: str, cut_off: bool) -> None:
        """Look for what was meant in a turn that has no call."""
        has_text = bool(self.text.length and self.text.final().strip())
        if not has_text:
            self._lift_from_reasoning(reasoning.rstrip().removesuffix("</think>"), cut_off)
        only_tags = not has_text and self._has_tags
        if not (self.calls or self.left) and (self._ends_in_opener or only_tags):
            self.leave(Reason.INCOMPLETE, "the turn ends in tags that hold no call")

    def fail(self) -> None:
        """Upstream did not finish, so nothing is lifted."""
        held, blocks = self.text.take(cut_off=True)
        meant = [block for block in blocks if any(map(_is_meant_as_call, block))]
        self._note(held, meant)
        if meant or self.taken:
            self.leave(Reason.UPSTREAM_FAILED, "upstream did not finish the turn")

    def leave(self, reason: Reason, detail: str, place: Place = NOWHERE) -> None:
        left = LeftAlone(reason=reason, detail=detail, **place._asdict())
        if left not in self.left[-1:]:
            self.left.append(left)

    def left_alone(self) -> list[LeftAlone]:
        return self.left + self._passed_over

    def close(self, cut_off: bool) -> None:
        """The text is complete, so it is known why markup that was never held is no call."""
        passed = self.text.passed_over(cut_off)
        self._passed_over = [LeftAlone(reason=it.reason, detail=it.detail, **it.place._asdict()) for it in passed]
        self.text.open()
        for unread in (each for each in passed if each.dialect != "dsml"):
            self.dialect = self.dialect or unread.dialect
            self.markup = self.markup or [unread.place.line]
            self._unread.append(unread.place.line)

    def is_damaged_echo(self) -> bool:
        """Whether the markup that could not be read only repeats a user or tool message."""
        markup = "".join(max(self._unread, key=len, default="").split())
        texts = strings_in(list(self._request.outside_input()))
        return len(markup) >= _SHORTEST_ECHO and any(markup in "".join(text.split()) for text in texts)

    def _note(self, text: str, blocks: list[Block]) -> None:
        for block in blocks:
            self.markup.append(text[block[0].start : block[-1].end])
            self._unread += self.markup[-1:] * any(isinstance(piece, Unread) for piece in block)
            self._has_tags |= not all(isinstance(piece, Framing) and piece.is_end_token for piece in block)
            named = (piece.dialect for piece in block if not isinstance(piece, Framing))
            self.dialect = self.dialect or next(named, "dsml")

    def _strip(self, held_from: int, held: str, blocks: list[Block]) -> bool:
        """Take out all that was meant as a call, if an answer remains."""
        meant = [block for block in blocks if any(map(_is_meant_as_call, block))]
        removable = [block for block in blocks if _is_stray(block) or any(map(_is_meant_as_call, block))]
        rest = without(held, [piece for block in removable for piece in block])
        if not (meant and _has_answer(self.text.final(0, held_from) + rest)):
            return False
        self.stripped = True
        self.taken += "".join(held[block[0].start : block[-1].end] for block in meant)
        self.text.replace_from(held_from, rest)
        return True

    def _lift_blocks(self, held: str, blocks: list[Block]) -> list[Piece]:
        """Returns the pieces that leave the text."""
        already_left = len(self.left)
        lifted = [self._lift(block) for block in blocks]
        # Where no call came out, the text stays exactly as it was, so that the reader sees what went wrong.
        stays_whole = not any(lifted) and any(left.reason is not Reason.MENTIONED for left in self.left[already_left:])
        dropped: list[Piece] = []
        for block, calls in zip(blocks, lifted, strict=True):
            is_stray = _is_stray(block)
            if calls or (is_stray and not stays_whole):
                dropped += [piece for piece in block if isinstance(piece, Framing) or id(piece) in calls]
                self.recoveries.update([Recovery.STRAY_TAG] * is_stray)
            self.taken += held[block[0].start : block[-1].end] if calls else ""
        last = blocks[-1][-1]
        self._ends_in_opener = isinstance(last, Framing) and last.opens and not held[last.end :].strip()
        return dropped

    def _lift(self, block: Block) -> set[int]:
        """Add the block's calls, and return the identities of the pieces that they came from."""
        lifted = set()
        for piece in block:
            if isinstance(piece, Unread):
                self.leave(piece.reason, piece.detail, piece.place)
            elif isinstance(piece, RawCall):
                try:
                    self.calls.append(self._admit(piece))
                    self.repaired = piece.repaired | self.repaired
                    lifted.add(id(piece))
                except NotACall as refusal:
                    self.leave(refusal.reason, f"{piece.name}: {refusal.detail}", piece.place)
        return lifted

    def _admit(self, raw: RawCall) -> Call:
        request = self._request
        if not request.body:
            raise NotACall(Reason.BAD_REQUEST, "the request is not valid JSON, so no guard can be checked")
        call = resolve(raw, request.offer, self._settings)
        self._echoes.refuse_echo(raw, call)
        if not request.allows(call.tool):
            raise NotACall(Reason.TOOL_CHOICE, "the request's tool_choice does not allow it")
        if self._wants_text:
            raise NotACall(Reason.NO_TOOLS, "the request wants text, and the reply has none")
        if not call.offered and self._settings.unoffered == "text":
            raise NotACall(Reason.UNOFFERED, "it was not offered, and dsml_unoffered is text")
        return call

    def _lift_from_reasoning(self, reasoning: str, cut_off: bool) -> None:
        blocks = parse_whole(reasoning, self._request, self._settings.max_nesting)
        final = [piece for block in closing_blocks(reasoning, blocks) for piece in block]
        if blocks and not final:
            self.leave(Reason.DRAFT, "markup in the reasoning is followed by more thought")
        if not final:
            return
        self._note(reasoning, [final])
        if cut_off or _is_stray(final):
            self.leave(Reason.INCOMPLETE, "the reasoning ends in markup that is cut off or holds no call")
            return
        self._lift(final)
        for call in self.calls:
            call.changes.recoveries.add(Recovery.FROM_REASONING)

    @cached_property
    def _wants_text(self) -> bool:
        return no_tools_mode(self._request) == "strip"


def _mark_drafts(before: str, held: str, blocks: list[Block], ends_turn: bool) -> None:
    for draft in inline_drafts(before, held, blocks, ends_turn):
        if any(map(_is_meant_as_call, draft)):
            draft[:] = [Unread(draft[0].start, draft[-1].end, Reason.DRAFT, "markup stands in a thought")]


def _has_answer(text: str) -> bool:
    """A server with no reasoning parser leaves the thought in the text."""
    answer = text.rpartition("</think>")[2]
    return bool(_WORD.search(answer)) and not answer.lstrip().startswith("<think>")


def _is_stray(block: Block) -> bool:
    return all(isinstance(piece, Framing) for piece in block)


def _is_meant_as_call(piece: Piece) -> bool:
    return isinstance(piece, RawCall) or (isinstance(piece, Unread) and piece.reason.meant_as_call)
