"""Repairs a native call that the server's own parser damaged, or that fails its schema."""

import re
from dataclasses import replace

from dsml_lift.common.jsontext import Json, literal, read_value, write_value
from dsml_lift.common.report_names import Reason, Recovery
from dsml_lift.markup.dialects import Role
from dsml_lift.markup.pieces import RawCall, TurnFacts
from dsml_lift.markup.tags import MARKER, Tag
from dsml_lift.markup.whole_text.reader import read_tags
from dsml_lift.request.request import Request
from dsml_lift.resolve.arguments import resolve_arguments
from dsml_lift.resolve.calls import Changes, NotACall, RawArgument, ToolCall, raw_arguments
from dsml_lift.resolve.tools import Tool
from dsml_lift.turn.native import flaw_in, is_shown_in_request, stray_tags

# Closers, whole or in part, up to the end of JSON that was left open.
_CLOSERS = re.compile(r"(?:<|\\u003[cC]) ?\\?/[^\"<]{0,40}?DSML(?:[^\"]|\\n){0,400}\Z")
_MOST_TAGS = 64
_TOKEN = re.compile("</?[|｜]")


def mended(call: ToolCall, request: Request) -> ToolCall:
    """A mended copy. A call that needs no mend, or has none, comes back itself."""
    if call.tool.kind != "function":
        return call
    changes = Changes()
    named = _without_token(call.tool, request, changes)
    payload = _mended_arguments(call.payload, request.offer.tool_like(named), request, changes)
    if not changes.recoveries:
        return call
    flaw = flaw_in(call, request, cut_off=True)
    # The tags in a value that runs on belong to another call, so a mend would mix the two.
    if flaw and flaw.reason is Reason.RUN_ON:
        return call
    return replace(call, tool=named, payload=payload, changes=changes, origin="mended")


def _without_token(tool: Tool, request: Request, changes: Changes) -> Tool:
    name = _TOKEN.split(tool.name, maxsplit=1)[0].strip()
    if name == tool.name or name not in request.offer.names:
        return tool
    changes.add(Recovery.NATIVE_NAME, "a special token taken off the end of the name")
    return Tool(name=name, namespace=tool.namespace)


def _mended_arguments(text: str, tool: Tool, request: Request, changes: Changes) -> str:
    if text.lstrip().startswith("<"):
        return _from_markup(text, tool, request, changes)
    earlier_changes = len(changes.steps)
    members = read_value(text)
    if isinstance(members, str) and _is_fitting(read_value(members), tool, request):
        members = read_value(members)
        changes.add(Recovery.NATIVE_UNWRAPPED, "the arguments were encoded twice")
    if not isinstance(members, dict):
        members = _closed(text)
        if not members:
            return text
        changes.add(Recovery.NATIVE_LEFT_OPEN, "the JSON was closed where a closing tag stood")
    members = _resolved(members, tool, request, changes)
    for key, value in list(members.items()):
        tags = stray_tags(value, request) if isinstance(value, str) else []
        if tags:
            members |= _split(key, value, tags, members, tool, request, changes)
    if members:
        members |= _without_last_closers(members, request, changes)
    members = _resolved(members, tool, request, changes)
    return write_value(members) if changes.steps[earlier_changes:] else text


def _closed(text: str) -> Json | None:
    if closers := _CLOSERS.search(text, max(0, len(text) - 512)):
        for ending in ("", "}", '"}'):
            members = read_value(text[: closers.start()] + ending)
            if isinstance(members, dict):
                return members
    return None


def _arguments_in(body: str, tool: Tool, request: Request) -> list[RawArgument]:
    """The arguments of the tool's invoke with this body, if that is one whole call."""
    markup = f'<{MARKER}invoke name="{tool.full_name}">\n{body}\n</{MARKER}invoke>'
    match read_tags(markup, request, TurnFacts(), ()).blocks:
        case [[RawCall(start=0) as call, *rest]] if not any(isinstance(piece, RawCall) for piece in rest):
            return call.arguments
    return []


