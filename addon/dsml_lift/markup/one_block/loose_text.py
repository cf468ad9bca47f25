"""Reads text that stands in a block where no key has opened a value.

It may be a body (all arguments as one object), a tool's name before its body, an envelope, or a
value with no key. Any other text ends the block or refuses the call. The *holder* is the tag that the text follows.
"""

import re
from typing import Any

from dsml_lift.common.jsontext import INVALID
from dsml_lift.common.report_names import Reason, Recovery
from dsml_lift.markup.dialects import DSML, Dialect, Role
from dsml_lift.markup.envelopes import ENVELOPE_KEYS, listed, name_and_arguments
from dsml_lift.markup.one_block.block_parts import BlockParts
from dsml_lift.markup.one_block.call_parts import CallParts
from dsml_lift.markup.one_block.sorting import NAMELESS_COMMAND
from dsml_lift.markup.one_block.value_edges import Value
from dsml_lift.markup.one_block.values import Values
from dsml_lift.markup.streaming.prose import REST_OF_TAG
from dsml_lift.markup.tags import WORD, Tag, Tags
from dsml_lift.request.request import Request
from dsml_lift.resolve.calls import NotACall, raw_arguments

BODY_START = re.compile(
    r"""
    (?:```\w*+\s*+)?  # It may stand in a code fence,
    (?:\[\s*+)?       # and in a list.
    \{
    """,
    re.VERBOSE,
)
_NAME_BEFORE_BODY_OR_TAG = re.compile(
    rf"(?P<name>{WORD}) (?= \s*+(?P<body>{BODY_START.pattern}) | \s++< )",
    re.VERBOSE,
)
_HALF_A_TAG = re.compile(
    r"""
    [A-Za-z"<]>  # Its end,
  | <\s*+\Z      # or its start.
    """,
    re.VERBOSE,
)
# A last line that is shorter than this may be a tag that was cut off.
_LONGEST_TAG = 200


