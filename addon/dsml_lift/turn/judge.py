"""Judges a finished turn: which calls and text go out, and whether it is broken enough to ask again."""

import re
from dataclasses import replace
from itertools import groupby

from dsml_lift.common.report_names import Problem, Reason, Recovery
from dsml_lift.request.agents import forbids_calls, no_tools_mode, wants_only_text
from dsml_lift.resolve.calls import ToolCall
from dsml_lift.turn.ids import give_ids
from dsml_lift.turn.leaks import Leaks
from dsml_lift.turn.live_ends import ended_as
from dsml_lift.turn.mend import mended
from dsml_lift.turn.native import disable, disable_end, flaw_in
from dsml_lift.turn.native_gate import NativeCall
from dsml_lift.turn.thoughts import answer_in, has_answer
from dsml_lift.turn.turn import Ending, Turn
from dsml_lift.turn.twins import MOST_PAIRS, merge_twins
from dsml_lift.turn.verdict import Verdict

# pi and opencode retry only errors that are worded as the server's.
_DEAD_TURN_ERROR = "server error: dsml-lift: the model wrote a tool call that could not be recovered ({reason})"
_MOST_REPEATS = 3
_WORD = re.compile(r"\w")
# It may close a bold heading.
_ENDS_IN_COLON = re.compile(r"[:：][*_]{0,3}\Z")


def judge(turn: Turn, first: Turn) -> Verdict:
    """`first` is the attempt of which the client has had the start, and may be `turn` itself."""
    assert turn.ending
    if turn.is_left_alone:
        return Verdict.unchanged(turn)
    judging = _Judge(turn, turn.ending)
    verdict = judging.unfinished() if turn.ending.is_failure else judging.finished()
    give_ids(verdict.calls, turn, first)
    return replace(verdict, failure=_failure(verdict, turn.ending))


