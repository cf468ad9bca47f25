"""Reads an event that has the shape of the deltas before it, without parsing its JSON.

It knows no protocol. A value may vary once the full path has seen it vary and has read the same delta all the same.
"""

import re
from functools import lru_cache
from json.decoder import scanstring  # type: ignore[attr-defined]

from dsml_lift.wire.entries import Entry

# Compiling a matcher costs as much as reading some dozens of events, so a shape must first repeat.
_WORTH_LEARNING = 4
# A key with its colon, a string, a number, or an event's id line. What stands between them never varies.
_TOKEN = re.compile(rb'("(?:[^"\\\x00-\x1f]++|\\.)*+"(?: *+:)?|-?\d[\d.eE+-]*+|(?<![^\r\n])id:[^\r\n]*+)')
_ANY_TEXT = rb'(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+'
# Most of valid UTF-8, and escapes that are not half of a pair. These read the same alone or joined.
_WHOLE_CHARACTER = (
    rb'\\["\\/bfnrt]|[\xc2-\xdf][\x80-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf][\x80-\xbf]|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4}'
    rb"|\xe0[\xa0-\xbf][\x80-\xbf]|\xed[\x80-\x9f][\x80-\xbf]|\xf0[\x90-\xbf][\x80-\xbf][\x80-\xbf]"
)
# What may stand in place of a token that varies: a pattern for the usual case, which is faster, and one for any.
_STRING = rb'"[ !#-\[\]-~]*+"', rb'"(?:[ !#-\[\]-\x7f]++|%s)*+"' % _WHOLE_CHARACTER
_NUMBER = rb"[1-9]\d{0,18}+", rb"-?+(?:[1-9]\d{0,18}+|0)(?:\.\d++)?+(?:[eE][-+]?\d++)?+"
_ID_LINE = rb"id:[^\r\n]*+", rb"id:[^\r\n]*+"
_SHORT_ESCAPES = dict(zip('"\\/\b\f\n\r\t', '"\\/bfnrt', strict=True))


class Shape:
    """What a run of deltas have in common: the same place for their text, the same keys, and most of their values."""

    def __init__(self, entry: Entry, parts: list[bytes]) -> None:
        span = entry.spans[0]
        self._place = entry.block, span.slot, span.path
        self._entry = entry
        self._parts = parts
        # The pattern of each part that has varied.
        self._varying: dict[int, bytes] = {}
        self._repeats = 1
        self._matcher: DeltaMatcher | None = None

    @classmethod
    def of(cls, entry: Entry, last: "Shape | None") -> "Shape":
        """For an event that is nothing but a delta: the last one's shape if it fits, else a new one."""
        parts = _TOKEN.split(entry.raw)
        return last if last and last._takes(entry, parts) else cls(entry, parts)

    def matcher(self) -> "DeltaMatcher | None":
        if self._matcher or self._repeats < _WORTH_LEARNING:
            return self._matcher
        if text_at := self._text_at():
            self._matcher = DeltaMatcher(self._entry, self._parts, self._varying, text_at)
        return self._matcher

    def _takes(self, entry: Entry, parts: list[bytes]) -> bool:
        span, known = entry.spans[0], self._parts
        if (entry.block, span.slot, span.path) != self._place:
            return False
        if len(parts) != len(known) or parts[::2] != known[::2]:
            return False
        varying = dict(self._varying)
        for n in range(1, len(parts), 2):
            if parts[n] == known[n]:
                continue
            patterns = _patterns_at(known, n)
            if not patterns or patterns != _patterns_at(parts, n):
                return False
            usual, general = patterns
            varying[n] = varying.get(n, usual) if re.fullmatch(usual, parts[n]) else general
        if varying != self._varying:
            self._varying, self._matcher = varying, None
        self._repeats += 1
        return True

    def _text_at(self) -> int:
        """Which part is the text, or 0 if that is not certain."""
        parts, path = self._parts, self._entry.spans[0].path
        assert path
        keys = {n: parts[n].rstrip(b" :") for n in range(1, len(parts) - 2, 2) if parts[n].endswith(b":")}
        # With an escaped key, the one that was found might be another.
        if any(b"\\" in key for key in keys.values()):
            return 0
        wanted = f'"{path[-1]}"'.encode()
        named = [n + 2 for n, key in keys.items() if key == wanted and not parts[n + 1].strip()]
        strings = [n for n in named if parts[n].startswith(b'"')]
        return strings[0] if len(strings) == 1 else 0


class DeltaMatcher:
    """An event is `head`, a middle and `tail`. Only the middle is matched, as comparing is much faster."""

    def __init__(self, entry: Entry, parts: list[bytes], varying: dict[int, bytes], text_at: int) -> None:
        span = entry.spans[0]
        self.example, self.slot = entry, span.slot
        first, last = min({text_at, *varying}), max({text_at, *varying})
        self.head, self.tail = b"".join(parts[:first]), b"".join(parts[last + 1 :])
        self.middle = slice(len(self.head), -len(self.tail))
        before, after = (
            b"".join(varying.get(n) or re.escape(parts[n]) for n in stretch)
            for stretch in (range(first, text_at), range(text_at + 1, last + 1))
        )
        calm_text = _text_without(span.slot.channel.alarms)
        self._match_any = re.compile(b'%s"(%s)"%s' % (before, _ANY_TEXT, after)).fullmatch
        self.match_calm = re.compile(b'%s"(%s)"%s' % (before, calm_text, after)).fullmatch

    def text_in(self, middle: bytes) -> str:
        """The event's text, or nothing if it has to be read in full."""
        try:
            return unescaped(match[1]) if (match := self._match_any(middle)) else ""
        except UnicodeDecodeError:
            return ""


def _patterns_at(parts: list[bytes], position: int) -> tuple[bytes, ...]:
    """None for a key, or for a value that says which kind of event it is."""
    token = parts[position]
    if token.startswith(b"id:"):
        return _ID_LINE
    if token.endswith(b":") or parts[position - 2].startswith((b'"type"', b'"object"')):
        return ()
    return _STRING if token.startswith(b'"') else _NUMBER


def unescaped(literal: bytes | bytearray) -> str:
    text = literal.decode()
    return scanstring(text + '"', 0)[0] if "\\" in text else text


@lru_cache(64)
def _text_without(alarms: str) -> bytes:
    """The inside of a JSON string that has none of these characters, in any spelling."""
    ascii_run = rb'[^"\\\x00-\x1f\x80-\xff%s]*+' % re.escape(alarms.encode("ascii", "ignore"))
    spellings = [re.escape(each.encode("utf-8", "surrogatepass")) for each in alarms if not each.isascii()]
    spellings += [rb"\\u(?i:%04x)" % ord(each) for each in alarms]
    spellings += [re.escape(f"\\{_SHORT_ESCAPES[each]}".encode()) for each in alarms if each in _SHORT_ESCAPES]
    no_alarm = b"(?!%s)" % b"|".join(spellings) if spellings else b""
    return rb"%s(?:(?=[\\\x80-\xff])%s(?:%s)%s)*+" % (ascii_run, no_alarm, _WHOLE_CHARACTER, ascii_run)
