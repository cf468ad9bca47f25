"""Says what came back for one probe, and what dsml-lift would have done, by running the turn as the proxy does."""

from dataclasses import dataclass, field
from enum import StrEnum

from dsml_lift.commands.check.posting import Answer
from dsml_lift.commands.check.probes import LONG_VALUE, TOOLS, Probe
from dsml_lift.common.jsontext import as_object, as_text, read_value
from dsml_lift.common.report_names import Problem
from dsml_lift.exchange.actions import Pause
from dsml_lift.exchange.at_once import handled, whole_reply
from dsml_lift.exchange.events import HangUp
from dsml_lift.exchange.exchange import Exchange
from dsml_lift.turn.report import CallReport, Report


class CameBack(StrEnum):
    NATIVE_CALL = "native-call"
    # Text, where text was wanted.
    TEXT = "text"
    LIFTED_LEAK = "lifted-leak"
    LEAK = "leak"
    SPOILED_CALL = "spoiled-call"
    NOTHING = "nothing"
    # The rest say nothing for or against the server's parser.
    PROSE = "prose"
    UNWANTED_CALL = "unwanted-call"
    CUT_OFF = "cut-off"
    NO_ANSWER = "no-answer"

    @property
    def is_sound(self) -> bool:
        return self in (CameBack.NATIVE_CALL, CameBack.TEXT)

    @property
    def is_broken(self) -> bool:
        return self in (CameBack.LIFTED_LEAK, CameBack.LEAK, CameBack.SPOILED_CALL, CameBack.NOTHING)


class Saved(StrEnum):
    NOT_NEEDED = "not-needed"
    YES = "yes"
    # Nobody knows what the next attempt would bring.
    WOULD_ASK_AGAIN = "would-ask-again"
    NO = "no"


@dataclass
class Trial:
    """One request, and what came of it."""

    probe: Probe
    streamed: bool
    came_back: CameBack
    saved: Saved = Saved.NOT_NEEDED
    # It may quote the model.
    detail: str = ""
    causes: list[str] = field(default_factory=list)
    report: Report | None = None
    # What kept it from being answered.
    obstacle: str = ""


_FINISHED = ("stop", "unsure", "length")
_KEYS = {tool.name: tool.keys for tool in TOOLS}


def judged(probe: Probe, streamed: bool, exchange: Exchange, answer: Answer) -> Trial | None:
    """None if the answer holds no finished turn."""
    if answer.status != 200:
        return None
    actions = list(handled(exchange, *whole_reply(answer.body, is_broken=answer.error is not None), HangUp()))
    would_ask_again = any(isinstance(action, Pause) for action in actions)
    report = exchange.report()
    if report.fault or not report.turns or report.turns[0].ending not in _FINISHED:
        return None
    came_back, detail = _what_came_back(probe, report, would_ask_again)
    trial = Trial(probe, streamed, came_back, detail=detail, report=report)
    if would_ask_again:
        trial.saved = Saved.WOULD_ASK_AGAIN
    elif came_back.is_broken:
        trial.saved = Saved.YES if _is_put_right(probe, report) else Saved.NO
    elif came_back is CameBack.UNWANTED_CALL:
        trial.saved = Saved.NO
    if came_back.is_broken:
        trial.causes = report.causes or ["spoiled-call"]
    return trial


def _what_came_back(probe: Probe, report: Report, would_ask_again: bool) -> tuple[CameBack, str]:
    turn = report.turns[0]
    has_lifted = any(call.origin == "lifted" for call in turn.calls)
    left = "; ".join(each.detail for each in report.unrecovered)
    if turn.ending == "length" and not has_lifted:
        return CameBack.CUT_OFF, ""
    if report.problem is Problem.SPOILED_CALL or any(call.origin == "mended" for call in turn.calls):
        return CameBack.SPOILED_CALL, left or "its arguments needed mending"
    if report.problem in (Problem.EMPTY_TURN, Problem.SWALLOWED_CALL, Problem.ANNOUNCED_CALL):
        return CameBack.NOTHING, left
    if has_lifted and not would_ask_again and _is_put_right(probe, report):
        return CameBack.LIFTED_LEAK, ""
    if has_lifted or report.unrecovered or report.recoveries or report.stripped:
        return CameBack.LEAK, left or _flaw(turn.calls)
    if turn.calls and not probe.wants_call:
        return CameBack.UNWANTED_CALL, ""
    if flaw := _flaw(turn.calls):
        return CameBack.SPOILED_CALL, flaw
    if turn.calls:
        return CameBack.NATIVE_CALL, ""
    return (CameBack.PROSE, turn.text) if probe.wants_call else (CameBack.TEXT, "")


def _is_put_right(probe: Probe, report: Report) -> bool:
    """Whether the client would get what it asked for."""
    if report.unrecovered or report.problem or _flaw(report.calls):
        return False
    return bool(report.calls) == probe.wants_call


def _flaw(calls: list[CallReport]) -> str:
    """What the proxy must let pass, since only we know what was asked for."""
    for call in calls:
        if call.name not in _KEYS:
            return f"{call.name} is not among the tools"
        arguments = as_object(read_value(call.arguments))
        for key in _KEYS[call.name]:
            if not as_text(arguments.get(key)):
                return f"{call.name} lacks its {key}"
        if _is_cut_short(as_text(arguments.get("content"))):
            return f"the content of {call.name} stops in the middle"
    return ""


def _is_cut_short(content: str) -> bool:
    """A model may change a line as it copies. A parser that takes a tag for the value's end loses the rest."""
    first, *_, last = LONG_VALUE.split("\n")
    return first in content and last not in content
