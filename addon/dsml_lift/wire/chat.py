"""OpenAI Chat Completions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from dsml_lift.jsontext import Json, as_list, as_object, as_text, objects_in
from dsml_lift.resolve.calls import Call
from dsml_lift.resolve.tools import Tool
from dsml_lift.turn.native import NativeCall
from dsml_lift.turn.policy import Ending, Turn, Verdict
from dsml_lift.turn.request import Request, assistant_texts_in
from dsml_lift.wire.entries import Entry, Path, Slot, dig
from dsml_lift.wire.openai_tools import allowed_names, read_tools
from dsml_lift.wire.reply import Reply

_ENDINGS = dict.fromkeys(("stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn"), Ending.STOP) | {
    "length": Ending.LENGTH
}


class ChatRequest(Request):
    def tools(self) -> Iterable[Tool]:
        return read_tools(self.body.get("tools"))

    def allowed_names(self) -> set[str] | None:
        return allowed_names(self.body.get("tool_choice"))

    def outside_input(self) -> Iterable[Any]:
        return (each.get("content") for each in self._messages if each.get("role") in ("user", "tool", "function"))

    def assistant_texts(self) -> Iterable[tuple[Json, str]]:
        return assistant_texts_in(self._messages)

    def has_earlier_calls(self) -> bool:
        return any(message.get("tool_calls") for message in self._messages)

    @property
    def _messages(self) -> list[Json]:
        return objects_in(self.body.get("messages"))


@dataclass
class _Choice:
    index: int
    turn: Turn
    text: Slot
    reasoning: Slot
    natives: dict[int, Slot] = field(default_factory=dict)


class ChatReply(Reply):
    def __init__(self, request: Request, shortcuts: bool = True) -> None:
        super().__init__(request, shortcuts)
        self._choices: dict[int, _Choice] = {}
        self._last: Json = {}

    def read_event(self, data: Json, entry: Entry) -> bool:
        choices = as_list(data.get("choices"))
        if choices:
            self._last = data
        is_delta = len(choices) == 1 and not data.get("error")
        for choice, path in self._choices_in(data):
            sent = dig(data, path)
            is_delta &= self._read_message(choice, as_object(sent.get("delta")), (*path, "delta"), entry)
            if sent.get("finish_reason") and not data.get("error"):
                is_delta = False
                self._finish_stream(choice, data, path, entry)
        for choice in self._choices.values() if data.get("error") else ():
            if not choice.turn.verdict:
                self._return_text(choice, self.finish(choice.turn, Ending.FAILED, "", entry), entry)
        return is_delta

    def read_done(self, entry: Entry) -> None:
        for choice in self._choices.values():
            if not choice.turn.verdict:
                verdict = self.finish(choice.turn, Ending.UNSURE, self._last.get("id"), entry)
                entry.before += self._call_chunks(choice, verdict)
                if verdict.uses_tools:
                    entry.before += (self._chunk(choice.index, {}, "tool_calls"),)
                if verdict.error:
                    entry.before += (self.error_body(verdict.error),)

    def read_body(self, data: Json, entry: Entry) -> None:
        for choice, path in self._choices_in(data):
            sent = dig(data, path)
            self._read_message(choice, as_object(sent.get("message")), (*path, "message"), entry)
            reason = sent.get("finish_reason")
            ending = Ending.FAILED if data.get("error") else _ending(reason) if reason else Ending.UNSURE
            verdict = self.finish(choice.turn, ending, data.get("id"), entry)
            if verdict.calls:
                entry.extend((*path, "message", "tool_calls"), [_tool_call(call) for call in verdict.calls])
            if verdict.uses_tools:
                entry.set((*path, "finish_reason"), "tool_calls")

    def error_body(self, message: str) -> Json:
        return {"error": {"message": message, "type": "server_error", "param": None, "code": "server_error"}}

    def _choices_in(self, data: Json) -> Iterator[tuple[_Choice, Path]]:
        for position, sent in enumerate(as_list(data.get("choices"))):
            if isinstance(sent, dict):
                index = sent["index"] if isinstance(sent.get("index"), int) else position
                yield self._choices.get(index) or self._add_choice(index), ("choices", position)

    def _add_choice(self, index: int) -> _Choice:
        def delta(text: str) -> Json:
            return self._chunk(index, {"content": text})

        turn = self.turn(index)
        self._choices[index] = _Choice(index, turn, Slot(turn.text, delta), Slot(turn.reasoning, delta))
        return self._choices[index]

    def _read_message(self, choice: _Choice, message: Json, path: Path, entry: Entry) -> bool:
        """True unless it starts or names a call."""
        key = "reasoning_content" if message.get("reasoning_content") else "reasoning"
        self.carry(entry, choice.reasoning, (*path, key), message.get(key))
        self.carry(entry, choice.text, (*path, "content"), message.get("content"))
        is_delta = True
        for position, call in enumerate(as_list(message.get("tool_calls"))):
            if isinstance(call, dict):
                is_delta &= self._read_native(choice, call, (*path, "tool_calls", position), entry)
        return is_delta

    def _read_native(self, choice: _Choice, call: Json, path: Path, entry: Entry) -> bool:
        kind, key = ("custom", "input") if call.get("custom") else ("function", "arguments")
        function = as_object(call.get(kind))
        name = as_text(function.get("name"))
        index = call.get("index")
        if not (self.streamed and isinstance(index, int)):
            index = len(choice.natives) - (0 if name or not choice.natives else 1)
        slot = choice.natives.get(index)
        if is_new := slot is None:

            def delta(text: str) -> Json:
                return self._chunk(choice.index, {"tool_calls": [{"index": index, kind: {key: text}}]})

            tool = Tool(name=name, kind="freeform" if kind == "custom" else "function")
            slot = choice.natives[index] = self.start_native(choice.turn, tool, as_text(call.get("id")), delta)
        assert slot and isinstance(slot.channel, NativeCall)
        if name and name != slot.channel.tool.name:
            slot.channel.tool.name += name
        if not self.streamed and function:
            self.repeat(entry, slot, (*path, kind, key), function.get(key), isinstance(function.get(key), dict))
        else:
            self.carry(entry, slot, (*path, kind, key), function.get(key))
        return not (is_new or name)

    def _finish_stream(self, choice: _Choice, data: Json, path: Path, entry: Entry) -> None:
        reason = dig(data, path)["finish_reason"]
        if choice.turn.verdict:  # Some gateways repeat the reason on the usage chunk.
            if choice.turn.verdict.uses_tools and reason != "tool_calls":
                entry.set((*path, "finish_reason"), "tool_calls")
            return
        verdict = self.finish(choice.turn, _ending(reason), data.get("id"), entry)
        self._return_text(choice, verdict, entry)
        calls = self._call_chunks(choice, verdict)
        final = "tool_calls" if verdict.uses_tools else reason
        if verdict.error:
            entry.set((*path, "finish_reason"), None)
            entry.after += (self.error_body(verdict.error),)
        elif calls and entry.spans:
            # The chunk also carries text, which must come before the calls. The finish and usage move behind them.
            usage = {"usage": data["usage"]} if data.get("usage") else {}
            entry.set((*path, "finish_reason"), None)
            entry.changes += (lambda chunk: chunk.pop("usage", None),)
            entry.after += (*calls, self._chunk(choice.index, {}, final) | usage)
        else:
            entry.before += calls
            if final != reason:
                entry.set((*path, "finish_reason"), final)

    def _return_text(self, choice: _Choice, verdict: Verdict, entry: Entry) -> None:
        if verdict.returned_text:
            entry.before += (choice.text.delta(verdict.returned_text),)

    def _call_chunks(self, choice: _Choice, verdict: Verdict) -> tuple[Json, ...]:
        numbered = enumerate(verdict.calls, max(choice.natives, default=-1) + 1)
        return tuple(
            self._chunk(choice.index, {"tool_calls": [{"index": n, **_tool_call(call)}]}) for n, call in numbered
        )

    def _chunk(self, index: int, delta: Json, finish: str | None = None) -> Json:
        envelope = {key: value for key, value in self._last.items() if key != "usage"}
        return envelope | {"choices": [{"index": index, "delta": delta, "finish_reason": finish}]}


def _ending(reason: Any) -> Ending:
    return _ENDINGS.get(as_text(reason), Ending.FAILED)


def _tool_call(call: Call) -> Json:
    kind, key = ("custom", "input") if call.tool.kind == "freeform" else ("function", "arguments")
    return {"id": call.id, "type": kind, kind: {"name": call.tool.name, key: call.payload}}
