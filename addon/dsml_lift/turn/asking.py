"""Whether a broken turn is worth another request, and what that request tells the model."""

from typing import NamedTuple

from dsml_lift.common.report_names import Problem
from dsml_lift.common.settings import Settings
from dsml_lift.turn.agents import wants_only_text
from dsml_lift.turn.request import Request


class _Rule(NamedTuple):
    # It holds no markup and no model text. With none, the request is always sent as it was.
    note: str = ""
    # Sampling again cures a random slip and keeps the prompt cache, so most problems get that first.
    note_at_once: bool = False
    # The evidence is weak, so it pays for one request only.
    only_once: bool = False


_CALL_AGAIN = "Nothing was run. Make every tool call of that reply again, complete and in the proper format."
_RULES = {
    Problem.LOST_CALL: _Rule(f"A tool call in your last reply was malformed and could not be read. {_CALL_AGAIN}"),
    Problem.SPOILED_CALL: _Rule(f"A tool call in your last reply had a broken name or arguments. {_CALL_AGAIN}"),
    Problem.EMPTY_TURN: _Rule("Your last reply was empty. Make your next tool call, or give your answer as text."),
    Problem.EMPTY_BLOCK: _Rule(
        "Your last reply began a tool call but held none. Make the call in full, or give your answer as text."
    ),
    Problem.SWALLOWED_CALL: _Rule(only_once=True),
    Problem.UNWANTED_CALL: _Rule(
        "No tools can be called in this reply. Answer the last request in plain text only, with no tool call.",
        note_at_once=True,
    ),
    Problem.POSSIBLE_EXAMPLE: _Rule(
        "Your last reply had a tool call in the middle of its text, and it was not run. If you meant to run it, "
        "make that call now, with no text after it. If it was only an example, say so in a few words.",
        note_at_once=True,
        only_once=True,
    ),
}


def is_asked_for(problem: Problem, settings: Settings) -> bool:
    """Whether the options let this problem cost a request."""
    option = settings.no_tools if problem is Problem.UNWANTED_CALL else settings.dead_turn
    return option == "auto" and settings.retries > 0


def is_worth_asking(problems: list[Problem], settings: Settings) -> bool:
    """`problems` has that of each attempt so far."""
    *earlier, last = problems
    if len(problems) > settings.retries:
        return False
    if _RULES[last].only_once and last in earlier:
        return False
    return is_asked_for(last, settings)


def note_for(problems: list[Problem], request: Request) -> str:
    """The note for the next request, or nothing if that should be the same as the first."""
    rule = _RULES[problems[-1]]
    if len(problems) == 1 and not rule.note_at_once:
        return ""
    if wants_only_text(request) and request.settings.no_tools == "auto":
        return _RULES[Problem.UNWANTED_CALL].note
    return rule.note
