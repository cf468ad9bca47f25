"""What happened in a turn. It is stored in flows, so a change to a field needs a step in proxy/old_records.py."""

from typing import Literal

from pydantic import BaseModel

from dsml_lift.common.report_names import Problem, Reason
from dsml_lift.resolve.calls import Origin

# From the most to the least in need of attention.
Outcome = Literal[
    "fault", "unrecovered", "interrupted", "rescued", "unresolved", "lifted", "mended", "echoed", "cleaned", "clean"
]
Delivery = Literal["", "sent", "broken", "offline"]
# Why we stopped reading a reply, or stopped asking for a better one. explain/advice.py has a sentence for each.
Stopped = Literal[
    "", "hung-up", "shut-down", "deadline", "busy", "failed", "used-up", "turned-off", "conversation", "too-late"
]


class CallReport(BaseModel, frozen=True):
    name: str
    arguments: str
    id: str
    origin: Origin
    offered: bool = True
    recoveries: list[str] = []
    steps: list[str] = []
    # The client did not get it in a form that can run.
    withheld: bool = False
    # What upstream sent as the arguments of a withheld call, if the client got others.
    replaced_arguments: str = ""


class LeftAlone(BaseModel, frozen=True):
    reason: Reason
    detail: str
    # The line that holds the offending tag, shortened if it is long, and where the tag stands in it.
    line: str = ""
    start: int = 0
    end: int = 0


class TurnReport(BaseModel, frozen=True):
    reasoning: str = ""
    text: str = ""
    markup: list[str] = []
    calls: list[CallReport] = []
    left: list[LeftAlone] = []
    recoveries: list[str] = []
    ended_with_error: bool = False
    # The message of that error, or of the one that ended upstream's silence.
    error: str = ""
    # Markup was removed and no call was sent, because the request offered no tools.
    stripped: bool = False
    # How upstream ended the turn: the name of an Ending in lower case, or nothing if that is not known.
    ending: str = ""
    # Whose markup it is, or nothing if there is none.
    dialect: str = ""
    # For each repair of a tag, the first line that needed it and where the tag stands in it.
    repaired: dict[str, tuple[str, int, int]] = {}


class AttemptReport(BaseModel, frozen=True):
    """One request to upstream, and what came of it."""

    # It had a note at the end of its history.
    has_note: bool = False
    note: str = ""
    problem: Problem | None = None
    # Why a later attempt gave no turn that could be used, such as "HTTP 429".
    failure: str = ""
    # The client got this attempt's calls or answer.
    delivered: bool = False
    # As upstream counted them, if it did.
    input_tokens: int | None = None
    output_tokens: int | None = None
    # The attempt on its own, as it would have gone out.
    turn: TurnReport | None = None
    # What a later attempt held as it came: its text, and each native call's name and arguments.
    written: str | None = None
    native_calls: list[tuple[str, str]] = []
    # The message of upstream's error.
    upstream_said: str = ""

    @property
    def result(self) -> Literal["delivered", "broken", "failed"]:
        """A broken attempt has a problem, and a failed one gave no turn that could be used."""
        if self.failure:
            return "failed"
        if self.problem:
            return "broken"
        return "delivered" if self.delivered else "failed"


class Report(BaseModel, frozen=True):
    """One client request."""

    # What the client got. There are several when a chat request asks for several choices.
    turns: list[TurnReport] = []
    # Every request to upstream, if there was more than one or the only one had a problem.
    attempts: list[AttemptReport] = []
    causes: list[str] = []
    # Why the reply, or the rest of it, was passed on unread.
    fault: str = ""
    # Whether a client got the result: all of it, not all because a connection broke, or none because it was
    # worked out from a saved reply. Nothing if that is not known.
    delivery: Delivery = ""
    # Asking again did not help, so the first reply went out.
    gave_up: bool = False
    stopped: Stopped = ""
    # The message of the error in which upstream ended the first reply.
    upstream_said: str = ""

    def with_delivery(self, delivery: Delivery) -> "Report":
        return self.model_copy(update={"delivery": delivery})

    @property
    def calls(self) -> list[CallReport]:
        return [call for turn in self.turns for call in turn.calls]

    @property
    def unrecovered(self) -> list[LeftAlone]:
        return [left for turn in self.turns for left in turn.left if left.reason.meant_as_call]

    @property
    def reasons(self) -> list[str]:
        """Why calls were lost. Each reason stands once."""
        return list(dict.fromkeys(str(left.reason) for left in self.unrecovered))

    @property
    def dialect(self) -> str:
        return next((turn.dialect for turn in [*self.first_reply.turns, *self.turns] if turn.dialect), "")

    @property
    def recoveries(self) -> list[str]:
        return sorted({name for turn in self.turns for name in turn.recoveries})

    @property
    def retried(self) -> bool:
        """Upstream was asked again, or the turn ended in our error so that the client would ask."""
        return self.extra_requests > 0 or self.ended_with_error

    @property
    def ended_with_error(self) -> bool:
        return any(turn.ended_with_error for turn in self.turns)

    @property
    def extra_requests(self) -> int:
        return len(self.attempts[1:])

    @property
    def rescued(self) -> bool:
        return any(attempt.delivered for attempt in self.attempts[1:])

    @property
    def stripped(self) -> bool:
        return any(turn.stripped for turn in self.turns)

    @property
    def outcome(self) -> Outcome:
        if self.fault:
            return "fault"
        if self.unrecovered:
            return "interrupted" if self.stopped == "hung-up" else "unrecovered"
        if self.rescued:
            return "rescued"
        if not all(call.offered for call in self.calls):
            return "unresolved"
        origins = {call.origin for call in self.calls}
        if "lifted" in origins:
            return "lifted"
        if "mended" in origins:
            return "mended"
        if any(left.reason is Reason.ECHOED for turn in self.turns for left in turn.left):
            return "echoed"
        if self.recoveries or self.stripped:
            return "cleaned"
        return "clean"

    @property
    def problem(self) -> Problem | None:
        """What was wrong with the first reply."""
        return self.attempts[0].problem if self.attempts else None

    @property
    def first_reply(self) -> "Report":
        """The report that shows what went wrong. In a rescued turn, what the client got does not."""
        if self.rescued and self.attempts[0].turn:
            return Report(turns=[self.attempts[0].turn], attempts=self.attempts[:1])
        return self

    @property
    def leaked(self) -> bool:
        """Markup showed, in text or in a call. An empty or swallowed turn is broken, but shows none."""
        if self.problem not in (None, Problem.EMPTY_TURN, Problem.SWALLOWED_CALL, Problem.ANNOUNCED_CALL):
            return True
        if any(left.reason.is_about_markup for left in self.unrecovered):
            return True
        return bool(self.recoveries) or self.stripped or any(call.origin != "native" for call in self.calls)
