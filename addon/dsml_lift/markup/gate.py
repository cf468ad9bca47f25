"""Lets prose through as it arrives, and holds everything from the first tag that may open a block."""

import re

from dsml_lift.common.channel import Channel
from dsml_lift.markup.pieces import RequestFacts
from dsml_lift.markup.prose import ProseWatcher, Undecided

# Reading more characters for quotes at once would hold up other streams.
_LONGEST_BACKLOG = 2**16


class Gate(Channel):
    def __init__(self, request: RequestFacts) -> None:
        super().__init__()
        self._prose = ProseWatcher(request)
        self._tags = self._prose.tags
        # A tag starts with one of these. One that has lost its start is found only when the text is read.
        self.alarms = "".join({"<", "｜", *(head[0] for each in request.dialects for head in each.heads)})
        self._find_alarm = re.compile(f"[{re.escape(self.alarms)}]").search
        # It has met a tag, quoted or not.
        self.has_tag = False
        # Once open it holds nothing, and once shut it holds all the rest.
        self._is_open = self.is_shut = False
        # Quoting matters only at a tag, so it catches up from here when one comes.
        self._quoted_to = 0

    def feed(self, text: str) -> None:
        was_clear = self.cleared == self._buffer.tell()
        written = self._buffer.write(text)
        if not was_clear:
            self._scan()
        elif self._is_open or not self._find_alarm(text):
            self.cleared += written
        else:
            self._scan()
        if self.cleared - self._quoted_to > _LONGEST_BACKLOG and "\n" in text:
            self._read_whole_lines()

    def open(self) -> None:
        """Hold nothing from now on."""
        vars(self).pop("feed", None)
        self._is_open = True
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
        while alarm := self._find_alarm(text, position):
            try:
                length = self._prose_length(text, alarm.start(), offset)
            except Undecided:
                self.cleared = offset + alarm.start()
                return
            if not length:
                self.cleared = offset + alarm.start()
                self._shut()
                return
            position = alarm.start() + length
        self.cleared = self.length

    def _prose_length(self, text: str, start: int, offset: int) -> int:
        if not self._tags.head.match(text, start):
            if self._tags.partial_head.match(text, start):
                raise Undecided
            return 1
        self.has_tag = True
        # A tag at the very start has no text before it, but the request's prefix must still be read.
        if offset + start > self._quoted_to or self._quoted_to == 0:
            self._prose.feed(self.read(self._quoted_to, offset + start))
            self._quoted_to = offset + start
        return self._prose.prose_length(text, start, is_complete=False)
