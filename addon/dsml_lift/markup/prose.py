"""Tells the tag at which a block may open from one that prose only quotes or mentions.

The gate and the reader both ask here. It looks only a few characters past a tag, so a stream is not held up.
"""

import re

from dsml_lift.markup.dialects import DSML, Role
from dsml_lift.markup.pieces import RequestFacts
from dsml_lift.markup.quoting import Quoting
from dsml_lift.markup.tags import Tag, tags_for

SENTENCE_AFTER = re.compile(r"[ \t]++[^\s<{]|[,;:)，。、]|\.(?!\S)")
SENTENCE_BEFORE = re.compile(r"(?:[^\s.!?。！…>}] |[^\x00-\x7f。！…｜])\Z")
# What is left of a call's tag when its marker and its brackets are not.
RESIDUE = re.compile(
    r"""
    nvoke\W.{0,20}name
  | name[ ]?=\W{0,2}[\w.:-]+\W{0,2}(?:>\s*+(?:\Z|<)|[ ]?string)
  | string[ ]?=\W{0,2}(?:true|false) | (?:true|false)">
  | "(?:arguments|args)"[ ]?:
    """,
    re.VERBOSE,
)
# A server that misses the end of a turn lets the model make up the next message, or a tool's result.
TURN_END = re.compile(
    r"""
    (?P<token>
        <[｜|][ ]?(?i:user|assistant|system|observation|begin▁of|im_start|im_end|turn|tool[▁_](?:output|response))
      | \[e~\[ | \]~b\]
    )
  | <(?!/)[^<>\n]{0,16}?(?:(?:result|response|output)s?|observation)\b[^<>\n]{0,80}>
  | (?<![^\n])[\[*]{0,2}(?i:tool[ _](?:result|output|response)|observation|user|human)\b[^\n:\]]{0,24}[:\]]
  | (?<![^\n])[\[*]{0,2}(?i:result|output)\**[:\]]
    """,
    re.VERBOSE,
)
# A tag and the start of what follows it. No more than this decides anything.
_GLIMPSE = re.compile(r'(?:="[^"\n<]{0,80}+|[^>])*+>\s{0,32}+[\s\S]{2}|[\s\S]{240}')
_LONGEST_GLIMPSE = 240
_MORE_MARKUP = re.compile(r"\s*+(?:[<｜{\[\]&]|\\n)")
_LINE_ENDS = re.compile(r"[ \t]*+(?:[\r\n]|\Z)")
_BULLET = re.compile(r"\s*+(?:[-*+]|\d++[.)]) ++")


class Undecided(Exception):
    """More text is needed."""


def starts_next_turn(text: str, position: int, tag: Tag | None) -> bool:
    """`tag` is the one at that position. An end token is still a part of the model's own turn."""
    if tag and (tag.role is Role.END or tag.dialect is not DSML):
        return False
    return TURN_END.match(text, position) is not None


class ProseWatcher:
    """The caller feeds `quoting` all that stands before a tag, then asks about the tag."""

    def __init__(self, request: RequestFacts) -> None:
        self.tags = tags_for(request.dialects)
        self.quoting = Quoting()
        self.has_mention = False
        self._request = request
        self._has_read_prefix = False

    def feed(self, text: str) -> None:
        if not self._has_read_prefix:
            self._has_read_prefix = True
            text = self._request.prefix + text
        self.quoting.feed(text)

    def passed_length(self, text: str, start: int, is_complete: bool) -> int:
        """How much of what starts here is prose: none if a block may open. Raises Undecided."""
        glimpse = _GLIMPSE.match(text, start, start + _LONGEST_GLIMPSE)
        if not (glimpse or is_complete):
            raise Undecided
        seen = glimpse[0] if glimpse else text[start:]
        if not (tag := self.tags.at(seen, 0)):
            return 1
        if self.quoting.quotes(tag):
            return tag.end if tag.is_whole else 1
        if not self._may_open(tag):
            return 1
        if self._is_mention(tag, seen[tag.end :]):
            self.has_mention |= tag.is_marked
            return tag.end if tag.is_whole else 1
        return 0

    def _may_open(self, tag: Tag) -> bool:
        if tag.is_marked:
            return True
        if tag.dialect is not DSML:
            return self._request.offers_any
        if tag.has_slash:
            return False
        return tag.role is not Role.OTHER or self._request.offers(tag.word)

    def _is_mention(self, tag: Tag, after: str) -> bool:
        before = self.quoting.line
        is_in_sentence = SENTENCE_BEFORE.search(before) is not None
        if _MORE_MARKUP.match(after):
            return False
        if _LINE_ENDS.match(after):
            is_debris = not (tag.is_whole or tag.lead)
            return bool(_BULLET.fullmatch(before)) or (is_in_sentence and (tag.has_slash or is_debris))
        if not before.strip():
            # A server may put a space after a token with bars, which is only the start of a tag.
            is_named = bool(tag.word) or (tag.dialect is not DSML and "|" not in tag.body)
            return tag.is_whole and is_named and tag.role is not Role.VALUE and bool(SENTENCE_AFTER.match(after))
        if SENTENCE_AFTER.match(after):
            return is_in_sentence or tag.is_whole
        return is_in_sentence and tag.role is not Role.VALUE and not after[0].isascii()
