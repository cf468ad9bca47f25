"""Splits a reply's bytes into events. A new framing is one module and one name in `_FRAMINGS`."""

import re

from dsml_lift.wire.framing.base import Framing, IsWhole
from dsml_lift.wire.framing.ndjson import JsonLines
from dsml_lift.wire.framing.sse import FILLER, ServerSentEvents

# The first that fits is taken.
_FRAMINGS = (ServerSentEvents(), JsonLines(), Framing())
_LINE = re.compile(rb"[^\r\n]*+[\r\n]")


def is_stream(content_type: str) -> bool:
    media_type = re.split("[;,]", content_type)[0].strip().lower()
    return any(media_type in framing.media_types for framing in _FRAMINGS)


class Framer:
    """The caller adds what arrives to `rest`. The first line that is not blank or a comment decides the framing."""

    def __init__(self, is_whole: IsWhole) -> None:
        self.rest = bytearray()
        self.framing: Framing = _FRAMINGS[0]
        self._is_whole = is_whole
        self.is_decided = False
        self._searched = 0

    def take_events(self, is_last: bool = False) -> list[bytes]:
        """Take the complete events from the front of `rest`. At the body's end, what remains is one too."""
        rest, start, events = self.rest, 0, []
        has_line_end = rest.find(b"\n", self._searched) >= 0 or rest.find(b"\r", self._searched) >= 0
        may_have_event = has_line_end or is_last
        while may_have_event and start < len(rest):
            end = self._event_end(start, is_last)
            if not end:
                break
            events.append(bytes(rest[start:end]))
            start = end
        del rest[:start]
        self._searched = max(0, len(rest) - 3)
        return events

    def _event_end(self, start: int, is_last: bool) -> int:
        rest = self.rest
        if not self.is_decided:
            if filler := FILLER.match(rest, start):
                return filler.end()
            line = _LINE.match(rest, start)
            if not (line or is_last):
                return 0
            first_line = bytes(line[0] if line else rest[start:])
            self.framing = next(each for each in _FRAMINGS if each.fits(first_line, self._is_whole))
            self.is_decided = True
        if end := self.framing.event_end(rest, start, self._searched):
            return end
        return len(rest) if is_last else 0
