"""Tells what the user gave: a server's raw reply, the model's plain text, or a request. It refuses all else."""

import codecs
import json
import re
from dataclasses import dataclass

from dsml_lift.commands.explain.screens import is_screen_or_log
from dsml_lift.commands.sessions.agent_formats import WHERE_SESSIONS_ARE
from dsml_lift.common.jsontext import Json, as_object, as_text, objects_in, read_object, read_value
from dsml_lift.common.settings import Settings
from dsml_lift.wire.any_request import body_for
from dsml_lift.wire.codec import model_named_in
from dsml_lift.wire.framing import Framer
from dsml_lift.wire.framing.base import Framing
from dsml_lift.wire.protocols import PROTOCOLS
from dsml_lift.wire.reply import Reply

_FLOW_FILE = re.compile(rb"\d+:\d+:\w+;")
_HEADERS = re.compile(r"\A(?:HTTP/[\d.]+ \d{3}.*\n(?:[\w-]+:.*\n)*(?:\r?\n)+)+")
_FENCED = re.compile(r"\s*(?P<fence>`{3,}|~{3,})\w*\r?\n(?P<inside>.*\n)(?P=fence)\s*", re.DOTALL)
# JSON, or a field or comment of server-sent events.
_RAW_START = re.compile(r"\s*(?:\{|(?:data|event|id|retry)?:)")
_MESSAGES_TYPE = re.compile(r"message|(?:message|content_block)_(?:start|delta|stop)")
_USE_REPORT = "it is a flow or HAR file, which dsml-lift report reads"
GIVE_INSTEAD = (
    "Give the raw reply, as curl saves it, the plain text of one turn, with no margins or escapes, "
    f"or the agent's session file. {WHERE_SESSIONS_ARE}"
)
_GIVE_THE_ORIGINAL = (
    f"it looks copied from a screen or a log, or damaged, and that changes how it reads. {GIVE_INSTEAD}"
)
_SEVERAL = "it holds several replies, or events after its reply's end. Give one reply at a time"
# A line of a stream that has some of an event's JSON, and is no field or comment.
_STRAY_LINE = re.compile(rb'^(?!data:|event:|id:|:).*"', re.MULTILINE)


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
    framing = framer.framing
    # What follows the last event may be half of one, where the connection dropped.
    whole = events if _is_damaged(last, framing) else [*events, last]
    objects = [read_object(framing.payload(event)) or {} for event in whole]
    protocol = next(filter(None, map(_protocol_of, objects)), "")
    if not protocol:
        return None
    if any(_is_damaged(event, framing) for event in whole):
        raise ValueError(_GIVE_THE_ORIGINAL)
    if any(_says_more(event, framing) for event in _after_the_end([*events, last], protocol)):
        raise ValueError(_SEVERAL)
    return Paste(b"".join(whole).decode(), protocol, next(filter(None, map(model_named_in, objects)), ""))


def _is_damaged(event: bytes, framing: Framing) -> bool:
    payload = framing.payload(event)
    if read_object(payload) is None and (payload.startswith(b"{") or b'"' in payload):
        return True
    is_in_fields = payload != event.strip()
    return is_in_fields and bool(_STRAY_LINE.search(event)) and not framing.reports_failure(event)


def _after_the_end(events: list[bytes], protocol_name: str) -> list[bytes]:
    """The events that the proxy would pass on unread."""
    protocol = PROTOCOLS[protocol_name]
    reply = Reply(protocol.codec(protocol.request(b"{}", Settings())))
    for count, event in enumerate(events, 1):
        reply.feed(event)
        if reply.is_complete or reply.codec.is_whole(read_object(event) or {}):
            return events[count:]
    return []


def _says_more(event: bytes, framing: Framing) -> bool:
    """Gateways add a ping or the cost after the end."""
    data = read_object(framing.payload(event)) or {}
    if data.get("type") == "ping" or data.get("choices") == []:
        return False
    return b"{" in event or b"<" in event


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
