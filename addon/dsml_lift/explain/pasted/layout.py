"""Takes off what stands around copied text: a margin, bullets, a log's prefix, padding and a code fence."""

import re

# A time stamp with perhaps a level, or a container's name as docker compose writes it.
_LOG_PREFIX = (
    r"(?:[\w.-]++ ++\| )?(?:\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d[\d.,:+Z-]*+\]?(?: ++\[?[A-Z]{4,7}\]?:?)?)?"
)
# Agents put these before what the model says, and Markdown before what is quoted.
_BULLETS = "•●⏺✦⎿┃│▌└>*-"
GUTTER = re.compile(rf"{_LOG_PREFIX}(?:[ \t\xa0]|[{_BULLETS}])*+")
_TAG_LINE = re.compile(rf"^{GUTTER.pattern}<[^\s<>]", re.MULTILINE)
_FENCED = re.compile(r"\s*(`{3,}|~{3,})\w*\r?\n(.*)\n\1\s*", re.DOTALL)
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
    if margin := tagged and _margin(lines, tagged[0], tagged[-1]):
        lines = [line[min(margin, _gutter(line)) :] for line in lines]
        notes.append(f"A margin of {margin} characters was taken off each line. Lines that a terminal wrapped stay so.")
    return "\n".join(lines), notes


def unfenced(text: str) -> str:
    fenced = _FENCED.fullmatch(text)
    return fenced[2] if fenced and f"\n{fenced[1]}\n" not in fenced[2] else text


def _margin(lines: list[str], first: int, last: int) -> int:
    """What all lines of the markup have in front, unless the model put it there to quote them."""
    # A selection often starts after the first line's margin.
    if first == 0 < last and not _gutter(lines[0]):
        first = 1
    margin = min(_gutter(line) for line in lines[first : last + 1] if _gutter(line) < len(line))
    prose = [line for line in lines[:first] if line.strip() and not _TAG_LINE.match(line)]
    is_quoted = not all(map(_gutter, prose)) and _QUOTING.match(lines[first][:margin])
    return 0 if is_quoted else margin


def _gutter(line: str) -> int:
    gutter = GUTTER.match(line)
    return gutter.end() if gutter else 0
