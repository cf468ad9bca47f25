"""Decides how one turn ends: with which calls, or with an error."""

from dataclasses import dataclass, field
from enum import Enum, auto

from xxhash import xxh3_64_intdigest

from dsml_lift.markup.channel import Channel
from dsml_lift.recoveries import Reason, Recovery
from dsml_lift.resolve.calls import Call
from dsml_lift.resolve.tools import Tool
from dsml_lift.turn import retry
from dsml_lift.turn.agents import Agent, no_tools_mode
from dsml_lift.turn.ids import call_id
from dsml_lift.turn.leaks import Leaks
from dsml_lift.turn.native import NativeCall
from dsml_lift.turn.report import CallReport, TurnReport
from dsml_lift.turn.request import Request
from dsml_lift.turn.twins import Natives


class Ending(Enum):
    # The model stopped by itself.
    STOP = auto()
    # The token limit was reached.
    LENGTH = auto()
    # Upstream finished the turn, but it may have been cut short.
    UNSURE = auto()
    # Upstream reported an error.
    FAILED = auto()
    # Upstream withheld the content.
    FILTERED = auto()
    # The reply ended with no finish.
    DROPPED = auto()

    @property
    def is_failure(self) -> bool:
        return self in (Ending.FAILED, Ending.FILTERED, Ending.DROPPED)


@dataclass
class Verdict:
    # To be sent after the native calls.
    calls: list[Call] = field(default_factory=list)
    # The finish reason must become the one for tool use.
    uses_tools: bool = False
    # The reply must end with the protocol's error, with this message.
    error: str = ""
    # What the client has yet to get of a call, and the end of the text, must not go out before that error.
    # Agents run a call that is complete, and keep a text that is, markup and all, in their history.
    breaks_off: bool = False
    # Markup that was already taken out of the text when upstream failed.
    returned_text: str = ""


