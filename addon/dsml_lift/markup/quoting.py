"""Follows the ways in which Markdown and HTML quote, through prose and with no look-ahead."""

import re

from dsml_lift.markup.dialects import DSML, Role
from dsml_lift.markup.tags import Tag

_BULLET = r"(?:[-*+]|\d{1,9}[.)])[ \t]++"
# Tildes further in are a traceback's underline.
_FENCE = re.compile(rf"([ \t]*+(?:{_BULLET})?)(`{{3,}}+|(?<![ \t]{{4}})~{{3,}}+(?![\^]))")
_QUOTED_LINE = re.compile(rf" {{0,3}}(?:{_BULLET})?>|(?P<indent> {{4}}| {{0,3}}\t)")
_INLINE = re.compile(r"(?P<escape>\\)?(?P<ticks>`+)|<(?P<slash>/?)(?P<html>pre|code)(?:>| [^<>]*+>)|<!--|-->")
_TRAILING_FENCE = re.compile(r"```[\w+-]*+\s*+\Z")
_LINE_END = re.compile(r"\r\n?|\n")
_KEPT = 32


class Quoting:
    """Text must be fed in stretches that end before a tag, so that no fence or run of backticks is split."""

    def __init__(self) -> None:
        # The end of the line so far.
        self.line = ""
        self.quoted_tags = 0
        # A marked tag was taken for quoted, but no reader could be sure that it is.
        self.has_doubt = False
        # A value of a quoted block has begun on a bare line, so what follows may be part of it.
        self.in_lazy_value = False
        self._fence = self._html = ""
        self._fence_indent = self._ticks = 0
        self._line_starts_fence = self._line_is_quoted = self._line_has_tag = self._follows_tag_line = False
        # Indented code can't interrupt a paragraph.
        self._in_paragraph = self._line_is_lazy = False
        # The outermost opener of a quoted block whose closer has not been seen.
        self._unfinished: Role | None = None

    @property
    def is_open(self) -> bool:
        return bool(self._fence or self._html or self._ticks)

    @property
    def is_quoting(self) -> bool:
        return self.is_open or self._line_is_quoted

    def forget(self) -> None:
        """Take every quote that is open for closed."""
        self._fence, self._html, self._ticks = "", "", 0

    def feed(self, text: str) -> None:
        *lines, last = _LINE_END.split(text)
        for line in lines:
            self._read(line)
            self._end_line(line)
        self._read(last)

    def quotes(self, tag: Tag) -> bool:
        """Whether the tag that starts here is quoted."""
        quoted, is_ours = self.is_quoting, tag.is_marked or tag.dialect is not DSML
        # A block is quoted by where it opens, even if its later lines stand bare.
        goes_on = tag.has_slash or tag.role is Role.VALUE or (self._follows_tag_line and not self.line.strip())
        if self._unfinished and goes_on and not quoted:
            quoted = self._line_is_quoted = self._line_is_lazy = True
        if not quoted or (tag.has_slash and tag.role in (self._unfinished, Role.WRAPPER)):
            self._unfinished = None
        elif not tag.has_slash and not self._unfinished and tag.role is not Role.OTHER:
            self._unfinished = tag.role
        if tag.role is Role.VALUE:
            self.in_lazy_value = self._line_is_lazy and not tag.has_slash
        self._line_has_tag |= quoted
        self.quoted_tags += quoted and is_ours
        may_end_call = (tag.has_slash and tag.role in (Role.CALL, Role.WRAPPER)) or not tag.is_regular
        self.has_doubt |= self._line_is_lazy and is_ours and may_end_call
        return quoted

    def _read(self, line: str) -> None:
        starts_line, self.line = not self.line.strip(), (self.line + line)[-_KEPT:]
        fence = _FENCE.match(line) if starts_line else None
        if self._fence:
            closes = fence and line.strip() == fence[2] and fence[2].startswith(self._fence)
            self._fence = "" if fence and closes and len(fence[1]) <= self._fence_indent + 3 else self._fence
            return
        if fence:
            self._fence_indent, self._line_starts_fence = len(fence[1]), True
            self._fence = fence[2] * (fence[2][0] == "~")
        if starts_line and (quoted := _QUOTED_LINE.match(line)):
            self._line_is_quoted = True
            if quoted["indent"]:
                self._line_is_lazy = self._in_paragraph
            else:
                # With no space after it, the `>` may be what is left of a tag.
                self._line_is_lazy = not line.startswith(" ", quoted.end())
        for mark in _INLINE.finditer(line):
            self._read_mark(mark)

    def _read_mark(self, mark: re.Match[str]) -> None:
        if mark["ticks"]:
            ticks = len(mark["ticks"]) - bool(mark["escape"] and not self._ticks)
            self._ticks = 0 if ticks == self._ticks else self._ticks or ticks
            # It may close a span that began on an earlier line.
            if self._line_is_lazy and self.has_doubt:
                self.has_doubt, self._ticks = False, 0
        elif not self._ticks:
            kind, closes = mark["html"] or "comment", bool(mark["slash"]) or mark[0] == "-->"
            starts_block = kind != "code" and not mark.string[: mark.start()].strip()
            is_named = mark.string[mark.end() :].startswith((" ", ",", ".")) and kind != "comment" and not starts_block
            self._html = "" if closes and kind == self._html else self._html or ("" if closes or is_named else kind)

    def _end_line(self, line: str) -> None:
        # Models also open a fence at the end of a sentence.
        ends_in_fence = not self._line_is_quoted and _TRAILING_FENCE.search(line)
        if self._ticks >= 3 and (self._line_starts_fence or ends_in_fence):
            self._fence = "`" * self._ticks
        self._follows_tag_line = self._line_has_tag and line.rstrip().endswith(">")
        is_code = self._line_is_quoted and not self._line_is_lazy
        self._in_paragraph = bool(self.line.strip()) and not is_code
        self._line_starts_fence = self._line_is_quoted = self._line_is_lazy = self._line_has_tag = False
        self.line, self._ticks = "", 0
