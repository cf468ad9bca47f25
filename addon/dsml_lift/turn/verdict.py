"""What was made of one attempt, and how a later one joins the first. Plain data, for the wire and the record."""

from dataclasses import dataclass, field, replace

from dsml_lift.common.jsontext import Json
from dsml_lift.common.report_names import Problem, Recovery
from dsml_lift.markup.pieces import Place
from dsml_lift.resolve.calls import ToolCall
from dsml_lift.turn.report import CallReport, LeftAlone, TurnReport
from dsml_lift.turn.thoughts import answer_in
from dsml_lift.turn.turn import Turn


@dataclass(frozen=True)
class Verdict:
    """The turn as it goes out if upstream is not asked again."""

    turn: Turn
    text: str
    # The text with no markup that was meant as a call.
    prose: str
    # A later attempt's text and signed reasoning, which follow.
    added_text: str = ""
    added_reasoning: list[Json] = field(default_factory=list)
    # The native calls first.
    calls: list[ToolCall] = field(default_factory=list)
    # So many native calls go out in upstream's own events. Those of the others are left out.
    kept_natives: int = 0
    # The calls that stay text because prose follows them.
    doubted: list[ToolCall] = field(default_factory=list)
    # The finish reason must become the one for tool use, or for an answer if there is no call.
    sets_finish: bool = False
    # The reply must end with the protocol's error, with this message.
    error: str = ""
    problem: Problem | None = None
    # Why it would be of no use as a later attempt, though it has no problem that another request could cure.
    failure: str = ""
    left: list[LeftAlone] = field(default_factory=list)
    markup: list[str] = field(default_factory=list)
    dialect: str = ""
    repaired: dict[Recovery, Place] = field(default_factory=dict)
    dropped_stray_tags: bool = False
    stripped: bool = False

    @classmethod
    def unchanged(cls, turn: Turn) -> "Verdict":
        text = turn.gate.read()
        return cls(
            turn, text, text, calls=[native.as_call() for native in turn.natives], kept_natives=len(turn.natives)
        )

    @property
    def new_calls(self) -> list[ToolCall]:
        """The calls that upstream's own events do not carry."""
        return self.calls[self.kept_natives :]

    def report(self) -> TurnReport:
        calls = list(map(_call_report, self.calls))
        recoveries = {name for call in calls for name in call.recoveries}
        if self.dropped_stray_tags:
            recoveries.add(str(Recovery.STRAY_TAG))
        return TurnReport(
            reasoning=self.turn.reasoning.read(),
            text=self.text + self.added_text,
            markup=self.markup,
            calls=calls,
            left=self.left,
            recoveries=sorted(recoveries),
            ended_with_error=bool(self.error),
            error=self.error,
            stripped=self.stripped,
            ending=self.turn.ending.name.lower() if self.turn.ending else "",
            dialect=self.dialect,
            repaired={str(name): place for name, place in self.repaired.items()},
        )


def spliced(first: Verdict, later: Verdict) -> Verdict:
    """The first attempt, of which the client has had the start, ending in a later one's calls or answer."""
    return replace(
        later,
        turn=first.turn,
        text=first.prose,
        added_text=_added_text(first, later),
        added_reasoning=later.turn.signed_reasoning if later.calls else [],
        kept_natives=0,
        sets_finish=True,
        left=[],
        markup=first.markup + later.markup,
        dialect=first.dialect or later.dialect,
    )


def _added_text(first: Verdict, later: Verdict) -> str:
    """What the client gets of the later attempt's text."""
    answer = answer_in(later.text)
    if not answer.strip():
        return ""
    if not answer_in(first.prose).strip():
        return answer
    if later.calls:  # The first attempt has introduced them already.
        return ""
    if first.prose[-1].isspace() or answer[0].isspace():
        return answer
    return "\n\n" + answer


def _call_report(call: ToolCall) -> CallReport:
    return CallReport(
        name=call.tool.full_name,
        arguments=call.payload,
        id=call.id,
        origin=call.origin,
        offered=call.offered,
        recoveries=sorted(map(str, call.changes.recoveries)),
        steps=call.changes.steps,
        withheld=call.withheld,
        replaced_arguments=call.replaced_payload,
    )
