"""Decides how much of a call that the server parsed may go out while it streams.

A call goes as soon as it is complete and healthy. A long one that fits its schema so far is *live*: it streams, less
its latest piece and any markup, so that its end can still be mended or spoiled. All else waits for the verdict.
"""

import re
from enum import Enum, auto

from pydantic_core import from_json

from dsml_lift.common.braces import Braces
from dsml_lift.common.channel import Channel
from dsml_lift.common.jsontext import Json
from dsml_lift.request.agents import forbids_calls
from dsml_lift.request.request import Request
from dsml_lift.resolve.calls import ToolCall
from dsml_lift.resolve.tools import Tool
from dsml_lift.turn.mend import mended
from dsml_lift.turn.native import flaw_in, has_required_keys

# So many characters of arguments make a call long.
_LONG = 500
# The start of a marked tag inside JSON, where any character may be escaped.
_MARKUP = re.compile(
    r"""
    (?: < | \\u003[cC] )
    (?: [^A-Za-z0-9"<] | (?<=\\)u[0-9A-Fa-f]{0,4} ){0,16}+
    (?: (?P<marker>DSML) | (?:D|DS|DSM)?\Z )
  | \\(?:u|u0|u00|u003)?\Z  # An escape that may yet be a bracket.
    """,
    re.VERBOSE,
)


class _State(Enum):
    # It is passed on as it comes, and never changed.
    LEFT_ALONE = auto()
    SHORT = auto()
    LIVE = auto()
    # It is long, and waits for its own end.
    UNSURE = auto()
    HEALTHY = auto()
    # It waits for the verdict.
    HELD = auto()


class NativeCall(Channel):
    """Its text is the call's arguments. While `cleared` is below 0, not even the event that opens it may go."""

    def __init__(self, tool: Tool, call_id: str, extra: Json, request: Request, earlier: "NativeCall | None") -> None:
        super().__init__()
        self.tool = tool
        self.id = call_id
        self.extra = extra
        # The server gave it the index of another call.
        self.shares_index = False
        self.cleared = -1
        self._request = request
        self._earlier = earlier
        self._state = _State.HELD if request.settings.native_calls == "hold" else _State.SHORT
        # What a live call has kept back.
        self._kept = ""
        self._braces = Braces()
        self._counted = 0

    def leave_alone(self) -> None:
        self._state, self.cleared = _State.LEFT_ALONE, 0

    @property
    def is_left_alone(self) -> bool:
        return self._state is _State.LEFT_ALONE

    @property
    def is_healthy(self) -> bool:
        return self._state is _State.HEALTHY

    @property
    def has_gone_out(self) -> bool:
        """In whole or in part, so that it can't be replaced."""
        return self.is_seen or self.is_left_alone

    @property
    def is_calm(self) -> bool:
        return self.is_left_alone

    def as_call(self) -> ToolCall:
        return ToolCall(self.tool, self.read(), "native", self.id, extra=self.extra)

    def feed(self, text: str) -> None:
        self._buffer.write(text)
        state = self._state
        if state is _State.LIVE:
            self._keep_back(text)
        elif state is _State.LEFT_ALONE or (state is _State.HEALTHY and text.isspace()):
            self.cleared = self.length
            return
        elif state is _State.HEALTHY:
            self._state = _State.HELD
        if "}" in text and self._is_closed_by(text):
            self.end()
        elif state is _State.SHORT and self.length >= _LONG:
            self._look(text)

    def end(self) -> None:
        """No more of it is expected."""
        if self._state not in (_State.SHORT, _State.LIVE, _State.UNSURE):
            return
        if self._may_go() and self._is_sound():
            self._state, self.cleared = _State.HEALTHY, self.length
        elif self.length:  # With no arguments yet, they may still come between those of the next call.
            self._state = _State.HELD

    def _is_closed_by(self, text: str) -> bool:
        if self.tool.kind == "freeform" or self._state is _State.HELD:
            return False
        if not text.rstrip().endswith("}"):
            return False
        uncounted, self._counted = self.read(self._counted), self.length
        return self._braces.end_in(uncounted) > 0

    def _may_go(self) -> bool:
        """A call may depend on the one before it."""
        if self._earlier and not self._earlier.is_healthy:
            return False
        return not (self.shares_index or forbids_calls(self._request))

    def _is_sound(self) -> bool:
        call = self.as_call()
        if flaw_in(call, self._request, cut_off=False) or not has_required_keys(call, self._request):
            return False
        return mended(call, self._request) is call

    def _look(self, latest: str) -> None:
        if not (self._may_go() and self._fits_so_far()):
            self._state = _State.UNSURE
            return
        self._state = _State.LIVE
        self._kept = self.read(0, self.length - len(latest))
        self._keep_back(latest)

    def _fits_so_far(self) -> bool:
        call = self.as_call()
        if flaw_in(call, self._request, cut_off=True):
            return False
        if self.tool.kind == "freeform":
            return True
        try:
            arguments = from_json(call.payload, allow_partial="trailing-strings")
        except (ValueError, TypeError):  # The second is for a lone surrogate.
            return False
        return isinstance(arguments, dict) and self._request.offer.tool_like(self.tool).shape.fits_so_far(arguments)

    def _keep_back(self, latest: str) -> None:
        kept = self._kept + latest
        markup = _MARKUP.search(kept) if "<" in kept or "\\" in kept else None
        if markup and markup.start() < len(self._kept):
            self._kept = kept[markup.start() :]
        else:
            self._kept = latest
        self.cleared = self._buffer.tell() - len(self._kept)
        if markup and markup["marker"]:
            self._state = _State.UNSURE
