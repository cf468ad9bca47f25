"""Decides what one turn becomes: which markup turns into calls, what stays text, and how the turn ends."""

from dataclasses import dataclass, field
from enum import Enum, auto

from xxhash import xxh3_64_intdigest

from dsml_lift.markup.channel import Channel
from dsml_lift.markup.gate import Gate, parse_whole
from dsml_lift.markup.pieces import Block, Framing, Piece, RawCall, Unread, without
from dsml_lift.recoveries import NotACall, Reason, Recovery
from dsml_lift.resolve.calls import Call, resolve
from dsml_lift.resolve.tools import Tool
from dsml_lift.turn.drafts import closing_blocks, inline_drafts
from dsml_lift.turn.echo import Echoes
from dsml_lift.turn.ids import call_id
from dsml_lift.turn.native import NativeCall
from dsml_lift.turn.report import CallReport, LeftAlone, TurnReport
from dsml_lift.turn.request import Request
from dsml_lift.turn.twins import Natives


class Ending(Enum):
    # The model stopped by itself.
    STOP = auto()
    # The token limit was reached.
    LENGTH = auto()
    # Upstream finished the turn, but it may have been cut short.
    UNSURE = auto()
    # Upstream reported an error, filtered the content or broke off.
    FAILED = auto()


@dataclass
class Verdict:
    # To be sent after the native calls.
    calls: list[Call] = field(default_factory=list)
    # The finish reason must become the one for tool use.
    uses_tools: bool = False
    # The reply must end with the protocol's error, with this message.
    error: str = ""
    # Markup that was already taken out of the text when upstream failed.
    returned_text: str = ""


