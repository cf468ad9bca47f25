"""The one fast path: an event that equals the last delta but for its text is read without parsing its JSON."""

import re
from json.decoder import scanstring  # type: ignore[attr-defined]

from dsml_lift.wire.entries import Entry

# Responses counts its events, which means nothing to the turn.
_COUNTER = re.compile(rb'(?:(?<="sequence_number":)|(?<="sequence_number": ))\d++(?=[,}])')
_NUMBER = rb"[1-9]\d{0,18}+"
_STRING_END = re.compile(rb'(?:[^"\\]++|\\.)*+"')
_ANY_TEXT = rb'((?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+)'
# Most of valid UTF-8, and escapes that are neither ASCII nor half of a pair. These read the same alone or joined.
_WHOLE_CHARACTER = (
    rb"[\xc2-\xdf][\x80-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf][\x80-\xbf]|\\u(?!00[0-7]|[dD])[0-9a-fA-F]{4}"
)


class Shortcut:
    """An event is `head`, a middle and `tail`. Only the middle is matched, as comparing is much faster."""

    __slots__ = ("_any", "block", "head", "is_calm", "middle", "path", "skimmed", "slot", "tail")

    def __init__(self, entry: Entry, before_text: bytes, after_text: bytes) -> None:
        span = entry.spans[0]
        self.block, self.slot, self.path = entry.block, span.slot, span.path
        self.head, *before = _COUNTER.split(before_text)
        *after, self.tail = _COUNTER.split(after_text)
        start = b"".join(_NUMBER + re.escape(part) for part in before)
        # The tail's first byte stays with each middle, so that joined ones can be told apart.
        end = b"".join(re.escape(part) + _NUMBER for part in after) + re.escape(self.tail[:1])
        self.middle = slice(len(self.head), 1 - len(self.tail))
        self._any = re.compile(start + _ANY_TEXT + end)
        self.is_calm = re.compile(start + _text_without(span.slot.channel.alarms) + end).fullmatch
        # Calm middles whose events have gone out. The channel gets their text when something else comes.
        self.skimmed = bytearray()

    @classmethod
    def learn(cls, entry: Entry) -> "Shortcut | None":
        """From an event that is nothing but a delta."""
        raw, path = entry.raw, entry.spans[0].path
        assert path
        key = f'"{path[-1]}"'.encode()
        start = re.search(key + rb': ?"', raw) if raw.count(key) == 1 else None
        end = start and _STRING_END.match(raw, start.end())
        if not (start and end) or b"\\u00" in raw[: start.end()] + raw[end.end() :]:
            return None  # With an escaped key, the one that was found might be another.
        return cls(entry, raw[: start.end()], raw[end.end() - 1 :])

    def text_of(self, event: bytes) -> str:
        """The event's text, or nothing if it has to be read in full."""
        match = event.startswith(self.head) and event.endswith(self.tail) and self._any.fullmatch(event[self.middle])
        try:
            return _unescaped(match[1]) if match else ""
        except UnicodeDecodeError:
            return ""

    def catch_up(self) -> None:
        if self.skimmed:
            self.slot.channel.feed(_unescaped(b"".join(self._any.findall(self.skimmed))))
            self.slot.end = self.slot.channel.length
            self.skimmed.clear()


def _unescaped(literal: bytes) -> str:
    text = literal.decode()
    return scanstring(text + '"', 0)[0] if "\\" in text else text


def _text_without(alarms: str) -> bytes:
    ascii_run = rb'[^"\\\x00-\x1f\x80-\xff%s]*+' % re.escape(alarms.encode())
    escape = rb'\\["/bfnrt]' if "\\" in alarms else rb'\\["/bfnrt\\]'
    return b"%s(?:(?:%s|%s)%s)*+" % (ascii_run, escape, _WHOLE_CHARACTER, ascii_run)
