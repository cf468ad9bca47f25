"""A turn's native calls, and how they meet its lifted ones: a call that came both ways is sent once."""

from contextlib import suppress

from dsml_lift.jsontext import INVALID, Json, read_value
from dsml_lift.markup.pieces import RawCall, raw_arguments
from dsml_lift.recoveries import NotACall, Recovery
from dsml_lift.resolve.arguments import Changes
from dsml_lift.resolve.calls import Call, resolve
from dsml_lift.resolve.tools import Tool, spelling
from dsml_lift.turn.mend import mend
from dsml_lift.turn.native import NativeCall
from dsml_lift.turn.report import CallReport
from dsml_lift.turn.request import Request


class Natives:
    def __init__(self, request: Request) -> None:
        self.calls: list[NativeCall] = []
        self._request = request
        self._changes: dict[NativeCall, Changes] = {}

    def start(self, tool: Tool, native_id: str, lifted: list[Call]) -> NativeCall:
        for earlier in self.calls[-1:]:
            if not earlier.holding and earlier.length and earlier.is_unsent and earlier.read().rstrip().endswith("}"):
                earlier.release()  # It takes no arguments, and must not hold up the next call.
        may_have_twin = any(not tool.name or _same_name(tool, call) for call in lifted)
        self.calls.append(native := NativeCall(tool, native_id, self._request, may_have_twin))
        self._changes[native] = Changes()
        return native

    def finish(self, lifted: list[Call], may_mend: bool) -> list[Call]:
        """Mend and merge. Returns the lifted calls that have no twin."""
        for native in self.calls:
            if may_mend and native.holding and native.tool.kind == "function":
                self._mend(native)
        single = {native: self._comparable(native) for native in self.calls if lifted}
        # Equal calls pair first, so that a fuller one does not take another's twin.
        for exact in (True, False):
            lifted = [call for call in lifted if not self._merge(call, single, exact)]
        self.release()
        return lifted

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

    def _comparable(self, native: NativeCall) -> Json | None:
        """Its arguments with the keys and types that a lifted call would get. None if they are not JSON."""
        text = native.final()
        if native.tool.kind != "freeform" and text.strip() and read_value(text) is INVALID:
            return None
        with suppress(NotACall):
            raw = RawCall(0, 0, native.tool.full_name, raw_arguments(native.arguments))
            return resolve(raw, self._request.offer, self._request.settings).arguments
        return native.arguments

    def _merge(self, call: Call, single: dict[NativeCall, Json | None], exact: bool) -> bool:
        for native, arguments in single.items():
            if not _same_name(native.tool, call) or (exact and arguments != call.arguments):
                continue
            has_all = arguments is not None and call.arguments.items() <= arguments.items()
            is_part = native.is_start_of(call) if arguments is None else arguments.items() <= call.arguments.items()
            # What is sent can't be filled in. If it was empty it is of no use, and the lifted call goes too.
            if has_all or (is_part and (native.is_unsent or arguments)):
                fills = not has_all and native.is_unsent
                if fills:
                    native.edits.clear()
                    native.replace_from(0, call.payload)
                step = "filled in from the same call in the text" if fills else "the same call stood in the text"
                self._changes[native].add(Recovery.NATIVE_TWIN, step)
                del single[native]
                return True
        return False


def _same_name(native: Tool, call: Call) -> bool:
    return spelling(native.full_name) == spelling(call.tool.full_name)
