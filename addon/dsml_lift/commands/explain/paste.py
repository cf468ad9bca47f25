"""Tells what a paste is: a server's reply or the model's text. It hands each to the reader for that."""

import codecs
import json
import re
from dataclasses import dataclass

from dsml_lift.commands.explain.body import Body, find_body
from dsml_lift.commands.explain.escapes import unescaped, unescaped_text
from dsml_lift.commands.explain.layout import without_layout
from dsml_lift.common.jsontext import as_object, read_value

_TERMINAL_CODE = re.compile(
    r"""
    \x1b
    (?: \[ [0-?]* [ -/]* [@-~]                  # a colour or a cursor move
      | \] [^\x07\x1b\n]* (?: \x07 | \x1b\\ )   # a title or a link
      | \(B                                     # back to the usual character set
    )
    """,
    re.VERBOSE,
)
_HEADERS = re.compile(r"\A(?:HTTP/[\d.]+ \d{3}.*\n(?:[\w-]+:.*\n)*\n)+")
# As Python prints the chunks or lines of a reply.
_CHUNK_REPR = re.compile(r"""^(?:b?['"](?:data|event):|b'\{")""", re.MULTILINE)
_FLOW_FILE = re.compile(rb"\d+:\d+:\w+;")
_USE_REPORT = "it is a flow or HAR file, which dsml-lift report reads"
_ESCAPE_LEVELS = 3


@dataclass
class Paste:
    # A server's reply, or else the model's text.
    content: Body | str
    # What was undone, for the user to check.
    notes: list[str]


def decoded(data: bytes) -> str:
    """A character that is cut in half at the end is left out."""
    try:
        return codecs.getincrementaldecoder(json.detect_encoding(data))().decode(data)
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 text (byte {error.start}). Save it as UTF-8, uncompressed") from None


def read_paste(data: bytes) -> Paste:
    """Raises ValueError, with the cause."""
    if _FLOW_FILE.match(data):
        raise ValueError(_USE_REPORT)
    text = _TERMINAL_CODE.sub("", decoded(data))
    text = _HEADERS.sub("", _with_line_feeds(text))
    if not text.strip():
        raise ValueError("it is empty")
    _refuse_other_json(text)
    if body := _body_under_escapes(text):
        return Paste(body, body.notes)
    return _models_text(text)


def _body_under_escapes(text: str) -> Body | None:
    if _CHUNK_REPR.search(text):
        text = unescaped(text)
    for _ in range(_ESCAPE_LEVELS):
        if body := find_body(text):
            return body
        if "\\" not in text:
            break
        text = unescaped(text)
    return None


def _models_text(text: str) -> Paste:
    plain = text
    for _ in range(_ESCAPE_LEVELS):
        plain = unescaped_text(plain)
    bare, notes = without_layout(plain)
    if plain != text:
        notes.insert(0, "The text was escaped, as in a log, and was read unescaped.")
    return Paste(bare, notes)


def _with_line_feeds(text: str) -> str:
    """Copying changes every line end. If only some are CRLF, the model wrote those."""
    if re.search(r"(?<!\r)\n", text.rstrip("\n")) and not text.startswith("HTTP/"):
        return text
    return re.sub(r"\r+\n?", "\n", text)


def _refuse_other_json(text: str) -> None:
    value = as_object(read_value(text))
    if "entries" in as_object(value.get("log")):
        raise ValueError(_USE_REPORT)
    if "model" in value and value.keys() & {"messages", "input"}:
        raise ValueError("it is a request. Give the reply, and the request with --tools")
    if value.get("error") and not value.keys() & {"choices", "output"}:
        raise ValueError(f"it is a server's error, with no turn in it: {json.dumps(value['error'])}")
