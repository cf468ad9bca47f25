"""A call while it is being read: its tags and values, and the name and arguments that they amount to."""

import re
from dataclasses import dataclass, field

from dsml_lift.common.jsontext import Json
from dsml_lift.common.report_names import Reason, Recovery
from dsml_lift.markup.dialects import DSML, Dialect
from dsml_lift.markup.envelopes import name_and_arguments
from dsml_lift.markup.one_block.sorting import COMMAND_KEYS, NAME_KEYS
from dsml_lift.markup.one_block.value_edges import Value
from dsml_lift.markup.one_block.values import Values
from dsml_lift.markup.tags import Tag
from dsml_lift.request.request import Request
from dsml_lift.resolve.calls import Encoding, NotACall, RawArgument, raw_arguments

# An envelope is a call whose two arguments are the true name and arguments. It goes by one of these names.
_ENVELOPES = {
    "tool_call",
    "tool_calls",
    "toolcall",
    "function_call",
    "function",
    "call",
    "tool",
    "call_tool",
    "tool_use",
}
_CDATA = re.compile(
    r"""
    \s*+ <!\[CDATA\[
    (?P<text> (?:(?!\]\]>).)*+ )
    (?P<end> \]\]> \s*+ )?
    """,
    re.VERBOSE | re.DOTALL,
)
_ON_ITS_OWN_LINES = re.compile(
    r"""
    (?P<crlf>\r)?\n
    (?P<text>.*?)
    (?: (?(crlf)\r?)\n [ \t]*+ )?  # The last break, and the closer's indent.
    """,
    re.VERBOSE | re.DOTALL,
)
_PLAIN_CLOSER_AT_END = re.compile(r"</parameter>\s*+\Z")


@dataclass
class CallParts:
    first: Tag
    start: int
    end: int
    # The tag that named its tool, if one did.
    opener: Tag | None = None
    name: str = ""
    dialect: Dialect = DSML
    arguments: dict[str | None, RawArgument] = field(default_factory=dict)
    values: list[Value] = field(default_factory=list)
    # Its arguments came as one object.
    has_body: bool = False
    # The glue before its last value, and after it.
    inner_glue: list[Tag] = field(default_factory=list)
    last_glue: list[Tag] = field(default_factory=list)
    closer: Tag | None = None
    # The repairs that its tags alone do not show.
    repairs: dict[Recovery, Tag] = field(default_factory=dict)

    @property
    def is_blank(self) -> bool:
        return not (self.arguments or self.values or self.has_body)

    @property
    def glue(self) -> list[Tag]:
        return self.inner_glue + self.last_glue

    @property
    def tags(self) -> list[Tag]:
        """All but the closers of its values."""
        return [self.first, *(value.opener for value in self.values), *self.glue, self.closer or self.first]

    def add(self, argument: RawArgument, tag: Tag) -> None:
        kept = self.arguments.setdefault(argument.key, argument)
        if kept.text != argument.text:
            raise NotACall(Reason.AMBIGUOUS, f"the key {argument.key!r} has two values", tag)
        if None in self.arguments and len(self.arguments) > 1:
            raise NotACall(Reason.MALFORMED, "a value has no key", tag)
        self.inner_glue += self.last_glue
        self.last_glue = []

    def add_attribute(self, argument: RawArgument, tag: Tag) -> None:
        self.add(argument, tag)
        self.repairs[Recovery.VALUE_IN_ATTRIBUTE] = tag

    def add_value(self, value: Value, values: Values, request: Request) -> None:
        opener, key = value.opener, value.key
        self.values.append(value)
        if opener.is_bare and not self._takes(key, request):
            if key in NAME_KEYS:
                self.take_name(value.text.strip(), opener)
                return
            if key in COMMAND_KEYS:
                key = "cmd"
        is_string = opener.attributes.get("string", "").lower()
        if is_string == "true":
            argument = RawArgument(key, value.text, Encoding.TEXT)
        elif is_string == "false":
            argument = RawArgument(key, _PLAIN_CLOSER_AT_END.sub("", value.text), Encoding.JSON)
        elif opener.dialect.nests_values:
            argument = RawArgument(key, value.text, tree=values.tree(value))
        else:
            argument = RawArgument(key, self._without_layout(value))
        self.add(argument, opener)

    def take_name(self, name: str, tag: Tag) -> None:
        if not self.name:
            self.name = name
            self.repairs[Recovery.NAME_IN_BODY] = tag
        elif name != self.name:
            raise NotACall(Reason.AMBIGUOUS, "the call names two tools", tag)

    def replace_arguments(self, members: Json) -> None:
        self.arguments = {argument.key: argument for argument in raw_arguments(members)}

    def open_envelope(self, request: Request) -> None:
        if len(self.arguments) != 2:
            return
        inner = name_and_arguments({key or "": argument.text for key, argument in self.arguments.items()})
        if inner and self._is_envelope_of(inner[0], request):
            self.name, arguments = inner
            self.replace_arguments(arguments)
            self.repairs[Recovery.NAME_IN_BODY] = self.first

    def _is_envelope_of(self, inner_name: str, request: Request) -> bool:
        if not self.name:
            return True
        if self.name in _ENVELOPES and not request.offer.has(self.name):
            return True
        # It repeats its own name, and the tool surely has no key called `name`.
        return inner_name == self.name and request.offer.declares(inner_name, "name") is False

    def _takes(self, key: str | None, request: Request) -> bool:
        if key is None or not self.name:
            return False
        return bool(request.offer.declares(self.name, key))

    def _without_layout(self, value: Value) -> str:
        """The text of a value with no `string` attribute. Only that of a `parameter` with a name is exact."""
        opener, text = value.opener, value.text
        imitates_qwen = opener.is_regular and opener.body.startswith("parameter=")
        if opener.dialect.frames_values or imitates_qwen:
            return _without_outer_breaks(value)
        if opener.dialect is not DSML:
            return text
        if cdata := _CDATA.fullmatch(text):
            if not cdata["end"]:
                raise NotACall(Reason.AMBIGUOUS, "a CDATA section never ends", opener)
            self.repairs[Recovery.CDATA] = opener
            return cdata["text"]
        if opener.is_bare or not value.key:
            return text.strip()
        return text


def _without_outer_breaks(value: Value) -> str:
    """A value has a line break at both ends or at neither. With one, a slip may have put something in its place."""
    text = value.text
    lines = _ON_ITS_OWN_LINES.fullmatch(text)
    has_last_break = text.rstrip(" \t").endswith("\n")
    if not (lines or has_last_break):
        return text
    has_two_breaks = has_last_break and text.count("\n") > 1
    if lines and has_two_breaks:
        return lines["text"]
    raise NotACall(Reason.AMBIGUOUS, f"the value of {value.key!r} has a line break at one end only", value.opener)
