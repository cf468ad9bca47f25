"""Finds what a server's own parser has spoiled in a call, and keeps such a call from running."""

import re

from dsml_lift.common.jsontext import INVALID, Json, as_object, is_strict_json, read_value, strings_in, write_value
from dsml_lift.common.report_names import Reason
from dsml_lift.markup.dialects import Role, turned_on
from dsml_lift.markup.one_block.values import Values
from dsml_lift.markup.tags import Tag, tags_for
from dsml_lift.markup.whole_text.forms import dialects_of
from dsml_lift.request.request import Request
from dsml_lift.resolve.calls import NotACall, ToolCall
from dsml_lift.resolve.offer import Offer
from dsml_lift.resolve.tools import Tool
from dsml_lift.turn.live_ends import ended_broken

_MARKUP_IN_NAME = re.compile(r'[<>｜"\n]')
_MARKUP_IN_KEY = re.compile("[<>｜]")
# Code fences, and strings of several lines.
_LONG_QUOTES = ("```", "~~~", '"""', "'''")
# So much of the text before a tag must be the same in the request, within its line.
_CONTEXT = 24
# No value that a person meant has more loose openers, and each costs a search.
_MOST_OPENERS = 64
_NO_SUCH_TOOL = Tool(name="damaged_call")
# The model reads this in its history, beside the agent's error.
_NOT_RUN = {"not_run": "This call, or one before it, was damaged. Make it again."}


def flaw_in(call: ToolCall, request: Request, cut_off: bool) -> NotACall | None:
    if _MARKUP_IN_NAME.search(call.tool.name):
        return NotACall(Reason.SPOILED, "its name holds markup")
    arguments = _as_far_as_they_go(call)
    shape = request.offer.tool_like(call.tool).shape
    if any(_MARKUP_IN_KEY.search(key) and not shape.takes(key) for key in as_object(arguments)):
        return NotACall(Reason.SPOILED, "a key holds markup")
    absent_keys = shape.properties.keys() - as_object(arguments)
    for value in strings_in(arguments):
        if flaw := _flaw_in_value(value, absent_keys, request):
            return flaw
    if call.tool.kind == "freeform" or not call.payload.strip():
        return None
    # The agent knows that a call was cut off. But one that completes the JSON must not run a tag.
    if cut_off and not any(stray_tags(value, request) for value in strings_in(arguments)):
        return None
    return _flaw_in_json(call.payload)


def has_required_keys(call: ToolCall, request: Request) -> bool:
    return request.offer.tool_like(call.tool).shape.required <= call.arguments.keys()


def disable(call: ToolCall, offer: Offer) -> None:
    """Make it a call that the agent rejects. It keeps its name where a missing key is enough for that."""
    offered = offer.named(call.tool.full_name)
    needs_a_key = bool(offered) and all(tool.kind == "function" and tool.shape.required for tool in offered)
    if not needs_a_key:
        call.tool = _NO_SUCH_TOOL
    _withhold(call, write_value(_NOT_RUN))


def disable_end(call: ToolCall, sent: int) -> None:
    """The same for a call of which so many characters have gone out."""
    if sent >= len(call.payload):
        return
    if call.tool.kind == "freeform":
        _withhold(call, f"{call.payload[:sent]}\n{write_value(_NOT_RUN)}")
    elif broken := ended_broken(call.payload, sent, _NOT_RUN):
        _withhold(call, broken)


def stray_tags(value: str, request: Request) -> list[Tag]:
    """The marked tags in a value that are neither quoted on their line nor part of a balanced block."""
    tags = tags_for(dialects_of(value, request, turned_on(request)))
    strays: list[Tag] = []
    # Where each block that is still open starts in `strays`.
    open_at: list[int] = []
    for tag in Values(value, tags, False, request.settings.max_nesting).outside_quotes(0):
        if tag.is_closer and tag.role is not Role.END and open_at:
            del strays[open_at.pop() :]
            continue
        # After a stray tag, a key belongs to the call that holds this value.
        may_open_here = bool(open_at) or not strays or tag.role in (Role.WRAPPER, Role.CALL)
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


def _withhold(call: ToolCall, payload: str) -> None:
    call.replaced_payload, call.payload = call.payload, payload
    call.withheld = True


def _as_far_as_they_go(call: ToolCall) -> Json | str:
    """Some agents complete JSON that was left open."""
    if call.tool.kind != "freeform":
        for ending in ("", "}", '"}'):
            arguments = read_value(call.payload + ending)
            if isinstance(arguments, dict):
                return arguments
    return call.payload


def _flaw_in_value(value: str, absent_keys: set[str], request: Request) -> NotACall | None:
    """Any other marker is data: people do write parsers, templates and stop tokens."""
    openers = [tag for tag in stray_tags(value, request) if _names_tool(tag, request) or tag.name in absent_keys]
    loose = [tag for tag in openers[-_MOST_OPENERS:] if not _is_in_long_quote(value, tag)]
    if not loose or is_shown_in_request(value, loose, request):
        return None
    if any(_names_tool(tag, request) for tag in loose):
        return NotACall(Reason.RUN_ON, "a value runs on into another call")
    return NotACall(Reason.STRAY_MARKER, "a value holds the start of another parameter")


def _names_tool(tag: Tag, request: Request) -> bool:
    return tag.role is not Role.VALUE and bool(tag.name) and request.offer.has(tag.name)


def _is_in_long_quote(value: str, tag: Tag) -> bool:
    return any(value.count(mark, 0, tag.start) % 2 and mark in value[tag.end :] for mark in _LONG_QUOTES)


def _flaw_in_json(payload: str) -> NotACall | None:
    if not is_strict_json(payload):
        return NotACall(Reason.SPOILED, "its arguments are not valid JSON")
    arguments = read_value(payload)
    if arguments is INVALID:
        return NotACall(Reason.SPOILED, "a key has two values, or a number is not finite")
    if not isinstance(arguments, dict | None):
        return NotACall(Reason.SPOILED, "its arguments are not a JSON object")
    return None
