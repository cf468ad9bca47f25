"""What happened to a reply, where, why, and what to do. All that people read about a turn comes from here."""

from collections.abc import Iterable
from dataclasses import dataclass

from dsml_lift.explain.causes import CAUSES
from dsml_lift.explain.glossary import OUTCOMES, REASONS, RECOVERIES
from dsml_lift.jsontext import read_value
from dsml_lift.recoveries import Reason
from dsml_lift.turn.report import LeftAlone, Outcome, Report, TurnReport
from dsml_lift.turn.request import strings_in

_DELIVERIES = {
    "broken": "Not all of it: the connection broke, and what was held back never reached the agent.",
    "offline": "None of this: it was worked out afterwards, from a saved reply.",
}
_RETRY = "Tell the agent to try again. Behind the proxy, a known agent does so by itself (dsml_dead_turn)."
_SUSPECT = "The server made a real call, but a value in it holds markup that the model can't have meant."
_STRIPPED = "The model wrote a tool call in a reply that must be text. The markup was stripped, and no call was made."
_WITHHELD = "Nothing: the agent did not get the end of that call, so it did not run."
_PARTLY = "The model wrote tool calls as text, and not all of that markup could be made a call."
# The most characters of a line that are shown.
_LINE = 80
# For a name that a later release stored.
_UNKNOWN = "A newer dsml-lift explains this."


@dataclass(frozen=True)
class Where:
    """`line[start:end]` is the offending tag."""

    line: str
    start: int
    end: int


@dataclass(frozen=True)
class Problem:
    """Markup that yielded no call, or spoiled one."""

    reason: str
    meaning: str
    detail: str
    where: Where | None


@dataclass(frozen=True)
class Repair:
    recovery: str
    meaning: str
    where: Where | None


@dataclass(frozen=True)
class Diagnosis:
    cause: str
    why: str
    step: str


@dataclass(frozen=True)
class Explanation:
    outcome: Outcome
    happened: list[str]
    agent_got: str
    dialect: str
    # The first tag of the markup.
    where: Where | None
    problems: list[Problem]
    repairs: list[Repair]
    diagnoses: list[Diagnosis]
    notes: list[str]


def explain(report: Report, notes: Iterable[str] = ()) -> Explanation:
    attempt = max((turn.attempt for turn in report.turns), default=0)
    events = {
        f"It stopped here: {report.fault}.": bool(report.fault),
        _STRIPPED: report.stripped and report.outcome != "cleaned",
        "The turn ends in an error, so that it is retried.": report.retried,
        f"This was attempt {attempt} at its request.": report.retried and bool(attempt),
        f"Its request was retried {attempt - 1} times in vain, so this reply is left as it is.": report.gave_up,
    }
    return Explanation(
        outcome=report.outcome,
        happened=[_outcome(report), *(sentence for sentence, holds in events.items() if holds)],
        agent_got=_agent_got(report),
        dialect=dialect_of(report),
        where=next((_first_tag(turn.markup[0]) for turn in report.turns if turn.markup), None),
        problems=[_problem(left, turn) for turn in report.turns for left in turn.left],
        repairs=[Repair(name, repair(name), _repaired_tag(name, report)) for name in report.recoveries],
        diagnoses=[diagnosis(cause, report) for cause in report.causes],
        notes=list(notes),
    )


def diagnosis(cause: str, report: Report | None = None) -> Diagnosis:
    why, step = CAUSES.get(cause, (_UNKNOWN, ""))
    return Diagnosis(cause, why, _fitted_steps(report, step).get(cause, step) if report else step)


def repair(name: str) -> str:
    return RECOVERIES.get(name, _UNKNOWN)


def dialect_of(report: Report) -> str:
    return next((turn.dialect for turn in report.turns if turn.dialect), "")


def is_suspect(report: Report) -> bool:
    """Whether the trouble lies inside a native call, with no markup in the text."""
    reasons = {left.reason for left in report.unrecovered}
    in_text = any(turn.markup for turn in report.turns)
    return reasons == {Reason.RUN_ON} or bool(reasons and report.calls and not in_text)


def _fitted_steps(report: Report, usual: str) -> dict[str, str]:
    """By cause, the step that this turn needs."""
    is_stalled = bool(report.unrecovered) and not (report.calls or report.retried or report.gave_up)
    return {
        # Damage is a matter of chance, so it alone is cured by asking again.
        "model-damage": f"{_RETRY} {usual}" if is_stalled else usual,
        "run-on": _WITHHELD if any(call.withheld for call in report.calls) else usual,
        "dialect-off": f"Set dsml_dialects={dialect_of(report)}.",
    }


def _problem(left: LeftAlone, turn: TurnReport) -> Problem:
    where = Where(left.line, left.start, left.end) if left.line else None
    if not where and left.reason in (Reason.RUN_ON, Reason.STRAY_MARKER):
        where = _tag_in_value(turn)
    if not where and turn.markup and left.reason is Reason.DIALECT_OFF:
        where = _first_tag(turn.markup[-1])
    if not where and turn.markup and left.reason.meant_as_call:  # No one tag is at fault, so it is where they end.
        where = _last_tag(turn.markup[-1])
    return Problem(str(left.reason), REASONS[left.reason], left.detail, where)


def _repaired_tag(recovery: str, report: Report) -> Where | None:
    return next((Where(*turn.repaired[recovery]) for turn in report.turns if recovery in turn.repaired), None)


def _tag_in_value(turn: TurnReport) -> Where | None:
    natives = (call.arguments for call in turn.calls if call.origin != "lifted")
    for value in (each for text in natives for each in (*strings_in(read_value(text)), text)):
        before, marker, after = value.partition("DSML")
        if marker:
            return _last_tag(before + marker + after.partition("<")[0])
    return None


def _first_tag(markup: str) -> Where:
    line = markup.strip().partition("\n")[0][:_LINE]
    return Where(line, 0, line.find(">") + 1 or len(line))


def _last_tag(markup: str) -> Where:
    start = max(0, markup.rfind("<"))
    before = markup[:start].rpartition("\n")[2][-_LINE // 2 :]
    tag = _first_tag(markup[start:])
    return Where(before + tag.line, len(before), len(before) + tag.end)


def _outcome(report: Report) -> str:
    if report.outcome == "unrecovered" and is_suspect(report):
        return _SUSPECT
    if report.outcome == "unrecovered" and any(call.origin == "lifted" for call in report.calls):
        return _PARTLY
    return _STRIPPED if report.outcome == "cleaned" and report.stripped else OUTCOMES[report.outcome]


def _agent_got(report: Report) -> str:
    if report.delivery != "sent":
        return _DELIVERIES.get(report.delivery, "")
    count = sum(not call.withheld for call in report.calls)
    calls = f"{count or 'no'} call{'s' * (count > 1)}"
    if report.retried:
        return f"{calls.capitalize()}, and this error: {report.turns[0].error}"
    if report.fault:
        return "The rest of the reply as upstream wrote it."
    return f"The text and {calls}."
