"""Reads text that a log wrote as a JSON or Python string, or that a web page escaped."""

import html
import json
import re

from dsml_lift.common.jsontext import read_value
from dsml_lift.turn.request import strings_in

_ESCAPE = re.compile(
    r"""
      (?: \\u[0-9a-fA-F]{4} )+              # in a run, since two may make one character
    | (?P<bytes> (?: \\x[0-9a-fA-F]{2} )+ )
    | \\[\\"/bfnrt]
    | (?P<quote> \\' )
    """,
    re.VERBOSE,
)
_TAG = re.compile(r"(?:<|\\u003[cC])[^\s<>]")
# How the first tags of escaped text go on. A value may hold any of this, but not that early.
_ESCAPED_START = re.compile(
    r"""
      \\u003[cC]                            # the bracket is escaped
    | < [^<>\n]* (?: \\[ux] | >\\+[rn] )    # or the marker, or the line break after the tag
    | (?: [^=\n] | =(?!["\\]) )*+ =\\+"     # or the quote of the first attribute
    """,
    re.VERBOSE,
)
_STRING = re.compile(
    r"""
    (?<! [^\s:=(\[,b] )                     # where a value can start
    (?P<quote> ["'] )
    (?P<inside> (?: \\. | (?!(?P=quote)) [^\\] )*+ )
    (?P=quote)
    (?! [^\s,)\]}] )                        # where a value can end
    """,
    re.VERBOSE,
)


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
    return unescaped(_string_around(text, tag.start()))


def _string_around(text: str, position: int) -> str:
    """The inside of the quoted string that holds this position. If none does, the whole text."""
    line_start = text.rfind("\n", 0, position) + 1
    for string in _STRING.finditer(text, line_start):
        if string.end() > position:
            return string["inside"] if string.start() < position else text
    return text


def _meaning(escape: re.Match[str]) -> str:
    if escape["bytes"]:
        return bytes.fromhex(escape[0].replace("\\x", "")).decode(errors="replace")
    return "'" if escape["quote"] else str(json.loads(f'"{escape[0]}"'))
