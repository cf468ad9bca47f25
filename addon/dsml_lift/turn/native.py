"""Finds what a server's own parser has spoiled in a call, and keeps such a call from running."""

import re
from typing import NamedTuple

from dsml_lift.common import details
from dsml_lift.common.jsontext import INVALID, is_strict_json, read_value, write_value
from dsml_lift.common.report_names import Reason
from dsml_lift.markup.dialects import Role
from dsml_lift.markup.tags import Tag, tags_for
from dsml_lift.markup.values import Values
from dsml_lift.resolve.tools import Offer, Tool
from dsml_lift.turn.request import Request, strings_in
from dsml_lift.turn.turn import TurnCall


class Flaw(NamedTuple):
    reason: Reason
    detail: str


_RUNS_ON = re.compile("</think>|<｜end▁of▁sentence｜>")
_MARKUP_IN_NAME = re.compile(r'[<>｜"\n]')
# So much of the text before a tag must be the same in the request, within its line.
_CONTEXT = 24
_NO_SUCH_TOOL = Tool(name="damaged_call")
# The model reads this in its history, beside the agent's error.
_NOT_RUN = write_value({"not_run": "This call, or one before it, was damaged. Make it again."})


def flaw_in(call: TurnCall, request: Request, cut_off: bool) -> Flaw | None:
    if _MARKUP_IN_NAME.search(call.tool.name):
        return Flaw(Reason.SPOILED, details.MARKUP_IN_NAME)
    if flaw := _flaw_in_values(call, request):
        return flaw
    if cut_off or call.tool.kind == "freeform" or not call.payload.strip():
        return None
    if not is_strict_json(call.payload):
        return Flaw(Reason.SPOILED, details.NOT_JSON)
    arguments = read_value(call.payload)
    if arguments is INVALID:
        return Flaw(Reason.SPOILED, details.DOUBTFUL_JSON)
    if not isinstance(arguments, dict | None):
        return Flaw(Reason.SPOILED, details.NOT_AN_OBJECT)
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


def stray_tags(value: str, request: Request) -> list[Tag]:
    """The marked tags in a value that are neither quoted nor part of a balanced block."""
    tags = tags_for(request.dialects)
    strays: list[Tag] = []
    # Where each block that is still open starts in `strays`.
    open_at: list[int] = []
    for tag in Values(value, tags, False, request.max_nesting).outside_quotes(0):
        if tag.is_closer and tag.role is not Role.END and open_at:
            del strays[open_at.pop() :]
            continue
        may_open_here = bool(open_at) or tag.role in (Role.WRAPPER, Role.CALL)
        if may_open_here and tag.is_opener and tag.is_regular:
            open_at.append(len(strays))
        strays.append(tag)
    return strays


def is_shown_in_request(value: str, tags: list[Tag], request: Request) -> bool:
    """Whether a user or tool message has these tags with the same text before them, so that they are data."""
    start, end = tags[0].start, tags[-1].end
    before = value[max(0, start - _CONTEXT) : start]
    # A tag that starts a line is known by the end of the line before it.
    line_start = before.rfind("\n", 0, len(before) - 1) + 1
    shown = before[line_start:] + value[start:end]
    return any(shown in text for text in strings_in(list(request.outside_input())))


def _flaw_in_values(call: TurnCall, request: Request) -> Flaw | None:
    for value in _values_of(call):
        tags = stray_tags(value, request)
        if not tags or is_shown_in_request(value, tags, request):
            continue
        if _RUNS_ON.search(value, 0, tags[-1].start):
            return Flaw(Reason.RUN_ON, details.RUNS_ON)
        return Flaw(Reason.STRAY_MARKER, details.STRAY_TAG)
    return None


def _values_of(call: TurnCall) -> list[str]:
    if call.tool.kind != "freeform":
        # Some agents complete JSON that was left open.
        for ending in ("", "}", '"}'):
            arguments = read_value(call.payload + ending)
            if arguments is not INVALID:
                return list(strings_in(arguments))
    return [call.payload]