class Turn:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._leaks = Leaks(request)
        self.text = self._leaks.text
        self.reasoning = Channel()
        self.natives = Natives(request)
        self.verdict: Verdict | None = None
        self.ending: Ending | None = None
        self._attempt = 0
        self._is_open = False
        # The setting comes first, because the mode needs the request parsed.
        self._is_left_alone = request.settings.no_tools == "text" and no_tools_mode(request) == "text"
        if self._is_left_alone:
            self.abandon()

    def start_native(self, tool: Tool, native_id: str) -> NativeCall:
        """All text must be out before a call starts, so what is held is decided now."""
        self._settle_text(cut_off=False, beside_native=True)
        native = self.natives.start(tool, native_id, self._leaks.calls)
        if self.verdict or self._is_open:
            native.release()
        return native

    def finish(self, ending: Ending, reply_id: str = "") -> Verdict:
        self.ending = ending
        if self._is_left_alone:
            self.verdict = Verdict()
        else:
            self.verdict = self._fail() if ending.is_failure else self._decide(ending, reply_id)
        return self.verdict

    def abandon(self) -> str:
        """Let everything that is held go as it came. Returns the markup that was already taken out of the text."""
        self._is_open = True
        self.text.open()
        self.natives.release()
        if not self.verdict:
            self._leaks.calls, self._leaks.stripped, self._attempt = [], False, 0
        return self._leaks.taken

    def report(self) -> TurnReport:
        leaks = self._leaks
        calls = [*self.natives.report(), *map(_lifted, leaks.calls)]
        error = self.verdict.error if self.verdict else ""
        return TurnReport(
            reasoning=self.reasoning.read(),
            text=self.text.final(),
            markup=leaks.markup,
            calls=calls,
            left=leaks.left_alone(),
            recoveries=sorted({*map(str, leaks.recoveries), *(name for call in calls for name in call.recoveries)}),
            ended_with_error=bool(error),
            error=error,
            attempt=self._attempt,
            stripped=leaks.stripped,
            ending=self.ending.name.lower() if self.ending else "",
            dialect=leaks.dialect,
            repaired={str(name): place for name, place in leaks.repaired.items()},
        )

    def _fail(self) -> Verdict:
        self._leaks.fail()
        self._check_natives()
        return Verdict(returned_text=self.abandon())

    def _decide(self, ending: Ending, reply_id: str) -> Verdict:
        leaks, cut_off = self._leaks, ending is not Ending.STOP
        self._settle_text(cut_off, beside_native=bool(self.natives.calls))
        leaks.close(cut_off)
        if not (leaks.calls or self.natives.calls):
            leaks.read_silent_turn(self.reasoning.read(), cut_off)
        if ending is Ending.LENGTH:
            _collapse_loop(leaks.calls)
        has_lifted = bool(leaks.calls)
        leaks.calls = self.natives.finish(leaks.calls, may_mend=not cut_off)
        uses_tools = (has_lifted or any(native.edits for native in self.natives.calls)) and ending is not Ending.LENGTH
        runaways = self._check_natives()
        error, self._attempt = self._retry(runaways)
        if error:
            leaks.calls, uses_tools = [], False
            for native in self.natives.calls[self.natives.calls.index(runaways[0]) :] if runaways else ():
                native.withheld = True
        self.natives.release()
        self._drop_parallel_calls()
        self._number_calls(reply_id)
        return Verdict(leaks.calls, uses_tools, error, breaks_off=bool(error and self._attempt))

    def _settle_text(self, cut_off: bool, beside_native: bool) -> None:
        may_be_thought = not (self.reasoning.length or self.natives.calls)
        self._leaks.settle(cut_off, may_be_thought, self.ending is Ending.STOP, beside_native)

    def _check_natives(self) -> list[NativeCall]:
        """Report the values that hold markup. Returns the calls that run on and whose end the client has not had."""
        runaways = []
        for native in self.natives.calls:
            if flaw := native.flaw():
                self._leaks.leave(flaw.reason, f"{native.tool.full_name}: {flaw.detail}")
                runaways += [native] * (flaw.reason is Reason.RUN_ON and native.holding)
        return runaways

    def _retry(self, runaways: list[NativeCall]) -> retry.Retry:
        has_call = self._leaks.calls or self.natives.calls
        dead = [] if has_call else [left.reason for left in self._leaks.left_alone() if left.reason.meant_as_call]
        if dead and self._request.settings.dead_turn == "error":
            return retry.always(dead[0])
        if not (agent := retry.retrying_agent(self._request)):
            return retry.Retry()
        if self.ending is not Ending.LENGTH and (reason := self._curable(dead, runaways, agent)):
            return retry.counted(self._request, agent, reason)
        return retry.not_needed(self._request)

    def _curable(self, dead: list[Reason], runaways: list[NativeCall], agent: Agent) -> Reason | None:
        if runaways and agent.forgets_calls and runaways[0] is not self.natives.calls[0]:
            for native in runaways:
                native.break_off()  # The agent rejects it, and tells the model.
            return None
        if runaways:
            return Reason.RUN_ON
        reason = next((each for each in dead if each in retry.CURABLE), None)
        if not reason or Reason.TOOL_CHOICE in dead or self._request.allowed_names() == set():
            return None
        return None if self._leaks.is_damaged_echo() else reason

    def _drop_parallel_calls(self) -> None:
        calls, room = self._leaks.calls, 0 if self.natives.calls else 1
        if calls[room:] and not self._request.allows_parallel():
            for call in calls[room:]:
                self._leaks.leave(Reason.NOT_PARALLEL, f"{call.tool.full_name}: the request allows one call in a turn")
            del calls[room:]

    def _number_calls(self, reply_id: str) -> None:
        seed = xxh3_64_intdigest(self._request.raw) if self._leaks.calls else 0
        for number, call in enumerate(self._leaks.calls, len(self.natives.calls)):
            call.id = call_id(call, number, bool(self.reasoning.length), seed, reply_id)


def _collapse_loop(calls: list[Call]) -> None:
    while len(calls) > 1 and calls[-1].is_same(calls[-2]):
        calls.pop()
        calls[-1].changes.recoveries.add(Recovery.LOOP_COLLAPSED)


def _lifted(call: Call) -> CallReport:
    return CallReport(
        name=call.tool.full_name,
        arguments=call.payload,
        id=call.id,
        origin="lifted",
        offered=call.offered,
        recoveries=sorted(map(str, call.changes.recoveries)),
        steps=call.changes.steps,
    )
