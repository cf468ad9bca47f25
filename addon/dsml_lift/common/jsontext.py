"""JSON as calls need it. `json` is used because it alone accepts the lone surrogates that real traffic has."""

import codecs
import json
import json.scanner
import math
import re
from collections.abc import Iterator
from io import BytesIO
from typing import Any

from dsml_lift.common import in_steps

Json = dict[str, Any]
INVALID: Any = object()
# No other thread runs while `json` works in C, so longer JSON is walked in Python.
_LONG = 2**20
_VERY_LONG = 2**24
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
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


class _SharingDecoder(json.JSONDecoder):
    """Lets other threads run between values."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.scan_once = json.scanner.py_make_scanner(self)  # type: ignore[attr-defined]


def _loads(data: str | bytes) -> Any:
    if len(data) > _VERY_LONG and isinstance(data, bytes):
        data = _in_ascii(data)
    return json.loads(data, cls=_SharingDecoder) if len(data) > _LONG else json.loads(data)


def _in_ascii(data: bytes) -> bytes:
    """The same JSON. One emoji would make its text four times as large, and as slow to decode."""
    escaped = BytesIO()
    for piece in codecs.iterdecode(in_steps.stretches(data), "utf-8-sig", "surrogatepass"):
        escaped.write(_NOT_ASCII.sub(lambda run: json.dumps(run[0])[1:-1], piece).encode())
    return escaped.getvalue()


# Not strict, because models write raw line breaks inside strings.
_AS_MODELS_WRITE: Json = {
    "parse_float": _finite,
    "parse_constant": _finite,
    "object_pairs_hook": _one_value_each,
    "strict": False,
}
_VALUES = json.JSONDecoder(**_AS_MODELS_WRITE)
_LONG_VALUES = _SharingDecoder(**_AS_MODELS_WRITE)


def read_value(text: str) -> Any:
    """The value that a model wrote, or INVALID, as NaN, infinity and one key with two values are."""
    try:
        return (_LONG_VALUES if len(text) > _LONG else _VALUES).decode(text)
    except (ValueError, RecursionError):
        return INVALID


def read_prefix(text: str, start: int) -> tuple[Any, int]:
    """The same for the value that starts at a place in a text, and where it ends."""
    try:
        return (_LONG_VALUES if len(text) - start > _LONG else _VALUES).raw_decode(text, start)
    except (ValueError, RecursionError):
        return INVALID, start


def is_strict_json(text: str) -> bool:
    """Whether an agent's own parser would take it."""
    try:
        _loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def read_object(data: bytes) -> Json | None:
    """The object in a request, reply or event, if that is what it holds."""
    try:
        value = _loads(data)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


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


def write_long(value: Any) -> bytes:
    """The same bytes, in pieces between which other threads can run."""
    written = BytesIO()
    for piece in _pieces(value):
        written.write(piece.encode("utf-8", "backslashreplace"))
    return written.getvalue()


def _pieces(value: Any) -> Iterator[str]:
    """`iterencode` would do, but it writes a long string in one piece."""
    if isinstance(value, str):
        yield '"'
        for stretch in in_steps.stretches(value):
            yield _COMPACT.encode(stretch)[1:-1]
        yield '"'
    elif isinstance(value, dict):
        yield "{"
        for number, (key, member) in enumerate(value.items()):
            yield ("," if number else "") + _COMPACT.encode(key) + ":"
            yield from _pieces(member)
        yield "}"
    elif isinstance(value, list):
        yield "["
        for number, item in enumerate(value):
            yield "," if number else ""
            yield from _pieces(item)
        yield "]"
    else:
        yield _COMPACT.encode(value)


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def objects_in(value: Any) -> list[Json]:
    return [item for item in as_list(value) if isinstance(item, dict)]
