"""JSON as calls need it. `json` is used because it alone accepts the lone surrogates that real traffic has."""

import json
import math
from typing import Any

Json = dict[str, Any]
INVALID: Any = object()


def _finite(literal: str) -> float:
    number = float(literal)
    if not math.isfinite(number):
        raise ValueError(literal)
    return number


# Not strict, because models write raw line breaks inside strings.
_VALUES = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, strict=False)


def read_value(text: str) -> Any:
    """The value that a model wrote, or INVALID. NaN and infinity are invalid: no agent could read them back."""
    try:
        return _VALUES.decode(text)
    except (ValueError, RecursionError):
        return INVALID


def read_object(data: bytes) -> Json | None:
    """The object in a request, reply or event, if that is what it holds."""
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def write_value(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def write_bytes(value: Any) -> bytes:
    # backslashreplace spells a lone surrogate as JSON does.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "backslashreplace")


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def objects_in(value: Any) -> list[Json]:
    return [item for item in as_list(value) if isinstance(item, dict)]
