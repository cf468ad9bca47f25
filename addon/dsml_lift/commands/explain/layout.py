"""Takes off what stands around copied text: a margin, bullets, a log's prefix, padding and a code fence.

A line's gutter is all of that in front of it. The margin is the part of the gutter that the markup's lines share.
"""

import re

# As docker compose writes it.
_CONTAINER = r"[\w.-]++ ++\| "
_DATE = r"\d{4}-\d\d-\d\d[T ]"
_TIME = r"\d\d:\d\d:\d\d[\d.,:+Z-]*+"
_LOG_LEVEL = r" ++\[?[A-Z]{4,7}\]?:?"
_TIME_STAMP = rf"\[?(?:{_DATE})?{_TIME}\]?(?:{_LOG_LEVEL})?"
_LOG_PREFIX = rf"(?:{_CONTAINER})?(?:{_TIME_STAMP})?"
# Agents put these before what the model says, and Markdown before what is quoted.
_BULLETS = "•●⏺✦⎿┃│▌└>*-"
GUTTER = re.compile(rf"{_LOG_PREFIX}(?:[ \t\xa0]|[{_BULLETS}])*+")
_TAG_LINE = re.compile(rf"^{GUTTER.pattern}<[^\s<>]", re.MULTILINE)
_FENCED = re.compile(r"\s*(?P<fence>`{3,}|~{3,})\w*\r?\n(?P<inside>.*)\n(?P=fence)\s*", re.DOTALL)
# From here on, Markdown takes a line for code, a quotation or an item of a list.
_QUOTING = re.compile(r"\t| {4}| *(?:>|[-*] )")


def without_layout(text: str) -> tuple[str, list[str]]:
    """The text, and a note for each thing that was taken off."""
    notes = []
    if (inside := unfenced(text)) != text:
        text = inside
        notes.append(
            "The code fence around the whole text was taken off. In a reply it would keep a call from running."
        )
    lines = text.strip("\n").split("\n")
    tagged = [number for number, line in enumerate(lines) if _TAG_LINE.match(line)]
    if tagged and all(lines[number].endswith(" ") for number in tagged):
        lines = [line.rstrip(" ") for line in lines]
        notes.append("The padding at the end of each line was taken off.")
    margin = _margin(lines, tagged[0], tagged[-1]) if tagged else 0
    if margin:
        lines = [line[min(margin, _gutter(line)) :] for line in lines]
        notes.append(f"A margin of {margin} characters was taken off each line. Lines that a terminal wrapped stay so.")
    return "\n".join(lines), notes


def unfenced(text: str) -> str:
    fenced = _FENCED.fullmatch(text)
    if not fenced:
        return text
    closes_earlier = f"\n{fenced['fence']}\n" in fenced["inside"]
    return text if closes_earlier else fenced["inside"]


def _margin(lines: list[str], first: int, last: int) -> int:
    """What all lines of the markup have in front, unless the model put it there to quote them."""
    # A selection often starts after the first line's margin.
    if first == 0 and last > 0 and not _gutter(lines[0]):
        first = 1
    margin = min(_gutter(line) for line in lines[first : last + 1] if _gutter(line) < len(line))
    prose = [line for line in lines[:first] if line.strip() and not _TAG_LINE.match(line)]
    is_quoted = not all(map(_gutter, prose)) and _QUOTING.match(lines[first][:margin])
    return 0 if is_quoted else margin


def _gutter(line: str) -> int:
    gutter = GUTTER.match(line)
    return gutter.end() if gutter else 0
