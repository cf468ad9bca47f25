"""Finds the tag in prose at which a block may open. The gate and the parser share one, so they always agree."""

import re

from dsml_lift.markup.pieces import Evidence
from dsml_lift.markup.quoting import Quoting
from dsml_lift.markup.tags import HEAD, NAME_ELEMENTS, PARTIAL_HEAD, TAG, Role, identify, read_tag, skip_space
from dsml_lift.recoveries import Recovery

# How far a block with no marker may run before it names its tool.
_PROBE = 512
_PROBED_TAGS = 5
_TAG_ENDS = re.compile(r"[>\n]")
_TOOL_NAME = re.compile(r"\s*+([\w.:-]*+)")
_NEXT_LINE = re.compile(r"\s*+[^\n]*+\n")


def undecided_from(text: str, position: int = 0) -> int:
    """Where the end of the text may be the start of a tag; its length if nowhere."""
    start = text.rfind("<", position)
    return start if start >= 0 and PARTIAL_HEAD.match(text, start) else len(text)


class Scanner:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.quoted_tags = 0
        self._quoting = Quoting()
        self._unread: list[str] = []
        # Unmarked elements that are open and are someone else's XML.
        self._foreign = 0
        # A parameter of that XML has begun, so a block may be part of its value.
        self.in_foreign_value = False

    def skip(self, prose: str) -> None:
        self._unread.append(prose)

    def seek(self, text: str, position: int, final: bool) -> tuple[int, bool]:
        """Pass over prose. Returns where it stops, and whether a block opens there or more text is needed."""
        stop = len(text) if final else undecided_from(text, position)
        for head in HEAD.finditer(text, position):
            if head.start() >= stop:
                break
            self.skip(text[position : head.start()])
            position = head.start()
            self._quoting.feed("".join(self._unread))
            self._unread.clear()
            opens = self._opens_block(head, final)
            if opens is not False:
                return position, bool(opens)
        self.skip(text[position:stop])
        return stop, False

    def _opens_block(self, head: re.Match[str], final: bool) -> bool | None:
        _, role, closing = identify(head)
        if self._quoting.quotes(role, closing):
            self.quoted_tags += not head["plain"]
            return False
        if not head["plain"]:
            return True
        if closing:
            self._foreign = 0 if role is Role.WRAPPER else max(0, self._foreign - 1)
            self.in_foreign_value &= bool(self._foreign)
            return False
        if not (self._quoting.line_is_blank or (self._foreign and role is Role.PARAMETER)):
            return False
        window = head.string[head.start() : head.start() + _PROBE]
        may_grow = not final and len(window) < _PROBE
        opens = self._probe(window, may_grow)
        if opens is None and not may_grow:
            opens = False
        if opens is False and role is not Role.WRAPPER and (tag := TAG.match(window)) and not tag["empty"]:
            self._foreign += 1
            self.in_foreign_value |= role is Role.PARAMETER and bool(tag["attributes"])
        return opens

    def _probe(self, text: str, may_grow: bool) -> bool | None:
        """Whether a run of unmarked openers leads to a marker or to an offered tool."""
        position, may_name = 0, not self._foreign
        for _ in range(_PROBED_TAGS):
            if (position := skip_space(text, position)) == len(text):
                return None
            if text[position] != "<":
                return False
            if PARTIAL_HEAD.match(text, position) or not _TAG_ENDS.search(text, position):
                return None
            if not (match := TAG.match(text, position)):
                return False
            tag = read_tag(match)
            if tag.marked:
                return True
            # Its `>` may turn out to be in a value, and its attributes may go on in the next line.
            may_change = not tag.whole or Recovery.ODD_QUOTES in tag.damage
            if may_grow and may_change and not _NEXT_LINE.match(text, tag.end):
                return None
            if tag.closing or tag.broken:
                return False
            if not tag.frames_calls or "name" in tag.attributes:
                name = tag.key
                if name in NAME_ELEMENTS and (word := _TOOL_NAME.match(text, tag.end)):
                    if word.end() == len(text):
                        return None
                    name = word[1]
                if may_name and self.evidence.trusts_unmarked and self.evidence.offers(name):
                    return True
                if tag.role is Role.OTHER or tag.empty:
                    return False
                may_name = False
            position = tag.end
        return may_name and self.evidence.trusts_unmarked  # A loop of wrappers, which the parser can judge.
