"""What happened in a turn. This is stored in flows: a field may be added with a default, and none may change."""

from typing import Literal

from pydantic import BaseModel

from dsml_lift.recoveries import Reason

# From the most to the least in need of attention.
Outcome = Literal["fault", "unrecovered", "unresolved", "lifted", "mended", "echoed", "cleaned", "clean"]
Delivery = Literal["", "sent", "broken", "offline"]


class CallReport(BaseModel):
    name: str
    arguments: str
    id: str
    origin: Literal["lifted", "native", "mended"]
    offered: bool = True
    recoveries: list[str] = []
    steps: list[str] = []
    # The client did not get its end, so it did not run.
    withheld: bool = False


class LeftAlone(BaseModel):
    reason: Reason
    detail: str
    # The line that holds the offending tag, shortened if it is long, and where the tag stands in it.
    line: str = ""
    start: int = 0
    end: int = 0


class TurnReport(BaseModel):
    reasoning: str = ""
    text: str = ""
    markup: list[str] = []
    calls: list[CallReport] = []
    left: list[LeftAlone] = []
    recoveries: list[str] = []
    ended_with_error: bool = False
    # The message of that error.
    error: str = ""
    # Which failed attempt at its request this is, from 1. It is 0 where attempts are not counted.
    attempt: int = 0
    # Markup was removed and no call was sent, because the request offered no tools.
    stripped: bool = False
    # How upstream ended the turn: the name of an Ending in lower case, or nothing if that is not known.
    ending: str = ""
    # Whose markup it is, or nothing if there is none.
    dialect: str = ""
    # For each repair of a tag, the first line that needed it and where the tag stands in it.
    repaired: dict[str, tuple[str, int, int]] = {}

    @property
    def gave_up(self) -> bool:
        """Its request had had all its retries, so it went out as it was."""
        return bool(self.attempt) and not self.ended_with_error


class Report(BaseModel):
    """One reply. It has several turns when a chat request asks for several choices."""

    turns: list[TurnReport] = []
    causes: list[str] = []
    # Why the reply, or the rest of it, was passed on unread.
    fault: str = ""
    # Whether a client got the result: all of it, not all because a connection broke, or none because it was
    # worked out from a saved reply. Nothing if that is not known.
    delivery: Delivery = ""

    @property
    def calls(self) -> list[CallReport]:
        return [call for turn in self.turns for call in turn.calls]

    @property
    def unrecovered(self) -> list[LeftAlone]:
        return [left for turn in self.turns for left in turn.left if left.reason.meant_as_call]

    @property
    def recoveries(self) -> list[str]:
        return sorted({name for turn in self.turns for name in turn.recoveries})

    @property
    def retried(self) -> bool:
        return any(turn.ended_with_error for turn in self.turns)

    @property
    def gave_up(self) -> bool:
        return any(turn.gave_up for turn in self.turns)

    @property
    def stripped(self) -> bool:
        return any(turn.stripped for turn in self.turns)

    @property
    def outcome(self) -> Outcome:
        found: dict[Outcome, bool] = {
            "fault": bool(self.fault),
            "unrecovered": bool(self.unrecovered),
            "unresolved": any(not call.offered for call in self.calls),
            "lifted": any(call.origin == "lifted" for call in self.calls),
            "mended": any(call.origin == "mended" for call in self.calls),
            "echoed": any(left.reason is Reason.ECHOED for turn in self.turns for left in turn.left),
            "cleaned": bool(self.recoveries) or self.stripped,
        }
        return next((outcome for outcome, holds in found.items() if holds), "clean")

    @property
    def leaked(self) -> bool:
        changed = self.recoveries or self.stripped or any(call.origin != "native" for call in self.calls)
        return bool(self.unrecovered or changed)
