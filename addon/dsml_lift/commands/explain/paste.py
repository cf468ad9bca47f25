"""Tells what the user gave: a server's raw reply, the model's plain text, or a request. It refuses all else."""

import codecs
import json
import re
from dataclasses import dataclass

from dsml_lift.commands.explain.screens import is_screen_or_log
from dsml_lift.common.jsontext import Json, as_object, as_text, objects_in, read_object, read_value
from dsml_lift.wire.any_request import body_for
from dsml_lift.wire.framing import Framer

_FLOW_FILE = re.compile(rb"\d+:\d+:\w+;")
_HEADERS = re.compile(r"\A(?:HTTP/[\d.]+ \d{3}.*\n(?:[\w-]+:.*\n)*(?:\r?\n)+)+")
_FENCED = re.compile(r"\s*(?P<fence>`{3,}|~{3,})\w*\r?\n(?P<inside>.*\n)(?P=fence)\s*", re.DOTALL)
# JSON, or a field or comment of server-sent events.
_RAW_START = re.compile(r"\s*(?:\{|(?:data|event|id|retry)?:)")
_MESSAGES_TYPE = re.compile(r"message|(?:message|content_block)_(?:start|delta|stop)")
_USE_REPORT = "it is a flow or HAR file, which dsml-lift report reads"
_GIVE_THE_ORIGINAL = (
    "it looks copied from a screen or a log, or damaged, and that changes how it reads. "
    "Give the raw reply, as curl saves it, or the model's plain text, with no margins or escapes"
)


@dataclass(frozen=True)
class Paste:
    text: str
    # Only a raw reply has these.
    protocol: str = ""
    model: str = ""
    was_fenced: bool = False


def read_paste(data: bytes) -> Paste:
    """Raises ValueError, with the cause."""
    if _FLOW_FILE.match(data):
        raise ValueError(_USE_REPORT)
    whole = _decoded(data)
    inside = _unfenced(whole)
    text = _HEADERS.sub("", inside)
    if not text.strip():
        raise ValueError("it is empty")
    _refuse_other_json(as_object(read_value(text)))
    if reply := _raw_reply(text):
        return reply
    text = _with_line_feeds(text).strip("\n")
    if is_screen_or_log(text):
        raise ValueError(_GIVE_THE_ORIGINAL)
    return Paste(text, was_fenced=inside != whole)


def request_in(data: bytes) -> Json:
    """From a whole request, an array of tools or one tool. Raises ValueError."""
    try:
        given = json.loads(_unfenced(_decoded(data)))
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON: {error}") from None
    request = as_object(given)
    if not request.keys() & {"tools", "messages", "input"}:
        is_one_tool = request.keys() & {"name", "function"}
        request = {"tools": [given] if is_one_tool else given}
    tools = request.get("tools") or []
    if not isinstance(tools, list) or tools != objects_in(tools):
        raise ValueError("it is neither an array of tools nor a request")
    body_for("chat", request)  # A tool with no name is this file's fault.
    return request


def _decoded(data: bytes) -> str:
    """A character that is cut in half at the end is left out."""
    try:
        return codecs.getincrementaldecoder(json.detect_encoding(data))().decode(data)
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 text (byte {error.start}). Save it as UTF-8, uncompressed") from None


def _unfenced(text: str) -> str:
    fenced = _FENCED.fullmatch(text)
    if not fenced:
        return text
    closes_earlier = fenced["fence"] in fenced["inside"].splitlines()
    return text if closes_earlier else fenced["inside"]


def _with_line_feeds(text: str) -> str:
    """Saving on Windows changes every line end. If only some are CRLF, the model wrote those."""
    if re.search(r"(?<!\r)\n", text.rstrip("\n")):
        return text
    return text.replace("\r\n", "\n")


def _refuse_other_json(value: Json) -> None:
    if "entries" in as_object(value.get("log")):
        raise ValueError(_USE_REPORT)
    if "model" in value and value.keys() & {"messages", "input"}:
        raise ValueError("it is a request. Give the reply, and the request with --tools")
    if value.get("error") and not value.keys() & {"choices", "output"}:
        raise ValueError(f"it is a server's error, with no turn in it: {json.dumps(value['error'])}")


def _raw_reply(text: str) -> Paste | None:
    if not _RAW_START.match(text):
        return None
    framer = Framer(is_whole=lambda _: False)
    framer.rest += text.encode()
    events = framer.take_events()
    last = b"".join(framer.take_events(is_last=True))
    # What follows the last event may be half of one, where the connection dropped.
    if not _is_damaged(framer.framing.payload(last)):
        events.append(last)
    payloads = list(map(framer.framing.payload, events))
    objects = [read_object(payload) or {} for payload in payloads]
    protocol = next(filter(None, map(_protocol_of, objects)), "")
    if not protocol:
        return None
    if any(map(_is_damaged, payloads)):
        raise ValueError(_GIVE_THE_ORIGINAL)
    return Paste(b"".join(events).decode(), protocol, _model_of(objects))


def _is_damaged(payload: bytes) -> bool:
    return payload.lstrip().startswith(b"{") and read_object(payload) is None


def _protocol_of(event: Json) -> str:
    kind, name = as_text(event.get("type")), as_text(event.get("object"))
    if isinstance(event.get("choices"), list):
        return "chat"
    if kind.startswith("response.") or name == "response":
        return "responses"
    if _MESSAGES_TYPE.fullmatch(kind):
        return "messages"
    if isinstance(event.get("message"), dict) and event.keys() & {"done", "created_at"}:
        return "ollama"
    return ""


def _model_of(events: list[Json]) -> str:
    for event in events:
        for holder in (event, event.get("response"), event.get("message")):
            if model := as_text(as_object(holder).get("model")):
                return model
    return ""
