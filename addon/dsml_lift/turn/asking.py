"""Whether a broken turn is worth another request, what that request tells the model, and what its reply may do."""

from dataclasses import replace
from itertools import takewhile

from dsml_lift.common.report_names import Problem, Reason
from dsml_lift.request.request import Request
from dsml_lift.turn.repeats import is_same_call, repeated_call
from dsml_lift.turn.report import LeftAlone, Stopped
from dsml_lift.turn.verdict import Verdict

# The model does not see the broken reply, so a note speaks only of the history. `tests.measure` compares wordings.
AFTER_CALLS = "The calls above have run, so do not repeat them. Take the next step, or answer if the task is done."
FIRST_STEP = "Take the next step: make a tool call, or give your answer if none is needed."
TEXT_ONLY = "No tools can be called in this reply. Answer the last request in plain text only, with no tool call."

# These only hint that a call was meant, so they pay for few requests until a later reply shows one.
_HINTS = {Problem.EMPTY_TURN, Problem.EMPTY_BLOCK, Problem.ANNOUNCED_CALL}
SHOWS_A_CALL = {Problem.LOST_CALL, Problem.SPOILED_CALL, Problem.SWALLOWED_CALL}


def reason_to_stop(problem: Problem, later: list[Problem | None], request: Request) -> Stopped:
    """Why a first reply with this problem may cost no more requests, after the `later` ones. Nothing if it may."""
    settings = request.settings
    option = settings.no_tools if problem is Problem.UNWANTED_CALL else settings.dead_turn
    if option != "auto" or not settings.retries:
        return "turned-off"
    if request.is_kept_by_server():
        return "conversation"
    most = settings.retries
    if problem is Problem.POSSIBLE_EXAMPLE:
        most = 1
    elif problem in _HINTS and SHOWS_A_CALL.isdisjoint(later):
        most = min(most, 1 if request.has_temperature_0() else 2)
    return "used-up" if len(later) >= most else ""


def note_for(problem: Problem, samples: int, request: Request) -> str:
    """The note for the next request, or nothing. `samples` is how many replies the model has written."""
    if request.is_signed or request.ends_in_prefix():
        return ""
    if problem is Problem.UNWANTED_CALL:
        return TEXT_ONLY
    # Sampling again cures a random slip, keeps the prompt cache, and puts no idea into the model's head.
    if samples == 1 and not request.has_temperature_0():
        return ""
    if request.hides_last_calls():  # A repeat could not be noticed.
        return ""
    return AFTER_CALLS if request.has_earlier_calls() else FIRST_STEP


def checked_later(first: Verdict, later: Verdict) -> Verdict:
    """A later attempt's verdict, less what only our asking may have brought."""
    if later.problem:
        return later
    if first.problem is Problem.POSSIBLE_EXAMPLE:
        return _with_confirmed_calls(first, later)
    # A note makes repeats likelier, but a model also draws them from the very same request.
    repeat = repeated_call(first, later)
    if not repeat:
        return later
    left = LeftAlone(
        reason=Reason.REPEATED, detail=f"{repeat.tool.full_name}: it has just run, and the first reply did not make it"
    )
    return replace(later, problem=Problem.REPEATED_CALL, left=[*later.left, left])


def _with_confirmed_calls(first: Verdict, later: Verdict) -> Verdict:
    """Only the calls that the first reply held count. Those after another may depend on it."""
    held = first.calls + first.doubted
    confirmed = list(takewhile(lambda call: any(is_same_call(call, each) for each in held), later.calls))
    if not confirmed:
        return replace(later, failure="it did not end in a call that the first reply held")
    if len(confirmed) < len(later.calls):
        return replace(later, calls=confirmed, kept_natives=0)
    return later
