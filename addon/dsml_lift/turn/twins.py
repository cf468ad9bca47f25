"""A call that came both as text and as a native call is sent once. The two are twins."""

from contextlib import suppress

from dsml_lift.common import details
from dsml_lift.common.jsontext import INVALID, Json, as_object, read_value
from dsml_lift.common.report_names import NotACall, Recovery
from dsml_lift.markup.pieces import RawCall, raw_arguments
from dsml_lift.resolve.calls import ResolvedCall, resolve
from dsml_lift.resolve.tools import spelling
from dsml_lift.turn.calls import TurnCall
from dsml_lift.turn.request import Request
from dsml_lift.turn.twin_index import Candidate, pair


def merge_twins(natives: list[TurnCall], lifted: list[ResolvedCall], request: Request, sent: int) -> list[ResolvedCall]:
    """Give each native call but the `sent` first ones the fuller arguments of its twin.

    Returns the lifted calls that have none.
    """
    if not (natives and lifted):
        return lifted
    candidates = [_native_candidate(each, request, number >= sent) for number, each in enumerate(natives)]
    twins = pair(candidates, list(map(_candidate, lifted)))
    for number, twin in twins.items():
        native = natives[twin.native]
        native.origin = "mended"
        if twin.native >= sent and not twin.has_all:
            native.payload = lifted[number].payload
            native.changes.add(Recovery.NATIVE_TWIN, details.FILLED_FROM_TWIN)
        else:
            native.changes.add(Recovery.NATIVE_TWIN, details.HAD_TWIN)
    return [call for number, call in enumerate(lifted) if number not in twins]


def _candidate(call: ResolvedCall) -> Candidate:
    return Candidate(spelling(call.tool.full_name), call.written, call.payload)


def _native_candidate(native: TurnCall, request: Request, may_change: bool) -> Candidate:
    return Candidate(spelling(native.tool.full_name), _resolved(native, request), native.payload, may_change)


def _resolved(native: TurnCall, request: Request) -> Json | None:
    """Its arguments with the keys and types that a lifted call would get. None if they are not JSON."""
    if not native.payload.strip():
        arguments = {}
    elif native.tool.kind == "freeform":
        arguments = {"input": native.payload}
    else:
        arguments = read_value(native.payload)
    if arguments is INVALID:
        return None
    with suppress(NotACall):
        raw = RawCall(0, 0, native.tool.full_name, raw_arguments(as_object(arguments)))
        return resolve(raw, request.offer, request.settings).written
    return as_object(arguments)
