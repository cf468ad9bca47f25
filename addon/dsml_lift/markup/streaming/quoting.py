"""Follows the ways in which Markdown and HTML quote, through prose and with no look-ahead.

A *fence* is a block of code between lines of ``` or ~~~, and a *span* is code between backticks on one line. A line is
quoted if it starts with `>` or is indented. It is *weakly* quoted if we take it so but a reader might not.
"""

import re
from dataclasses import dataclass

from dsml_lift.markup.dialects import DSML, Role
from dsml_lift.markup.tags import Tag

_LIST_MARK = r"(?:[-*+]|\d{1,9}[.)])"
_BULLET = rf"{_LIST_MARK}[ \t]++"
_FENCE = re.compile(
    rf"""
    (?P<indent> [ \t]*+ (?:{_BULLET})? )
    (?P<marks>
        `{{3,}}+
      | (?<![ \t]{{4}}) ~{{3,}}+ (?![\^])  # Tildes further in, or before a caret, are a traceback's underline.
    )
    """,
    re.VERBOSE,
)
_LIST_ITEM = re.compile(rf" {{0,3}}{_LIST_MARK} {{1,4}}(?! )")
_QUOTED_LINE = re.compile(rf" {{0,3}}(?:{_BULLET})?>|(?P<indent> {{4}}| {{0,3}}\t)")
_INLINE_MARK = re.compile(
    r"""
    (?P<escape>\\)? (?P<ticks>`+)
  | < (?P<slash>/?) (?P<element>pre|code) (?:>|[ ][^<>]*+>)
  | <!-- | -->
    """,
    re.VERBOSE,
)
_TRAILING_FENCE = re.compile(r"```[\w+-]*+\s*+\Z")
_LINE_END = re.compile(r"\r\n?|\n")
_KEPT = 32


@dataclass(slots=True)
class _Line:
    """What is known of the line that is being read."""

    # The line before it was a paragraph's, or ended in a quoted tag.
    follows_paragraph: bool = False
    follows_quoted_tag: bool = False
    starts_fence: bool = False
    is_quoted: bool = False
    is_weakly_quoted: bool = False
    has_quoted_tag: bool = False
    # The number of backticks of the span that is open.
    ticks: int = 0


