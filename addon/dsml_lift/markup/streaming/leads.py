"""Finds where a call in the form "a name and an object" may start. The gate and the reader both ask here.

The *lead* is all that stands before the object: glue, and the tool's name unless that is a member of the object.
Glue is a tag, a special token, a word of the grammar or punctuation.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

from dsml_lift.markup.streaming.prose import Undecided

# A tag with any part of an attribute may name another tool, or open a value that holds all the rest.
_TAG = r"<[^<>\n=\"]{1,80}> | \[/?[A-Z_]{4,24}\]"
_GRAMMAR_WORDS = ("functions.", "default_api.", "to=", "assistant", "commentary", "analysis", "json", "call:")
_WORD = "|".join(map(re.escape, _GRAMMAR_WORDS))
# Bullets, headings, quotes and comments start ordinary lines, and `=` makes an assignment, so they are no glue.
_BEFORE_NAME = re.compile(rf"\s++ | (?P<tag>{_TAG}) | {_WORD} | [\[(]", re.VERBOSE)
_AFTER_NAME = re.compile(rf"\s++ | \[CALL_ID\]\w*+ | (?P<tag>{_TAG}) | {_WORD} | code | :\d++ | [:(,]", re.VERBOSE)
AFTER_OBJECT = re.compile(r"(?: \s++ | </[^<>\n]{0,80}> | \[/[A-Z_]{4,24}\] | [\]),;.] )*+", re.VERBOSE)
ONLY_GLUE = re.compile(rf"(?: \s++ | {_TAG} | [\]),;.] )*+", re.VERBOSE)
_NAME = re.compile(r"[\w.-]{1,128}")
_NAME_IN_TAG = re.compile(r"<(?P<name>[\w.-]+)>")
_START_OF_TAG = re.compile(r"<[^<>\n=]{0,80} | \[/?[A-Z_]{0,24} | :", re.VERBOSE)
# The characters with which a lead may start, if not with a name.
LEAD_STARTS = frozenset("{[<(") | {word[0] for word in _GRAMMAR_WORDS}
_LONGEST_LEAD = 300


class Lead(NamedTuple):
    # Nothing if the object must hold it.
    name: str
    object_at: int


def lead_at(text: str, start: int, names: Collection[str], is_complete: bool) -> Lead | None:
    """Raises Undecided if the text is not complete, and ends in what may be one."""
    name, position = "", start
    while position - start < _LONGEST_LEAD:
        if text.startswith("{", position):
            return Lead(name, position)
        if not is_complete and _may_grow(text[position : position + _LONGEST_LEAD], () if name else names):
            raise Undecided
        word = _NAME.match(text, position)
        if not name and word and word[0] in names:
            name, position = word[0], word.end()
            continue
        glue = (_AFTER_NAME if name else _BEFORE_NAME).match(text, position)
        if not glue:
            return None
        if not name and glue["tag"]:
            if glue["tag"].startswith("</"):  # It ends something that is no call.
                return None
            name = _name_in(glue["tag"], names)
        position = glue.end()
    return None


def _name_in(tag: str, names: Collection[str]) -> str:
    found = _NAME_IN_TAG.fullmatch(tag)
    return found["name"] if found and found["name"] in names else ""


def _may_grow(rest: str, names: Collection[str]) -> bool:
    """Whether more text could make the rest a name or glue."""
    if _START_OF_TAG.fullmatch(rest):
        return True
    return any(word.startswith(rest) for word in (*_GRAMMAR_WORDS, "code", *names))
