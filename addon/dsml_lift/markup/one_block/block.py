"""Reads one block, tag by tag, up to the first text that belongs to no call.

A tag that names a tool starts a call, one that names a key starts a value, and glue may end the call.
"""

import re

from dsml_lift.common.report_names import Reason, Recovery
from dsml_lift.markup.dialects import Role
from dsml_lift.markup.one_block.block_parts import BlockParts
from dsml_lift.markup.one_block.call_parts import CallParts
from dsml_lift.markup.one_block.loose_text import BODY_START, LooseText
from dsml_lift.markup.one_block.sorting import Kind, Position, Sorted, sort
from dsml_lift.markup.one_block.value_edges import Value
from dsml_lift.markup.one_block.values import Values
from dsml_lift.markup.streaming.prose import BLANK_LINE, starts_next_turn
from dsml_lift.markup.tags import Tag, Tags, skip_space
from dsml_lift.request.request import Request
from dsml_lift.resolve.calls import NotACall, RawArgument

_CLOSING_QUOTE = re.compile(r"""["'”]\s*>?\Z""")
# A reply of 400,000 tokens has room for about so many.
MOST_TAGS = 100_000


class BlockParser:
    """Fills `parts`, which holds what was read even after a refusal."""

    def __init__(self, text: str, tags: Tags, values: Values, request: Request, cut_off: bool) -> None:
        self.parts = BlockParts(request, cut_off)
        self._text, self._tags, self._values, self._request = text, tags, values, request
        self._loose_text = LooseText(text, tags, values, request, self.parts)

    def read(self, start: int, may_guess_name: bool) -> None:
        """Raises NotACall."""
        self.parts.end = start
        self.parts.may_guess_name = may_guess_name
        while self._read_next():
            if len(self.parts.seen) > MOST_TAGS:
                raise NotACall(Reason.MALFORMED, "the block has too many tags", self.parts.seen[-1])
        if self.parts.open_call:
            self.parts.end_at_last_closer(self.parts.open_call)

    def _read_next(self) -> bool:
        """False where the block ends."""
        position = skip_space(self._text, self.parts.end)
        if self._is_past_block(position):
            return False
        if tag := self._tags.at(self._text, position):
            found = self._sort(tag)
            if found.kind is not Kind.TEXT:
                self._read_tag(tag, found)
                return True
        if not self.parts.seen:
            return False
        return self._loose_text.read(position)

    def _is_past_block(self, position: int) -> bool:
        if position == len(self._text):
            return True
        if not self.parts.is_between_calls:
            return False
        if starts_next_turn(self._text, position, self._tags):
            return True
        # What is indented after a blank line goes back to the prose, because it may be quoted code.
        is_indented = self._text[position - 1] in " \t"
        return is_indented and bool(BLANK_LINE.search(self._text, self.parts.end, position))

    def _sort(self, tag: Tag) -> Sorted:
        following = skip_space(self._text, tag.end)
        holds_text = following < len(self._text) and not self._tags.at(self._text, following)
        call = self.parts.open_call
        tool = call.name if call else ""
        return sort(tag, Position(call is not None, tool or None, holds_text), self._request)

    def _read_tag(self, tag: Tag, found: Sorted) -> None:
        parts = self.parts
        parts.seen.append(tag)
        if tag.role is Role.VALUE and found.kind in (Kind.KEY, Kind.BROKEN):
            self._check_key_is_not_late(tag)
        if found.kind is Kind.BROKEN or self._has_lost_its_end(tag):
            raise _unreadable(tag)
        parts.end = tag.end
        if found.kind is Kind.TOOL:
            self._read_tool(tag, found.name)
        elif found.kind is Kind.KEY:
            self._read_key(tag, found.name)
        elif parts.open_call:
            self._read_glue_in_call(tag, parts.open_call)
        else:
            self._read_glue_outside_calls(tag)

    def _has_lost_its_end(self, tag: Tag) -> bool:
        """Only a call's tag or a wrapper can do without its `>`, and only at the end of a line."""
        if tag.is_whole:
            return False
        return tag.role in (Role.VALUE, Role.OTHER) or self._text.startswith("<", tag.end)

    def _read_tool(self, tag: Tag, name: str) -> None:
        parts = self.parts
        call = CallParts(tag, tag.start, tag.end, opener=tag, name=name, dialect=tag.dialect)
        if parts.open_call:
            self._end_earlier_call(parts.open_call, call)
        parts.check_is_in_no_value(tag)
        parts.check_no_call_is_lost(tag)
        parts.open_call = call
        if not (tag.is_regular or _CLOSING_QUOTE.search(tag.body)):
            raise _unreadable(tag)
        for key, text in tag.attributes.items():
            if self._is_argument(key, name):
                call.add_attribute(RawArgument(key, text), tag)
        if tag.is_empty:
            parts.end_call(call, tag)

    def _is_argument(self, attribute: str, tool: str) -> bool:
        if attribute in ("id", "type"):
            return bool(self._request.offer.declares(tool, attribute))
        return attribute != "name"

    def _end_earlier_call(self, earlier: CallParts, call: CallParts) -> None:
        """A call starts while the earlier one has had no closer."""
        if not _is_sure_opener(call.first, earlier):
            raise NotACall(Reason.AMBIGUOUS, "a damaged opener stands where the call before it should end", call.first)
        is_only_an_opener = earlier.is_blank and not earlier.last_glue
        if not is_only_an_opener or earlier.name != call.name:
            self.parts.end_call(earlier, None)
            return
        if self._request.offer.has(call.name) and self._request.offer.fits(call.name, []):
            raise NotACall(Reason.AMBIGUOUS, "an empty opener may be a call or a false start", earlier.first)
        self.parts.glue.append(earlier.first)
        call.repairs[Recovery.FALSE_START] = earlier.first

    def _read_key(self, tag: Tag, key: str) -> None:
        call = self.parts.open_call or self._start_call_with_no_name(tag)
        if call.has_body:
            raise NotACall(Reason.AMBIGUOUS, "a parameter follows a JSON body", tag)
        if tag.is_empty or "value" in tag.attributes:
            call.add_attribute(RawArgument(key, _value_in_attributes(tag)), tag)
            call.end = tag.end
            return
        value = self._values.read(tag, key)
        call.add_value(value, self._values, self._request)
        if self._has_misnamed_closer(value):
            value.is_closed = True
        if value.is_closed:
            self.parts.seen.append(value.end_tag)
            call.end = value.end_tag.end
        else:
            call.end = value.end_tag.start
        self.parts.end = call.end

    def _has_misnamed_closer(self, value: Value) -> bool:
        """A call's closer that a key follows stands for the value's."""
        if value.is_closed or not value.end_tag.is_closer:
            return False
        following = self._tags.after(self._text, value.end_tag.end)
        if following is None:
            return False
        return following.role is Role.VALUE and bool(following.name)

    def _start_call_with_no_name(self, key: Tag) -> CallParts:
        self._check_key_is_not_late(key)
        self.parts.check_no_call_is_lost(key)
        self.parts.open_call = CallParts(key, key.start, key.end, dialect=key.dialect)
        return self.parts.open_call

    def _check_key_is_not_late(self, key: Tag) -> None:
        """It may belong to the call that has just been closed, so that call is refused too."""
        parts = self.parts
        if not parts.is_between_calls or parts.has_opener_with_no_call:
            return
        parts.open_call = parts.calls.pop()
        raise NotACall(Reason.AMBIGUOUS, "a parameter follows the call's closer", key)

    def _read_glue_outside_calls(self, tag: Tag) -> None:
        parts = self.parts
        if tag.has_slash and tag.role is not Role.WRAPPER:
            if tag.role in (Role.CALL, Role.VALUE) and parts.has_opener_with_no_call:
                raise NotACall(Reason.NO_NAME, "a call names no tool", tag)
            parts.has_spare_closer = True
        parts.note_glue_outside_calls(tag)

    def _read_glue_in_call(self, tag: Tag, call: CallParts) -> None:
        parts = self.parts
        if self._closes_call(tag, call):
            parts.end_call(call, tag)
        elif self._opens_next_body(tag, call):
            parts.end_call(call, None)
            parts.glue.append(tag)
        elif tag.role is Role.END or tag.opens(Role.WRAPPER):
            parts.end_at_last_closer(call)
            parts.glue.append(tag)
        else:
            call.last_glue.append(tag)
            call.end = tag.end

    def _closes_call(self, tag: Tag, call: CallParts) -> bool:
        """A closer that gives a nameless call its name does that too."""
        if not tag.has_slash:
            return self._is_slashless_closer(tag, call.first)
        if tag.ends_call:
            return True
        if call.opener:
            return tag.word in (call.opener.word, call.name)
        if call.name or not self._request.offer.has(tag.word):
            return False
        call.name = tag.word
        call.repairs[Recovery.NAME_AS_TAG] = tag
        return True

    def _is_slashless_closer(self, tag: Tag, opener: Tag) -> bool:
        """A call's closer that lost only its slash shows itself by opening nothing."""
        if tag.role is not Role.CALL or not tag.starts_like(opener):
            return False
        if following := self._tags.after(self._text, tag.end):
            return following.role is not Role.VALUE
        return skip_space(self._text, tag.end) == len(self._text)

    def _opens_next_body(self, tag: Tag, call: CallParts) -> bool:
        if not call.has_body or tag.word != call.first.word:
            return False
        return BODY_START.match(self._text, skip_space(self._text, tag.end)) is not None


def _unreadable(tag: Tag) -> NotACall:
    return NotACall(Reason.MALFORMED, "a tag can't be read", tag)


def _is_sure_opener(tag: Tag, earlier: CallParts) -> bool:
    """Whether it may end a call that has no closer. Damage to it may have taken that call's last parameters."""
    if not (tag.is_opener and tag.is_regular and tag.has_both_brackets):
        return False
    if not earlier.opener:
        return True
    return tag.starts_like(earlier.opener) and bool(tag.name) == bool(earlier.opener.name)


def _value_in_attributes(tag: Tag) -> str:
    if "value" in tag.attributes:
        return tag.attributes["value"]
    # Models also put it where the type should be.
    stated = tag.attributes.get("string", "")
    return "" if stated in ("true", "false") else stated
