"""Judges a finished turn: which calls and text go out, and whether it is broken enough to ask again."""

import re
from itertools import groupby

from dsml_lift.common import details
from dsml_lift.common.report_names import Problem, Reason, Recovery
from dsml_lift.resolve.calls import ResolvedCall
from dsml_lift.turn.agents import no_tools_mode, wants_only_text
from dsml_lift.turn.families import is_other_family
from dsml_lift.turn.ids import give_ids
from dsml_lift.turn.leaks import Leaks
from dsml_lift.turn.mend import mend
from dsml_lift.turn.native import disable, flaw_in
from dsml_lift.turn.thoughts import answer_in
from dsml_lift.turn.turn import Ending, Turn, TurnCall
from dsml_lift.turn.twins import merge_twins
from dsml_lift.turn.verdict import Verdict

# A token is at least a byte, so this only allows for the tokens that frame a reply.
_FRAMING_TOKENS = 16
_MOST_REPEATS = 3
_WORD = re.compile(r"\w")


def judge(turn: Turn, first: Turn, doubts_examples: bool) -> Verdict:
    """`first` is the attempt of which the client has had the start, and may be `turn` itself."""
    assert turn.ending
    if turn.is_left_alone:
        return Verdict.unchanged(turn)
    judging = _Judge(turn, turn.ending)
    verdict = judging.unfinished() if turn.ending.is_failure else judging.finished(doubts_examples)
    give_ids(verdict.calls, turn, first)
    return verdict


class _Judge:
    def __init__(self, turn: Turn, ending: Ending) -> None:
        self._turn, self._ending, self._request = turn, ending, turn.request
        self._leaks = Leaks(turn)
        self._natives = [native.as_call() for native in turn.natives]
        self._lifted: list[ResolvedCall] = []
        self._may_change_natives = bool(turn.natives) and turn.holds_natives
        self._has_spoiled_call = False

    def unfinished(self) -> Verdict:
        self._leaks.read_unfinished()
        self._check_natives()
        verdict = self._verdict(self._leaks.text())
        if verdict.replaces_natives:  # Nothing can be added to a reply that broke off.
            verdict.calls = []
        verdict.sets_finish = False
        return verdict

    def finished(self, doubts_examples: bool) -> Verdict:
        leaks = self._leaks
        leaks.read()
        leaks.calls = _without_loops(leaks.calls, self._ending)
        self._mend_natives()
        is_unwanted = self._has_unwanted_call()
        is_stripped = self._strip()
        is_example = doubts_examples and self._doubt_example()
        self._lifted = merge_twins(self._natives, leaks.calls, self._request, self._may_change_natives)
        self._check_natives()
        self._drop_parallel_calls()
        problem = self._problem(is_unwanted, is_stripped, is_example)
        verdict = self._verdict(leaks.prose() if is_stripped else leaks.text())
        verdict.stripped = is_stripped
        verdict.error = self._error()
        if self._ending.is_finished:
            verdict.problem = problem
        return verdict

    def _verdict(self, text: str) -> Verdict:
        leaks = self._leaks
        pairs = zip(self._natives, self._turn.natives, strict=True)
        changes_natives = any(call.payload != native.read() for call, native in pairs)
        has_our_calls = changes_natives or bool(leaks.calls)
        return Verdict(
            self._turn,
            text,
            leaks.prose(),
            calls=[*self._natives, *map(_as_turn_call, self._lifted)],
            replaces_natives=changes_natives,
            sets_finish=has_our_calls and self._ending is not Ending.LENGTH,
            left=leaks.left,
            markup=leaks.markup,
            dialect=leaks.dialect,
            repaired=leaks.repaired,
            dropped_stray_tags=leaks.drops_stray_tags,
        )

    def _mend_natives(self) -> None:
        if not self._may_change_natives or self._ending is not Ending.STOP:
            return
        for call in self._natives:
            if call.tool.kind != "function":
                continue
            flaw = flaw_in(call, self._request, cut_off=True)
            # The tags in a value that runs on belong to another call, so a mend would mix the two.
            if flaw and flaw.reason is Reason.RUN_ON:
                continue
            tool = next(iter(self._request.offer.named(call.tool.full_name)), call.tool)
            call.payload = mend(call.payload, tool, self._request, call.changes)
            if call.changes.recoveries:
                call.origin = "mended"

    def _check_natives(self) -> None:
        """From the first spoiled call on none may run, since a later one may depend on it."""
        for call in self._natives:
            if flaw := flaw_in(call, self._request, cut_off=not self._ending.is_finished):
                self._leaks.leave(flaw.reason, f"{call.tool.full_name}: {flaw.detail}")
                self._has_spoiled_call = True
            if self._has_spoiled_call and self._may_change_natives:
                disable(call, self._request.offer)
        if self._has_spoiled_call and self._lifted:
            self._leaks.take_back(Reason.AFTER_LOST, details.AFTER_SPOILED)
            self._lifted = []

    def _has_unwanted_call(self) -> bool:
        leaks, request = self._leaks, self._request
        is_refused = any(left.reason.meant_as_call for left in leaks.left)
        if not (leaks.calls or is_refused or self._may_change_natives):
            return False
        if not wants_only_text(request):
            return False
        if leaks.calls and not request.offer.tools:
            return not all(request.shows_as_tag(call.tool.name) for call in leaks.calls)
        return True

    def _strip(self) -> bool:
        """Where the client can use only text, take the markup out, if an answer remains."""
        leaks = self._leaks
        if not (leaks.calls or leaks.has_markup_in_text) or no_tools_mode(self._request) != "strip":
            return False
        leaks.take_back(Reason.NO_TOOLS, details.WANTS_TEXT)
        if not (leaks.has_markup_in_text and _WORD.search(answer_in(leaks.prose()))):
            return False
        leaks.left = []
        return True

    def _doubt_example(self) -> bool:
        leaks = self._leaks
        if not leaks.may_be_example():
            return False
        copies = [native.as_call() for native in self._turn.natives]
        if not merge_twins(copies, leaks.calls, self._request, may_change=True):
            return False  # The server took each of them for a call too.
        leaks.take_back(Reason.EXAMPLE, details.PROSE_AROUND)
        return True

    def _drop_parallel_calls(self) -> None:
        room = 0 if self._natives else 1
        if not self._lifted[room:] or self._request.allows_parallel():
            return
        for call in self._lifted[room:]:
            self._leaks.leave(Reason.NOT_PARALLEL, f"{call.tool.full_name}: {details.ONE_CALL_ONLY}")
        self._lifted = self._lifted[:room]

    def _problem(self, is_unwanted: bool, is_stripped: bool, is_example: bool) -> Problem | None:
        leaks = self._leaks
        if leaks.has_lost_call and leaks.is_damaged_echo():
            return None
        if is_unwanted:
            return Problem.UNWANTED_CALL
        if is_stripped:
            return None
        if self._has_spoiled_call:
            return Problem.SPOILED_CALL
        if leaks.has_lost_call:
            return Problem.LOST_CALL
        if is_example:
            return Problem.POSSIBLE_EXAMPLE
        if leaks.has_empty_block:
            leaks.leave(Reason.INCOMPLETE, details.EMPTY_BLOCK)
            return Problem.EMPTY_BLOCK
        return self._missing_output()

    def _missing_output(self) -> Problem | None:
        leaks, turn = self._leaks, self._turn
        if self._ending is not Ending.STOP:
            return None
        if leaks.calls or turn.natives or turn.has_other_output:
            return None
        if any(left.reason.meant_as_call or left.reason is Reason.ECHOED for left in leaks.left):
            return None
        if not answer_in(leaks.text()).strip() and not self._request.ends_in_prefix():
            leaks.leave(Reason.EMPTY, details.EMPTY_TURN)
            return Problem.EMPTY_TURN
        unseen = _unseen_tokens(turn)
        if unseen > _FRAMING_TOKENS and not wants_only_text(self._request):
            leaks.leave(Reason.SWALLOWED, details.UNSEEN_TOKENS.format(count=unseen))
            return Problem.SWALLOWED_CALL
        return None

    def _error(self) -> str:
        if self._request.settings.dead_turn != "error" or self._natives or self._lifted:
            return ""
        reasons = [left.reason for left in self._leaks.left if left.reason.is_about_markup]
        return details.DEAD_TURN_ERROR.format(reason=reasons[0]) if reasons else ""


