"""The second pass: a tag names a tool, names a key, or is glue. One that may have done either is broken."""

import re
from enum import Enum, auto
from typing import NamedTuple

from dsml_lift.markup.dialects import DSML, Role
from dsml_lift.markup.pieces import RequestFacts
from dsml_lift.markup.tags import GROUPS, WORD, Tag

# The keys whose value is the tool's name, and those whose value is a shell's command.
NAME_KEYS = frozenset({"tool_method", "tool_name", "method"})
COMMAND_KEYS = frozenset({"tool_command", "command", "cmd"})
# It names no tool, and is a guess at `shell`.
NAMELESS_COMMAND = "_command"
_IS_GRAMMAR = re.compile(r"(?:invoke|parameter|name|string|true|false)+").fullmatch
# All that follows the key must be there, or the value may be another key's.
_DAMAGED_KEY = re.compile(rf'\s*+(?:(?:parameter name=")++(?={WORD}"))?({WORD})"?(?: string)?="(?:true|false)""?>')
_HAS_ATTRIBUTE = re.compile(r"""["'“”=&]|name|string""")


class Kind(Enum):
    TOOL = auto()
    KEY = auto()
    GLUE = auto()
    BROKEN = auto()
    # Somebody else's XML.
    TEXT = auto()


class Sorted(NamedTuple):
    kind: Kind
    # The tool or the key.
    name: str = ""


class Position(NamedTuple):
    """Where the tag stands."""

    is_in_call: bool
    # That of the call, if it is known.
    tool: str | None
    # Text follows the tag, and not another tag, JSON or the end.
    holds_text: bool


def sort(tag: Tag, place: Position, request: RequestFacts) -> Sorted:
    if tag.dialect is not DSML:
        return _by_row(tag)
    if not tag.is_regular:
        return _by_words(tag, place, request)
    if tag.attributes:
        return _by_name(tag, place, request)
    if tag.has_slash:
        return _closer(tag, place, request)
    return _opener(tag, place, request)


def _by_row(tag: Tag) -> Sorted:
    if not tag.is_regular:
        return Sorted(Kind.BROKEN)
    if not tag.name:
        return Sorted(Kind.GLUE)
    return Sorted(Kind.TOOL if tag.role is Role.CALL else Kind.KEY, tag.name)


def _by_name(tag: Tag, place: Position, request: RequestFacts) -> Sorted:
    """A tag with a name opens something, slash or not."""
    name = tag.name
    if not (tag.is_marked or tag.role is not Role.OTHER):
        return Sorted(Kind.TEXT)
    if not name or (tag.role is Role.VALUE and tag.lead == "<<"):
        return Sorted(Kind.BROKEN)
    if tag.attributes.keys() & {"string", "value"}:
        return Sorted(Kind.KEY, name)
    if tag.role in (Role.CALL, Role.WRAPPER):
        return Sorted(Kind.TOOL, name)
    if _names_tool(name, place, request):
        return Sorted(Kind.BROKEN) if place.is_in_call else Sorted(Kind.TOOL, name)
    if name in GROUPS and not place.holds_text and not request.declares(place.tool, name):
        return Sorted(Kind.GLUE)
    return Sorted(Kind.KEY, name)


def _by_words(tag: Tag, place: Position, request: RequestFacts) -> Sorted:
    """Its punctuation can't be trusted. It must have one word besides the grammar's, a known tool or key."""
    words = [word for word in re.findall(WORD, tag.body) if not _IS_GRAMMAR(word)]
    may_name_tool = tag.role is not Role.VALUE or "invoke" in tag.body
    if len(words) == 1 and may_name_tool and _names_tool(words[0], place, request):
        return Sorted(Kind.TOOL, words[0])
    key = _DAMAGED_KEY.fullmatch(tag.body)
    if key and place.tool and request.declares(place.tool, key[1]):
        return Sorted(Kind.KEY, key[1])
    # Inside a call, a damaged tag may have taken a value with it.
    if place.is_in_call or _HAS_ATTRIBUTE.search(tag.body) or not (tag.lead and tag.is_whole):
        return Sorted(Kind.BROKEN)
    return Sorted(Kind.GLUE if tag.role is Role.WRAPPER else Kind.BROKEN)


def _closer(tag: Tag, place: Position, request: RequestFacts) -> Sorted:
    if tag.is_marked or tag.role is not Role.OTHER:
        return Sorted(Kind.GLUE)
    closes_own = tag.word in GROUPS or request.offers(tag.word)
    return Sorted(Kind.GLUE if place.is_in_call and closes_own else Kind.TEXT)


def _opener(tag: Tag, place: Position, request: RequestFacts) -> Sorted:
    """With no attributes, its word is all that it says."""
    word = tag.word
    if place.is_in_call and request.declares(place.tool, word):
        return Sorted(Kind.KEY, word)
    if word == NAMELESS_COMMAND and tag.is_marked:
        return Sorted(Kind.TOOL, "shell")
    for name in (word, word.removesuffix("_tool")):
        if name and request.offers(name):
            return Sorted(Kind.TOOL, name)
    if tag.role is not Role.OTHER:
        return Sorted(Kind.GLUE)
    if not (tag.is_marked or place.is_in_call or word in NAME_KEYS):
        return Sorted(Kind.TEXT)
    if word in GROUPS:
        return Sorted(Kind.GLUE)
    if word and place.holds_text:
        return Sorted(Kind.KEY, word)
    # An element with nothing in it may be a key whose value is empty.
    return Sorted(Kind.BROKEN if place.is_in_call else Kind.GLUE)


def _names_tool(name: str, place: Position, request: RequestFacts) -> bool:
    if place.is_in_call and request.declares(place.tool, name):
        return False
    return request.offers(name)
