"""Work on long input, done in steps. No other thread runs during one search, or while one list is freed."""

import re
from collections import deque
from collections.abc import Iterator
from typing import Any, AnyStr

_STEP = 2**14
# A pattern must show within this many characters that it matches. The match itself may be longer.
_REACH = 2**11


def search(pattern: re.Pattern[str], text: str, start: int = 0, end: int | None = None) -> re.Match[str] | None:
    if end is None:
        end = len(text)
    while end - start > _STEP + _REACH:
        step_end = start + _STEP
        hint = pattern.search(text, start, step_end + _REACH)
        if hint is None or hint.start() >= step_end:
            start = step_end
        elif found := pattern.match(text, hint.start(), end):
            return found
        else:  # It matched only because the text was cut.
            start = hint.start() + 1
    return pattern.search(text, start, end)


def find_all(pattern: re.Pattern[str], text: str, start: int = 0, end: int | None = None) -> Iterator[re.Match[str]]:
    """For a pattern that never matches nothing."""
    while found := search(pattern, text, start, end):
        yield found
        start = found.end()


def stretches(text: AnyStr, size: int | None = None) -> Iterator[AnyStr]:
    step = size or _STEP
    for start in range(0, len(text), step):
        yield text[start : start + step]


def without_spaces(text: str) -> str:
    return "".join("".join(stretch.split()) for stretch in stretches(text))


def empty(items: deque[Any]) -> None:
    while items:
        items.pop()
