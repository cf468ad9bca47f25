"""A call that came both as text and as a native call is sent once. The two are twins."""

from typing import NamedTuple

from dsml_lift.common.jsontext import INVALID, Json, as_object, read_value
from dsml_lift.common.report_names import Recovery
from dsml_lift.request.request import Request
from dsml_lift.resolve.calls import ToolCall, raw_arguments
from dsml_lift.resolve.tools import spelling

# Each lifted call is compared with each native one. Past this, a turn's lifted calls are refused.
MOST_PAIRS = 250_000


class _Native(NamedTuple):
    call: ToolCall
    name: str
    # None if they are not JSON.
    arguments: Json | None
    may_change: bool


def merge_twins(natives: list[ToolCall], lifted: list[ToolCall], request: Request, sent: int) -> list[ToolCall]:
    """Give each native call but the `sent` first ones the fuller arguments of its twin.

    Returns the lifted calls that have none.
    """
    if not lifted:
        return lifted
    free = [
        _Native(call, spelling(call.tool.full_name), _resolved(call, request), number >= sent)
        for number, call in enumerate(natives)
    ]
    # Equal calls pair first, so that a fuller one does not take another's twin.
    for is_twin in (_is_equal, _overlaps):
        unpaired = []
        for call in lifted:
            name = spelling(call.tool.full_name)
            place = next((at for at, each in enumerate(free) if each.name == name and is_twin(each, call)), None)
            if place is None:
                unpaired.append(call)
            else:
                _merge(free.pop(place), call)
        lifted = unpaired
    return lifted


def _is_equal(native: _Native, lifted: ToolCall) -> bool:
    return native.arguments == lifted.written


def _has_all(native: _Native, lifted: ToolCall) -> bool:
    return native.arguments is not None and lifted.written.items() <= native.arguments.items()


def _overlaps(native: _Native, lifted: ToolCall) -> bool:
    if _has_all(native, lifted):
        return True
    if native.arguments is None:
        return native.may_change and _squashed(lifted.payload).startswith(_squashed(native.call.payload))
    if not (native.arguments or native.may_change):  # It can't be filled in and is of no use, so both go out.
        return False
    return native.arguments.items() <= lifted.written.items()


def _merge(native: _Native, lifted: ToolCall) -> None:
    call = native.call
    call.origin = "mended"
    if native.may_change and not _has_all(native, lifted):
        call.payload = lifted.payload
        call.changes.add(Recovery.NATIVE_TWIN, "filled in from the same call in the text")
    else:
        call.changes.add(Recovery.NATIVE_TWIN, "the same call stood in the text")


def _squashed(text: str) -> str:
    return "".join(text.split())


def _resolved(native: ToolCall, request: Request) -> Json | None:
    """Its arguments with the keys and types that a lifted call would get. None if they are not JSON."""
    if not native.payload.strip():
        arguments = {}
    elif native.tool.kind == "freeform":
        arguments = {"input": native.payload}
    else:
        arguments = read_value(native.payload)
    if arguments is INVALID:
        return None
    call = request.offer.try_resolve(native.tool.full_name, raw_arguments(as_object(arguments)))
    return call.written if call else as_object(arguments)
