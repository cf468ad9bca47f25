"""Repairs the arguments of a native call that the server's own parser damaged."""

import re
from itertools import islice

from dsml_lift.jsontext import Json, read_value, write_value
from dsml_lift.markup.gate import parse_whole
from dsml_lift.markup.lexer import Lexer
from dsml_lift.markup.pieces import Framing, RawArgument, RawCall, raw_arguments
from dsml_lift.markup.spelling import BARS, JSON_HEAD, MARKED, MARKER, Role
from dsml_lift.recoveries import NotACall, Recovery
from dsml_lift.resolve.arguments import Changes, resolve_arguments
from dsml_lift.resolve.tools import Tool
from dsml_lift.turn.request import Request

# Closers, whole or in part, up to the end, as JSON may spell them.
_CLOSERS = re.compile(rf"(?:\\n)?((?:(?:<|\\u003[cC]) ?\\?/(?:[\w\s{BARS}:>]|\\[nru])*+)++)\Z")
_LONGEST_CLOSERS = 512
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"', re.DOTALL)
_CHARACTER = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.|.", re.DOTALL)


def mend(text: str, tool: Tool, request: Request, changes: Changes) -> str:
    """The mended arguments."""
    members = read_value(text)
    if not isinstance(members, dict):
        if text.lstrip().startswith("<"):
            return _from_markup(text, tool, request, changes)
        if not (closed := _close(text)):
            return text
        text, members = closed, read_value(closed)
        changes.add(Recovery.NATIVE_LEFT_OPEN, "the JSON was closed where a closing tag stood")
    if tool.shape.properties:
        for key, value in list(members.items()):
            if isinstance(value, str) and MARKED.search(value):
                text = _split(text, key, members, tool, request, changes)
        if len(members) == 1 and request.trusts_unmarked:
            text = _unwrap(text, members, tool, changes)
    return text


def _close(text: str) -> str | None:
    for closer in JSON_HEAD.finditer(text, max(0, len(text) - _LONGEST_CLOSERS)):
        if closers := _CLOSERS.match(text, closer.start()):
            completions = (text[: closers.start(1)] + ending for ending in ("", "}", '"}'))
            return next((each for each in completions if isinstance(read_value(each), dict)), None)
    return None


def _as_call(body: str, tool: Tool, request: Request) -> list[RawArgument]:
    """The arguments of the tool's invoke with this body, if that is one whole call."""
    markup = f'<{MARKER}invoke name="{tool.full_name}">\n{body}\n</{MARKER}invoke>'
    pieces = [piece for block in parse_whole(markup, request, request.settings.max_nesting) for piece in block]
    match pieces:
        case [RawCall(start=0) as call, *rest] if all(isinstance(each, Framing) and not each.opens for each in rest):
            return call.arguments
    return []


def _typed(arguments: list[RawArgument], tool: Tool, changes: Changes) -> Json:
    try:
        return resolve_arguments(arguments, tool.shape, False, changes)
    except NotACall:
        return {}


def _from_markup(text: str, tool: Tool, request: Request, changes: Changes) -> str:
    arguments = _typed(_as_call(text, tool, request), tool, Changes())
    if not arguments or not tool.shape.fits(arguments):
        return text
    changes.add(Recovery.NATIVE_MARKUP, "the arguments were markup")
    return write_value(arguments)


def _split(text: str, key: str, members: Json, tool: Tool, request: Request, changes: Changes) -> str:
    value = members[key]
    tags = list(Lexer(value).tags())
    if not any(tag.role is Role.PARAMETER and tag.has_attributes for tag in tags):
        return text
    if not tags[0].slash:  # With no closer, nothing shows where the value ends.
        return text
    closer = (
        ""
        if tags[-1].slash and not tags[-1].has_attributes and not value[tags[-1].end :].strip()
        else f"</{MARKER}parameter>"
    )
    arguments = _as_call(f'<{MARKER}parameter name="{key}" string="true">{value}{closer}', tool, request)
    swallowed = _typed(arguments[1:], tool, Changes())
    if not swallowed or not all(tool.shape.takes(each) and each not in members for each in swallowed):
        return text
    literal = next(match for match in _STRING.finditer(text) if read_value(match[0]) == value)
    cut = next(islice(_CHARACTER.finditer(text, literal.start() + 1), len(arguments[0].text), None)).start()
    members |= swallowed
    changes.add(Recovery.NATIVE_SWALLOWED, f"key {', '.join(swallowed)} taken out of the value of {key}")
    return f'{text[:cut]}", {write_value(swallowed)[1:-1]}{text[literal.end() :]}'


def _unwrap(text: str, members: Json, tool: Tool, changes: Changes) -> str:
    trial = Changes()
    arguments = _typed(raw_arguments(members), tool, trial)
    if Recovery.ARGUMENTS_UNWRAPPED not in trial.recoveries or not tool.shape.fits(arguments):
        return text
    changes.recoveries.add(Recovery.NATIVE_UNWRAPPED)
    changes.steps += trial.steps
    return write_value(arguments)