class _Judge:
    def __init__(self, turn: Turn, ending: Ending) -> None:
        self._turn, self._ending, self._request = turn, ending, turn.request
        self._leaks = Leaks(turn)
        self._natives = [native.as_call() for native in turn.natives]
        self._lifted: list[ToolCall] = []
        self._doubted: list[ToolCall] = []
        # They are the first ones, since events go out in order.
        self._sent_natives = sum(native.has_gone_out for native in turn.natives)
        self._has_spoiled_call = False

    def unfinished(self) -> Verdict:
        self._leaks.read_unfinished()
        self._check_natives()
        is_swallowed = self._turn.parser_failed and not self._turn.is_closed_vendors
        if is_swallowed:
            self._leaks.leave(Reason.SWALLOWED, "the server says that its parser failed")
        verdict = self._verdict(self._turn.gate.read())
        return replace(
            verdict,
            calls=verdict.calls[: verdict.kept_natives],  # Nothing can be added to a reply that broke off.
            sets_finish=False,
            dropped_stray_tags=False,
            problem=Problem.SWALLOWED_CALL if is_swallowed else None,
        )

    def finished(self) -> Verdict:
        leaks = self._leaks
        leaks.read()
        leaks.calls = _without_loops(leaks.calls, self._ending)
        if self._ending is Ending.STOP:
            self._natives = list(map(self._mended, self._natives, self._turn.natives))
        is_unwanted = self._has_unwanted_call()
        is_stripped = self._strip()
        if len(self._natives) * len(leaks.calls) > MOST_PAIRS:
            leaks.take_back(Reason.UNCHECKED, "there are too many calls to tell which of them the server has made too")
        self._doubt_examples()
        self._lifted = merge_twins(self._natives, leaks.calls, self._request, self._sent_natives)
        self._check_natives()
        self._drop_parallel_calls()
        problem = self._problem(is_unwanted, is_stripped)
        if problem and (not self._ending.is_finished or leaks.has_echo()):
            problem = None
        verdict = self._verdict(leaks.prose() if is_stripped else leaks.text())
        return replace(verdict, stripped=is_stripped, error=self._error(), problem=problem)

    def _verdict(self, text: str) -> Verdict:
        leaks, kept = self._leaks, self._kept_natives()
        has_our_calls = kept < len(self._natives) or bool(leaks.calls)
        return Verdict(
            self._turn,
            text,
            leaks.prose(),
            calls=[*self._natives, *self._lifted],
            kept_natives=kept,
            doubted=self._doubted,
            sets_finish=has_our_calls and self._ending is not Ending.LENGTH,
            left=leaks.left,
            markup=leaks.markup,
            dialect=leaks.dialect,
            repaired=leaks.repaired,
            dropped_stray_tags=leaks.drops_stray_tags,
        )

    def _kept_natives(self) -> int:
        """If any call that has not gone out is changed, all of those are written anew."""
        sent = self._sent_natives
        for call, native in zip(self._natives[sent:], self._turn.natives[sent:], strict=True):
            if native.shares_index or (call.tool, call.payload) != (native.tool, native.read()):
                return sent
        return len(self._natives)

    def _mended(self, call: ToolCall, native: NativeCall) -> ToolCall:
        if native.is_healthy or native.is_left_alone:
            return call
        better = mended(call, self._request)
        if native.shares_index:
            better.origin = "mended"
            better.changes.add(Recovery.NATIVE_INDEX, "it had the index of another call")
        if better is call or not native.has_gone_out:
            return better
        better.payload = ended_as(call.payload, native.cleared, better.payload)
        return better if better.payload else call

    def _check_natives(self) -> None:
        """From the first spoiled call on none may run, since a later one may depend on it."""
        for call, native in zip(self._natives, self._turn.natives, strict=True):
            if native.is_healthy and not self._has_spoiled_call:
                continue
            if native.is_left_alone and self._request.is_closed_vendors:
                continue
            is_cut_off = native is self._turn.natives[-1] and not self._ending.is_finished
            if flaw := flaw_in(call, self._request, is_cut_off):
                self._leaks.leave(flaw.reason, f"{call.tool.full_name}: {flaw.detail}")
                self._has_spoiled_call = True
            if self._has_spoiled_call and native.has_gone_out:
                disable_end(call, native.cleared)
            elif self._has_spoiled_call:
                disable(call, self._request.offer)
        if self._has_spoiled_call and self._lifted:
            self._leaks.take_back(Reason.AFTER_LOST, "it follows a call that was spoiled")
            self._lifted = []

    def _has_unwanted_call(self) -> bool:
        leaks, request = self._leaks, self._request
        if self._natives:
            return not self._sent_natives and forbids_calls(request)
        is_refused = any(left.reason.meant_as_call for left in leaks.left)
        if not (leaks.calls or is_refused) or not wants_only_text(request):
            return False
        if leaks.calls and not request.offer.tools:
            return not all(request.shows_as_tag(call.tool.name) for call in leaks.calls)
        return True

    def _strip(self) -> bool:
        """Where the client can use only text, take the markup out, if an answer remains."""
        leaks = self._leaks
        if not (leaks.calls or leaks.has_markup_in_text) or no_tools_mode(self._request) != "strip":
            return False
        leaks.take_back(Reason.NO_TOOLS, "the request wants text, and the reply has none")
        if not (leaks.has_markup_in_text and _WORD.search(answer_in(leaks.prose()))):
            return False
        leaks.left = []
        return True

    def _doubt_examples(self) -> None:
        leaks = self._leaks
        if not leaks.has_prose_after_call():
            return
        copies = [native.as_call() for native in self._turn.natives]
        if not merge_twins(copies, leaks.calls, self._request, sent=0):
            return  # The server took each of them for a call too.
        self._doubted = leaks.calls
        leaks.take_back(Reason.EXAMPLE, "prose follows its block")

    def _drop_parallel_calls(self) -> None:
        room = 0 if self._natives else 1
        if not self._lifted[room:] or self._request.allows_parallel():
            return
        for call in self._lifted[room:]:
            self._leaks.leave(Reason.NOT_PARALLEL, f"{call.tool.full_name}: the request allows one call in a turn")
        self._lifted = self._lifted[:room]

    def _problem(self, is_unwanted: bool, is_stripped: bool) -> Problem | None:
        if is_unwanted:
            return Problem.UNWANTED_CALL
        if is_stripped:
            return None
        if self._has_spoiled_call:
            return Problem.SPOILED_CALL
        if self._leaks.has_lost_call:
            return Problem.LOST_CALL
        if self._doubted:
            return Problem.POSSIBLE_EXAMPLE
        return self._missing_call()

    def _missing_call(self) -> Problem | None:
        leaks, turn = self._leaks, self._turn
        if leaks.calls or turn.natives:
            return None
        if any(left.reason.meant_as_call or left.reason is Reason.ECHOED for left in leaks.left):
            return None
        sign = self._sign_of_missing_call()
        # These come last, because they need the request parsed.
        if not sign or turn.is_closed_vendors or wants_only_text(self._request):
            return None
        problem, reason, detail = sign
        leaks.leave(reason, detail)
        return problem

    def _sign_of_missing_call(self) -> tuple[Problem, Reason, str] | None:
        if self._turn.promises_call and not self._turn.has_other_output:
            return Problem.SWALLOWED_CALL, Reason.SWALLOWED, "the finish reason says tool use, and there is no call"
        if self._leaks.has_empty_block:
            return Problem.EMPTY_BLOCK, Reason.INCOMPLETE, "the turn ends in tags that hold no call"
        if self._ending is not Ending.STOP or self._turn.has_other_output:
            return None
        text = self._leaks.text()
        if not has_answer(text) and not self._request.ends_in_prefix():
            return Problem.EMPTY_TURN, Reason.EMPTY, "the reply has no text and no call"
        if _ENDS_IN_COLON.search(text.rstrip()[-4:]):
            return Problem.ANNOUNCED_CALL, Reason.ANNOUNCED, "the text ends in a colon, and no call follows"
        return None

    def _error(self) -> str:
        if self._request.settings.dead_turn != "error" or self._natives or self._lifted:
            return ""
        if self._turn.has_other_choices:  # They may be good.
            return ""
        reasons = [left.reason for left in self._leaks.left if left.reason.is_about_markup]
        return _DEAD_TURN_ERROR.format(reason=reasons[0]) if reasons else ""


def _failure(verdict: Verdict, ending: Ending) -> str:
    if not ending.is_finished:
        return f"it did not finish ({ending.name.lower()})"
    if verdict.calls:
        return ""
    if any(left.reason.meant_as_call for left in verdict.left):
        return "its call was refused"
    return "" if has_answer(verdict.text) else "it has no text and no call"


def _without_loops(calls: list[ToolCall], ending: Ending) -> list[ToolCall]:
    """A model may mean a call two or three times, but not if it went on repeating it until it was stopped."""
    runs = [list(run) for _, run in groupby(calls, key=lambda call: (call.tool.full_name, call.payload))]
    for run in runs:
        was_stopped = ending in (Ending.LENGTH, Ending.LOOPED) and run is runs[-1]
        most = 1 if was_stopped else _MOST_REPEATS
        if len(run) > most:
            del run[1:]
            run[0].changes.recoveries.add(Recovery.LOOP_COLLAPSED)
    return [call for run in runs for call in run]
