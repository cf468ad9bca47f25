"""What prose shows: a tag that it only quotes or mentions, a call that lost its tags, or the end of the turn.

The gate and the reader both ask here. It looks only a few characters past a tag, so a stream is not held up.
"""

import re

from dsml_lift.markup.dialects import DSML, Dialect, Role
from dsml_lift.markup.streaming.quoting import Quoting
from dsml_lift.markup.tags import Tag, Tags, tags_for
from dsml_lift.request.request import Request

# How far from a block the prose is searched for the rest of a damaged tag.
NEARBY = 512
BLANK_LINE = re.compile(r"\n[ \t\r]*+\n")
_SENTENCE_BEFORE = re.compile(
    r"""
    (?: [^\s.!?。！…>}][ ]     # A space that follows no full stop, tag or JSON,
      | [^\x00-\x7f。！…｜]    # or a character of a script that has no spaces.
    )\Z
    """,
    re.VERBOSE,
)
SENTENCE_AFTER = re.compile(
    r"""
    [ \t]++[^\s<{]         # Another word,
  | [,;:)，。、] | \.(?!\S)  # or punctuation.
    """,
    re.VERBOSE,
)
# What is left of a call's tag when its marker and its brackets are not.
REST_OF_TAG = re.compile(
    r"""
    nvoke\W.{0,20}name                                             # invoke name
  | name[ ]?=\W{0,2}[\w.:-]+\W{0,2}(?:>\s*+(?:\Z|<)|[ ]?string)    # name="key">
  | string[ ]?=\W{0,2}(?:true|false) | (?:true|false)">            # string="true">
  | "(?:arguments|args)"[ ]?:                                      # A call as JSON.
    """,
    re.VERBOSE,
)
# A server that misses the end of a turn lets the model make up the next message, or a tool's result.
_TURN_END = re.compile(
    r"""
    (?P<token>  # The special token of a role.
        <[｜|][ ]?(?i:user|assistant|system|observation|begin▁of|im_start|im_end|turn|tool[▁_](?:output|response))
      | \[e~\[ | \]~b\]
    )
    # A tag such as <tool_result>.
  | <(?!/)[^<>\n]{0,16}?(?:(?:result|response|output)s?|observation)\b[^<>\n]{0,80}>
    # A label at the start of a line.
  | (?<![^\n])[\[*]{0,2}(?i:tool[ _](?:result|output|response)|observation|user|human)\b[^\n:\]]{0,24}[:\]]
  | (?<![^\n])[\[*]{0,2}(?i:result|output)\**[:\]]
    """,
    re.VERBOSE,
)
_ANSWER = re.compile(
    r"""
    [^<>]*[^<>\s]  # No part of a tag,
    [.!?。！？]     # and the end of a sentence.
    """,
    re.VERBOSE,
)
# No more than this decides whether a tag is prose.
_LONGEST_GLIMPSE = 240
_GLIMPSE = re.compile(
    rf"""
    (?:="[^"\n<]{{0,80}}+|[^>])*+>  # A tag, whose attributes may hold a bracket,
    \s{{0,32}}+[\s\S]{{2}}          # and the start of what follows it.
  | [\s\S]{{{_LONGEST_GLIMPSE}}}
    """,
    re.VERBOSE,
)
_MORE_MARKUP = re.compile(r"\s*+(?:[<｜{\[\]&]|\\n)")
_LINE_ENDS = re.compile(r"[ \t]*+(?:[\r\n]|\Z)")
_BULLET = re.compile(r"\s*+(?:[-*+]|\d++[.)]) ++")


class Undecided(Exception):
    """More text is needed."""


