"""Ollama's own chat API. Requests are like Chat Completions; calls come whole, with an object for arguments."""

from dsml_lift.jsontext import Json, as_list, as_object, as_text, write_value
from dsml_lift.resolve.calls import Call
from dsml_lift.resolve.tools import Tool
from dsml_lift.turn.policy import Ending, Turn, Verdict
from dsml_lift.turn.request import Request
from dsml_lift.wire.endings import ending_of
from dsml_lift.wire.entries import Entry, Slot
from dsml_lift.wire.reader import Reader

_CALLS = ("message", "tool_calls")


class OllamaReader(Reader):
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
        verdict = self._finish(data, entry)
        if verdict.error:
            self._end_in_error(verdict.error, entry)
        elif verdict.calls and entry.spans:
            entry.extend(_CALLS, self._tool_calls(verdict))  # The line's own text and calls come first.
        elif verdict.calls:
            entry.before += (self._line({"tool_calls": self._tool_calls(verdict)}),)
        return False

    def read_body(self, data: Json, entry: Entry) -> None:
        if isinstance(data.get("message"), dict):
            self._read_message(data, entry)
            if (verdict := self._finish(data, entry)).calls:
                entry.extend(_CALLS, self._tool_calls(verdict))

    def error_body(self, message: str) -> Json:
        return {"error": message}

    def late_text(self, turn: Turn, text: str) -> tuple[Json, ...]:
        return (self._delta(text),)

    def _read_message(self, data: Json, entry: Entry) -> bool:
        """True unless it has a call."""
        if not isinstance(message := data.get("message"), dict):
            return False
        turn = self.turn()
        self._envelope = {key: data[key] for key in ("model", "created_at") if key in data}
        if not self._slots:
            self._slots = {"thinking": Slot(turn.reasoning, self._delta), "content": Slot(turn.text, self._delta)}
        for key, slot in self._slots.items():
            self.carry(entry, slot, ("message", key), message.get(key))
        calls = as_list(message.get("tool_calls"))
        for position, call in enumerate(map(as_object, calls)):
            if function := as_object(call.get("function")):
                tool, arguments = Tool(name=as_text(function.get("name"))), function.get("arguments") or {}
                # A call has no deltas, so while it is held the sign of life is an empty text.
                slot = self.start_native(turn, tool, as_text(call.get("id")), self._delta)
                is_decoded = not isinstance(arguments, str)
                self.carry(Entry(b""), slot, None, write_value(arguments) if is_decoded else arguments)
                self.repeat(entry, slot, (*_CALLS, position, "function", "arguments"), None, is_decoded)
        return not calls

    def _finish(self, data: Json, entry: Entry) -> Verdict:
        ending = ending_of(data.get("done_reason")) if data.get("done", True) else Ending.DROPPED
        # A reply has no id, and its time is as unique.
        return self.finish(self.turn(), ending, data.get("created_at"), entry)

    def _end_in_error(self, message: str, entry: Entry) -> None:
        if entry.spans:
            entry.set(("done",), False)
            entry.changes += (lambda line: line.pop("done_reason", None),)
            entry.after += (self.error_body(message),)
        else:
            entry.replace_by(self.error_body(message))

    def _tool_calls(self, verdict: Verdict) -> list[Json]:
        return [_tool_call(*numbered) for numbered in enumerate(verdict.calls, len(self.turn().natives.calls))]

    def _delta(self, text: str) -> Json:
        return self._line({"content": text})

    def _line(self, message: Json) -> Json:
        return self._envelope | {"message": {"role": "assistant", "content": ""} | message, "done": False}


def _tool_call(index: int, call: Call) -> Json:
    return {"id": call.id, "function": {"index": index, "name": call.tool.name, "arguments": call.arguments}}
