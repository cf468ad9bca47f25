"""A call while it is being read: its tags and values, and the name and arguments that they amount to."""

import re
from dataclasses import dataclass, field
from typing import Any

from dsml_lift.jsontext import Json, as_text, read_value
from dsml_lift.markup.dialects import DSML, Dialect
from dsml_lift.markup.pieces import Encoding, RawArgument, Refusal, RequestFacts, raw_arguments
from dsml_lift.markup.sorting import COMMAND_KEYS, NAME_KEYS
from dsml_lift.markup.tags import GROUPS, Tag
from dsml_lift.markup.values import Value, Values
from dsml_lift.recoveries import Reason, Recovery

# An invoke with one of these names, unless it is offered, holds the true name and arguments.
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
_CDATA = re.compile(r"\s*+<!\[CDATA\[(?P<text>(?:(?!\]\]>).)*+)(?P<end>\]\]>\s*+)?", re.DOTALL)
_FRAMED = re.compile(r"(?P<crlf>\r)?\n(?P<text>.*?)(?:(?(crlf)\r?)\n[ \t]*+)?", re.DOTALL)
_PLAIN_CLOSER_AT_END = re.compile(r"</parameter>\s*+\Z")


@dataclass
class CallParts:
    # The first tag of the call, and the one that named its tool.
    first: Tag
    start: int
    end: int
    opener: Tag | None = None
    name: str = ""
    dialect: Dialect = DSML
    arguments: dict[str | None, RawArgument] = field(default_factory=dict)
    values: list[Value] = field(default_factory=list)
    has_body: bool = False
    # The glue before its last value, and after it.
    inner_glue: list[Tag] = field(default_factory=list)
    last_glue: list[Tag] = field(default_factory=list)
    closer: Tag | None = None
    # The repairs that its tags alone do not show.
    noted: dict[Recovery, Tag] = field(default_factory=dict)

    @property
    def is_blank(self) -> bool:
        return not (self.arguments or self.values or self.has_body)

    def add(self, argument: RawArgument, tag: Tag) -> None:
        if self.arguments.setdefault(argument.key, argument).text != argument.text:
            raise Refusal(Reason.AMBIGUOUS, f"the key {argument.key!r} has two values", tag)
        if None in self.arguments and len(self.arguments) > 1:
            raise Refusal(Reason.MALFORMED, "a value has no key", tag)
        self.inner_glue += self.last_glue
        self.last_glue = []

    def add_value(self, value: Value, values: Values, request: RequestFacts) -> None:
        opener, key = value.opener, value.key
        self.values.append(value)
        is_declared = key is not None and request.declares(self.name or None, key) and bool(self.name)
        if opener.is_bare and key in NAME_KEYS and not is_declared:
            self.take_name(value.text.strip(), opener)
            return
        if opener.is_bare and key in COMMAND_KEYS and not is_declared:
            key = "cmd"
        stated = opener.attributes.get("string", "").lower()
        if stated == "true":
            self.add(RawArgument(key, value.text, Encoding.TEXT), opener)
        elif stated == "false":
            self.add(RawArgument(key, _PLAIN_CLOSER_AT_END.sub("", value.text), Encoding.JSON), opener)
        elif opener.dialect.nests_values:
            self.add(RawArgument(key, value.text, tree=values.tree(value)), opener)
        else:
            self.add(RawArgument(key, self._unframed(value)), opener)

    def take_name(self, name: str, tag: Tag) -> None:
        if self.name not in ("", name):
            raise Refusal(Reason.AMBIGUOUS, "the call names two tools", tag)
        if not self.name:
            self.noted[Recovery.NAME_IN_BODY] = tag
        self.name = name

    def open_envelope(self, request: RequestFacts) -> None:
        """Where the arguments are a `name` and the true arguments, take those instead."""
        members = {key or "": argument.text for key, argument in self.arguments.items()}
        if len(members) != 2 or not (inner := call_in(members)):
            return
        name, arguments = inner
        is_generic = not self.name or (self.name in _ENVELOPES and not request.offers(self.name))
        is_repeated = name == self.name and request.declares(name, "name") is False
        if is_generic or is_repeated:
            self.name, self.noted[Recovery.NAME_IN_BODY] = name, self.first
            self.arguments = {argument.key: argument for argument in raw_arguments(arguments)}

    def _unframed(self, value: Value) -> str:
        """A value with no `string` attribute. Only that of a parameter is exact."""
        opener, text = value.opener, value.text
        if opener.dialect.frames_values or (opener.is_regular and opener.body.startswith("parameter=")):
            return _without_frame(value)
        if opener.dialect is not DSML:
            return text
        if cdata := _CDATA.fullmatch(text):
            if not cdata["end"]:
                raise Refusal(Reason.AMBIGUOUS, "a CDATA section never ends", opener)
            self.noted[Recovery.CDATA] = opener
            return cdata["text"]
        return text.strip() if opener.is_bare or not value.key else text


def call_in(members: Any) -> tuple[str, Json] | None:
    """The name and the arguments in an object that holds both."""
    if not isinstance(members, dict) or not (name := as_text(members.get("name")).strip()):
        return None
    groups = members.keys() & GROUPS
    if len(groups) != 1:
        return (name, {}) if len(members) == 1 else None
    arguments = members[groups.pop()]
    for _ in range(2):  # It may be encoded twice.
        if isinstance(arguments, str):
            arguments = read_value(arguments)
    return (name, arguments) if isinstance(arguments, dict) else None


def _without_frame(value: Value) -> str:
    """A value has a line break at both ends or at neither. With one, a slip may have put something in its place."""
    text = value.text
    framed = _FRAMED.fullmatch(text)
    has_last_break = text.rstrip(" \t").endswith("\n")
    if bool(framed) != has_last_break or (framed and text.count("\n") == 1):
        raise Refusal(Reason.AMBIGUOUS, f"the value of {value.key!r} has a line break at one end only", value.opener)
    return framed["text"] if framed else text
