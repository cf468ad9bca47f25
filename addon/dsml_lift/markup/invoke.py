"""Reads one call, from the tag that opens it to the structure that shows it is complete."""

import re
from dataclasses import dataclass

from dsml_lift.jsontext import read_value
from dsml_lift.markup.layout import Layout
from dsml_lift.markup.pieces import Encoding, Evidence, RawArgument, RawCall, raw_arguments
from dsml_lift.markup.tags import COMMAND_ELEMENTS, GROUPS, NAME_ELEMENTS, NAMELESS_COMMAND, Role, Tag, skip_space
from dsml_lift.markup.values import Unclosed, Value, ValueReader, closer_damage
from dsml_lift.recoveries import NotACall, Reason, Recovery
from dsml_lift.settings import LimitExceeded

_ENCODINGS = {"true": Encoding.TEXT, "false": Encoding.JSON}
_WORD = re.compile(r"\s*+([\w.:-]++)(?=[ \t]*+[\r\n<{`])")
_OPTIONAL_FENCE = r"\s*+(?:```\w*+\s*+)?"
# An object, perhaps fenced, up to the first tag that is outside its strings.
_JSON_BODY = re.compile(_OPTIONAL_FENCE + r'(\{(?:[^"<`]++|"(?:[^"\\]++|\\.)*+")*+)(?:```)?', re.DOTALL)
_JSON_START = re.compile(_OPTIONAL_FENCE + r"(?:\[\s*+)?\{")
_CDATA = re.compile(r"\s*+<!\[CDATA\[((?:(?!\]\]>).)*+)\]\]>\s*+", re.DOTALL)
_SPILLED_TAG = re.compile(r"""DSML|\b(?:name|string)=\S+>""")


@dataclass(frozen=True)
class Source:
    """A text, and all that is known about it."""

    layout: Layout
    evidence: Evidence
    cut_off: bool
    max_nesting: int

    def opens_call(self, tag: Tag) -> bool:
        """Whether this tag, standing where a call may begin, begins one."""
        if tag.closing or tag.role is Role.SEPARATOR:
            return False
        if tag.role is Role.PARAMETER:
            is_argument = "string" in tag.attributes and self.evidence.declares(None, tag.key)
            return self.evidence.offers(tag.key) and not (is_argument or tag.empty)
        if "string" in tag.attributes:
            return False
        if tag.role is Role.INVOKE or tag.name == NAMELESS_COMMAND or tag.name in NAME_ELEMENTS:
            return True
        if "name" in tag.attributes:
            return tag.structural or self.evidence.offers(tag.key)
        if tag.role is Role.WRAPPER:
            word = _WORD.match(self.layout.text, tag.end)
            return bool(_JSON_START.match(self.layout.text, tag.end) or (word and self.evidence.offers(word[1])))
        return self.evidence.offers(tag.name)