class ProseWatcher:
    """The caller feeds it all that stands before a tag, then asks about the tag."""

    def __init__(self, request: Request, dialects: tuple[Dialect, ...]) -> None:
        self.tags = tags_for(dialects)
        self.quoting = Quoting()
        # A marked tag has stood in a sentence.
        self.has_mention = False
        self._request = request
        self._has_read_prefix = False

    @property
    def is_in_sentence(self) -> bool:
        return follows_open_sentence(self.quoting.line, len(self.quoting.line))

    def feed(self, text: str) -> None:
        if not self._has_read_prefix:
            self._has_read_prefix = True
            text = self._request.prefix + text
        self.quoting.feed(text)

    def prose_length(self, text: str, start: int, is_complete: bool) -> int:
        """How much of what starts here is prose: none if a block may open. Raises Undecided."""
        glimpse = _GLIMPSE.match(text, start, start + _LONGEST_GLIMPSE)
        if not (glimpse or is_complete):
            raise Undecided
        seen = glimpse[0] if glimpse else text[start:]
        tag = self.tags.at(seen, 0)
        if not tag:
            return 1
        # Where a tag has no end, another may start inside it.
        length = tag.end if tag.is_whole else 1
        if self.quoting.quotes(tag):
            return length
        if not self._may_open_block(tag):
            return 1
        if not self._is_mention(tag, seen[tag.end :]):
            return 0
        if tag.is_marked:
            self.has_mention = True
        return length

    def _may_open_block(self, tag: Tag) -> bool:
        if tag.is_marked and tag.dialect.is_deepseek:
            return True
        if self._request.is_closed_vendors:
            return False
        if tag.is_marked:
            return True
        if tag.dialect is not DSML:
            return tag.is_opener or bool(self._request.offer.tools)
        if tag.has_slash:
            return False
        return tag.is_call_markup or self._request.offer.has(tag.word)

    def _is_mention(self, tag: Tag, after: str) -> bool:
        if _MORE_MARKUP.match(after):
            return False
        if _LINE_ENDS.match(after):
            return self._is_mention_at_line_end(tag)
        if not self.quoting.line.strip():
            return _may_start_sentence(tag) and SENTENCE_AFTER.match(after) is not None
        if SENTENCE_AFTER.match(after):
            return tag.is_whole or self.is_in_sentence
        # Chinese goes on with no space, but so does a value.
        if tag.role is Role.VALUE or after[0].isascii():
            return False
        return self.is_in_sentence

    def _is_mention_at_line_end(self, tag: Tag) -> bool:
        if _BULLET.fullmatch(self.quoting.line):
            return True
        if not self.is_in_sentence:
            return False
        has_no_bracket = not (tag.is_whole or tag.lead)
        return tag.has_slash or has_no_bracket


def _may_start_sentence(tag: Tag) -> bool:
    if not tag.is_whole or tag.role is Role.VALUE:
        return False
    if tag.word:
        return True
    # A server may put a space after a token with bars, which is only the start of a tag.
    return tag.dialect is not DSML and "|" not in tag.body


def starts_next_turn(text: str, position: int, tags: Tags) -> bool:
    """An end token is still a part of the model's own turn, and so is a dialect's tag."""
    if not _TURN_END.match(text, position):
        return False
    tag = tags.at(text, position)
    if tag is None:
        return True
    return tag.dialect is DSML and tag.role is not Role.END


def follows_open_sentence(text: str, position: int) -> bool:
    return _SENTENCE_BEFORE.search(text, max(0, position - 2), position) is not None


def prose_before(text: str, prose_start: int, position: int) -> str:
    return text[max(prose_start, position - NEARBY) : position]


def follows_answer(text: str, prose_start: int, position: int) -> bool:
    """Whether the prose before this position is a finished sentence, or nothing."""
    before = prose_before(text, prose_start, position).strip()
    return not before or _ANSWER.fullmatch(before) is not None


def clue_pattern(request: Request, dialects: tuple[Dialect, ...]) -> re.Pattern[str]:
    """A *clue* in prose is the end of the turn (the group `turn_end`), or else the residue of a dialect's call."""
    clues = [f"(?P<turn_end>(?x:{_TURN_END.pattern}))"]
    for dialect in dialects:
        if dialect.residue:
            any_tool = "|".join(map(re.escape, request.offer.names)) or "(?!)"
            residue = dialect.residue.replace("{tool}", f"(?:{any_tool})")
            clues.append(f"(?P<{dialect.name.replace('-', '_')}>{residue})")
    return re.compile("|".join(clues))


def dialect_of_clue(clue: re.Match[str]) -> str:
    return str(clue.lastgroup).replace("_", "-")
