"""Reads one block: a run of tags, and the values between them, up to the first text that belongs to no call."""

import re
from typing import Any

from dsml_lift.jsontext import INVALID
from dsml_lift.markup.call_parts import CallParts, call_in
from dsml_lift.markup.checks import confirm
from dsml_lift.markup.dialects import DSML, Role
from dsml_lift.markup.pieces import RawArgument, Refusal, RequestFacts, raw_arguments
from dsml_lift.markup.prose import RESIDUE, starts_next_turn
from dsml_lift.markup.sorting import NAMELESS_COMMAND, Kind, Position, Sorted, sort
from dsml_lift.markup.tags import GROUPS, WORD, Tag, Tags, skip_space
from dsml_lift.markup.values import Value, Values
from dsml_lift.recoveries import Reason, Recovery

_BODY_START = re.compile(r"(?:```\w*+\s*+)?(?:\[\s*+)?\{")
_BARE_NAME = re.compile(rf"({WORD})(?=\s*+(?P<body>{_BODY_START.pattern})|\s++<)")
_END_OF_TAG = re.compile(r'[A-Za-z"<]>|<\s*+\Z')
_BLANK_LINE = re.compile(r"\n[ \t\r]*+\n")


class BlockParser:
    """After `read`, `calls` has those that are complete, whether or not a later one was refused."""

    def __init__(self, text: str, tags: Tags, values: Values, request: RequestFacts, cut_off: bool) -> None:
        self.calls: list[CallParts] = []
        # The glue outside the calls, and every tag that was met.
        self.glue: list[Tag] = []
        self.seen: list[Tag] = []
        # The call that is being read, and where the last thing that was read ends.
        self.open_call: CallParts | None = None
        self.end = 0
        self._text, self._tags, self._values, self._request, self._cut_off = text, tags, values, request, cut_off
        self._may_guess_name = self._has_spare_closer = False

    def read(self, start: int, may_guess_name: bool) -> None:
        """Raises Refusal."""
        self.end, self._may_guess_name = start, may_guess_name
        while self._read_next():
            pass
        if self.open_call:
            self._end_without_closer(self.open_call)

    def _read_next(self) -> bool:
        """False where the block ends."""
        position = skip_space(self._text, self.end)
        if position == len(self._text) or self._is_past_block(position):
            return False
        tag = self._tags.at(self._text, position)
        found = self._sort(tag) if tag else Sorted(Kind.TEXT)
        if not tag or found.kind is Kind.TEXT:
            return bool(self.seen) and self._read_text(position)
        self.seen.append(tag)
        if tag.role is Role.VALUE and found.kind in (Kind.KEY, Kind.BROKEN):
            self._refuse_late_parameter(tag)
        runs_into_next = not tag.is_whole and self._text.startswith("<", tag.end)
        if found.kind is Kind.BROKEN or (runs_into_next and tag.role is not Role.WRAPPER):
            raise Refusal(Reason.MALFORMED, "a tag can't be read", tag)
        self.end = tag.end
        if found.kind is Kind.TOOL:
            self._read_tool(tag, found.name)
        elif found.kind is Kind.KEY:
            self._read_key(tag, found.name)
        else:
            self._read_glue(tag)
        return True

    def _is_past_block(self, position: int) -> bool:
        """What follows a blank line goes back to the prose, because it may be quoted."""
        if self.open_call or not self.calls:
            return False
        if starts_next_turn(self._text, position, self._tags.at(self._text, position)):
            return True
        is_indented = self._text[position - 1] in " \t"
        return is_indented and bool(_BLANK_LINE.search(self._text, self.end, position))

    def _sort(self, tag: Tag) -> Sorted:
        following = skip_space(self._text, tag.end)
        holds_text = following < len(self._text) and not self._tags.at(self._text, following)
        tool = self.open_call.name if self.open_call else ""
        return sort(tag, Position(self.open_call is not None, tool or None, holds_text), self._request)

    def _read_tool(self, tag: Tag, name: str) -> None:
        earlier, noted = self.open_call, {}
        if earlier and not _is_sure_opener(tag, earlier):
            raise Refusal(Reason.AMBIGUOUS, "a damaged opener stands where the call before it should end", tag)
        if earlier and self._is_false_start(earlier, name):
            self.glue.append(earlier.first)
            noted[Recovery.FALSE_START] = earlier.first
        elif earlier:
            self._end_at_next_call(earlier)
        self._refuse_lost_call(tag)
        self.open_call = call = CallParts(tag, tag.start, tag.end, tag, name, tag.dialect, noted=noted)
        if not tag.is_regular and not re.search(r"""["'”]\s*>?\Z|\w>\Z""", tag.body):
            raise Refusal(Reason.MALFORMED, "a tag can't be read", tag)
        for key, text in tag.attributes.items():
            if key != "name" and (self._request.declares(name, key) or key not in ("id", "type")):
                call.add(RawArgument(key, text), tag)
                call.noted[Recovery.VALUE_IN_ATTRIBUTE] = tag
        if tag.is_empty:
            self._end_call(call, tag)

    def _is_false_start(self, earlier: CallParts, name: str) -> bool:
        if not earlier.is_blank or earlier.last_glue or earlier.name != name:
            return False
        if self._request.offers(name) and self._request.fits(name, []):
            raise Refusal(Reason.AMBIGUOUS, "an empty opener may be a call or a false start", earlier.first)
        return True

    def _refuse_lost_call(self, tag: Tag) -> None:
        """Before the block's first call, the closer of a call or a value shows that an earlier one stood there."""
        if self._has_spare_closer and not self.calls:
            raise Refusal(Reason.MALFORMED, "the closers of a lost call stand before this one", tag)

    def _read_key(self, tag: Tag, key: str) -> None:
        call = self.open_call or self._start_without_name(tag)
        if call.has_body:
            raise Refusal(Reason.AMBIGUOUS, "a parameter follows a JSON body", tag)
        if tag.is_empty or "value" in tag.attributes:
            self._read_attribute_value(call, tag, key)
            return
        value = self._values.read(tag, key)
        call.add_value(value, self._values, self._request)
        self._move_past(value, call)

    def _read_attribute_value(self, call: CallParts, tag: Tag, key: str) -> None:
        stated = tag.attributes.get("string", "")
        text = tag.attributes.get("value", "" if stated in ("true", "false") else stated)
        call.add(RawArgument(key, text), tag)
        call.noted[Recovery.VALUE_IN_ATTRIBUTE] = tag
        call.end = tag.end

    def _move_past(self, value: Value, call: CallParts) -> None:
        ender = value.ender
        following = self._tags.after(self._text, ender.end)
        # A call's closer that a key follows stands for the value's.
        if ender.is_closer and not value.is_closed and following and following.role is Role.VALUE and following.name:
            value.is_closed = True
        if value.is_closed:
            self.seen.append(ender)
        call.end = self.end = ender.end if value.is_closed else ender.start

    def _refuse_late_parameter(self, tag: Tag) -> None:
        """It may belong to the call that has just been closed, so that call is refused too."""
        if self.open_call or not self.calls:
            return
        if not any(each.is_opener for each in self.glue_after(self.calls[-1])):
            self.open_call = self.calls.pop()
            raise Refusal(Reason.AMBIGUOUS, "a parameter follows the call's closer", tag)

    def _start_without_name(self, tag: Tag) -> CallParts:
        self._refuse_late_parameter(tag)
        self._refuse_lost_call(tag)
        self.open_call = CallParts(tag, tag.start, tag.end, dialect=tag.dialect)
        return self.open_call

    def glue_after(self, call: CallParts) -> list[Tag]:
        count = 0
        while count < len(self.glue) and self.glue[-1 - count].start >= call.end:
            count += 1
        return self.glue[len(self.glue) - count :]

    def _read_glue(self, tag: Tag) -> None:
        call = self.open_call
        if not call:
            self._read_outer_glue(tag)
            return
        if not tag.is_whole and not re.match(tag.word, "parameter invoke tool_calls") and tag.role is Role.VALUE:
            raise Refusal(Reason.MALFORMED, "a tag can't be read", tag)
        if self._closes_call(tag, call):
            self._end_call(call, tag)
        elif call.has_body and tag.word == call.first.word and self._has_body_after(tag):
            self._end_at_next_call(call)
            self.glue.append(tag)
        elif tag.role is Role.END or (tag.role is Role.WRAPPER and tag.is_opener):
            self._end_without_closer(call)
            self.glue.append(tag)
        else:
            call.last_glue.append(tag)
            call.end = tag.end

    def _read_outer_glue(self, tag: Tag) -> None:
        last = self.glue[-1] if self.glue else None
        follows_opener = last is not None and last.is_opener and last.role is Role.CALL
        if follows_opener and tag.has_slash and tag.role in (Role.CALL, Role.VALUE):
            raise Refusal(Reason.NO_NAME, "a call names no tool", tag)
        self._has_spare_closer |= tag.has_slash and tag.role is not Role.WRAPPER
        self.glue.append(tag)

    def _closes_call(self, tag: Tag, call: CallParts) -> bool:
        if not tag.has_slash:
            # A closer that lost its slash opens nothing.
            following = self._tags.after(self._text, tag.end)
            opens_call = following is not None and following.role is Role.VALUE
            is_last = following is not None or not self._text[tag.end :].strip()
            return tag.role is Role.CALL and tag.is_whole and is_last and not opens_call
        if tag.role in (Role.CALL, Role.WRAPPER):
            return True
        if call.opener:
            return tag.word == call.opener.word or tag.word == call.name
        if not call.name and self._request.offers(tag.word):
            call.name, call.noted[Recovery.NAME_AS_TAG] = tag.word, tag
            return True
        return False

    def _read_text(self, position: int) -> bool:
        """A body, a tool's name before one, or a value with no key. False if the text is prose."""
        call, holder = self.open_call, self.seen[-1]
        if call and not call.is_blank:
            return self._read_body_of(call, position, holder)
        if call:
            if self._has_body_at(position, call):
                return self._read_body_of(call, position, holder)
            self._read_bare_value(call, holder)
            return True
        if not holder.is_opener or holder.end != self.end:
            return False
        named = _BARE_NAME.match(self._text, position)
        if named and self._request.offers(named[1]) and (named["body"] is not None or holder.role is Role.CALL):
            self.open_call = call = CallParts(holder, position, named.end())
            call.take_name(named[1], holder)
            self.end = named.end()
            return True
        if _BODY_START.match(self._text, position):
            self._read_envelopes(position, holder)
            return True
        is_wrapper = holder.role is Role.WRAPPER and holder.is_whole and holder.is_regular
        if not (is_wrapper and holder.is_marked) or self._text[position] == "<":
            raise Refusal(Reason.MALFORMED, "a tag with text after it opens no call", holder)
        return False

    def _has_body_after(self, tag: Tag) -> bool:
        return _BODY_START.match(self._text, skip_space(self._text, tag.end)) is not None

    def _has_body_at(self, position: int, call: CallParts) -> bool:
        if call.dialect.read_body is not DSML.read_body:
            return True
        return call.first.word != NAMELESS_COMMAND and _BODY_START.match(self._text, position) is not None

    def _read_body_of(self, call: CallParts, position: int, holder: Tag) -> bool:
        if call.arguments or call.has_body or not self._has_body_at(position, call):
            raise Refusal(*_text_in_call(self._text, position), holder)
        members = self._body_at(position, call, holder)
        if not isinstance(members, dict):
            raise Refusal(Reason.BAD_ARGUMENTS, "the body is not one valid JSON object", holder)
        for argument in raw_arguments(members):
            call.add(argument, holder)
        call.has_body, call.end = True, self.end
        return True

    def _body_at(self, position: int, call: CallParts, holder: Tag) -> Any:
        body, end = call.dialect.read_body(self._text, position)
        if body is INVALID:
            raise Refusal(Reason.BAD_ARGUMENTS, "the body is not valid JSON", holder)
        self.end = end
        return body

    def _read_envelopes(self, position: int, holder: Tag) -> None:
        """JSON that holds a name and arguments, or a list of such. The calls of a list share its text."""
        self._refuse_lost_call(holder)
        # Only Hermes writes calls so, and it shares its tags with others.
        hermes = [each for each in self._request.dialects if each.name == "hermes"]
        dialect = hermes[0] if hermes and holder.dialect is not DSML else DSML
        self.open_call = CallParts(holder, position, position, dialect=dialect)
        body = self._body_at(position, self.open_call, holder)
        if isinstance(body, dict) and isinstance(body.get("tool_uses"), list):
            body = body["tool_uses"]
        for number, members in enumerate(body if isinstance(body, list) else [body]):
            if not (named := call_in(members)):
                raise Refusal(Reason.BAD_ARGUMENTS, "the JSON is not a name and its arguments", holder)
            if dialect is not DSML and members.keys() - {"name", "id", "type", *GROUPS}:
                raise Refusal(Reason.BAD_ARGUMENTS, "the JSON has more than a name and its arguments", holder)
            if number:
                self._end_call(self.open_call, None, is_listed=True)
            self.open_call = call = CallParts(
                holder, self.end if number else position, self.end, name=named[0], has_body=True
            )
            call.arguments = {argument.key: argument for argument in raw_arguments(named[1])}
            call.dialect = dialect
            if holder.dialect is DSML:
                call.noted[Recovery.NAME_IN_BODY] = holder
            if not self._request.offers(call.name) and call.dialect is DSML:
                raise Refusal(Reason.NO_NAME, "the JSON names no offered tool", holder)

    def _read_bare_value(self, call: CallParts, holder: Tag) -> None:
        if holder.dialect is not DSML or not (holder.is_regular and holder.is_opener):
            raise Refusal(*_text_in_call(self._text, holder.end), holder)
        value = self._values.read(holder, "cmd" if holder.word == NAMELESS_COMMAND else None)
        closer = value.ender
        lost_its_opener = closer.role is Role.VALUE and holder.role is not Role.VALUE
        has_debris = value.holds_markup or RESIDUE.search(value.text) or _END_OF_TAG.search(value.text)
        if lost_its_opener or has_debris or not closer.is_closer:
            raise Refusal(Reason.MALFORMED, "the call holds text that may be a damaged tag", holder)
        call.add_value(value, self._values, self._request)
        # The closer of the tag that named the tool closes the call too.
        call.end = self.end = closer.start if holder is call.opener else closer.end

    def _end_at_next_call(self, call: CallParts) -> None:
        if any(tag.is_opener and tag.role is not Role.OTHER for tag in call.last_glue):
            raise Refusal(Reason.AMBIGUOUS, "a tag opens something that is lost", call.last_glue[-1])
        self._end_call(call, None)

    def _end_without_closer(self, call: CallParts) -> None:
        """The end of the text proves nothing, and nor does a value's closer that came twice."""
        closers = [tag for tag in call.last_glue if tag.has_slash and tag.is_whole]
        if call.values:
            closers = [tag for tag in closers if tag.role is not Role.VALUE]
        if not closers:
            raise Refusal(Reason.INCOMPLETE, "the call has no end", call.first)
        call.last_glue.remove(closers[-1])
        self._end_call(call, closers[-1])

    def _end_call(self, call: CallParts, closer: Tag | None, is_listed: bool = False) -> None:
        call.closer = closer
        call.end = max(call.end, closer.end) if closer else call.end
        call.open_envelope(self._request)
        if not call.name:
            self._guess_name(call)
        if is_listed and not self._tags.after(self._text, self.end):
            raise Refusal(Reason.INCOMPLETE, "the list of calls has no closer", call.first)
        confirm(call, self._request, self._cut_off)
        self.calls.append(call)
        self.open_call = None

    def _guess_name(self, call: CallParts) -> None:
        first = call.first
        has_sure_start = first.marker and first.lead and first.role is Role.VALUE
        has_whole_glue = all(tag.is_whole and tag.lead for tag in self.glue)
        if self._may_guess_name and not self.calls and has_sure_start and has_whole_glue:
            call.name = self._request.only_tool_for(list(call.arguments.values()))
            call.noted[Recovery.NAME_FROM_KEYS] = call.first
        if not call.name:
            raise Refusal(Reason.NO_NAME, "the call names no tool", call.first)


def _is_sure_opener(tag: Tag, earlier: CallParts) -> bool:
    """Whether it may end a call that has no closer. Damage to it may have taken that call's last parameters."""
    if not (tag.is_regular and tag.is_whole and tag.word and tag.lead == "<"):
        return False
    if not earlier.opener:
        return True
    return tag.marker == earlier.opener.marker and bool(tag.name) == bool(earlier.opener.name)


def _text_in_call(text: str, position: int) -> tuple[Reason, str]:
    if "\n" not in text[position : position + 200] and len(text) - position < 200:
        return Reason.INCOMPLETE, "the text ends before the call does"
    return Reason.MALFORMED, "text stands between the parts of the call"
