"""The spellings of DSML, and the lexer that finds tags. It does not know what a tag means where it stands."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache

from dsml_lift.recoveries import Recovery

MARKER = "｜DSML｜"
BARS = "｜|‖│丨"
OFFICIAL_WRAPPERS = frozenset({"function_calls", "tool_calls", "calls"})
GROUPS = frozenset({"tool_params", "parameters", "params", "arguments", "args"})
NAME_ELEMENTS = frozenset({"tool_method", "tool_name", "method"})
COMMAND_ELEMENTS = frozenset({"tool_command", "command"})
NAMELESS_COMMAND = "_command"
SHARED_SUFFIX = 4


class Role(Enum):
    WRAPPER = auto()
    INVOKE = auto()
    PARAMETER = auto()
    SEPARATOR = auto()
    END = auto()
    OTHER = auto()


# The tokens of V3 and V3.1, as the tags that they amount to: name, role, closing.
_TOKENS = {
    "tool calls begin": ("calls", Role.WRAPPER, False),
    "tool calls end": ("calls", Role.WRAPPER, True),
    "tool call begin": ("invoke", Role.INVOKE, False),
    "tool call end": ("invoke", Role.INVOKE, True),
    "tool sep": ("sep", Role.SEPARATOR, False),
    "end of sentence": ("end", Role.END, True),
}

# Every repeat in a head is bounded, so the start of a tag is never held back for long.
_GAP = r"\s{0,32}+"
_BAR = f"[{BARS}]"
_BARS = f"{_BAR}(?:{_GAP}{_BAR}){{0,3}}+"
_MARKER = f"{_BARS}{_GAP}DSML(?:{_GAP}{_BARS}|:)?+|DSML{_GAP}{_BARS}"
# What else is left of a marker may be LDAP's XML, which is also called DSML, so it counts as no marker.
_REMNANT = f"(?:{_BARS}{_GAP})?(?i:dsml)(?:{_GAP}{_BARS}|[:_-])?{_GAP}"
_NAME = r"[\w.:-]{0,128}+"
_TOKEN = "|".join(name.replace(" ", "[▁_ ]") for name in _TOKENS)


def _head(plain_name: str) -> str:
    return (
        f"<{_GAP}(?P<slash>/)?{_GAP}(?:"
        f"(?P<marker>{_MARKER})(?:{_GAP}(?P<late_slash>/))?{_GAP}(?P<name>{_NAME})"
        f"|{_BARS}{_GAP}(?P<token>{_TOKEN}){_GAP}{_BARS}"
        f"|(?:{_REMNANT})?(?P<plain>{plain_name}))"
    )


# A quoted value never runs over a tag that matters, so a lost quote can't hide a closer.
_LESS_THAN = rf"<(?!{_GAP}/?{_GAP}(?:{_BAR}|(?i:dsml)|parameter|invoke))"
_VALUE = (
    rf'"(?:[^"\n<]|{_LESS_THAN})*+"'
    rf"|'(?:[^'\n<]|{_LESS_THAN})*+'"
    rf"|[“”](?:[^“”\n<]|{_LESS_THAN})*+[“”]"
    r"""|["'“”‘’]?[\w.:-]++["'“”‘’]?"""
)
_QUOTES = "\"'“”‘’"
_ATTRIBUTE = re.compile(rf"([\w-]*+)[ \t]*+=[ \t]*+({_VALUE})")
_ATTRIBUTES = rf"(?:(?:[ \t]++[\w-]++|\s*+(?:name|string))?[ \t]*+=[ \t]*+(?:{_VALUE}))*+"

# The start of a tag that can open or close a block.
HEAD = re.compile(_head(r"(?:invoke|parameter|[a-z_]{0,32}calls|tool_?call)(?![\w.:-])"))
# The end of a text that may still grow into a head.
PARTIAL_HEAD = re.compile(
    f"<{_GAP}/?{_GAP}(?:[a-z_]{{0,40}}+"
    f"|(?:{_BARS}{_GAP})?(?i:ds?m?)|{_REMNANT}/?{_GAP}{_NAME}"
    f"|{_BARS}{_GAP}(?:[a-z▁_ ]{{1,20}}+{_GAP}(?:{_BARS}{_GAP})?)?)\\Z"
)
TAG = re.compile(
    _head(r"[A-Za-z_]" + _NAME)
    + f"(?P<attributes>{_ATTRIBUTES})"
    + rf"(?:[ \t]*+{_BAR}{{0,2}}+[ \t]*+(?P<empty>/)?(?P<bracket>>)"
    + rf"|(?P<line_end>(?:[ \t]*+{_BAR}{{1,2}}+)?(?=[ \t]*+(?:[\r\n<]|\Z))))?"
)
_NEXT_STRUCTURE = re.compile(f"<{_GAP}/?{_GAP}(?:{_BAR}|(?i:dsml)|param)")
_CALL_TAG = re.compile(r"calls?(?:[>\\&]|[_ ](?:begin|end))")
# Inside a JSON string, where any character may be escaped: a `<`, one bar, and a tag from its slash to DSML.
JSON_LESS_THAN = r"(?:<|\\u003[cC])"
JSON_BAR = "(?i:{})".format("|".join([_BAR, *(rf"\\u{ord(bar):04x}" for bar in BARS)]))
JSON_MARKER = f" ?(?:{JSON_BAR} ?){{0,4}}DSML"
SPACE = re.compile(r"\s*+")
TEXT_ON_LINE = re.compile(r"[ \t]*+\S")


