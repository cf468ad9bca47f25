"""The one fast path: an event that equals the last delta but for its text is read without parsing its JSON."""

import re
from json.decoder import scanstring  # type: ignore[attr-defined]

from dsml_lift.wire.entries import Entry, Path, Slot

_SEQUENCE = re.compile(rb'"sequence_number":\s*(\d{1,18})\b')
_STRING_END = re.compile(rb'(?:[^"\\]++|\\.)*+"')


class Shortcut:
    __slots__ = ("_head", "_number", "_numbered_head", "_numbered_tail", "_tail", "block", "path", "slot")

    def __init__(self, entry: Entry, slot: Slot, path: Path, head: bytes, tail: bytes) -> None:
        self.block, self.slot, self.path = entry.block, slot, path
        self._head, self._tail = head, tail
        # Responses counts its events, so the bytes before or after the text change in a known way.
        self._numbered_head, self._numbered_tail = _as_format(head), _as_format(tail)
        number = _SEQUENCE.search(head + tail)
        self._number = int(number[1]) if number else 0

    @classmethod
    def learn(cls, entry: Entry) -> "Shortcut | None":
        """From an event that is nothing but a delta."""
        raw, span = entry.raw, entry.spans[0]
        assert span.path
        key = f'"{span.path[-1]}"'.encode()
        start = re.search(key + rb': ?"', raw) if raw.count(key) == 1 else None
        end = start and _STRING_END.match(raw, start.end())
        if not (start and end) or b"\\u00" in raw[: start.end()] + raw[end.end() :]:
            return None  # With an escaped key, the one that was found might be another.
        return cls(entry, span.slot, span.path, raw[: start.end()], raw[end.end() - 1 :])

    def text_of(self, event: bytes) -> str | None:
        number = self._number + 1
        head = self._numbered_head % number if self._numbered_head else self._head
        tail = self._numbered_tail % number if self._numbered_tail else self._tail
        if not (event.startswith(head) and event.endswith(tail)):
            return None
        try:
            literal = event[len(head) : 1 - len(tail)].decode()
            text, end = scanstring(literal, 0)
        except ValueError:
            return None
        if end != len(literal):
            return None
        self._number = number
        return text  # type: ignore[no-any-return]


def _as_format(part: bytes) -> bytes:
    """The bytes with %d for the sequence number, or nothing if they hold none."""
    number = _SEQUENCE.search(part)
    around = (part[: number.start(1)], part[number.end(1) :]) if number else ()
    return b"%d".join(each.replace(b"%", b"%%") for each in around)
