"""A tag names a tool, names a key, or is glue. One that may have done either is broken."""

import re
from enum import Enum, auto
from typing import NamedTuple

from dsml_lift.markup.dialects import DSML, Role
from dsml_lift.markup.tags import GROUPS, WORD, Tag
from dsml_lift.request.request import Request

# The keys whose value is the tool's name, and those whose value is a shell's command.
NAME_KEYS = frozenset({"tool_method", "tool_name", "method"})
COMMAND_KEYS = frozenset({"tool_command", "command", "cmd"})
# It names no tool, and is a guess at `shell`.
NAMELESS_COMMAND = "_command"
_GRAMMAR_WORDS = re.compile(r"(?:invoke|parameter|name|string|true|false)+")
_DAMAGED_KEY = re.compile(
    rf"""
    \s*+ (?: (?:parameter[ ]name=")++ (?={WORD}") )?  # This may be lost, or come twice.
    (?P<key>{WORD})
    "? (?:[ ]string)? ="(?:true|false)""?>            # This must be there, or the value may be another key's.
    """,
    re.VERBOSE,
)
_PART_OF_ATTRIBUTE = re.compile(r"""["'“”=&]|name|string""")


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
    # Text follows the tag, and not another tag or the end.
    holds_text: bool


_GLUE, _BROKEN, _TEXT = Sorted(Kind.GLUE), Sorted(Kind.BROKEN), Sorted(Kind.TEXT)


def sort(tag: Tag, position: Position, request: Request) -> Sorted:
    if tag.dialect is not DSML:
        return _tag_of_dialect(tag)
    if not tag.is_regular:
        return _irregular_tag(tag, position, request)
    if tag.attributes:
        return _tag_with_attributes(tag, position, request)
    if tag.has_slash:
        return _bare_closer(tag, position)
    return _bare_opener(tag, position, request)


def _tag_of_dialect(tag: Tag) -> Sorted:
    if not tag.is_regular:
        return _BROKEN
    if not tag.name:
        return _GLUE
    return Sorted(Kind.TOOL if tag.role is Role.CALL else Kind.KEY, tag.name)


def _tag_with_attributes(tag: Tag, position: Position, request: Request) -> Sorted:
    """A tag with a name opens something, slash or not."""
    name = tag.name
    if not tag.is_call_markup:
        return _TEXT
    if not name:
        return _BROKEN
    # What a key's bracket has lost or gained may be the value's before it, or a whole parameter.
    if tag.role is Role.VALUE and tag.lead.count("<") != 1:
        return _BROKEN
    if tag.attributes.keys() & {"string", "value"}:
        is_end_of_call_on_a_key = tag.role is Role.CALL and tag.has_slash
        return _BROKEN if is_end_of_call_on_a_key else Sorted(Kind.KEY, name)
    if tag.role in (Role.CALL, Role.WRAPPER):
        return Sorted(Kind.TOOL, name)
    if _names_tool(name, position, request):
        return _BROKEN if position.is_in_call else Sorted(Kind.TOOL, name)
    may_group_arguments = name in GROUPS and not position.holds_text
    if may_group_arguments and not request.offer.declares(position.tool, name):
        return _GLUE
    return Sorted(Kind.KEY, name)


def _irregular_tag(tag: Tag, position: Position, request: Request) -> Sorted:
    """Its punctuation can't be trusted. It must have one word besides the grammar's, a known tool or key."""
    word = _only_own_word(tag)
    may_name_tool = tag.role is not Role.VALUE or "invoke" in tag.body
    if word and may_name_tool and _names_tool(word, position, request):
        return Sorted(Kind.TOOL, word)
    damaged = _DAMAGED_KEY.fullmatch(tag.body) if position.tool else None
    if damaged and request.offer.declares(position.tool, damaged["key"]):
        return Sorted(Kind.KEY, damaged["key"])
    # Inside a call, a damaged tag may have taken a value with it.
    if position.is_in_call or _PART_OF_ATTRIBUTE.search(tag.body):
        return _BROKEN
    if tag.role is Role.WRAPPER and tag.has_both_brackets:
        return _GLUE
    return _BROKEN


def _only_own_word(tag: Tag) -> str:
    words = [word for word in re.findall(WORD, tag.body) if not _GRAMMAR_WORDS.fullmatch(word)]
    return words[0] if len(words) == 1 else ""


def _bare_closer(tag: Tag, position: Position) -> Sorted:
    if tag.is_call_markup:
        return _GLUE
    if not position.is_in_call:
        return _TEXT
    if tag.word in (*GROUPS, position.tool):
        return _GLUE
    return _TEXT


def _bare_opener(tag: Tag, position: Position, request: Request) -> Sorted:
    """With no attributes, its word is all that it says."""
    word = tag.word
    if _is_key_of_call(word, position, request):
        return Sorted(Kind.KEY, word)
    if word == NAMELESS_COMMAND and tag.is_marked:
        return Sorted(Kind.TOOL, "shell")
    for name in (word, word.removesuffix("_tool")):
        if name and request.offer.has(name):
            return Sorted(Kind.TOOL, name)
    if tag.role is not Role.OTHER:
        return _GLUE
    if not (tag.is_marked or position.is_in_call or word in NAME_KEYS):
        return _TEXT
    if word in GROUPS:
        return _GLUE
    if word and position.holds_text:
        return Sorted(Kind.KEY, word)
    # An element with nothing in it may be a key whose value is empty.
    return _BROKEN if position.is_in_call else _GLUE


def _is_key_of_call(word: str, position: Position, request: Request) -> bool:
    return position.is_in_call and bool(request.offer.declares(position.tool, word))


def _names_tool(word: str, position: Position, request: Request) -> bool:
    return not _is_key_of_call(word, position, request) and request.offer.has(word)
