"""Reads text that a log wrote as a JSON or Python string, or that a web page escaped."""

import html
import json
import re

from dsml_lift.common.jsontext import read_value
from dsml_lift.turn.request import strings_in

_ESCAPE = re.compile(r"""(?:\\u[0-9a-fA-F]{4})+|(?P<bytes>(?:\\x[0-9a-fA-F]{2})+)|\\[\\"/bfnrt]|(?P<quote>\\')""")
_TAG = re.compile(r"(?:<|\\u003[cC])[^\s<>]")
# How the first tags of escaped text go on. A value may hold any of this, but not that early.
_ESCAPED_START = re.compile(r"""\\u003[cC]|<[^<>\n]*(?:\\[ux]|>\\+[rn])|(?:[^=\n]|=(?!["\\]))*+=\\+\"""")
_STRING = re.compile(r"""(?<![^\s:=(\[,b])(["'])((?:\\.|(?!\1)[^\\])*+)\1(?![^\s,)\]}])""")


def unescaped(text: str) -> str:
    return _ESCAPE.sub(_meaning, text)


def unescaped_text(text: str) -> str:
    """The string that holds the markup, with one level of escapes taken off. Other text stays as it is."""
    if tagged := [each for each in strings_in(read_value(text)) if _TAG.search(each)]:
        return max(tagged, key=len)
    if not (tag := _TAG.search(text)):
        return html.unescape(text) if "&lt;" in text else text
    if not _ESCAPED_START.match(text, tag.start()):
        return text
    strings = _STRING.finditer(text, text.rfind("\n", 0, tag.start()) + 1)
    around = next((each for each in strings if each.end() > tag.start()), None)
    return unescaped(around[2] if around and around.start() < tag.start() else text)


def _meaning(escape: re.Match[str]) -> str:
    if escape["bytes"]:
        return bytes.fromhex(escape[0].replace("\\x", "")).decode(errors="replace")
    return "'" if escape["quote"] else str(json.loads(f'"{escape[0]}"'))
