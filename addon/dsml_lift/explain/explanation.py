"""What happened to a reply, where, why, and what to do. All that people read about a turn comes from here."""

from collections.abc import Iterator

from dsml_lift.common.jsontext import read_value, strings_in
from dsml_lift.common.report_names import Reason
from dsml_lift.explain.advice import CAUSES, STOPPED, Cause
from dsml_lift.explain.cost import cost_of
from dsml_lift.explain.delivery import IN_NATIVE_CALL, early_ends
from dsml_lift.explain.glossary import OUTCOMES, RECOVERIES
from dsml_lift.markup.pieces import Place
from dsml_lift.turn.report import LeftAlone, Report, TurnReport

_RETRY = "Tell the agent to try again. By default the proxy asks upstream again by itself (dsml_retries)."
# These are a matter of chance, so asking again cures them.
_SLIPS = ("model-damage", "spoiled-call", "empty-turn", "swallowed-call", "announced-call")
_SUSPECT = "The server made a real call, but a value in it holds markup that the model can't have meant."
_SPOILED = "The server made a real call, but its name or its arguments are broken."
_EMPTY = "The model ended its turn with no text and no call."
_SWALLOWED = "The turn has no call, and the reply shows that the server dropped one."
_ANNOUNCED = "The model ended its turn on a colon, with no call."
_EXAMPLE = "The model wrote a whole call and went on in prose. It may be an example, so it was left as text."
_STRIPPED = "The model wrote a tool call in a reply that must be text. The markup was stripped, and no call was made."
_WITHHELD = "Nothing: the agent never got that call in a form that can run, so it did not run."
_SETTLED = "Nothing: the model was asked. To save that request, have the prompt ask for examples in code fences."
_PARTLY = "The model wrote tool calls as text, and not all of that markup could be made a call."
_UNRECOVERED = {
    Reason.SPOILED: _SPOILED,
    Reason.EMPTY: _EMPTY,
    Reason.SWALLOWED: _SWALLOWED,
    Reason.ANNOUNCED: _ANNOUNCED,
    Reason.EXAMPLE: _EXAMPLE,
}
# The most characters of a line that are shown.
_LINE = 80
# For a name that a later release stored.
_UNKNOWN = "A newer dsml-lift explains this."


def happened(report: Report) -> Iterator[str]:
    """The outcome, and what was done besides, in sentences."""
    yield _outcome(report)
    if report.fault:
        yield f"It stopped here: {report.fault}."
    if report.outcome == "clean":
        yield from early_ends(report)
    if report.upstream_said:
        yield f'Upstream said: "{report.upstream_said}"'
    if report.stripped and report.outcome != "cleaned":
        yield _STRIPPED
    if report.extra_requests and report.gave_up:
        yield "Upstream was asked again, and no later attempt could be used."
    if report.extra_requests:
        yield f"That cost {cost_of(report)}."
    if report.ended_with_error:
        yield "The turn ends in an error, so that it is retried."


def start_of_markup(report: Report) -> Place | None:
    return next((_first_tag(turn.markup[0]) for turn in report.first_reply.turns if turn.markup), None)


def problems(report: Report) -> list[tuple[LeftAlone, Place | None]]:
    """Markup that yielded no call, or spoiled one, with its offending tag."""
    return [(left, _offending_tag(left, turn)) for turn in report.first_reply.turns for left in turn.left]


def repaired_tag(recovery: str, report: Report) -> Place | None:
    return next((Place(*turn.repaired[recovery]) for turn in report.turns if recovery in turn.repaired), None)


def meaning_of(recovery: str) -> str:
    return RECOVERIES.get(recovery, _UNKNOWN)


def diagnosis(cause: str, report: Report | None = None) -> Cause:
    why, step = CAUSES.get(cause, (_UNKNOWN, ""))
    return Cause(why, _fitted_step(cause, step, report) if report else step)


def is_suspect(report: Report) -> bool:
    """Whether the trouble lies inside a native call, with no markup in the text."""
    reasons = {left.reason for left in report.unrecovered}
    if reasons == {Reason.RUN_ON}:
        return True
    if any(turn.markup for turn in report.turns):
        return False
    return bool(reasons and report.calls)


def _fitted_step(cause: str, usual: str, report: Report) -> str:
    """The step that this turn needs."""
    was_kept_back = report.rescued or any(call.withheld for call in report.calls)
    if cause == "run-on" and was_kept_back:
        return _WITHHELD
    if cause == "possible-example" and report.rescued:
        return _SETTLED
    is_news = report.stopped and report.stopped not in report.causes
    if is_news and report.problem and cause == report.causes[0]:
        return f"{STOPPED[report.stopped]} {usual}"
    if cause in _SLIPS and _is_stalled(report):
        return f"{_RETRY} {usual}"
    return usual


def _is_stalled(report: Report) -> bool:
    """The agent has no call to go on with, and nobody asked again."""
    if report.calls or report.retried or report.gave_up or report.stopped:
        return False
    return bool(report.unrecovered)


def _offending_tag(left: LeftAlone, turn: TurnReport) -> Place | None:
    if left.line:
        return Place(left.line, left.start, left.end)
    if left.reason in IN_NATIVE_CALL and (where := _tag_in_value(turn)):
        return where
    if not turn.markup or left.detail == turn.error:
        return None
    if left.reason in (Reason.DIALECT_OFF, Reason.OTHER_MODEL):
        return _first_tag(turn.markup[-1])
    if left.reason.is_about_markup:  # No one tag is at fault, so it is where they end.
        return _last_tag(turn.markup[-1])
    return None


def _tag_in_value(turn: TurnReport) -> Place | None:
    for text in _texts_in_native_calls(turn):
        before, marker, after = text.partition("DSML")
        if marker:
            return _last_tag(before + marker + after.partition("<")[0])
    return None


def _texts_in_native_calls(turn: TurnReport) -> Iterator[str]:
    """Of each call the values, and then the arguments as they came, which may not be JSON."""
    for call in turn.calls:
        if call.origin != "lifted":
            arguments = call.replaced_arguments or call.arguments
            yield from strings_in(read_value(arguments))
            yield arguments


def _first_tag(markup: str) -> Place:
    line = markup.strip().partition("\n")[0][:_LINE]
    tag, bracket, _ = line.partition(">")
    return Place(line, 0, len(tag + bracket))


def _last_tag(markup: str) -> Place:
    start = max(0, markup.rfind("<"))
    before = markup[:start].rpartition("\n")[2][-_LINE // 2 :]
    tag = _first_tag(markup[start:])
    return Place(before + tag.line, len(before), len(before) + tag.end)


def _outcome(report: Report) -> str:
    if report.outcome == "unrecovered":
        return _unrecovered(report)
    if report.outcome == "cleaned" and report.stripped:
        return _STRIPPED
    return OUTCOMES[report.outcome]


def _unrecovered(report: Report) -> str:
    if "deadline" in report.causes:
        return "Upstream went silent, and dsml-lift ended the turn with an error."
    if sentence := _UNRECOVERED.get(report.unrecovered[0].reason):
        return sentence
    if is_suspect(report):
        return _SUSPECT
    if any(call.origin == "lifted" for call in report.calls):
        return _PARTLY
    return OUTCOMES["unrecovered"]