class InvokeReader:
    def __init__(self, source: Source, opener: Tag) -> None:
        self._source = source
        self._layout = source.layout
        self._text = source.layout.text
        self._opener = opener
        self._open = [opener]
        self._name = ""
        self._arguments: dict[str | None, RawArgument] = {}
        self._recoveries = set(opener.damage)
        # How far the markup reaches, also when it turns out to be no call.
        self.position = opener.end

    def read(self) -> RawCall:
        opener = self._opener
        if opener.broken:
            raise NotACall(Reason.MALFORMED, f"the tag {opener.name!r} is broken")
        self._read_opener()
        while not opener.empty and not self._read_next():
            pass
        if not self._name:
            raise NotACall(Reason.NO_NAME, "the call names no tool")
        arguments, markup = list(self._arguments.values()), self._text[opener.start : self.position]
        return RawCall(opener.start, self.position, self._name, arguments, self._recoveries, markup)

    def skip_orphan(self) -> None:
        """Pass over an argument that belongs to no call, so that nothing inside it is taken for one."""
        if not self._opener.empty:
            self._open.clear()
            self._value(self._opener)

    def _read_opener(self) -> None:
        opener = self._opener
        self._name = opener.attributes.get("name", "").strip()
        if self._name:
            if opener.role is not Role.INVOKE:
                self._recoveries.add(Recovery.NAME_AS_TAG)
        elif opener.name == NAMELESS_COMMAND:
            self._name = "shell"
            self._recoveries.add(Recovery.NAMELESS_COMMAND)
        elif opener.name in NAME_ELEMENTS:
            self._open.clear()
            self._read_argument(opener)
        elif opener.role is Role.OTHER:
            self._name = opener.name
            self._recoveries.add(Recovery.NAME_AS_TAG)
        if opener.empty:
            self._recoveries.add(Recovery.SELF_CLOSING)
        for key, text in opener.attributes.items():
            if key not in ("name", "string") and (self._declares(key) or key not in ("id", "type")):
                self._add(RawArgument(key, text), Recovery.VALUE_IN_ATTRIBUTE)

    def _read_next(self) -> bool:
        """Read one more part of the body. True once the call is complete."""
        tag = self._layout.after(self.position)
        if not tag or (not tag.structural and self._opener.name == NAMELESS_COMMAND and tag.closing):
            if skip_space(self._text, self.position) == len(self._text):
                raise NotACall(Reason.INCOMPLETE, "the text ends before the call does")
            self._read_text()
            return False
        if (
            tag.broken
            or tag.role is Role.END
            or (self._source.cut_off and tag.end == len(self._text) and not tag.whole)
        ):
            raise NotACall(Reason.INCOMPLETE, "the call breaks off")
        if tag.role is Role.SEPARATOR:
            self.position = tag.end
            return False
        if tag.closing or self._is_slashless_closer(tag):
            return self._read_closer(tag)
        if self._begins_next_call(tag):
            return self._end_before(tag)
        if self._is_group(tag):
            self._open.append(tag)
            self.position = tag.end
            self._recoveries.update(tag.damage, [Recovery.BESPOKE_ELEMENT])
            if len(self._open) > self._source.max_nesting:
                raise LimitExceeded("max_nesting", self._source.max_nesting)
        else:
            self._read_argument(tag)
        return False

    def _is_slashless_closer(self, tag: Tag) -> bool:
        following = tag.neighbour
        if tag.attributes or tag.legacy:
            return False
        if tag.role is Role.PARAMETER:
            return following is not None
        opens_child = following and not following.closing and not following.frames_calls
        own = tag.role is Role.INVOKE or any(tag.lacks_slash_of(each) for each in self._open)
        return own and not opens_child

    def _read_closer(self, tag: Tag) -> bool:
        opener, following = self._opener, tag.neighbour
        in_group = bool(self._open) and self._open[-1] is not opener
        ends_argument = tag.role is Role.PARAMETER or tag.shortens("parameter")
        if in_group and not tag.frames_calls:
            self._open.pop()
        elif (tag.closes(opener) or (tag.closing and tag.role is Role.INVOKE)) and not ends_argument:
            return self._end_at(tag)
        elif tag.role is Role.WRAPPER or tag.shortens("tool_calls"):
            return self._end_before(tag)
        elif not (ends_argument or (following and self._continues_call(following))):
            if self._source.cut_off or not (tag.structural or tag.shortens(opener.name)):
                raise NotACall(Reason.INCOMPLETE, f"the closer {tag.name!r} does not show that the call ended")
            return self._end_at(tag)
        self.position = tag.end
        return False

    def _continues_call(self, tag: Tag) -> bool:
        return tag.role is Role.INVOKE if tag.closing else not (tag.frames_calls or self._begins_next_call(tag))

    def _end_at(self, closer: Tag) -> bool:
        self._recoveries.update(closer_damage(closer, self._opener) if self._opener.frames_calls else closer.damage)
        self.position = closer.end
        return True

    def _end_before(self, tag: Tag) -> bool:
        if self._source.cut_off:
            raise NotACall(Reason.INCOMPLETE, "the call has no closer in a turn that was cut off")
        if not self._arguments and not tag.closing and self._may_begin_again(tag):
            raise NotACall(Reason.INCOMPLETE, "the call was begun again")
        self._recoveries.add(Recovery.MISSING_CLOSER)
        return True

    def _may_begin_again(self, tag: Tag) -> bool:
        """Whether an opener straight after this call's own may be anything but the next call or the block's end."""
        if tag.role is Role.WRAPPER:
            return bool(tag.neighbour and tag.neighbour.attributes)
        return tag.key == self._name or not self._source.evidence.offers(tag.key)

    def _begins_next_call(self, tag: Tag) -> bool:
        if "string" in tag.attributes or "value" in tag.attributes:
            return False
        offered, declared = self._source.evidence.offers(tag.key), self._declares(tag.key)
        if tag.frames_calls:
            return not declared or (offered and tag.role is Role.INVOKE)
        if tag.name in NAME_ELEMENTS:
            return self._opener.name == tag.name
        holds_elements = bool(tag.neighbour and not tag.neighbour.closing and tag.neighbour.structural)
        spelled_as_call = tag.role is Role.OTHER and (tag.marked or not self._opener.marked)
        names_tool = offered and not declared and (holds_elements or spelled_as_call)
        return bool(self._name) and (names_tool or tag.name == NAMELESS_COMMAND)

    def _is_group(self, tag: Tag) -> bool:
        following = tag.neighbour
        if not self._name and tag.role is Role.OTHER and self._source.evidence.offers(tag.name) and not tag.empty:
            self._name = tag.name
            self._recoveries.add(Recovery.NAME_AS_TAG)
            return True
        if tag.empty or self._declares(tag.key):
            return False
        if tag.role is Role.PARAMETER:
            return (
                tag.key in GROUPS
                and following is not None
                and following.role is Role.PARAMETER
                and not following.closing
            )
        if tag.name in GROUPS:
            return bool(following or _JSON_BODY.match(self._text, tag.end))
        return not tag.attributes and following is not None and following.structural and not following.closing

    def _read_text(self) -> None:
        """Text that stands directly in the call: a tool's name, a JSON object, or a value with no key."""
        if not self._name and (word := _WORD.match(self._text, self.position)):
            separator = self._layout.after(word.end())
            if word[1] == "function" and separator and separator.role is Role.SEPARATOR:  # V3 puts a type first.
                word = _WORD.match(self._text, separator.end) or word
            if self._opener.legacy or self._source.evidence.offers(word[1]):
                self._name, self.position = word[1], word.end()
                self._recoveries.update(() if self._opener.legacy else [Recovery.NAME_IN_BODY])
                return
        holder = self._open[-1] if self._open else None
        if self._opener.name != NAMELESS_COMMAND and (body := _JSON_BODY.match(self._text, self.position)):
            self._read_json(body)
        elif holder and self.position == holder.end and not self._arguments and self._name:
            self._read_bare_value(holder)
        else:
            raise NotACall(Reason.MALFORMED, "text stands between the parts of the call")

    def _read_json(self, body: re.Match[str]) -> None:
        self.position = body.end()
        if self._text.startswith('"', self.position):
            raise Unclosed(Reason.INCOMPLETE, "a string in the JSON body never ends")
        members = read_value(body[1])
        if not isinstance(members, dict):
            raise NotACall(Reason.BAD_ARGUMENTS, "the body is not valid JSON")
        if not self._name and isinstance(members.get("name"), str) and len(members) == 2:
            inner = next((members[key] for key in GROUPS & members.keys()), None)
            if isinstance(inner := read_value(inner) if isinstance(inner, str) else inner, dict):
                self._name, members = members["name"], inner
                self._recoveries.add(Recovery.NAME_IN_BODY)
        for argument in raw_arguments(members):
            self._add(argument, *([] if self._opener.legacy else [Recovery.JSON_BODY]))

    def _read_bare_value(self, holder: Tag) -> None:
        value = self._value(holder)
        ending = value.closer or self._layout.at[value.resume]
        lost_opener = ending.role is Role.PARAMETER and holder.role is not Role.PARAMETER
        if not (value.closer or ending.closing) or lost_opener or _SPILLED_TAG.search(value.text):
            raise NotACall(Reason.MALFORMED, "the call holds text that may be a damaged tag")
        self.position = ending.start
        self._add(RawArgument("cmd" if holder.name == NAMELESS_COMMAND else None, _unframed(value.text, True)))

    def _read_argument(self, tag: Tag) -> None:
        self._recoveries.update(tag.damage)
        self.position = tag.end
        text = "" if tag.empty else self._value(tag).text
        stated = tag.attributes.get("string", "")
        encoding = _ENCODINGS.get(stated.lower(), Encoding.UNSTATED)
        is_bespoke = tag.role is Role.OTHER and "name" not in tag.attributes
        if encoding is Encoding.UNSTATED or (tag.empty and tag.role is Role.INVOKE):
            in_attribute = tag.attributes.get("value", stated)
        else:
            in_attribute = tag.attributes.get("value", "")
        if in_attribute and not text.strip():
            text, encoding = in_attribute, Encoding.UNSTATED
            self._recoveries.add(Recovery.VALUE_IN_ATTRIBUTE)
        elif not stated:
            self._recoveries.update([Recovery.CDATA] if _CDATA.fullmatch(text) else [])
            text = _unframed(text, trim=is_bespoke)
        if not is_bespoke:
            self._add(RawArgument(tag.attributes.get("name"), text, encoding))
        elif self._names_the_tool(tag, text):
            self._name = self._name or text
            self._recoveries.add(
                Recovery.BESPOKE_ELEMENT if "name" in self._opener.attributes else Recovery.NAME_IN_BODY
            )
        elif not (tag.empty and tag.name in GROUPS):
            is_command = tag.name in COMMAND_ELEMENTS and not self._declares(tag.name)
            self._add(RawArgument("cmd" if is_command else tag.name or None, text, encoding), Recovery.BESPOKE_ELEMENT)

    def _names_the_tool(self, tag: Tag, text: str) -> bool:
        if not self._name:
            return tag.name in NAME_ELEMENTS or (tag.name == "name" and self._source.evidence.offers(text))
        repeats_name = tag.name in NAME_ELEMENTS and (tag.name != "method" or text == self._name)
        return repeats_name and not self._declares(tag.name)

    def _value(self, opener: Tag) -> Value:
        source = self._source
        value = ValueReader(self._layout, opener, self._open, self._is_free, source.cut_off, source.max_nesting).read()
        self.position = value.resume
        self._recoveries.update(value.recoveries)
        return value

    def _add(self, argument: RawArgument, *recoveries: Recovery) -> None:
        if self._arguments.setdefault(argument.key, argument) != argument:
            raise NotACall(Reason.AMBIGUOUS, f"{argument.key!r} has two different values")
        self._recoveries.update(recoveries)

    def _declares(self, key: str) -> bool | None:
        return self._source.evidence.declares(self._name, key) if self._name else None

    def _is_free(self, key: str) -> bool | None:
        return key not in self._arguments and self._declares(key)


def _unframed(text: str, trim: bool) -> str:
    if framed := _CDATA.fullmatch(text):
        return framed[1]
    return text.strip() if trim else text
