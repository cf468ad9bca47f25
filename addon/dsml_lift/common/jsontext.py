"""JSON as calls need it, with the lone surrogates that real traffic has."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

Json = dict[str, Any]
INVALID: Any = object()
_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


class _Fraction(float):
    """Keeps its spelling, because `3.10` may be meant as a version."""

    literal: str


def _finite(literal: str) -> float:
    number = _Fraction(literal)
    number.literal = literal
    if not math.isfinite(number):
        raise ValueError(literal)
    return number


def _one_value_each(pairs: list[tuple[str, Any]]) -> Json:
    members = dict(pairs)
    if len(members) < len(pairs) and any(members[key] != value for key, value in pairs):
        raise ValueError("one key has two values")
    return members


# Not strict, because models write raw line breaks inside strings.
_VALUES = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, object_pairs_hook=_one_value_each, strict=False)


def read_value(text: str) -> Any:
    """The value that a model wrote, or INVALID, as NaN, infinity and one key with two values are."""
    try:
        return _VALUES.decode(text)
    except (ValueError, RecursionError):
        return INVALID


def read_prefix(text: str, start: int) -> tuple[Any, int]:
    """The same for the value that starts at a place in a text, and where it ends."""
    try:
        return _VALUES.raw_decode(text, start)
    except (ValueError, RecursionError):
        return INVALID, start


def is_strict_json(text: str) -> bool:
    """Whether an agent's own parser would take it."""
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def read_object(data: bytes | str) -> Json | None:
    """The object in a request, reply or event, if that is what it holds."""
    # The first reads a long request three times as fast, and only the second takes a lone surrogate.
    for read in (from_json, json.loads):
        with suppress(ValueError, TypeError, RecursionError):
            value = read(data)
            return value if isinstance(value, dict) else None
    return None


def write_value(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def literal(value: Any) -> str:
    """A value that was read, as JSON. A number, alone or as a member, is spelled as it was."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{write_value(key)}: {_spelled(member)}" for key, member in value.items()) + "}"
    return _spelled(value)


def _spelled(value: Any) -> str:
    return value.literal if isinstance(value, _Fraction) else write_value(value)


def write_bytes(value: Any) -> bytes:
    # backslashreplace spells a lone surrogate as JSON does.
    return _COMPACT.encode(value).encode("utf-8", "backslashreplace")


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def objects_in(value: Any) -> list[Json]:
    return [item for item in as_list(value) if isinstance(item, dict)]


def strings_in(content: Any) -> Iterator[str]:
    waiting = [content]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            waiting += value.values() if isinstance(value, dict) else value
