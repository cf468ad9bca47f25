"""A call that the server itself parsed. Its arguments stream live unless they show a sign of damage."""

import re
from typing import NamedTuple

from dsml_lift.jsontext import INVALID, Json, as_object, read_value
from dsml_lift.markup.audit import suspect_value
from dsml_lift.markup.channel import Channel
from dsml_lift.markup.spelling import JSON_HEAD, JSON_PARTIAL_HEAD, LONGEST_HEAD
from dsml_lift.recoveries import Reason
from dsml_lift.resolve.arguments import WRAPPER_KEYS
from dsml_lift.resolve.tools import Tool
from dsml_lift.turn.request import Request, strings_in
from dsml_lift.turn.retry import retrying_agent

_FIRST_KEY = re.compile(r'\s*+\{\s*+"([^"]*+)"')
_BEFORE_FIRST_KEY = re.compile(r'\s{0,64}+(?:\{\s{0,64}+(?:\}\s{0,64}+|"[^"]{0,64}+)?)?')


class Flaw(NamedTuple):
    reason: Reason
    detail: str


# The worst first.
_FLAWS = {
    "runs-on": Flaw(Reason.RUN_ON, "a value runs on into the model's next turn"),
    "stray-marker": Flaw(Reason.STRAY_MARKER, "a value holds a tag that is neither quoted nor balanced"),
}


class NativeCall(Channel):
    alarms = "<\\"

    def __init__(self, tool: Tool, call_id: str, request: Request, may_have_twin: bool) -> None:
        super().__init__()
        self.tool = tool
        self.id = call_id
        self._request = request
        self.withheld = False
        self._before_first_key = tool.kind == "function"
        # Freeform text is never mended. It waits only where an error can keep it from running.
        self._watching = self._before_first_key or bool(tool.kind == "freeform" and retrying_agent(request))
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

    def flaw(self) -> Flaw | None:
        text = self.final()
        if "DSML" not in text:
            return None
        # Some agents complete JSON that was left open.
        readings = [text] if self.tool.kind == "freeform" else map(read_value, (text, text + "}", text + '"}'))
        found = set(map(suspect_value, strings_in(next((each for each in readings if each is not INVALID), text))))
        return next((flaw for name, flaw in _FLAWS.items() if name in found), None)

    def break_off(self) -> None:
        """End its arguments where they began to wait, as JSON that is not valid."""
        self.edits.clear()
        self.replace_from(max(self.cleared, self.read().find("{") + 1), "")
        self.withheld = True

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
        marker = JSON_HEAD.search(text)
        self.holding = marker is not None
        stop = marker or JSON_PARTIAL_HEAD.search(text, max(0, len(text) - LONGEST_HEAD))
        self._pending = text[stop.start() :] if stop else ""
        self.cleared = self.length - len(self._pending)

    def _is_undeclared(self, key: str) -> bool:
        request = self._request
        return request.trusts_unmarked and request.declares(self.tool.full_name, key) is False
