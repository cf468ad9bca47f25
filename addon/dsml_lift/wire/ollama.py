"""Ollama's own chat API. Requests are like Chat Completions; calls come whole, with an object for arguments."""

from dsml_lift.common.channel import Channel
from dsml_lift.common.jsontext import Json, as_object, as_text, objects_in
from dsml_lift.request.request import Request
from dsml_lift.resolve.calls import ToolCall
from dsml_lift.resolve.tools import Tool
from dsml_lift.turn.turn import Ending, Turn
from dsml_lift.turn.verdict import Verdict
from dsml_lift.wire.chat import ChatRequest
from dsml_lift.wire.codec import Codec
from dsml_lift.wire.endings import ending_of
from dsml_lift.wire.entries import Entry, Slot
from dsml_lift.wire.framing.ndjson import JsonLines


class OllamaRequest(ChatRequest):
    def wants_stream(self) -> bool:
        return self.body.get("stream") is not False

    def sampling(self, body: Json) -> Json:
        return as_object(body.get("options"))


class OllamaCodec(Codec):
    usual_framing = JsonLines()

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._slots: dict[str, Slot] = {}
        self._envelope: Json = {}

    def is_whole(self, data: Json) -> bool:
        return data.get("done") is True

    def read_event(self, data: Json, entry: Entry) -> bool:
        is_delta = self._read_message(data, entry)
        if not data.get("done"):
            return is_delta
        self._read_finish(data, entry)
        return False

    def read_body(self, data: Json, entry: Entry) -> None:
        if isinstance(data.get("message"), dict):
            self._read_message(data, entry)
            self._read_finish(data, entry)

    def drop_natives(self, turn: Turn, dropped: set[Channel]) -> None:
        self.strip_natives(turn, dropped, lambda line: line["message"])

    def write_end(self, verdict: Verdict, last: Entry) -> None:
        calls = _new_calls(verdict)

        def add_text(line: Json) -> None:
            line["message"]["content"] = as_text(line["message"].get("content")) + verdict.added_text

        # The line's own text and calls come first.
        is_in_line = bool(last.spans) or not self.streamed
        if verdict.added_text and is_in_line:
            last.changes += (add_text,)
        elif verdict.added_text:
            last.before += (self._delta(verdict.added_text),)
        if calls and is_in_line:
            last.extend(("message", "tool_calls"), calls)
        elif calls:
            last.before += (self._line({"tool_calls": calls}),)

    def write_usage(self, source: "OllamaCodec", last: Entry) -> None:
        last.changes += (lambda line: line.update(source.usage),)

    def replace_error(self, verdict: Verdict, source: "OllamaCodec", last: Entry) -> None:
        self._envelope = self._envelope or source._envelope
        calls = {"tool_calls": _new_calls(verdict)} if verdict.calls else {}
        last.before += (self._line({"content": verdict.added_text} | calls),)
        last.replace_by(self._delta("") | {"done": True, "done_reason": "stop"} | source.usage)

    def write_error(self, message: str, turn: Turn, last: Entry) -> None:
        if last.spans:
            last.set(("done",), False)
            last.changes += (lambda line: line.pop("done_reason", None),)
            last.after += (self.error_body(message),)
        else:
            last.replace_by(self.error_body(message))

    def error_body(self, message: str) -> Json:
        return {"error": message}

    def idle_event(self) -> Json | None:
        return self._delta("")

    def _read_message(self, data: Json, entry: Entry) -> bool:
        """True unless it has a call."""
        if not isinstance(message := data.get("message"), dict):
            return False
        turn = self.turn()
        turn.has_other_output |= bool(message.get("images"))
        self._envelope = {key: data[key] for key in ("model", "created_at") if key in data}
        if not self._slots:
            self._slots = {"thinking": Slot(turn.reasoning, self._delta), "content": Slot(turn.gate, self._delta)}
        for key, slot in self._slots.items():
            self.carry(entry, slot, ("message", key), message.get(key))
        calls = objects_in(message.get("tool_calls"))
        for call in calls:
            function = as_object(call.get("function"))
            tool, arguments = Tool(name=as_text(function.get("name"))), function.get("arguments") or "{}"
            slot = Slot(turn.start_native(tool, as_text(call.get("id")), {}), self._delta)
            self.repeat(entry, slot, None, arguments, is_decoded=not isinstance(arguments, str))
        return not calls

    def _read_finish(self, data: Json, entry: Entry) -> None:
        # A reply has no id, and its time is as unique.
        self.reply_id = data.get("created_at")
        self.usage = {key: value for key, value in data.items() if key.endswith(("_count", "_duration"))}
        ending = ending_of(data.get("done_reason")) if data.get("done", True) else Ending.DROPPED
        self.finish(self.turn(), ending, entry)
        self.complete(entry)

    def _delta(self, text: str) -> Json:
        return self._line({"content": text})

    def _line(self, message: Json) -> Json:
        return self._envelope | {"message": {"role": "assistant", "content": ""} | message, "done": False}


def _new_calls(verdict: Verdict) -> list[Json]:
    return [_tool_call(*numbered) for numbered in enumerate(verdict.new_calls, verdict.kept_natives)]


def _tool_call(index: int, call: ToolCall) -> Json:
    return {"id": call.id, "function": {"index": index, "name": call.tool.name, "arguments": call.arguments}}