class Turn:
    def __init__(self, request: Request) -> None:
        self.text = Gate(request, request.settings.max_nesting)
        self.reasoning = Channel()
        self.verdict: Verdict | None = None
        self.ending: Ending | None = None
        self._request = request
        self._settings = request.settings
        self._echoes = Echoes(request)
        self.natives = Natives(request)
        self._calls: list[Call] = []
        self._markup: list[str] = []
        self._taken = ""
        self._left: list[LeftAlone] = []
        self._recoveries: set[Recovery] = set()
        self._ends_in_opener = False

    def start_native(self, tool: Tool, native_id: str) -> NativeCall:
        """All text must be out before a call starts, so what is held is decided now."""
        self._settle_text(cut_off=False)
        native = self.natives.start(tool, native_id, self._calls)
        if self.verdict:
            native.release()
        return native

    def finish(self, ending: Ending, reply_id: str = "") -> Verdict:
        self.ending = ending
        if ending is Ending.FAILED:
            return self._fail()
        cut_off = ending is not Ending.STOP
        self._settle_text(cut_off)
        self.text.open()
        if not (self._calls or self.natives.calls):
            self._read_silent_turn(cut_off)
        if ending is Ending.LENGTH:
            self._collapse_loop()
        uses_tools = bool(self._calls) and ending is not Ending.LENGTH
        self._calls = self.natives.finish(self._calls, may_mend=not cut_off)
        self._number_calls(reply_id)
        self.verdict = Verdict(self._calls, uses_tools, self._dead_turn_error())
        return self.verdict

    def abandon(self) -> None:
        """Let everything that is held go as it came."""
        self.text.open()
        self.natives.release()
        self._calls = self._calls if self.verdict else []

    def report(self) -> TurnReport:
        lifted = [
            CallReport(
                name=call.tool.full_name,
                arguments=call.payload,
                id=call.id,
                origin="lifted",
                offered=call.offered,
                recoveries=sorted(map(str, call.changes.recoveries)),
                steps=call.changes.steps,
            )
            for call in self._calls
        ]
        calls = self.natives.report() + lifted
        quoted = [LeftAlone(reason=Reason.QUOTED, detail="markup stands in code or a quotation")]
        return TurnReport(
            reasoning=self.reasoning.read(),
            text=self.text.final(),
            markup=self._markup,
            calls=calls,
            left=self._left + quoted * bool(self.text.scanner.quoted_tags),
            recoveries=sorted({*map(str, self._recoveries), *(name for call in calls for name in call.recoveries)}),
            ended_with_error=bool(self.verdict and self.verdict.error),
        )

    def _fail(self) -> Verdict:
        held, blocks = self.text.take(cut_off=True)
        meant = [block for block in blocks if any(map(_is_meant_as_call, block))]
        self._markup += [held[block[0].start : block[-1].end] for block in meant]
        if meant or self._calls:
            self._leave(Reason.UPSTREAM_FAILED, "upstream did not finish the turn")
        self.abandon()
        self.verdict = Verdict(returned_text=self._taken)
        return self.verdict

    def _settle_text(self, cut_off: bool) -> None:
        held, blocks = self.text.take(cut_off)
        if not blocks:
            return
        self._markup += [held[block[0].start : block[-1].end] for block in blocks]
        held_from = self.text.length - len(held)
        self._mark_drafts(held_from, held, blocks)
        already_left = len(self._left)
        lifted = [self._lift(block) for block in blocks]
        # Where no call came out, the text stays exactly as it was, so that the reader sees what went wrong.
        stays_whole = not any(lifted) and any(left.reason is not Reason.MENTIONED for left in self._left[already_left:])
        dropped: list[Piece] = []
        for block, calls in zip(blocks, lifted, strict=True):
            is_stray = all(isinstance(piece, Framing) for piece in block)
            if calls or (is_stray and not stays_whole):
                dropped += [piece for piece in block if isinstance(piece, Framing) or id(piece) in calls]
                self._recoveries.update([Recovery.STRAY_TAG] * is_stray)
            self._taken += held[block[0].start : block[-1].end] if calls else ""
        last = blocks[-1][-1]
        self._ends_in_opener = isinstance(last, Framing) and last.opens and not held[last.end :].strip()
        self.text.replace_from(held_from, without(held, dropped))

    def _mark_drafts(self, held_from: int, held: str, blocks: list[Block]) -> None:
        if self.reasoning.length or self.natives.calls:
            return
        for draft in inline_drafts(self.text.read(0, held_from), held, blocks, ends_turn=self.ending is Ending.STOP):
            if any(map(_is_meant_as_call, draft)):
                draft[:] = [Unread(draft[0].start, draft[-1].end, Reason.DRAFT, "markup stands in a thought")]

    def _lift(self, block: Block) -> set[int]:
        """Add the block's calls, and return the identities of the pieces that they came from."""
        lifted = set()
        for piece in block:
            if isinstance(piece, Unread):
                self._leave(piece.reason, piece.detail)
            elif isinstance(piece, RawCall):
                try:
                    self._calls.append(self._admit(piece))
                    lifted.add(id(piece))
                except NotACall as refusal:
                    self._leave(refusal.reason, f"{piece.name}: {refusal.detail}")
        return lifted

    def _admit(self, raw: RawCall) -> Call:
        if not self._request.body:
            raise NotACall(Reason.BAD_REQUEST, "the request is not valid JSON, so no guard can be checked")
        call = resolve(raw, self._request.offer, self._settings)
        if self._echoes.includes(raw, call):
            raise NotACall(Reason.ECHOED, "the same call stands in a user or tool message")
        if not self._request.allows(call.tool):
            raise NotACall(Reason.TOOL_CHOICE, "the request's tool_choice does not allow it")
        if not call.offered and self._settings.unoffered == "text":
            raise NotACall(Reason.UNOFFERED, "it was not offered, and dsml_unoffered is text")
        return call

    def _read_silent_turn(self, cut_off: bool) -> None:
        """Look for what was meant in a turn that has no call."""
        has_text = bool(self.text.length and self.text.final().strip())
        if not has_text:
            self._lift_from_reasoning(cut_off)
        only_tags = not has_text and any("DSML" in markup for markup in self._markup)
        if not (self._calls or self._left) and (self._ends_in_opener or only_tags):
            self._leave(Reason.INCOMPLETE, "the turn ends in tags that hold no call")

    def _lift_from_reasoning(self, cut_off: bool) -> None:
        reasoning = self.reasoning.read().rstrip().removesuffix("</think>")
        blocks = parse_whole(reasoning, self._request, self._settings.max_nesting)
        final = [piece for block in closing_blocks(reasoning, blocks) for piece in block]
        if blocks and not final:
            self._leave(Reason.DRAFT, "markup in the reasoning is followed by more thought")
        if not final:
            return
        self._markup.append(reasoning[final[0].start :])
        if cut_off or all(isinstance(piece, Framing) for piece in final):
            self._leave(Reason.INCOMPLETE, "the reasoning ends in markup that is cut off or holds no call")
            return
        self._lift(final)
        for call in self._calls:
            call.changes.recoveries.add(Recovery.FROM_REASONING)

    def _collapse_loop(self) -> None:
        calls = self._calls
        while len(calls) > 1 and calls[-1].is_same(calls[-2]):
            calls.pop()
            calls[-1].changes.recoveries.add(Recovery.LOOP_COLLAPSED)

    def _number_calls(self, reply_id: str) -> None:
        seed = xxh3_64_intdigest(self._request.raw) if self._calls else 0
        for number, call in enumerate(self._calls, len(self.natives.calls)):
            identity = f"{reply_id} {call.tool.full_name} {call.payload}"
            call.id = call_id(number, bool(self.reasoning.length), seed, identity)

    def _dead_turn_error(self) -> str:
        failed = [left for left in self._left if left.reason.meant_as_call]
        if self._settings.dead_turn != "error" or not failed or self._calls or self.natives.calls:
            return ""
        # pi and opencode retry only errors that are worded as the server's.
        return f"server error: dsml-lift: the model wrote a tool call that could not be recovered ({failed[0].reason})"

    def _leave(self, reason: Reason, detail: str) -> None:
        left = LeftAlone(reason=reason, detail=detail)
        if left not in self._left[-1:]:
            self._left.append(left)


def _is_meant_as_call(piece: Piece) -> bool:
    return isinstance(piece, RawCall) or (isinstance(piece, Unread) and piece.reason.meant_as_call)