def _typed(arguments: list[RawArgument], tool: Tool, changes: Changes) -> Json:
    try:
        return resolve_arguments(arguments, tool.shape, False, changes)
    except NotACall:
        return {}


def _from_markup(text: str, tool: Tool, request: Request, changes: Changes) -> str:
    arguments = _typed(_arguments_in(text, tool, request), tool, Changes())
    if not arguments or not tool.shape.fits(arguments):
        return text
    changes.add(Recovery.NATIVE_MARKUP, "the arguments were markup")
    return write_value(arguments)


def _split(
    key: str, value: str, tags: list[Tag], members: Json, tool: Tool, request: Request, changes: Changes
) -> Json:
    """The value and the declared parameters that it swallowed. With no closer, nothing shows where it ends."""
    if len(tags) > _MOST_TAGS or not all(tag.marker for tag in tags):
        return {}
    if not (tags[0].has_slash and any(tag.name for tag in tags)):
        return {}
    closer = "" if tags[-1].is_closer else f"</{MARKER}parameter>"
    for tag in reversed(tags):  # The server has read the first opener, so its spelling is not known.
        value = value[: tag.start] + value[tag.start : tag.end].replace(tag.marker, MARKER, 1) + value[tag.end :]
    # A tool with no schema, so that the keys which the server did parse are not missed here.
    body = f'<{MARKER}parameter name="{key}" string="true">{value}{closer}'
    arguments = _arguments_in(body, Tool(name="no_such_tool"), request)
    swallowed = _typed(arguments[1:], tool, Changes())
    if not swallowed or not all(tool.shape.declares(each) and each not in members for each in swallowed):
        return {}
    changes.add(Recovery.NATIVE_SWALLOWED, f"key {', '.join(swallowed)} taken out of the value of {key}")
    return {key: arguments[0].text} | swallowed


def _without_last_closers(members: Json, request: Request, changes: Changes) -> Json:
    """The last value, less the closers that the server's parser left at its end."""
    key, value = next(reversed(members.items()))
    closers = _closers_at_end(value, request) if isinstance(value, str) else []
    if not closers or is_shown_in_request(value, closers, request):
        return {}
    # The server's parser stops short of a parameter's closer. Any other is the value's own, such as a stop token.
    is_nameless = not closers[0].word and closers[0].role is not Role.END
    if not (is_nameless or closers[0].role is Role.VALUE):
        return {}
    changes.add(Recovery.NATIVE_CLOSERS, f"closing tags taken off the end of {key}")
    return {key: value[: closers[0].start]}


def _closers_at_end(value: str, request: Request) -> list[Tag]:
    closers, end = [], len(value)
    for tag in reversed(stray_tags(value, request)):
        is_closer = tag.is_closer and tag.lead.replace(" ", "") == "</"
        if not (is_closer or tag.role is Role.END) or value[tag.end : end].strip():
            break
        closers.append(tag)
        end = tag.start
    return closers[::-1]


def _is_fitting(members: object, tool: Tool, request: Request) -> bool:
    return isinstance(members, dict) and tool.shape.fits(_resolved(members, tool, request, Changes()))


def _resolved(members: Json, tool: Tool, request: Request, changes: Changes) -> Json:
    """As a lifted call's arguments would be, if they fail the schema and the result fits it."""
    if tool.shape.fits(members):
        return members
    call = request.offer.try_resolve(tool.full_name, raw_arguments(members))
    if not (call and tool.shape.fits(call.written)):
        return members
    # In markup, a list's text may be meant as a string. Here the model chose a list.
    structures = [literal(value) for value in members.values() if isinstance(value, list | dict)]
    if any(value in structures for value in call.written.values()):
        return members
    for recovery in call.changes.recoveries:
        changes.recoveries.add(Recovery.NATIVE_UNWRAPPED if recovery is Recovery.ARGUMENTS_UNWRAPPED else recovery)
    changes.steps += call.changes.steps
    return call.arguments
