"""Reads arguments that are written as one object, and says where it ends. Such a body shows its own structure."""

import re
from typing import Any

from dsml_lift.common.jsontext import INVALID, read_prefix, read_value, write_value

_FENCE_BEFORE = re.compile(r"```\w*+\s*+")
_FENCE_AFTER = re.compile(r"\s*+```")
_GEMMA_PART = re.compile(
    r"""\s*+(?:
        <\|"\|> (?P<raw>(?:(?!<\|"|"\|>|<tool_call\|>).)*+) <\|"\|>  # A token inside a string shows damage.
      | '(?P<single>[^'\\]*+)'
      | (?P<key>[$@#]?[\w.-]++) (?: : | [ ]*+= )  # A space before the colon may stand for the key's last letter.
      | (?P<json>"(?:[^"\\]|\\.)*+" | [-+.\w]++ | [,:])
      | (?P<opens>[{\[(])
      | (?P<closes>[}\])])
    )""",
    re.VERBOSE | re.DOTALL,
)


def read_json(text: str, start: int) -> tuple[Any, int]:
    """The value may stand in a code fence. It is INVALID if there is none."""
    fence = _FENCE_BEFORE.match(text, start)
    if not fence:
        return read_prefix(text, start)
    value, end = read_prefix(text, fence.end())
    if closing_fence := _FENCE_AFTER.match(text, end):
        end = closing_fence.end()
    return value, end


def read_gemma(text: str, start: int) -> tuple[Any, int]:
    """Gemma's objects have bare keys, and a token at each end of a string. This spells them as JSON."""
    parts, depth, position = [], 0, start
    while part := _GEMMA_PART.match(text, position):
        position = part.end()
        if part["raw"] is not None:
            parts.append(write_value(part["raw"]))
        elif part["single"] is not None:
            parts.append(write_value(part["single"]))
        elif part["key"]:
            parts.append(write_value(part["key"]) + ":")
        elif part["json"]:
            parts.append(part["json"])
        else:
            parts.append((part["opens"] or part["closes"]).replace("(", "{").replace(")", "}"))
            depth += 1 if part["opens"] else -1
        if depth <= 0:
            return read_value(" ".join(parts)), position
    return INVALID, start
