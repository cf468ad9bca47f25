"""What upstream has sent of one turn so far. It collects and holds back, and decides nothing."""

from enum import Enum, auto

from dsml_lift.common.channel import Channel
from dsml_lift.common.jsontext import Json
from dsml_lift.markup.streaming.gate import Gate
from dsml_lift.request.agents import no_tools_mode
from dsml_lift.request.request import Request
from dsml_lift.resolve.tools import Tool
from dsml_lift.turn.native_gate import NativeCall


class Ending(Enum):
    # The model stopped by itself.
    STOP = auto()
    # The token limit was reached.
    LENGTH = auto()
    # The server stopped a model that was repeating itself.
    LOOPED = auto()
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


class Turn:
    def __init__(self, request: Request) -> None:
        self.request = request
        # The text, of which it holds back what may be a call.
        self.gate = Gate(request)
        self.reasoning = Channel()
        self.natives: list[NativeCall] = []
        self.ending: Ending | None = None
        self.reply_id = ""
        self.has_other_choices = False
        # It has more than text and calls, such as a refusal, an image or a tool that the server ran.
        self.has_other_output = False
        # What such tools returned.
        self.fetched: list[Json] = []
        # Reasoning that the server wants back with the calls, in the protocol's own form.
        self.signed_reasoning: list[Json] = []
        # The finish reason says tool use.
        self.promises_call = False
        # The server's error says that it could not parse a call.
        self.parser_failed = False
        # The setting comes first, because the mode needs the request parsed.
        self.is_left_alone = request.settings.no_tools == "text" and no_tools_mode(request) == "text"
        if self.is_left_alone:
            self.gate.open()

    @property
    def may_be_replaced(self) -> bool:
        """Not once a call has gone out, nor if another request might make the server run its own tools again."""
        return not (self.has_other_output or any(native.has_gone_out for native in self.natives))

    @property
    def is_closed_vendors(self) -> bool:
        """Its name says so, and it has shown no markup that says otherwise."""
        return self.request.is_closed_vendors and not self.gate.is_shut

    def start_native(self, tool: Tool, call_id: str, extra: Json) -> NativeCall:
        self.gate.stop_watching()
        native = NativeCall(tool, call_id, extra, self.request, self.natives[-1] if self.natives else None)
        if self.is_left_alone or self.request.settings.native_calls == "live" or self.is_closed_vendors:
            native.leave_alone()
        self.natives.append(native)
        return native
