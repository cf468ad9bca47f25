"""What happened in a turn. This is stored in flows: a field may be added with a default, and none may change."""

from typing import Literal

from pydantic import BaseModel

from dsml_lift.recoveries import Reason

# From the most to the least in need of attention.
Outcome = Literal["fault", "unrecovered", "unresolved", "lifted", "mended", "echoed", "cleaned", "clean"]


class CallReport(BaseModel):
    name: str
    arguments: str
    id: str
    origin: Literal["lifted", "native", "mended"]
    offered: bool = True
    recoveries: list[str] = []
    steps: list[str] = []


class LeftAlone(BaseModel):
    reason: Reason
    detail: str


class TurnReport(BaseModel):
    reasoning: str = ""
    text: str = ""
    markup: list[str] = []
    calls: list[CallReport] = []
    left: list[LeftAlone] = []
    recoveries: list[str] = []
    ended_with_error: bool = False


class Report(BaseModel):
    """One reply. It has several turns when a chat request asks for several choices."""

    turns: list[TurnReport] = []
    causes: list[str] = []
    # Why the reply, or the rest of it, was passed on unread.
    fault: str = ""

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
    def outcome(self) -> Outcome:
        found: dict[Outcome, bool] = {
            "fault": bool(self.fault),
            "unrecovered": bool(self.unrecovered),
            "unresolved": any(not call.offered for call in self.calls),
            "lifted": any(call.origin == "lifted" for call in self.calls),
            "mended": any(call.origin == "mended" for call in self.calls),
            "echoed": any(left.reason is Reason.ECHOED for turn in self.turns for left in turn.left),
            "cleaned": bool(self.recoveries),
        }
        return next((outcome for outcome, holds in found.items() if holds), "clean")

    @property
    def leaked(self) -> bool:
        return bool(self.unrecovered or self.recoveries or any(call.origin != "native" for call in self.calls))
