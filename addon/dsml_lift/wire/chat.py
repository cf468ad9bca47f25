"""OpenAI Chat Completions."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from dsml_lift.jsontext import Json, as_list, as_object, as_text, objects_in
from dsml_lift.resolve.calls import Call
from dsml_lift.resolve.tools import Tool
from dsml_lift.turn.native import NativeCall
from dsml_lift.turn.policy import Ending, Turn, Verdict
from dsml_lift.turn.request import Request, assistant_texts_in
from dsml_lift.wire.endings import ending_of
from dsml_lift.wire.entries import Entry, Path, Slot, dig
from dsml_lift.wire.openai_tools import allowed_names, read_tools
from dsml_lift.wire.reader import Reader


class ChatRequest(Request):
    @property
    def is_legacy(self) -> bool:
        """It offers `functions`, and expects at most one `function_call`."""
        return bool(self.body.get("functions") and not self.body.get("tools"))

    def tools(self) -> Iterable[Tool]:
        return read_tools(self.body.get("functions" if self.is_legacy else "tools"))

    def allowed_names(self) -> set[str] | None:
        allowed = allowed_names(self.body.get("tool_choice"))
        return allowed_names(self.body.get("function_call")) if allowed is None else allowed

    def allows_parallel(self) -> bool:
        return not self.is_legacy and self.body.get("parallel_tool_calls") is not False

    def outside_input(self) -> Iterable[Any]:
        return (each.get("content") for each in self._messages if each.get("role") in ("user", "tool", "function"))

    def assistant_texts(self) -> Iterable[tuple[Json, str]]:
        return assistant_texts_in(self._messages)

    def has_earlier_calls(self) -> bool:
        return any(message.get("tool_calls") or message.get("function_call") for message in self._messages)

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
    # The chunks with a finish reason. Some gateways repeat it on the usage chunk.
    finishes: list[tuple[Entry, Json, Path]] = field(default_factory=list)


class ChatReader(Reader):
    request: ChatRequest

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._choices: dict[int, _Choice] = {}
        self._last: Json = {}

    def is_whole(self, data: Json) -> bool:
        return any("message" in choice and "delta" not in choice for choice in objects_in(data.get("choices")))

    def read_event(self, data: Json, entry: Entry) -> bool:
        choices = self._choices_in(data)
        if choices:
            self._last = data
        is_delta = len(choices) == 1
        for choice, path in choices:
            sent = dig(data, path)
            is_delta &= self._read_message(choice, as_object(sent.get("delta")), (*path, "delta"), entry)
            if sent.get("finish_reason") or sent.get("error"):
                is_delta = False
                self._read_finish(choice, data, path, entry)
        return is_delta

    def read_done(self, entry: Entry) -> None:
        self.confirm()
        for choice in self._choices.values():
            verdict = self.finish(choice.turn, Ending.UNSURE, self._last.get("id"), entry)
            entry.before += self._call_chunks(choice, verdict)
            if verdict.uses_tools:
                entry.before += (self._chunk(choice.index, {}, self._tool_reason),)
            if verdict.error:
                entry.before += (self.error_body(verdict.error),)

    def read_body(self, data: Json, entry: Entry) -> None:
        for choice, path in self._choices_in(data):
            sent = dig(data, path)
            self._read_message(choice, as_object(sent.get("message")), (*path, "message"), entry)
            verdict = self.finish(choice.turn, _ending(sent), data.get("id"), entry)
            if verdict.calls and self.request.is_legacy:
                entry.set((*path, "message", "function_call"), _tool_call(verdict.calls[0])["function"])
            elif verdict.calls:
                entry.extend((*path, "message", "tool_calls"), [_tool_call(call) for call in verdict.calls])
            if verdict.uses_tools:
                entry.set((*path, "finish_reason"), self._tool_reason)

    def error_body(self, message: str) -> Json:
        return {"error": {"message": message, "type": "server_error", "param": None, "code": "server_error"}}

    def late_text(self, turn: Turn, text: str) -> tuple[Json, ...]:
        return tuple(choice.text.delta(text) for choice in self._choices.values() if choice.turn is turn)

    @property
    def _tool_reason(self) -> str:
        return "function_call" if self.request.is_legacy else "tool_calls"

    def _choices_in(self, data: Json) -> list[tuple[_Choice, Path]]:
        found: list[tuple[_Choice, Path]] = []
        for position, sent in enumerate(as_list(data.get("choices"))):
            if isinstance(sent, dict):
                index = sent["index"] if isinstance(sent.get("index"), int) else position
                found.append((self._choices.get(index) or self._add_choice(index), ("choices", position)))
        return found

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
        self._read_content(choice, choice.text, message.get("content"), (*path, "content"), entry)
        is_delta = True
        for position, call in enumerate(as_list(message.get("tool_calls"))):
            if isinstance(call, dict):
                kind = "custom" if call.get("custom") else "function"
                is_delta &= self._read_native(choice, call, kind, (*path, "tool_calls", position), entry)
        if message.get("function_call") and not message.get("tool_calls"):
            call = {"index": 0, "function_call": message["function_call"]}
            is_delta &= self._read_native(choice, call, "function_call", path, entry)
        return is_delta

    def _read_content(self, choice: _Choice, slot: Slot, content: Any, path: Path, entry: Entry) -> None:
        """A string, or a list of parts. Mistral's form has the reasoning among them."""
        self.carry(entry, slot, path, content)
        for position, part in enumerate(map(as_object, as_list(content))):
            if part.get("type", "text") in ("text", "output_text"):
                self.carry(entry, slot, (*path, position, "text"), part.get("text"))
            elif part.get("type") == "thinking" and slot is choice.text:
                self._read_content(choice, choice.reasoning, part.get("thinking"), (*path, position, "thinking"), entry)

    def _read_native(self, choice: _Choice, call: Json, kind: str, path: Path, entry: Entry) -> bool:
        function, key = as_object(call.get(kind)), "input" if kind == "custom" else "arguments"
        name = as_text(function.get("name"))
        index = call.get("index")
        if not (self.streamed and isinstance(index, int)):
            index = len(choice.natives) - (0 if name or not choice.natives else 1)
        slot = choice.natives.get(index)
        if is_new := slot is None:

            def delta(text: str) -> Json:
                part = {kind: {key: text}}
                listed = {"tool_calls": [{"index": index, **part}]}
                return self._chunk(choice.index, part if kind == "function_call" else listed)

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

    def _read_finish(self, choice: _Choice, data: Json, path: Path, entry: Entry) -> None:
        def announce(verdict: Verdict) -> None:
            self._announce(choice, verdict, *choice.finishes[0])
            for repeated in choice.finishes[1:]:
                self._correct_reason(verdict, *repeated)

        if choice.turn.verdict:
            self._correct_reason(choice.turn.verdict, entry, data, path)
        else:
            choice.finishes.append((entry, data, path))
            self.finish_unless_retracted(choice.turn, _ending(dig(data, path)), data.get("id"), entry, announce)

    def _announce(self, choice: _Choice, verdict: Verdict, entry: Entry, data: Json, path: Path) -> None:
        self._last = data
        calls = self._call_chunks(choice, verdict)
        if verdict.error:
            entry.set((*path, "finish_reason"), None)
            entry.after += (self.error_body(verdict.error),)
        elif calls and entry.spans:
            # The chunk also carries text, which must come before the calls. The finish and usage move behind them.
            usage = {"usage": data["usage"]} if data.get("usage") else {}
            entry.set((*path, "finish_reason"), None)
            entry.changes += (lambda chunk: chunk.pop("usage", None),)
            reason = self._tool_reason if verdict.uses_tools else dig(data, path)["finish_reason"]
            entry.after += (*calls, self._chunk(choice.index, {}, reason) | usage)
        else:
            entry.before += calls
            self._correct_reason(verdict, entry, data, path)

    def _correct_reason(self, verdict: Verdict, entry: Entry, data: Json, path: Path) -> None:
        if verdict.uses_tools and dig(data, path).get("finish_reason") != self._tool_reason:
            entry.set((*path, "finish_reason"), self._tool_reason)

    def _call_chunks(self, choice: _Choice, verdict: Verdict) -> tuple[Json, ...]:
        def delta(index: int, call: Json) -> Json:
            is_legacy = self.request.is_legacy
            return {"function_call": call["function"]} if is_legacy else {"tool_calls": [{"index": index, **call}]}

        numbered = enumerate(map(_tool_call, verdict.calls), max(choice.natives, default=-1) + 1)
        return tuple(self._chunk(choice.index, delta(*each)) for each in numbered)

    def _chunk(self, index: int, delta: Json, finish: str | None = None) -> Json:
        envelope = {key: value for key, value in self._last.items() if key != "usage"}
        return envelope | {"choices": [{"index": index, "delta": delta, "finish_reason": finish}]}


def _ending(choice: Json) -> Ending:
    return Ending.FAILED if choice.get("error") else ending_of(choice.get("finish_reason"))


def _tool_call(call: Call) -> Json:
    kind, key = ("custom", "input") if call.tool.kind == "freeform" else ("function", "arguments")
    return {"id": call.id, "type": kind, kind: {"name": call.tool.name, key: call.payload}}
