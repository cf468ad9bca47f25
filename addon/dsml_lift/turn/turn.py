"""What upstream has sent of one turn so far. It collects and holds back, and decides nothing."""

import json
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from dsml_lift.common.channel import Channel
from dsml_lift.common.jsontext import Json, as_object
from dsml_lift.markup.gate import Gate
from dsml_lift.resolve.changes import Changes
from dsml_lift.resolve.tools import Tool
from dsml_lift.turn.agents import no_tools_mode
from dsml_lift.turn.families import is_other_family
from dsml_lift.turn.report import CallReport, Origin
from dsml_lift.turn.request import Request


class Ending(Enum):
    # The model stopped by itself.
    STOP = auto()
    # The token limit was reached.
    LENGTH = auto()
    # Upstream finished the turn, but it may have been cut short.
    UNSURE = auto()
    # Upstream reported an error.
    FAILED = auto()
    # Upstream withheld the content.
    FILTERED = auto()
    # The reply ended with no finish.
    DROPPED = auto()

    @property
    def is_failure(self) -> bool:
        return self in (Ending.FAILED, Ending.FILTERED, Ending.DROPPED)

    @property
    def is_finished(self) -> bool:
        """Whether the model was let write all that it wanted to, as far as upstream says."""
        return self in (Ending.STOP, Ending.UNSURE)


class Tokens(NamedTuple):
    """As upstream counted them, where it did. The reasoning is a part of the output."""

    input: int | None = None
    output: int | None = None
    reasoning: int | None = None


@dataclass
class TurnCall:
    """A call as the client gets it, whether the server parsed it or we did."""

    tool: Tool
    # The arguments as the wire carries them: JSON, or a freeform tool's text.
    payload: str
    origin: Origin
    id: str = ""
    # The server's own id, if the client gets another.
    stored_id: str = ""
    # Further fields that the server put on the call and may want back.
    extra: Json = field(default_factory=dict)
    changes: Changes = field(default_factory=Changes)
    offered: bool = True
    withheld: bool = False
    replaced_payload: str = ""
    dialect: str = "dsml"

    @property
    def arguments(self) -> Json:
        """A freeform tool's text stands under "input"."""
        if self.tool.kind == "freeform":
            return {"input": self.payload}
        return as_object(json.loads(self.payload.strip() or "{}"))

    def report(self) -> CallReport:
        return CallReport(
            name=self.tool.full_name,
            arguments=self.payload,
            id=self.id,
            origin=self.origin,
            offered=self.offered,
            recoveries=sorted(map(str, self.changes.recoveries)),
            steps=self.changes.steps,
            withheld=self.withheld,
            replaced_arguments=self.replaced_payload,
        )


class NativeCall(Channel):
    """The arguments of a call that the server itself parsed."""

    def __init__(self, tool: Tool, call_id: str, extra: Json, is_held: bool) -> None:
        super().__init__()
        self.tool = tool
        self.id = call_id
        self.extra = extra
        self._is_held = is_held
        if is_held:
            self.cleared = -1  # Not even the event that opens it may go.

    def feed(self, text: str) -> None:
        self._buffer.write(text)
        if not self._is_held:
            self.cleared = self.length

    def as_call(self) -> TurnCall:
        return TurnCall(self.tool, self.read(), "native", self.id, extra=self.extra)


class Turn:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.text = Gate(request)
        self.reasoning = Channel()
        self.natives: list[NativeCall] = []
        self.ending: Ending | None = None
        self.reply_id = ""
        self.tokens = Tokens()
        # It has more than text and calls, such as a refusal, an image or a search by the server.
        self.has_other_output = False
        self.reasoning_is_summary = False
        # The setting comes first, because the mode needs the request parsed.
        self.is_left_alone = request.settings.no_tools == "text" and no_tools_mode(request) == "text"
        if self.is_left_alone:
            self.text.open()

    @property
    def holds_natives(self) -> bool:
        """A call that has gone out can't be replaced, so it waits for the end of the turn."""
        if self.is_left_alone or self.request.settings.native_calls == "live":
            return False
        return not is_other_family(self.request)

    @property
    def has_sent_a_call(self) -> bool:
        return bool(self.natives) and not self.holds_natives

    def start_native(self, tool: Tool, call_id: str, extra: Json) -> NativeCall:
        native = NativeCall(tool, call_id, extra, self.holds_natives)
        self.natives.append(native)
        return native