@dataclass(slots=True, eq=False)
class Tag:
    start: int
    end: int
    name: str
    role: Role
    closing: bool
    marked: bool
    legacy: bool
    attributes: dict[str, str]
    empty: bool
    # Its `>` was seen.
    whole: bool
    # Something that is no attribute stands where its `>` should be.
    broken: bool
    damage: tuple[Recovery, ...]
    index: int = 0
    # The next tag, when only white space lies between.
    neighbour: "Tag | None" = field(default=None, repr=False)

    @property
    def key(self) -> str:
        return self.attributes.get("name", self.name)

    @property
    def structural(self) -> bool:
        return self.marked or self.role is not Role.OTHER

    @property
    def frames_calls(self) -> bool:
        return self.role is Role.WRAPPER or self.role is Role.INVOKE

    @property
    def names_end_of_call(self) -> bool:
        """An invoke's closer, with or without its slash."""
        following = self.neighbour
        has_child = following and not following.closing and not following.frames_calls
        return self.role is Role.INVOKE and not self.attributes and (self.closing or not has_child)

    def closes(self, opener: "Tag") -> bool:
        """Whether this closer has the opener's name, or ends like it."""
        suffix = opener.name[-SHARED_SUFFIX:]
        alike = self.name == opener.name or (len(suffix) == SHARED_SUFFIX and self.name.endswith(suffix))
        return self.closing and alike

    def lacks_slash_of(self, opener: "Tag") -> bool:
        return not self.closing and not self.attributes and self.name in ("", opener.name)

    def shortens(self, name: str) -> bool:
        stem = self.name.strip("_")
        return bool(stem) and (name.startswith(stem) or name.endswith(stem))


@lru_cache(maxsize=256)
def _role(name: str) -> Role:
    if name.endswith("calls") or name in ("tool_call", "toolcall", "tool-call", "function_call"):
        return Role.WRAPPER
    if name.endswith("nvoke"):
        return Role.INVOKE
    return Role.PARAMETER if name in ("parameter", "param") else Role.OTHER


def identify(head: re.Match[str]) -> tuple[str, Role, bool]:
    """The name and role of a matched head or tag, and whether it closes."""
    if token := head["token"]:
        return _TOKENS[token.replace("▁", " ").replace("_", " ")]
    name = head["plain"] or head["name"]
    return name, _role(name), bool(head["slash"] or head["late_slash"])


def read_tag(match: re.Match[str]) -> Tag:
    name, role, closing = identify(match)
    whole = bool(match["bracket"])
    damage = [] if whole else [Recovery.LOST_BRACKET]
    if match["token"]:
        damage += [] if role is Role.END else [Recovery.LEGACY_TOKENS]
    elif match["marker"] != MARKER:
        damage.append(Recovery.LOST_MARKER if match["plain"] else Recovery.MARKER_VARIANT)
    attributes = {}
    for key, value in _ATTRIBUTE.findall(match["attributes"]):
        if not (value[0] == value[-1] == '"'):
            damage.append(Recovery.ODD_QUOTES)
        attributes[key or "name"] = value[value[0] in _QUOTES : len(value) - (value[-1] in _QUOTES)]
    # Nothing but the value can follow the `string` attribute.
    value_follows = match["attributes"].endswith(('"true"', '"false"')) and not match.string.startswith(
        " ", match.end()
    )
    broken = not whole and match["line_end"] is None and not value_follows
    return Tag(
        start=match.start(),
        end=match.end(),
        name=name,
        role=role,
        closing=closing,
        marked=not match["plain"],
        legacy=bool(match["token"]),
        attributes=attributes,
        empty=bool(match["empty"]),
        whole=whole,
        broken=broken,
        damage=tuple(damage),
    )


def lex(text: str) -> list[Tag]:
    tags: list[Tag] = []
    position = 0
    while match := TAG.search(text, position):
        position = match.end()
        if match["plain"] and not match["bracket"] and _role(match["plain"]) is Role.OTHER:
            continue
        tag = read_tag(match)
        tag.index = len(tags)
        if tags and skip_space(text, tags[-1].end) == tag.start:
            tags[-1].neighbour = tag
        tags.append(tag)
        if tag.marked and tag.role is Role.PARAMETER and "string" in tag.attributes:
            position = _skip_data(text, position)
    return tags


def _skip_data(text: str, position: int) -> int:
    """In a marked value that its own closer ends, other XML can only be data, and need not be read."""
    closer = _NEXT_STRUCTURE.search(text, position)
    head = closer and HEAD.match(text, closer.start())
    return head.start() if head and head["marker"] and identify(head)[1:] == (Role.PARAMETER, True) else position


def may_hold_call(text: str) -> bool:
    """A quick test for long texts. It holds for markup in any spelling, however it is escaped."""
    return "DSML" in text or "nvoke" in text or "▁" in text or bool(_CALL_TAG.search(text))


def skip_space(text: str, position: int) -> int:
    match = SPACE.match(text, position)
    return match.end() if match else position


def starts_line(text: str, position: int) -> bool:
    while position and text[position - 1] in " \t":
        position -= 1
    return not position or text[position - 1] in "\r\n"