class Quoting:
    """`feed` follows the prose, and `quotes` answers for the tag that comes next.

    Text must be fed in stretches that end before a tag, so that no fence or run of backticks is split.
    """

    def __init__(self) -> None:
        # The end of the line so far.
        self.line = ""
        # A marked tag, or one of a dialect, was quoted.
        self.has_quoted_tag = False
        # A call has ended on a weakly quoted line, so it may have been meant.
        self.may_hide_call = False
        # A value has begun on such a line, so what follows may be a part of it.
        self.may_be_in_value = False
        # What is open across lines: a fence's marks, and an HTML element or "comment".
        self._fence = ""
        self._fence_indent = 0
        self._html = ""
        # Where the text of each list item that is open starts.
        self._item_indents: list[int] = []
        # A call has ended in what is open.
        self._holds_end_of_call = False
        # The role of the outermost opener of a quoted block whose closer has not been seen.
        self._open_block: Role | None = None
        self._this_line = _Line()

    @property
    def is_open(self) -> bool:
        return bool(self._fence or self._html or self._this_line.ticks)

    @property
    def is_quoting(self) -> bool:
        return self.is_open or self._this_line.is_quoted

    @property
    def open_quote_hides_call(self) -> bool:
        """At the end of the text: whether a call stands in a quote that never closed, or may be none."""
        return self.may_hide_call or (self.is_open and self._holds_end_of_call)

    def forget(self) -> None:
        """Take every quote that is open for closed."""
        self._fence = self._html = ""
        self._this_line.ticks = 0
        self._holds_end_of_call = False

    def feed(self, text: str) -> None:
        *whole_lines, rest = _LINE_END.split(text)
        for line in whole_lines:
            self._read(line)
            self._end_line(line)
        self._read(rest)

    def quotes(self, tag: Tag) -> bool:
        """Whether the tag that starts here is quoted. Ask once for each tag."""
        # A block is quoted by where it opens, even if its later lines stand bare.
        if not self.is_quoting and self._goes_on_with_quoted_block(tag):
            self._this_line.is_quoted = self._this_line.is_weakly_quoted = True
        is_quoted = self.is_quoting
        if is_quoted:
            self._this_line.has_quoted_tag = True
            self._follow_quoted_block(tag)
        else:
            self._open_block = None
        if tag.role is Role.VALUE:
            self.may_be_in_value = self._this_line.is_weakly_quoted and not tag.has_slash
        if tag.is_marked or tag.dialect is not DSML:
            self._note_model_tag(tag, is_quoted)
        return is_quoted

    def _goes_on_with_quoted_block(self, tag: Tag) -> bool:
        if not self._open_block:
            return False
        if tag.has_slash or tag.role is Role.VALUE:
            return True
        return self._this_line.follows_quoted_tag and not self.line.strip()

    def _follow_quoted_block(self, tag: Tag) -> None:
        if tag.has_slash:
            if tag.role in (self._open_block, Role.WRAPPER):
                self._open_block = None
        elif not self._open_block and tag.role is not Role.OTHER:
            self._open_block = tag.role

    def _note_model_tag(self, tag: Tag, is_quoted: bool) -> None:
        if is_quoted:
            self.has_quoted_tag = True
        may_end_call = tag.ends_call or not tag.is_regular
        if not may_end_call:
            return
        if self._this_line.is_weakly_quoted:
            self.may_hide_call = True
        if self.is_open:
            self._holds_end_of_call = True

    def _read(self, line: str) -> None:
        """A line, or the next part of one."""
        starts_line = not self.line.strip()
        self.line = (self.line + line)[-_KEPT:]
        if self._fence:
            if starts_line and self._closes_fence(line):
                self.forget()
            return
        if starts_line:
            self._read_start_of_line(line)
        for mark in _INLINE_MARK.finditer(line):
            if mark["ticks"]:
                self._read_ticks(mark)
            elif not self._this_line.ticks:
                self._read_html(mark)

    def _closes_fence(self, line: str) -> bool:
        fence = _FENCE.match(line)
        if not fence or line.strip() != fence["marks"]:
            return False
        is_too_far_in = len(fence["indent"]) > self._fence_indent + 3
        return fence["marks"].startswith(self._fence) and not is_too_far_in

    def _read_start_of_line(self, line: str) -> None:
        item_indent = self._follow_lists(line)
        line = line[item_indent:]
        if fence := _FENCE.match(line):
            self._fence_indent = item_indent + len(fence["indent"])
            self._this_line.starts_fence = True
            # Backticks may yet close on this line, so they are a span until it ends.
            if fence["marks"].startswith("~"):
                self._fence = fence["marks"]
        if quoted := _QUOTED_LINE.match(line):
            self._this_line.is_quoted = True
            if quoted["indent"]:
                # Indented code can't interrupt a paragraph.
                self._this_line.is_weakly_quoted = self._this_line.follows_paragraph
            else:
                # With no space after it, the `>` may be what is left of a tag.
                self._this_line.is_weakly_quoted = not line.startswith(" ", quoted.end())

    def _follow_lists(self, line: str) -> int:
        """Returns how much of the line's indent only puts it under a list item."""
        indent = len(line) - len(line.lstrip(" "))
        outer = [each for each in self._item_indents if each <= indent]
        item_indent = max(outer, default=0)
        if item := _LIST_ITEM.match(line, item_indent):
            outer.append(item.end())
        if line.strip():
            self._item_indents = outer
        return item_indent

    def _read_ticks(self, mark: re.Match[str]) -> None:
        ticks = len(mark["ticks"])
        if not self._this_line.ticks:
            self._this_line.ticks = ticks - 1 if mark["escape"] else ticks
        elif ticks == self._this_line.ticks:
            self._this_line.ticks = 0
            self._holds_end_of_call = False
        # They may close a span that began on an earlier line.
        if self._this_line.is_weakly_quoted and self.may_hide_call:
            self.may_hide_call = False
            self._this_line.ticks = 0

    def _read_html(self, mark: re.Match[str]) -> None:
        kind = mark["element"] or "comment"
        if mark["slash"] or mark[0] == "-->":
            if kind == self._html:
                self.forget()
        elif not self._html and not _only_names_element(mark):
            self._html = kind

    def _end_line(self, line: str) -> None:
        """A span ends with its line, unless its backticks open a fence."""
        if self._this_line.ticks >= 3 and self._opens_fence(line):
            self._fence = "`" * self._this_line.ticks
        elif self._this_line.ticks and self._holds_end_of_call:
            self.may_hide_call = True
        is_surely_quoted = self._this_line.is_quoted and not self._this_line.is_weakly_quoted
        self._this_line = _Line(
            follows_paragraph=bool(self.line.strip()) and not is_surely_quoted,
            follows_quoted_tag=self._this_line.has_quoted_tag and line.rstrip().endswith(">"),
        )
        self.line = ""

    def _opens_fence(self, line: str) -> bool:
        if self._this_line.starts_fence:
            return True
        # Models also open one at the end of a sentence.
        return not self._this_line.is_quoted and _TRAILING_FENCE.search(line) is not None


def quoting_at(before: str) -> Quoting:
    """How what follows this text is quoted."""
    quoting = Quoting()
    quoting.feed(before)
    return quoting


def _only_names_element(mark: re.Match[str]) -> bool:
    """As in "use <code> here". A comment always opens, and so does a <pre> that starts its line."""
    line = mark.string
    if not mark["element"]:
        return False
    if mark["element"] == "pre" and not line[: mark.start()].strip():
        return False
    return line.startswith((" ", ",", "."), mark.end())
