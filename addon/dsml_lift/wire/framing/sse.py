"""Server-sent events. Ours only because every event must keep its raw bytes."""

import re

from dsml_lift.common.jsontext import Json, write_bytes
from dsml_lift.wire.framing.base import Framing, IsWhole

_EOL = rb"(?>\r\n|\r|\n)"
_EVENT_END = re.compile(rb"[\r\n](?>(?<=\r)\n)?+" + _EOL)
# Between events, these stand for themselves, so they are never kept waiting or dropped with a neighbour.
FILLER = re.compile(rb"\xef\xbb\xbf|(?::[^\r\n]*+|[ \t]*+)" + _EOL)
# llama.cpp's `error:` line, an event named error, an error body outside any event, and one in plain words.
_FAILURE = re.compile(rb'error:|event: ?error\s*\Z|\{\s*"error"|data: ?\[?error', re.IGNORECASE)


class ServerSentEvents(Framing):
    media_types = ("text/event-stream",)
    filler = b": keep-alive\n\n"

    def fits(self, first_line: bytes, is_whole: IsWhole) -> bool:
        return not first_line.lstrip().startswith(b"{")

    def event_end(self, data: bytearray, start: int, searched: int) -> int:
        end = FILLER.match(data, start) or _EVENT_END.search(data, max(start, searched))
        if not end:
            return 0
        awaits_line_feed = end.end() == len(data) and end[0] == b"\r\n\r"
        return 0 if awaits_line_feed else end.end()

    def encode(self, data: Json) -> bytes:
        name = data.get("type")
        return self.with_payload(f"event: {name}".encode() if isinstance(name, str) else b"", data)

    def with_payload(self, event: bytes, data: Json) -> bytes:
        kept = [line for line in event.splitlines() if line and not line.startswith(b"data:")]
        return b"\n".join([*kept, b"data: " + write_bytes(data), b"\n"])

    def payload(self, event: bytes) -> bytes:
        return b"\n".join([line[5:] for line in event.splitlines() if line.startswith(b"data:")]).strip()

    def reports_failure(self, event: bytes) -> bool:
        return any(map(_FAILURE.match, event.splitlines()))