def _unseen_tokens(turn: Turn) -> int:
    """How many more tokens upstream counts than the reply has bytes, or 0 if hidden reasoning may explain them."""
    tokens = turn.tokens
    if tokens.output is None:
        return 0
    unseen = tokens.output - _size(turn.text.read())
    if tokens.reasoning:
        return unseen - tokens.reasoning
    if not turn.reasoning.length:
        return unseen if tokens.reasoning == 0 else 0
    unseen -= _size(turn.reasoning.read())
    # Other families show only a summary of their reasoning, and do not always say so.
    if unseen > 0 and (turn.reasoning_is_summary or is_other_family(turn.request)):
        return 0
    return unseen


def _size(text: str) -> int:
    return len(text.encode("utf-8", "surrogatepass"))


def _without_loops(calls: list[ResolvedCall], ending: Ending) -> list[ResolvedCall]:
    """A model may mean a call two or three times, but not if it went on repeating it up to the token limit."""
    runs = [list(run) for _, run in groupby(calls, key=lambda call: (call.tool.full_name, call.payload))]
    for run in runs:
        hit_the_limit = ending is Ending.LENGTH and run is runs[-1]
        most = 1 if hit_the_limit else _MOST_REPEATS
        if len(run) > most:
            del run[1:]
            run[0].changes.recoveries.add(Recovery.LOOP_COLLAPSED)
    return [call for run in runs for call in run]


def _as_turn_call(call: ResolvedCall) -> TurnCall:
    return TurnCall(call.tool, call.payload, "lifted", changes=call.changes, offered=call.offered, dialect=call.dialect)