class LooseText:
    def __init__(self, text: str, tags: Tags, values: Values, request: Request, parts: BlockParts) -> None:
        self._text, self._tags, self._values, self._request, self._parts = text, tags, values, request, parts

    def read(self, position: int) -> bool:
        """False if the text is prose. Raises NotACall."""
        call, holder = self._parts.open_call, self._parts.seen[-1]
        if not call:
            return self._read_outside_calls(position, holder)
        if self._may_be_body(position, call):
            self._read_body(position, call, holder)
        elif call.is_blank:
            self._read_value_with_no_key(call, holder)
        else:
            raise self._text_in_call(position, holder)
        return True

    def _read_outside_calls(self, position: int, holder: Tag) -> bool:
        parts = self._parts
        if not holder.is_opener or holder.end != parts.end:
            return False
        if name := self._tool_name_at(position, holder):
            parts.end = position + len(name)
            parts.open_call = CallParts(holder, position, parts.end)
            parts.open_call.take_name(name, holder)
            return True
        if BODY_START.match(self._text, position):
            self._read_json_calls(position, holder)
            return True
        # Models do write an empty wrapper and go on in prose.
        if _is_sure_wrapper(holder) and self._text[position] != "<":
            return False
        raise NotACall(Reason.MALFORMED, "a tag with text after it opens no call", holder)

    def _tool_name_at(self, position: int, holder: Tag) -> str:
        found = _NAME_BEFORE_BODY_OR_TAG.match(self._text, position)
        if not (found and self._request.offer.has(found["name"])):
            return ""
        if found["body"] or holder.role is Role.CALL:
            return found["name"]
        return ""

    def _may_be_body(self, position: int, call: CallParts) -> bool:
        if call.arguments or call.has_body:
            return False
        if not call.dialect.has_json_bodies:
            return True
        if call.first.word == NAMELESS_COMMAND:
            return False
        return BODY_START.match(self._text, position) is not None

    def _read_body(self, position: int, call: CallParts, holder: Tag) -> None:
        members = self._take_body(position, call.dialect, holder)
        if not isinstance(members, dict):
            raise NotACall(Reason.BAD_ARGUMENTS, "the body is not one valid JSON object", holder)
        for argument in raw_arguments(members):
            call.add(argument, holder)
        call.has_body = True
        call.end = self._parts.end

    def _take_body(self, position: int, dialect: Dialect, holder: Tag) -> Any:
        body, end = dialect.read_body(self._text, position)
        if body is INVALID:
            raise NotACall(Reason.BAD_ARGUMENTS, "the body is not valid JSON", holder)
        self._parts.end = end
        return body

    def _read_json_calls(self, position: int, holder: Tag) -> None:
        """JSON that holds a name and arguments, or a list of such. The first call of a list covers all its text."""
        parts = self._parts
        parts.check_no_call_is_lost(holder)
        dialect = self._dialect_of_json_calls(holder)
        # Until the JSON is read, this shows a refusal where the call starts.
        parts.open_call = CallParts(holder, position, position, dialect=dialect)
        for number, members in enumerate(listed(self._take_body(position, dialect, holder))):
            call = _json_call(members, holder, dialect, parts.end)
            if number == 0:
                call.start = position
            else:
                has_closer = self._tags.after(self._text, parts.end) is not None
                parts.end_call(parts.open_call, None, is_in_open_list=not has_closer)
            parts.open_call = call
            if dialect is DSML and not self._request.offer.has(call.name):
                raise NotACall(Reason.NO_NAME, "the JSON names no offered tool", holder)

    def _dialect_of_json_calls(self, holder: Tag) -> Dialect:
        """Of the other models only Hermes writes calls so, and it shares its tags with others."""
        if holder.dialect is DSML:
            return DSML
        return next((each for each in self._tags.dialects if each.name == "hermes"), DSML)

    def _read_value_with_no_key(self, call: CallParts, holder: Tag) -> None:
        is_sure_opener = holder.is_regular and holder.is_opener
        if holder.dialect is not DSML or not is_sure_opener:
            raise self._text_in_call(holder.end, holder)
        value = self._values.read(holder, "cmd" if holder.word == NAMELESS_COMMAND else None)
        if _may_be_damaged_tag(value):
            raise NotACall(Reason.MALFORMED, "the call holds text that may be a damaged tag", holder)
        call.add_value(value, self._values, self._request)
        # The closer of the tag that named the tool is read next, because it closes the call too.
        call.end = value.end_tag.start if holder is call.opener else value.end_tag.end
        self._parts.end = call.end

    def _text_in_call(self, position: int, holder: Tag) -> NotACall:
        rest = self._text[position : position + _LONGEST_TAG]
        if len(rest) < _LONGEST_TAG and "\n" not in rest:
            return NotACall(Reason.INCOMPLETE, "the text ends before the call does", holder)
        return NotACall(Reason.MALFORMED, "text stands between the parts of the call", holder)


def _is_sure_wrapper(tag: Tag) -> bool:
    if tag.role is not Role.WRAPPER or not tag.is_marked:
        return False
    return tag.is_whole and tag.is_regular


def _json_call(members: Any, holder: Tag, dialect: Dialect, end: int) -> CallParts:
    named = name_and_arguments(members)
    if not named:
        raise NotACall(Reason.BAD_ARGUMENTS, "the JSON is not a name and its arguments", holder)
    if dialect is not DSML and members.keys() - ENVELOPE_KEYS:
        raise NotACall(Reason.BAD_ARGUMENTS, "the JSON has more than a name and its arguments", holder)
    name, arguments = named
    call = CallParts(holder, end, end, name=name, dialect=dialect, has_body=True)
    call.replace_arguments(arguments)
    if holder.dialect is DSML:
        call.repairs[Recovery.NAME_IN_BODY] = holder
    return call


def _may_be_damaged_tag(value: Value) -> bool:
    if value.holds_markup or not value.end_tag.is_closer:
        return True
    # The tag that named its key is lost.
    if value.end_tag.role is Role.VALUE and value.opener.role is not Role.VALUE:
        return True
    return bool(REST_OF_TAG.search(value.text) or _HALF_A_TAG.search(value.text))
