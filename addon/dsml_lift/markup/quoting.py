"""Follows Markdown's ways of quoting through prose, with no look-ahead."""

import re

from dsml_lift.markup.tags import Role

_FENCE = re.compile(r"([ \t]*+(?:(?:[-*+]|\d{1,9}[.)])[ \t]++)?)(`{3,}+|~{3,}+)")
_QUOTED_LINE = re.compile(r" {0,3}(?:(?:[-*+]|\d{1,9}[.)]) ++)?>| {4}| {0,3}\t")
_TICKS = re.compile("`+")
_TRAILING_FENCE = re.compile(r"```[\w+-]*+\s*+\Z")
_LINE_END = re.compile(r"\r\n?|\n")


class Quoting:
    """Text must be fed in stretches that end before a `<`, so that no fence or run of backticks is split."""

    def __init__(self) -> None:
        self.line_is_blank = True
        self._fence = ""
        self._fence_indent = 0
        self._line_starts_fence = False
        self._line_is_quoted = False
        self._ticks = 0
        # The outermost opener of a quoted block whose closer has not been seen.
        self._unfinished: Role | None = None
        self._line_has_tag = False
        self._follows_tag_line = False

    def feed(self, text: str) -> None:
        *lines, last = _LINE_END.split(text)
        for line in lines:
            self._read(line, ended=True)
            self._end_line(line)
        self._read(last, ended=False)

    def quotes(self, role: Role, closing: bool) -> bool:
        """Whether the tag that starts here is quoted."""
        quoted = bool(self._fence or self._ticks or self._line_is_quoted)
        # A block is quoted by where it opens, even if its later lines stand bare.
        goes_on = closing or role is Role.PARAMETER or (self._follows_tag_line and self.line_is_blank)
        if self._unfinished and goes_on and not quoted:
            quoted = self._line_is_quoted = True
        if not quoted or (closing and role in (self._unfinished, Role.WRAPPER)):
            self._unfinished = None
        elif not closing and not self._unfinished:
            self._unfinished = role
        self._line_has_tag |= quoted
        return quoted

    def _read(self, line: str, ended: bool) -> None:
        if self.line_is_blank:
            self.line_is_blank = not line.strip()
            fence = _FENCE.match(line)
            if self._fence:
                alone = fence and ended and line.strip() == fence[2]
                if fence and alone and fence[2].startswith(self._fence) and len(fence[1]) <= self._fence_indent + 3:
                    self._fence = ""
                return
            if fence:
                self._fence_indent = len(fence[1])
                if fence[2][0] == "~":
                    self._fence = fence[2]
                self._line_starts_fence = True
            self._line_is_quoted |= bool(_QUOTED_LINE.match(line))
        if not self._fence:
            for run in _TICKS.findall(line):
                if not self._ticks:
                    self._ticks = len(run)
                elif self._ticks == len(run):
                    self._ticks = 0

    def _end_line(self, line: str) -> None:
        # Models also open a fence at the end of a sentence.
        if self._ticks >= 3 and (
            self._line_starts_fence or (not self._line_is_quoted and _TRAILING_FENCE.search(line))
        ):
            self._fence = "`" * self._ticks
        self._follows_tag_line = self._line_has_tag and line.rstrip().endswith(">")
        self.line_is_blank = True
        self._line_starts_fence = self._line_is_quoted = self._line_has_tag = False
        self._ticks = 0
