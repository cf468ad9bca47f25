"""Cuts a value out, from its opener to the first tag that is not its data.

A tag inside a value is data only if it is quoted on its line or belongs to a balanced block. After a marked opener,
tags with no marker are data too, unless the value has no marked closer.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dsml_lift.common.report_names import Reason
from dsml_lift.markup.dialects import DSML, V3, Role
from dsml_lift.markup.one_block.value_edges import Edges, Value
from dsml_lift.markup.tags import Tag, Tags, end_of_match
from dsml_lift.resolve.calls import NotACall

_QUOTE_MARK = re.compile(
    r"""
    \\.                             # An escaped character is none,
  | (?P<mark> ["`] | (?<!\w\w)' )   # and nor is an apostrophe.
    """,
    re.VERBOSE,
)
# What stands inside a quote, by its mark.
_INSIDE_QUOTE = {
    mark: re.compile(
        rf"""
        (?: (?<=\w)="[\w.:-]*+"(?=[ />])  # The quotes of a tag's own attribute do not end a quote around it.
          | \\.
          | [^{mark}\n]
        )*+
        """,
        re.VERBOSE,
    )
    for mark in "\"'`"
}


class Values:
    """Reads the values of one text."""

    def __init__(self, text: str, tags: Tags, cut_off: bool, max_nesting: int) -> None:
        self._text, self._tags, self._cut_off, self._max_nesting = text, tags, cut_off, max_nesting
        self._edges = Edges(text, tags)

    def read(self, opener: Tag, key: str | None) -> Value:
        """Raises NotACall."""
        value = self._cut(opener, key, with_plain=not opener.is_marked)
        is_closed = value is not None and value.is_closed
        if opener.marker and not is_closed:
            value = self._cut_at_plain_closer(opener, key) or value
        label = key or opener.word
        if not value:
            raise NotACall(Reason.INCOMPLETE, f"the value of {label!r} never ends", opener)
        if doubt := self._edges.doubt(value):
            raise NotACall(Reason.AMBIGUOUS, f"the value of {label!r} {doubt}", value.end_tag)
        if not value.is_closed:
            value.text = value.text_without_layout()
        return value

    def tree(self, value: Value) -> Any:
        """A value that may be nested elements: a text, a list of the `item`s, or an object."""
        if not value.holds_markup:
            return value.text
        children, position = [], value.opener.end
        while child := self._child_after(position, value):
            children.append((child.key, self.tree(child)))
            position = child.end_tag.end
        members = dict(children)
        if not self._text[position : value.end_tag.start].strip():
            if members.keys() == {"item"}:
                return [item for _, item in children]
            if len(members) == len(children):
                return members
        raise NotACall(Reason.AMBIGUOUS, f"the elements in the value of {value.key!r} are damaged", value.opener)

    def _child_after(self, position: int, parent: Value) -> Value | None:
        tag = self._tags.after(self._text, position)
        if tag is None or tag.role is not Role.VALUE:
            return None
        if tag.start >= parent.end_tag.start:
            return None
        child = self.read(tag, tag.name)
        return child if child.has_own_closer else None

    def outside_quotes(self, start: int, with_plain: bool = False) -> Iterator[Tag]:
        """The tags from here on, less those that are quoted on their line. One that only may be comes as irregular."""
        text, read_to = self._text, start
        for tag in self._tags.all(text, start, with_plain):
            if tag.start >= read_to:
                line_start = text.rfind("\n", read_to, tag.start) + 1
                read_to = self._past_quotes(max(read_to, line_start), tag.start)
            if read_to <= tag.start:
                read_to = tag.end
                yield tag
            elif self._may_only_seem_quoted(tag, read_to):
                yield replace(tag, is_regular=False)

    def _past_quotes(self, position: int, end: int) -> int:
        """Where the last quote that opens before `end` closes. It is not past `end` if none is open there."""
        while found := _QUOTE_MARK.search(self._text, position, end):
            position = found.end()
            if found["mark"]:
                position = self._end_of_quote(found["mark"], position) or position
        return position

    def _end_of_quote(self, mark: str, position: int) -> int | None:
        """None if it does not close on its line. The end of a text that was cut off closes it."""
        position = end_of_match(_INSIDE_QUOTE[mark], self._text, position)
        if self._text.startswith(mark, position):
            return position + 1
        if self._cut_off and position == len(self._text):
            return position
        return None

    def _may_only_seem_quoted(self, tag: Tag, quote_end: int) -> bool:
        # Nobody quotes a tag without its bracket.
        if tag.name and not tag.lead:
            return True
        # If two values of a call on one line each have a lone quote mark, the closer and key between seem quoted.
        if not (tag.is_closer and tag.is_marked):
            return False
        following = self._tags.after(self._text, tag.end)
        if following is None or not following.name:
            return False
        return following.start < quote_end

    def _cut_at_plain_closer(self, opener: Tag, key: str | None) -> Value | None:
        value = self._cut(opener, key, with_plain=True)
        if value is None or value.end_tag.is_marked:
            return None
        return value if value.is_closed else None

    def _cut(self, opener: Tag, key: str | None, with_plain: bool) -> Value | None:
        if opener.dialect.is_marked:
            # Another model's special tokens are never data, whatever quote marks stand around them.
            tags = self._tags.all(self._text, opener.end)
        else:
            tags = self.outside_quotes(opener.end, with_plain)
        depth, first_inside = 0, None
        for tag in tags:
            if _is_data(tag, opener):
                continue
            if depth == 0 and not _opens_inner_block(tag):
                return self._ending_at(tag, opener, key, first_inside)
            first_inside = first_inside or tag
            if tag.is_opener:
                depth += 1
            elif tag.is_closer:
                depth -= 1
            if depth > self._max_nesting:
                raise NotACall(Reason.MALFORMED, f"tags nest deeper than dsml_max_nesting={self._max_nesting}", tag)
            if tag.role is Role.END or not tag.is_regular:
                raise NotACall(Reason.AMBIGUOUS, "a value holds a tag that may be data or may end it", tag)
        return None

    def _ending_at(self, tag: Tag, opener: Tag, key: str | None, first_inside: Tag | None) -> Value:
        is_closed = self._closes(tag, opener)
        if first_inside and not is_closed and first_inside.role is Role.VALUE:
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
            raise NotACall(Reason.AMBIGUOUS, "a value ends in the closer of another", tag)
        if tag.has_slash:
            return True
        # A closer that lost its slash holds no text.
        return self._tags.after(self._text, tag.end) is not None


def _is_data(tag: Tag, opener: Tag) -> bool:
    """Whether the tag can mean nothing in a value with this opener, as another dialect's can't."""
    if tag.role is Role.END:
        return False
    if opener.dialect.is_marked:
        return tag.dialect is not opener.dialect
    if tag.marker:
        return opener.dialect is not DSML and not tag.lead
    if tag.is_marked:
        return tag.dialect is not V3
    return tag.word not in (opener.word, "parameter", "invoke", "function")


def _opens_inner_block(tag: Tag) -> bool:
    """A marked key does not: it shows that a closer is missing."""
    if not tag.is_regular or tag.has_slash:
        return False
    if not tag.is_marked or tag.dialect.nests_values:
        return True
    return tag.role in (Role.WRAPPER, Role.CALL)
