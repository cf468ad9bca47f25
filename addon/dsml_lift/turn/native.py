"""Finds what a server's own parser has spoiled in a call, and keeps such a call from running."""

import re
from typing import NamedTuple

from dsml_lift.jsontext import INVALID, is_strict_json, read_value, write_value
from dsml_lift.markup.audit import suspect_value
from dsml_lift.recoveries import Reason
from dsml_lift.resolve.tools import Offer, Tool
from dsml_lift.turn.request import strings_in
from dsml_lift.turn.turn import TurnCall


class Flaw(NamedTuple):
    reason: Reason
    detail: str


# The worst first.
_IN_VALUES = {
    "runs-on": Flaw(Reason.RUN_ON, "a value runs on into the model's next turn"),
    "stray-marker": Flaw(Reason.STRAY_MARKER, "a value holds a tag that is neither quoted nor balanced"),
}
_MARKUP_IN_NAME = re.compile(r'[<>｜"\n]')
_NO_SUCH_TOOL = Tool(name="damaged_call")
# The model reads this in its history, beside the agent's error.
_NOT_RUN = write_value({"not_run": "This call, or one before it, was damaged. Make it again."})


def flaw_in(call: TurnCall, cut_off: bool) -> Flaw | None:
    if _MARKUP_IN_NAME.search(call.tool.name):
        return Flaw(Reason.SPOILED, "its name holds markup")
    if flaw := _flaw_in_values(call):
        return flaw
    if cut_off or call.tool.kind == "freeform" or not call.payload.strip():
        return None
    if not is_strict_json(call.payload):
        return Flaw(Reason.SPOILED, "its arguments are not valid JSON")
    arguments = read_value(call.payload)
    if arguments is INVALID:
        return Flaw(Reason.SPOILED, "a key has two values, or a number is not finite")
    if not isinstance(arguments, dict | None):
        return Flaw(Reason.SPOILED, "its arguments are not a JSON object")
    return None


def disable(call: TurnCall, offer: Offer) -> None:
    """Make it a call that the agent rejects. It keeps its name where a missing key is enough for that."""
    offered = offer.named(call.tool.full_name)
    needs_a_key = bool(offered) and all(tool.kind == "function" and tool.shape.required for tool in offered)
    if not needs_a_key:
        call.tool = _NO_SUCH_TOOL
    call.replaced_payload = call.payload
    call.payload = _NOT_RUN
    call.withheld = True


def _flaw_in_values(call: TurnCall) -> Flaw | None:
    if "DSML" not in call.payload:
        return None
    found = set(map(suspect_value, _values_of(call)))
    return next((flaw for name, flaw in _IN_VALUES.items() if name in found), None)


def _values_of(call: TurnCall) -> list[str]:
    if call.tool.kind != "freeform":
        # Some agents complete JSON that was left open.
        for ending in ("", "}", '"}'):
            arguments = read_value(call.payload + ending)
            if arguments is not INVALID:
                return list(strings_in(arguments))
    return [call.payload]
