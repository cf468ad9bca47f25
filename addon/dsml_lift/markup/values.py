"""The third pass: cuts a value out. It must have a sure start and a sure end, or its call is refused.

A tag inside a value is data only if it is quoted on its line or belongs to a balanced block. After a marked opener,
tags with no marker are data too, unless the value has no marked closer.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from dsml_lift.markup.dialects import DSML, V3, Role
from dsml_lift.markup.pieces import Refusal
from dsml_lift.markup.tags import BARS, Tag, Tags
from dsml_lift.recoveries import Reason

_QUOTE_MARK = re.compile(r"""\\.|(?P<mark>["`]|(?<!\w\w)')""")
# The quotes of a tag's own attributes do not end a quote around it.
_QUOTE = re.compile(r"""(.)(?:(?!\1)(?:(?<=\w)="[\w.:-]*+"(?=[ />])|\\.|.))*+(?:(?P<closed>\1)|\Z)""")
_SURE_END_OF_OPENER = re.compile(r"""(?<![a-z])(?:true|false)\\?["”]{1,2}>\Z""")
_SPACE_BEFORE_BRACKET = re.compile(r"[\s|]>\Z")
_REST_OF_OPENER = re.compile(
    r"""
    \n?[^<>\n]{0,60}? (?:string|name=|true|false|rue"|alse") [^<>\n]{0,24}>
  | [\s"=]*+>
  | \n?="[^<>\s]*>
    """,
    re.VERBOSE,
)
_REST_OF_CLOSER = re.compile(r"param|meter|DSML|[｜▁]|</arg|_value|<\||\|>|\[>|<[^<>\s]{0,24}\s?\Z|</\s?\S*\Z(?<!>)")
_END_OF_TAG = re.compile(r'>\Z|[A-Za-z"]>[\w.:-]*\Z')
_LAST_CLOSER = re.compile(r"</([\w:-]++)>\Z")
_PLAIN_MARKER = re.compile(f"(?:[{BARS}]+DSML)+[{BARS}]+")
# In a text that is written to a file or compared with one, the last line break matters.
_HOLDS_FILE_TEXT = re.compile("content|text|old|new|before|after|body|code|patch|input|data", re.IGNORECASE)
_TAIL = 48


@dataclass
class Value:
    opener: Tag
    key: str | None
    text: str
    # The tag at which it ends, and whether that is its closer. If not, the tag is what comes next.
    ender: Tag
    is_closed: bool
    holds_markup: bool = False

    @property
    def has_own_closer(self) -> bool:
        """Whether its closer is spelled as its opener asks."""
        opener, closer = self.opener, self.ender
        if not (self.is_closed and closer.is_closer and closer.is_whole):
            return False
        if not closer.lead.startswith("</") or closer.word != opener.word:
            return False
        return _start_alike(closer, opener)


class Values:
    """Reads the values of one text."""

    def __init__(self, text: str, tags: Tags, cut_off: bool, max_nesting: int) -> None:
        self._text, self._tags, self._cut_off, self._max_nesting = text, tags, cut_off, max_nesting

    def read(self, opener: Tag, key: str | None) -> Value:
        value = self._cut(opener, key, with_plain=not opener.is_marked)
        if opener.marker and not (value and value.is_closed):
            plain = self._cut(opener, key, with_plain=True)
            if plain and plain.is_closed and not plain.ender.is_marked:
                value = plain
        if not value:
            raise Refusal(Reason.INCOMPLETE, f"the value of {key or opener.word!r} never ends", opener)
        if doubt := self._doubt_at_start(value) or self._doubt_at_end(value):
            raise Refusal(Reason.AMBIGUOUS, f"the value of {key or opener.word!r} {doubt}", value.ender)
        return value

    def tree(self, value: Value) -> Any:
        """A value that may be nested elements: a text, a list of the `item`s, or an object."""
        if not value.holds_markup:
            return value.text
        children, position = [], value.opener.end
        while (tag := self._tags.after(self._text, position)) and tag.start < value.ender.start:
            if tag.role is not Role.VALUE:
                break
            child = self.read(tag, tag.name)
            if not child.has_own_closer:
                break
            children.append((tag.name, self.tree(child)))
            position = child.ender.end
        members = dict(children)
        is_list = members.keys() == {"item"}
        if self._text[position : value.ender.start].strip() or not (is_list or len(members) == len(children)):
            raise Refusal(Reason.AMBIGUOUS, f"the elements in the value of {value.key!r} are damaged", value.opener)
        return [child for _, child in children] if is_list else members

    def outside_quotes(self, start: int, with_plain: bool = False) -> Iterator[Tag]:
        """The tags from here on, less those that are quoted on their line."""
        text, read_to = self._text, start
        for tag in self._tags.all(text, start, with_plain):
            if tag.start >= read_to:
                read_to = self._past_quotes(max(read_to, text.rfind("\n", read_to, tag.start) + 1), tag.start)
            if read_to <= tag.start:
                read_to = tag.end
                yield tag
            elif tag.is_closer and tag.is_marked and self._goes_on_as_markup(tag, read_to):
                # A call on one line looks the same, if two of its values each have a lone quote mark.
                yield replace(tag, is_regular=False)
            elif tag.name and not tag.lead:
                # Nobody quotes a tag without its bracket.
                yield replace(tag, is_regular=False)

    def _past_quotes(self, position: int, end: int) -> int:
        """Where the last quote that opens before `end` closes. It is not past `end` if none is open there."""
        while position < end and (found := _QUOTE_MARK.search(self._text, position, end)):
            quote = _QUOTE.match(self._text, found.start()) if found["mark"] else None
            is_quote = quote is not None and (quote["closed"] or self._cut_off)
            position = quote.end() if quote and is_quote else found.end()
        return position

    def _goes_on_as_markup(self, closer: Tag, quote_end: int) -> bool:
        following = self._tags.after(self._text, closer.end)
        return bool(following and following.name and following.start < quote_end)

    def _cut(self, opener: Tag, key: str | None, with_plain: bool) -> Value | None:
        depth, first_inside = 0, None
        # Another model's special tokens are never data, whatever quote marks stand around them.
        is_token = opener.dialect.is_marked
        for tag in self._tags.all(self._text, opener.end) if is_token else self.outside_quotes(opener.end, with_plain):
            if not _matters(tag, opener):
                continue
            if depth == 0 and not _nests(tag):
                return self._ending_at(tag, opener, key, first_inside)
            first_inside = first_inside or tag
            if tag.is_opener:
                depth += 1
            elif tag.is_closer:
                depth -= 1
            if depth > self._max_nesting:
                raise Refusal(Reason.MALFORMED, f"tags nest deeper than dsml_max_nesting={self._max_nesting}", tag)
            if tag.role is Role.END or not tag.is_regular:
                raise Refusal(Reason.AMBIGUOUS, "a value holds a tag that may be data or may end it", tag)
        return None

    def _ending_at(self, tag: Tag, opener: Tag, key: str | None, first_inside: Tag | None) -> Value:
        is_closed = self._closes(tag, opener)
        if not is_closed and first_inside and first_inside.role is Role.VALUE:
            # With no closer of its own, what looked like data in it was the next key.
            tag, first_inside = first_inside, None
        text = self._text[opener.end : tag.start]
        return Value(opener, key, text, tag, is_closed, holds_markup=first_inside is not None)

    def _closes(self, tag: Tag, opener: Tag) -> bool:
        if not tag.is_bare or tag.is_empty:
            return False
        if tag.has_slash and tag.word == opener.word:
            return True
        if tag.role not in (Role.VALUE, Role.OTHER):
            return False
        if opener.dialect.nests_values:
            raise Refusal(Reason.AMBIGUOUS, "a value ends in the closer of another", tag)
        return tag.has_slash or self._tags.after(self._text, tag.end) is not None

    def _doubt_at_start(self, value: Value) -> str:
        opener = value.opener
        if opener.dialect is not DSML or opener.body.endswith((' string="true">', ' string="false">')):
            return ""
        if not opener.is_whole or _SPACE_BEFORE_BRACKET.search(opener.body):
            return "may start inside its tag"
        if not (opener.is_regular or _SURE_END_OF_OPENER.search(opener.body)):
            return "may start inside its tag"
        if opener.body.endswith('"">') and (value.text.count('"') % 2 or value.text.startswith(" ")):
            return "may have a character too many or too few at its start"
        return "may start with the rest of its tag" if _REST_OF_OPENER.match(value.text) else ""

    def _doubt_at_end(self, value: Value) -> str:
        if not value.ender.is_whole and (not value.ender.word or self._text.startswith("<", value.ender.end)):
            return "ends at a tag that has lost its own end"
        if value.has_own_closer and not value.ender.marker.startswith("D"):
            return ""
        text, ender = value.text, value.ender
        if _REST_OF_CLOSER.search(text[-_TAIL:]):
            return "may end in the rest of its closer"
        if not self._starts_whole(ender, value):
            return "ends at a tag that has no sure start"
        if not value.is_closed:
            return _doubt_with_no_closer(value)
        if text.endswith("\n") and ender.word != value.opener.word and self._may_close_call(ender):
            return "may or may not end in a line break"
        if value.opener.is_marked and not ender.is_marked:
            return self._doubt_at_plain_closer(value)
        return ""

    def _may_close_call(self, closer: Tag) -> bool:
        """Whether it may be the call's closer, on a line of its own after a value that lost its closer."""
        if closer.role is Role.VALUE:
            return False
        following = self._tags.after(self._text, closer.end)
        if not following or following.role is Role.WRAPPER:
            return True
        return following.role is Role.CALL and following.is_opener

    def _starts_whole(self, ender: Tag, value: Value) -> bool:
        """Whether no part of the tag's start can be the value's, nor the other way round."""
        text, opener = value.text, value.opener
        if not ender.lead:
            return self._lost_only_its_bracket(ender, value)
        if not _start_alike(ender, opener):
            if ender.lead not in ("<", "</"):
                return False
            if ender.marker and not _PLAIN_MARKER.fullmatch(ender.marker):
                return False
        if "/" in ender.lead or ender.attributes:
            return True
        # Punctuation before a lone `<` may be the slash, or may have come with the `<` as one token.
        return text[-1:].isalnum() or self._is_habit(ender)

    def _lost_only_its_bracket(self, ender: Tag, value: Value) -> bool:
        """A stray word may stand in the bracket's place, so only two forms that models do write count."""
        if not (value.is_closed and ender.is_whole and ender.marker == value.opener.marker):
            return False
        if not ender.word:
            return len(value.text.split()) == 1
        return self._is_habit(ender)

    def _is_habit(self, closer: Tag) -> bool:
        """Whether this is how the turn spells every closer of its word, and it does so more than once."""
        nearby = self._text[max(0, closer.start - 20_000) : closer.end + 20_000]
        spelled = self._text[closer.start : closer.end]
        others = re.findall(f"([</{BARS}] ?)?{re.escape(spelled)}", nearby)
        return len(others) > 1 and not any(others) and f"</{closer.marker}{closer.body}" not in nearby

    def _doubt_at_plain_closer(self, value: Value) -> str:
        """Such a tag is common XML, so it may be data in a value that lost its real closer."""
        if value.holds_markup:
            return "holds tags that are spelled like its closer"
        nearby = self._text[max(0, value.opener.start - 20_000) : value.ender.end + 20_000]
        if value.text.endswith("\n") and nearby.count(self._text[value.ender.start : value.ender.end]) < 2:
            return "may end in XML of its own"
        if self._text.startswith("\n\n", value.ender.end):
            return "may end in XML of its own"
        return ""


def _start_alike(tag: Tag, opener: Tag) -> bool:
    return tag.marker == opener.marker and tag.lead.replace("/", "", 1) == opener.lead.replace("/", "", 1)


def _matters(tag: Tag, opener: Tag) -> bool:
    """Whether the tag can be structure inside this value. Another dialect's is data."""
    if tag.role is Role.END:
        return True
    if opener.dialect.is_marked:
        return tag.dialect is opener.dialect
    if tag.marker:
        return opener.dialect is DSML or bool(tag.lead)
    if tag.is_marked:
        return tag.dialect is V3
    return tag.word in (opener.word, "parameter", "invoke", "function")


def _nests(tag: Tag) -> bool:
    """Whether it opens a block inside a value. A marked key does not: it shows that a closer is missing."""
    if not tag.is_regular or tag.has_slash:
        return False
    if not tag.is_marked or tag.dialect.nests_values:
        return True
    return tag.role in (Role.WRAPPER, Role.CALL)


def _doubt_with_no_closer(value: Value) -> str:
    ender, text = value.ender, value.text
    line = text.rstrip(" \t").removesuffix("\n").removesuffix("\r")
    if value.holds_markup:
        return "holds markup and has no closer"
    if not text.strip():
        return "is blank and has no closer"
    if ender.role is Role.END or (ender.role is Role.CALL and not ender.is_closer):
        return "may go on past this tag"
    if _END_OF_TAG.search(line[-_TAIL:]) and not _ends_in_element(line):
        return "may end in the rest of its closer"
    ends_in_break = "\n" in text[len(line) :]
    if ends_in_break and not value.opener.dialect.frames_values:
        if "\n" in line or line[0].isspace() or _HOLDS_FILE_TEXT.search(value.key or ""):
            return "may or may not end in a line break"
        value.text = line
    return ""


def _ends_in_element(text: str) -> bool:
    closer = _LAST_CLOSER.search(text[-_TAIL:])
    return closer is not None and text.count(f"<{closer[1]}") >= text.count(closer[0])
