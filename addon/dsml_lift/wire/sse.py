"""Splits a stream into server-sent events. Ours only because every event must keep its raw bytes."""

import re

from dsml_lift.jsontext import Json, write_bytes

_EOL = rb"(?>\r\n|\r|\n)"
_EVENT_END = re.compile(rb"[\r\n](?>(?<=\r)\n)?+" + _EOL)
# Between events, these stand for themselves, so they are never kept waiting or dropped with a neighbour.
_FILLER = re.compile(rb"\xef\xbb\xbf|(?::[^\r\n]*+)?" + _EOL)


class Framer:
    def __init__(self) -> None:
        self.rest = bytearray()
        self._searched = 0

    def take_events(self) -> list[bytes]:
        """Take the complete events from the front of `rest`, to which the caller adds what arrives."""
        rest, start, events = self.rest, 0, []
        has_line_end = rest.find(b"\n", self._searched) >= 0 or rest.find(b"\r", self._searched) >= 0
        while has_line_end and (
            end := _FILLER.match(rest, start) or _EVENT_END.search(rest, max(start, self._searched))
        ):
            if end.end() == len(rest) and end[0] == b"\r\n\r":
                break  # Its line feed is still to come.
            events.append(bytes(rest[start : end.end()]))
            start = end.end()
        del rest[:start]
        self._searched = max(0, len(rest) - 3)
        return events


def data_of(event: bytes) -> bytes:
    return b"\n".join(line[5:].removeprefix(b" ") for line in event.splitlines() if line.startswith(b"data:"))


def with_data(event: bytes, data: Json) -> bytes:
    """The event with other data, and all its other fields."""
    kept = [line for line in event.splitlines() if line and not line.startswith(b"data:")]
    return b"\n".join([*kept, b"data: " + write_bytes(data), b"\n"])


def new_event(data: Json) -> bytes:
    name = data.get("type")
    return with_data(f"event: {name}".encode() if isinstance(name, str) else b"", data)
