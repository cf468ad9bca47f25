"""Lays a call's arguments out for reading."""

import json
from typing import Any

from dsml_lift.common.jsontext import read_value

# The most characters that are shown on one line, as they are sent.
_SHORT = 68


def laid_out(arguments: str) -> str:
    """A long call gets a line for each key, and a text of several lines gets its own line breaks."""
    if len(arguments) <= _SHORT:
        return arguments
    members = read_value(arguments)
    if not isinstance(members, dict):
        return arguments.replace("\\n", "\\n\n")
    return "\n".join(f"{_as_json(key)}:{_value(value)}" for key, value in members.items())


def _value(value: Any) -> str:
    if isinstance(value, str) and "\n" in value:
        return f"\n{value}".removesuffix("\n").replace("\n", "\n  | ")
    return f" {_as_json(value)}"


def _as_json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, indent=2)
    except RecursionError:
        return "(nested too deeply to show)"
