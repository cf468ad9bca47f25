"""A call that the server itself parsed. Its arguments stream live unless they show a sign of damage."""

import re

from dsml_lift.jsontext import Json, as_object, read_value
from dsml_lift.markup.channel import Channel
from dsml_lift.markup.tags import JSON_BAR, JSON_LESS_THAN, JSON_MARKER
from dsml_lift.resolve.arguments import WRAPPER_KEYS
from dsml_lift.resolve.calls import Call
from dsml_lift.resolve.tools import Tool
from dsml_lift.turn.request import Request

_FIRST_KEY = re.compile(r'\s*+\{\s*+"([^"]*+)"')
_BEFORE_FIRST_KEY = re.compile(r'\s{0,64}+(?:\{\s{0,64}+(?:\}\s{0,64}+|"[^"]{0,64}+)?)?')
# A marker as JSON may spell it. A line break before it is layout, which a mend removes.
_MARKER = re.compile(rf"(?:\\n)?{JSON_LESS_THAN} ?(?:\\?/)?{JSON_MARKER}")
_MAYBE_MARKER = re.compile(
    rf"(?=[<\\])(?:\\n)?(?:{JSON_LESS_THAN}(?:[ /]|\\/|{JSON_BAR}){{0,11}}+(?:D|DS|DSM)?)?"
    r"(?:\\(?:u[0-9a-fA-F]{0,3})?)?\Z"
)
_LONGEST_MARKER = 72


class NativeCall(Channel):
    alarms = "<\\"

    def __init__(self, tool: Tool, call_id: str, request: Request, may_have_twin: bool) -> None:
        super().__init__()
        self.tool = tool
        self.id = call_id
        self._request = request
        self._watching = tool.kind == "function"
        self._before_first_key = self._watching
        self._pending = ""
        self.holding = may_have_twin
        if self.holding or self._before_first_key:
            self.cleared = -1  # Not even empty arguments may go yet.

    def feed(self, text: str) -> None:
        self.length += self._buffer.write(text)
        if self.holding:
            return
        may_start_marker = "<" in text or ("\\" in text and ("\\u" in text or text.endswith(("\\", "\\n"))))
        if (may_start_marker or self._pending or self._before_first_key) and self._watching:
            self._scan(self._pending + text)
        else:
            self.cleared = self.length

    def release(self) -> None:
        self.holding = self._watching = False
        self.cleared = self.length

    @property
    def is_unsent(self) -> bool:
        return self.cleared < 0

    @property
    def arguments(self) -> Json:
        text = self.final()
        return {"input": text} if self.tool.kind == "freeform" and text else as_object(read_value(text))

    def is_start_of(self, call: Call) -> bool:
        """Whether its arguments are the call's, broken off."""
        return "".join(call.payload.split()).startswith("".join(self.final().split()))

    def _scan(self, text: str) -> None:
        if self._before_first_key:
            if _BEFORE_FIRST_KEY.fullmatch(text):
                self._pending = text
                return
            self._before_first_key = False
            first = _FIRST_KEY.match(text)
            if first and first[1] in WRAPPER_KEYS and self._is_undeclared(first[1]):
                self.holding = True
                return
        marker = _MARKER.search(text) if "DSML" in text else None
        self.holding = marker is not None
        stop = marker or _MAYBE_MARKER.search(text, max(0, len(text) - _LONGEST_MARKER))
        self._pending = text[stop.start() :] if stop else ""
        self.cleared = self.length - len(self._pending)

    def _is_undeclared(self, key: str) -> bool:
        request = self._request
        return request.trusts_unmarked and request.declares(self.tool.full_name, key) is False
