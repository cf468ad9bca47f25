"""A turn's native calls, and how they meet its lifted ones: a call that came both ways is sent once."""

from contextlib import suppress

from dsml_lift.jsontext import INVALID, Json, read_value
from dsml_lift.markup.pieces import RawCall, raw_arguments
from dsml_lift.recoveries import NotACall, Reason, Recovery
from dsml_lift.resolve.arguments import Changes
from dsml_lift.resolve.calls import Call, resolve
from dsml_lift.resolve.tools import Tool, spelling
from dsml_lift.turn.mend import mend
from dsml_lift.turn.native import NativeCall
from dsml_lift.turn.pairing import Candidate, pair
from dsml_lift.turn.report import CallReport
from dsml_lift.turn.request import Request


class Natives:
    def __init__(self, request: Request) -> None:
        self.calls: list[NativeCall] = []
        self._request = request
        self._changes: dict[NativeCall, Changes] = {}
        self._lifted_names: set[str] = set()
        self._lifted_seen = 0

    def start(self, tool: Tool, native_id: str, lifted: list[Call]) -> NativeCall:
        for earlier in self.calls[-1:]:
            if not earlier.holding and earlier.length and earlier.is_unsent and earlier.read().rstrip().endswith("}"):
                earlier.release()  # It takes no arguments, and must not hold up the next call.
        self._lifted_names.update(spelling(call.tool.full_name) for call in lifted[self._lifted_seen :])
        self._lifted_seen = len(lifted)
        may_have_twin = spelling(tool.full_name) in self._lifted_names if tool.name else bool(lifted)
        self.calls.append(native := NativeCall(tool, native_id, self._request, may_have_twin))
        self._changes[native] = Changes()
        return native

    def finish(self, lifted: list[Call], may_mend: bool) -> list[Call]:
        """Mend and merge. Returns the lifted calls that have no twin."""
        for native in self.calls:
            if may_mend and native.holding and native.tool.kind == "function" and not _runs_on(native):
                self._mend(native)
        if not (lifted and self.calls):
            return lifted
        twins = pair([self._candidate(native) for native in self.calls], [_candidate(call) for call in lifted])
        for number, twin in twins.items():
            self._join(self.calls[twin.native], lifted[number], twin.has_all)
        return [call for number, call in enumerate(lifted) if number not in twins]

    def release(self) -> None:
        for native in self.calls:
            native.release()

    def report(self) -> list[CallReport]:
        return [
            CallReport(
                name=native.tool.full_name,
                arguments=native.final(),
                id=native.id,
                origin="mended" if changes.recoveries else "native",
                recoveries=sorted(map(str, changes.recoveries)),
                steps=changes.steps,
                withheld=native.withheld,
            )
            for native, changes in self._changes.items()
        ]

    def _mend(self, native: NativeCall) -> None:
        tool = next(iter(self._request.offer.named(native.tool.full_name)), native.tool)
        sent, changes = native.read(0, max(0, native.cleared)), Changes()
        mended = mend(native.read(), tool, self._request, changes)
        if mended.startswith(sent):
            native.replace_from(len(sent), mended[len(sent) :])
            self._changes[native] = changes

    def _candidate(self, native: NativeCall) -> Candidate:
        return Candidate(spelling(native.tool.full_name), self._comparable(native), native.final(), native.is_unsent)

    def _comparable(self, native: NativeCall) -> Json | None:
        """Its arguments with the keys and types that a lifted call would get. None if they are not JSON."""
        text = native.final()
        if native.tool.kind != "freeform" and text.strip() and read_value(text) is INVALID:
            return None
        with suppress(NotACall):
            raw = RawCall(0, 0, native.tool.full_name, raw_arguments(native.arguments))
            return resolve(raw, self._request.offer, self._request.settings).written
        return native.arguments

    def _join(self, native: NativeCall, call: Call, has_all: bool) -> None:
        fills = not has_all and native.is_unsent
        if fills:
            native.edits.clear()
            native.replace_from(0, call.payload)
        step = "filled in from the same call in the text" if fills else "the same call stood in the text"
        self._changes[native].add(Recovery.NATIVE_TWIN, step)


def _candidate(call: Call) -> Candidate:
    return Candidate(spelling(call.tool.full_name), call.written, call.payload)


def _runs_on(native: NativeCall) -> bool:
    """The tags in such a value belong to another call, so a mend would mix the two."""
    flaw = native.flaw()
    return bool(flaw and flaw.reason is Reason.RUN_ON)
