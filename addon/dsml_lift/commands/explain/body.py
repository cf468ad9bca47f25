"""Finds a server's reply among other lines, and frames it again as the server did."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pydantic_core import from_json

from dsml_lift.commands.explain.layout import GUTTER
from dsml_lift.common.jsontext import Json, as_object, as_text, objects_in, write_bytes

_START = re.compile(r'\{\s*"|data: ?\[DONE\]')
# A line that starts with a whole tag, which `<Response [200]>` and a log's `<--` are not.
_MARKUP = re.compile(
    rf"""
    ^ (?-x:{GUTTER.pattern}) <
    (?: [^\s<>]+ >      # a tag with no attribute
      | [^<>\n]* ="     # a tag up to its first attribute
    )
    """,
    re.MULTILINE | re.VERBOSE,
)
_MESSAGES_EVENT = re.compile(r"(?:message|content_block)_(?:start|delta|stop)")
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "response.failed")
# Enough of an object's start to tell whose it is.
_HEAD = 2000
_DECODER = json.JSONDecoder()


@dataclass
class Body:
    protocol: str
    streamed: bool
    data: bytes
    model: str
    notes: list[str]


class _Event(NamedTuple):
    # None for `[DONE]`.
    data: Json | None
    # The name of its SSE field. llama.cpp has `error`.
    field: str = "data"


def find_body(text: str) -> Body | None:
    """Raises ValueError if a part of the reply is damaged, since a call could then lack a piece."""
    if not (first := _first_event(text)):
        return None
    start, head = first
    try:
        return _body(text, start, *_kind(head))
    except json.JSONDecodeError as error:
        problem = f"the reply's JSON is broken at line {error.lineno}, column {error.colno}"
    try:
        body = _body(text[start:].replace("\n", ""), 0, *_kind(head), whole_only=True)
    except json.JSONDecodeError:
        raise ValueError(f"{problem}. If a terminal changed it, save the reply to a file instead") from None
    body.notes.append("Lines that a terminal had wrapped were joined. A space at such a break may be lost.")
    return body


def _body(text: str, start: int, protocol: str, streamed: bool, whole_only: bool = False) -> Body:
    events, notes = list[_Event](), []
    for event, end in _events(text, start, whole_only):
        events.append(event)
        if not streamed or _is_last(event):
            if _first_event(text[end:]):
                notes.append("More replies follow. Only the first was read.")
            break
    if not events:
        raise ValueError("the reply is cut off before its JSON ends. Copy all of it, or only the model's text")
    is_sse = streamed and protocol != "ollama"
    data = b"".join(_framed(event, is_sse) for event in events)
    return Body(protocol, streamed, data, _model(events), notes)


def _first_event(text: str) -> tuple[int, Json] | None:
    # JSON that follows markup is a value in it.
    markup = _MARKUP.search(text)
    for start in _START.finditer(text, 0, markup.start() if markup else len(text)):
        head = _object_at(text, start.start())
        protocol, _ = _kind(head)
        if protocol:
            return start.start(), head
    return None


def _object_at(text: str, start: int) -> Json:
    """As much of it as can be read."""
    try:
        return as_object(_DECODER.raw_decode(text, start)[0])
    except json.JSONDecodeError as error:
        head = text[start : start + _HEAD]
        return _partial(head.replace("\n", "")) or _partial(head[: error.pos - start])


def _partial(text: str) -> Json:
    try:
        return as_object(from_json(text.encode(errors="replace"), allow_partial=True))
    except ValueError:
        return {}


def _kind(data: Json) -> tuple[str, bool]:
    """The protocol, if any, and whether this is an event of a stream."""
    kind, name = as_text(data.get("type")), as_text(data.get("object"))
    if isinstance(data.get("choices"), list) or name.startswith("chat.completion"):
        return "chat", _is_chat_chunk(name, objects_in(data.get("choices")))
    if kind.startswith("response.") or name == "response":
        return "responses", name != "response"
    if _MESSAGES_EVENT.fullmatch(kind):
        return "messages", True
    if kind == "message" and "model" in data:
        return "messages", False
    if isinstance(data.get("message"), dict) and data.keys() & {"done", "created_at"}:
        return "ollama", not data.get("done")
    return "", False


def _is_chat_chunk(name: str, choices: list[Json]) -> bool:
    if any("message" in each for each in choices):
        return False
    return name != "chat.completion" or any("delta" in each for each in choices)


def _events(text: str, position: int, whole_only: bool) -> Iterator[tuple[_Event, int]]:
    """Each with where it ends. One that the end of the paste cuts off is left out, unless `whole_only`."""
    while start := _START.search(text, position):
        if start[0].endswith("]"):
            position = start.end()
            yield _Event(None), position
            continue
        try:
            data, position = _DECODER.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            if whole_only or not _is_cut_off(text, error):
                raise
            return
        field = "error" if text.endswith("error: ", 0, start.start()) else "data"
        yield _Event(data, field), position


def _is_cut_off(text: str, error: json.JSONDecodeError) -> bool:
    """After the break there is no more JSON, though there may be a prompt or curl's complaint."""
    if error.msg.startswith("Unterminated"):
        return True
    rest = text[error.pos :]
    later_lines = rest.partition("\n")[2]
    return "}" not in rest and '"' not in later_lines


def _is_last(event: _Event) -> bool:
    if event.data is None:
        return True
    return event.data.get("type") in _LAST_EVENTS or event.data.get("done") is True


def _model(events: list[_Event]) -> str:
    for event in events:
        data = event.data or {}
        for holder in (data, data.get("response"), data.get("message")):
            if model := as_text(as_object(holder).get("model")):
                return model
    return ""


def _framed(event: _Event, is_sse: bool) -> bytes:
    payload = b"[DONE]" if event.data is None else write_bytes(event.data)
    return b"%s: %s\n\n" % (event.field.encode(), payload) if is_sse else payload + b"\n"
