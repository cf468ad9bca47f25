"""Notices a later attempt that would run once more what the agent has just run."""

import re

from dsml_lift.common.jsontext import Json, as_object, read_value, strings_in, write_value
from dsml_lift.resolve.calls import ToolCall
from dsml_lift.resolve.tools import spelling
from dsml_lift.turn.verdict import Verdict

# A model words these anew each time, and they do not change what a call does.
_ASIDES = re.compile("description|explanation|justification|reason|summary|timeout.*|yield_time_ms|max_output_tokens")


def repeated_call(first: Verdict, later: Verdict) -> ToolCall | None:
    """A call of the history's last assistant turn that the later attempt makes, and the first did not."""
    ran = list(later.turn.request.last_calls())
    for call in later.calls:
        if any(is_same_call(call, each) for each in ran) and not _was_shown(call, first):
            return call
    return None


def is_same_call(call: ToolCall, other: ToolCall) -> bool:
    return spelling(call.tool.name) == spelling(other.tool.name) and _deed(call) == _deed(other)


def _deed(call: ToolCall) -> Json:
    """The arguments that say what the call does."""
    if call.tool.kind == "freeform":
        return {"input": call.payload.strip()}
    arguments = as_object(read_value(call.payload))
    given = {key: _trimmed(value) for key, value in arguments.items() if value is not None}
    return {key: value for key, value in given.items() if not _ASIDES.fullmatch(key)} or given


def _trimmed(value: object) -> object:
    return value.strip() if isinstance(value, str) else value


def _was_shown(call: ToolCall, first: Verdict) -> bool:
    """Only markup and calls count, since prose and thought often speak of what has run."""
    shown = "\n".join([*first.markup, *(native.read() for native in first.turn.natives)])
    values = list(strings_in(_deed(call))) or [call.tool.name]
    return all(_stands_as_value(value, shown) or _stands_as_value(write_value(value)[1:-1], shown) for value in values)


def _stands_as_value(value: str, markup: str) -> bool:
    return re.search(rf"""[>"'=]\s*{re.escape(value)}\s*(?:[<>"'｜]|\Z)""", markup) is not None
