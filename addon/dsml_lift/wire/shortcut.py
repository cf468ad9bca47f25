"""The one fast path: an event that equals the last delta but for its text is read without parsing its JSON."""

import re
from json.decoder import scanstring  # type: ignore[attr-defined]

from dsml_lift.wire.entries import Entry, Path, Slot

_SEQUENCE = re.compile(rb'"sequence_number":\s*(\d{1,18})\b')
_STRING_END = re.compile(rb'(?:[^"\\]++|\\.)*+"')


class Shortcut:
    __slots__ = ("_head", "_number", "_numbered", "_tail", "block", "path", "slot")

    def __init__(self, entry: Entry, slot: Slot, path: Path, head: bytes, tail: bytes) -> None:
        self.block, self.slot, self.path = entry.block, slot, path
        self._head, self._tail = head, tail
        # Responses counts its events, so the bytes around the text change in a known way.
        self._numbered = b""
        self._number = 0
        if number := _SEQUENCE.search(head + b"\0" + tail):
            around = number.string[: number.start(1)], number.string[number.end(1) :]
            self._numbered = b"%d".join(part.replace(b"%", b"%%") for part in around)
            self._number = int(number[1])
            self._advance()

    @classmethod
    def learn(cls, entry: Entry) -> "Shortcut | None":
        """From an event that is nothing but a delta."""
        raw, span = entry.raw, entry.spans[0]
        assert span.path
        key = f'"{span.path[-1]}"'.encode()
        start = re.search(key + rb': ?"', raw) if raw.count(key) == 1 and b"\0" not in raw else None
        end = start and _STRING_END.match(raw, start.end())
        if not (start and end) or b"\\u00" in raw[: start.end()] + raw[end.end() :]:
            return None  # With an escaped key, the one that was found might be another.
        return cls(entry, span.slot, span.path, raw[: start.end()], raw[end.end() - 1 :])

    def text_of(self, event: bytes) -> str | None:
        head, tail = self._head, self._tail
        if not (event.startswith(head) and event.endswith(tail)):
            return None
        try:
            literal = event[len(head) : len(event) - len(tail) + 1].decode()
            text, end = scanstring(literal, 0)
        except ValueError:
            return None
        if end != len(literal) or not text:
            return None
        if self._numbered:
            self._advance()
        return text  # type: ignore[no-any-return]

    def _advance(self) -> None:
        self._number += 1
        self._head, self._tail = (self._numbered % self._number).split(b"\0")
