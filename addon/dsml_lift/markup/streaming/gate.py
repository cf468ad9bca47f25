"""Lets prose through as it arrives, and holds what may be a call.

That is everything from the first tag that may open a block, and a line for as long as it may be a name and an object.
"""

import re

from dsml_lift.common.channel import Channel
from dsml_lift.markup.dialects import JSON, turned_on
from dsml_lift.markup.streaming.leads import LEAD_STARTS
from dsml_lift.markup.streaming.object_watch import ObjectWatch
from dsml_lift.markup.streaming.prose import ProseWatcher, Undecided
from dsml_lift.request.request import Request

# Reading more characters for quotes at once would hold up other streams.
_LONGEST_BACKLOG = 2**16
_STEP = 256


class Gate(Channel):
    def __init__(self, request: Request) -> None:
        super().__init__()
        self._request = request
        dialects = turned_on(request)
        self._prose = ProseWatcher(request, dialects)
        self._tags = self._prose.tags
        self._names = request.possible_names if JSON in dialects else frozenset()
        # A tag starts with one of these. One that has lost its start is found only when the text is read.
        tag_starts = "".join({"<", "｜", *(head[0] for each in dialects for head in each.heads)})
        self.alarms = tag_starts + "\n" if self._names else tag_starts
        self._find_alarm = re.compile(f"[{re.escape(self.alarms)}]").search
        self._lead_starts = {name[0] for name in self._names} | LEAD_STARTS
        # It has met a tag, quoted or not.
        self.has_tag = False
        # Once open it holds nothing, and once shut it holds all the rest.
        self._is_open = self.is_shut = False
        # Quoting matters only at a tag or an object, so it catches up from here when one comes.
        self._quoted_to = 0
        # The next character starts a line.
        self._is_at_line_start = bool(self._names)
        # It follows the text from `cleared` on. No line before `_watched_to` needs another.
        self._watch: ObjectWatch | None = None
        self._watched_to = 0

    @property
    def is_calm(self) -> bool:
        return self.cleared == self._buffer.tell() and not self._is_at_line_start

    def feed(self, text: str) -> None:
        was_calm = self.is_calm
        written = self._buffer.write(text)
        if self._is_open or (was_calm and not self._find_alarm(text)):
            self.cleared += written
        elif not (self._watch and self._is_still_watched(self._watch, text)):
            self._scan()
        if self.cleared - self._quoted_to > _LONGEST_BACKLOG and "\n" in text:
            self._read_whole_lines()

    def stop_watching(self) -> None:
        """A call of the server's own follows, so the turn does not end in what is held."""
        self._names, self._is_at_line_start = frozenset(), False
        if self._watch:
            self._watch = None
            self._scan()

    def open(self) -> None:
        """Hold nothing from now on."""
        vars(self).pop("feed", None)
        self._is_open, self._is_at_line_start = True, False
        self.cleared = self.length

    def _shut(self) -> None:
        self.is_shut = True
        # A long value comes in many small pieces, so `feed` becomes the buffer's own method until `open`.
        vars(self)["feed"] = self._buffer.write

    def _read_whole_lines(self) -> None:
        backlog = self.read(self._quoted_to, self.cleared)
        lines = backlog[: backlog.rfind("\n") + 1]
        self._prose.feed(lines)
        self._quoted_to += len(lines)

    def _scan(self) -> None:
        # The character before shows whether a tag starts a line.
        offset = max(0, self.cleared - 1)
        text, position = self.read(offset), self.cleared - offset
        while position < len(text):
            if self._is_at_line_start:
                self.cleared = offset + position
                if self._starts_watching(text, position):
                    return
            alarm = self._find_alarm(text, position)
            if not alarm:
                break
            position = alarm.start()
            if alarm[0] == "\n":
                self._is_at_line_start, position = bool(self._names), position + 1
                continue
            self.cleared = offset + position
            try:
                length = self._prose_length(text, position)
            except Undecided:
                return
            if not length:
                self._shut()
                return
            position += length
        self.cleared = self.length

    def _starts_watching(self, text: str, start: int) -> bool:
        self._is_at_line_start = False
        if text[start] not in self._lead_starts or self.cleared < self._watched_to:
            return False
        self._watch = watch = ObjectWatch(self._names)
        # In steps, since most lines are ruled out at once and the text may be long.
        steps = range(start, len(text), _STEP)
        return all(self._is_still_watched(watch, text[step : step + _STEP]) for step in steps)

    def _is_still_watched(self, watch: ObjectWatch, text: str) -> bool:
        had_object = watch.has_object
        if watch.takes(text) and (had_object or not watch.has_object or self._may_hold_object()):
            return True
        self._watch, self._watched_to = None, self.cleared + watch.length_of_calls
        return False

    def _may_hold_object(self) -> bool:
        self._read_quotes()
        if self._prose.quoting.is_quoting:
            return False
        return not (self._request.is_closed_vendors or self._request.wants_json)

    def _prose_length(self, text: str, start: int) -> int:
        if not self._tags.head.match(text, start):
            if self._tags.partial_head.match(text, start):
                raise Undecided
            return 1
        self.has_tag = True
        self._read_quotes()
        return self._prose.prose_length(text, start, is_complete=False)

    def _read_quotes(self) -> None:
        # At the very start there is no text, but the request's prefix must still be read.
        if self.cleared > self._quoted_to or self._quoted_to == 0:
            self._prose.feed(self.read(self._quoted_to, self.cleared))
            self._quoted_to = self.cleared
