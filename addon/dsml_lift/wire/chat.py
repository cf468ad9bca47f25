"""OpenAI Chat Completions."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from dsml_lift.common.channel import Channel
from dsml_lift.common.jsontext import Json, as_list, as_object, as_text, objects_in
from dsml_lift.request.request import Request, earlier_call
from dsml_lift.resolve.calls import ToolCall
from dsml_lift.resolve.tools import Tool
from dsml_lift.turn.native_gate import NativeCall
from dsml_lift.turn.turn import Ending, Turn
from dsml_lift.turn.verdict import Verdict
from dsml_lift.wire.codec import Codec
from dsml_lift.wire.endings import ending_of, says_tool_use
from dsml_lift.wire.entries import Entry, Path, Slot, dig
from dsml_lift.wire.openai_tools import allowed_names, read_tools

# Fields of a message that hold output which is neither text nor a call.
_OTHER_OUTPUT = ("refusal", "audio", "images", "annotations", "executed_tools")
# OpenRouter's and LiteLLM's fields for reasoning that may be signed.
_REASONING_PARTS = ("reasoning_details", "thinking_blocks")
_CALL_FIELDS = ("index", "id", "type", "function", "custom", "function_call")


class ChatRequest(Request):
    def tools(self) -> Iterable[Tool]:
        return read_tools(self.body.get("functions" if self.is_legacy else "tools"))

    def allowed_names(self) -> set[str] | None:
        allowed = allowed_names(self.body.get("tool_choice"))
        return allowed_names(self.body.get("function_call")) if allowed is None else allowed

    def allows_parallel(self) -> bool:
        return not self.is_legacy and super().allows_parallel()

    def outside_input(self) -> Iterable[Any]:
        return (each.get("content") for each in self.history if each.get("role") in ("user", "tool", "function"))

    def calls_in(self, message: Json) -> list[ToolCall]:
        calls = []
        for call in [*objects_in(message.get("tool_calls")), {"function": message.get("function_call")}]:
            if function := as_object(call.get("function")):
                calls.append(earlier_call(function.get("name"), function.get("arguments")))
            elif custom := as_object(call.get("custom")):
                calls.append(earlier_call(custom.get("name"), custom.get("input"), "freeform"))
        return calls


@dataclass
class _Choice:
    index: int
    turn: Turn
    text: Slot
    reasoning: Slot
    # The call that each index last stood for, and the index of each call.
    natives: dict[int, Slot] = field(default_factory=dict)
    indexes: list[int] = field(default_factory=list)
    by_id: dict[str, Slot] = field(default_factory=dict)
    reasoning_parts: list[Json] = field(default_factory=list)
    # The chunks with a finish reason. Some gateways repeat it on the usage chunk.
    finishes: list[tuple[Entry, Json, Path]] = field(default_factory=list)


class ChatCodec(Codec):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._choices: dict[int, _Choice] = {}
        self._last: Json = {}
        self._usage_entries: list[Entry] = []
        self._later_usage: Json = {}

    def is_whole(self, data: Json) -> bool:
        return any("message" in choice and "delta" not in choice for choice in objects_in(data.get("choices")))

    def read_event(self, data: Json, entry: Entry) -> bool:
        choices = self._choices_in(data)
        if choices and not data.get("error"):
            self._last = data
        self._read_envelope(data, entry)
        is_delta = len(choices) == 1
        for choice, path in choices:
            sent = dig(data, path)
            is_delta &= self._read_message(choice, as_object(sent.get("delta")), (*path, "delta"), entry)
            if sent.get("finish_reason") or sent.get("error"):
                is_delta = False
                self._read_finish(choice, data, path, entry)
        return is_delta

    def read_done(self, entry: Entry) -> None:
        for choice in self._choices.values():
            if not choice.finishes:
                self.finish(choice.turn, Ending.UNSURE, entry)
        self.complete(entry)

    def read_body(self, data: Json, entry: Entry) -> None:
        self._read_envelope(data, entry)
        for choice, path in self._choices_in(data):
            self._read_message(choice, as_object(dig(data, path).get("message")), (*path, "message"), entry)
            self._read_finish(choice, data, path, entry)

    def drop_natives(self, turn: Turn, dropped: set[Channel]) -> None:
        index = self._choice_of(turn).index

        def message_in(data: Json) -> Json:
            choices = enumerate(objects_in(data["choices"]))
            sent = next(each for position, each in choices if each.get("index", position) == index)
            return as_object(sent.get("delta" if self.streamed else "message"))

        self.strip_natives(turn, dropped, message_in)

    def write_end(self, verdict: Verdict, last: Entry) -> None:
        choice = self._choice_of(verdict.turn)
        reason = self._finish_reason(verdict)
        for entry, data, path in choice.finishes if reason else ():
            if dig(data, path).get("finish_reason") != reason:
                entry.set((*path, "finish_reason"), reason)
        if self.streamed:
            self._add_chunks(choice, verdict, last)
        else:
            self._add_to_message(verdict, (*choice.finishes[0][2], "message"), last)

    def write_usage(self, source: "ChatCodec", last: Entry) -> None:
        if not source.usage:
            return
        self._later_usage = source.usage
        for entry in self._usage_entries:
            entry.set(("usage",), source.usage)

    def replace_error(self, verdict: Verdict, source: "ChatCodec", last: Entry) -> None:
        self._last = self._last or source._last
        choice = self._choices.get(0) or self._add_choice(0)
        finish = self._chunk(0, {}, self._finish_reason(verdict))
        last.before += (*self._new_chunks(choice, verdict), finish | ({"usage": source.usage} if source.usage else {}))
        last.raw = b"data: [DONE]\n\n"

    def write_error(self, message: str, turn: Turn, last: Entry) -> None:
        finishes = self._choice_of(turn).finishes
        if finishes:
            last.set((*finishes[0][2], "finish_reason"), None)
            last.after += (self.error_body(message),)
        else:
            last.before += (self.error_body(message),)

    def idle_event(self) -> Json | None:
        return self._chunk(min(self._choices), {"content": ""}) if self._choices else None

    def _choice_of(self, turn: Turn) -> _Choice:
        return next(choice for choice in self._choices.values() if choice.turn is turn)

    def _read_envelope(self, data: Json, entry: Entry) -> None:
        self.reply_id = data.get("id") or self.reply_id
        if usage := as_object(data.get("usage")):
            self.usage = usage
            self._usage_entries.append(entry)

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
        self._choices[index] = _Choice(index, turn, Slot(turn.gate, delta), Slot(turn.reasoning, delta))
        return self._choices[index]

    def _read_message(self, choice: _Choice, message: Json, path: Path, entry: Entry) -> bool:
        """True unless it starts or names a call."""
        key = "reasoning_content" if message.get("reasoning_content") else "reasoning"
        self.carry(entry, choice.reasoning, (*path, key), message.get(key))
        self._read_content(choice, choice.text, message.get("content"), (*path, "content"), entry)
        choice.turn.has_other_output |= any(map(message.get, _OTHER_OUTPUT))
        choice.reasoning_parts += ({key: message[key]} for key in _REASONING_PARTS if message.get(key))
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
            else:
                choice.turn.has_other_output = True

    def _read_native(self, choice: _Choice, call: Json, kind: str, path: Path, entry: Entry) -> bool:
        function, key = as_object(call.get(kind)), "input" if kind == "custom" else "arguments"
        name = as_text(function.get("name"))
        call_id, index = as_text(call.get("id")), self._index_of(call, name, choice)
        slot = self._known_slot(choice, index, call_id, name)
        is_new = slot is None
        if slot is None:
            slot = self._add_native(choice, index, Tool(name=name, kind="freeform" if kind == "custom" else "function"))
        choice.natives[index] = slot
        native = slot.channel
        assert isinstance(native, NativeCall)
        if call_id and not native.id:
            native.id, choice.by_id[call_id] = call_id, slot
        native.extra |= {field: value for field, value in call.items() if field not in _CALL_FIELDS}
        if name and name != native.tool.name:
            native.tool.name += name
        arguments = function.get(key)
        if not (arguments and isinstance(arguments, str)):
            self.repeat(entry, slot, None, arguments, is_decoded=True)
            return False
        self.carry(entry, slot, (*path, kind, key), arguments)
        return not (is_new or name)

    def _known_slot(self, choice: _Choice, index: int, call_id: str, name: str) -> Slot | None:
        """Some servers give every call one index, and others give every call one id."""
        slot = choice.natives.get(index)
        if slot is None or not call_id:
            return slot
        assert isinstance(slot.channel, NativeCall)
        if slot.channel.id in ("", call_id):
            return slot
        return choice.by_id.get(call_id, None if name else slot)

    def _add_native(self, choice: _Choice, index: int, tool: Tool) -> Slot:
        if choice.turn.natives:
            choice.turn.natives[-1].end()
        native = choice.turn.start_native(tool, "", {})
        native.shares_index = index in choice.natives and not native.is_left_alone
        choice.indexes.append(index)
        return Slot(native, choice.text.delta)

    def _index_of(self, call: Json, name: str, choice: _Choice) -> int:
        """Where a server gives none, a name starts the next call, and a piece with no name goes on with the last."""
        index = call.get("index")
        if self.streamed and isinstance(index, int):
            return index
        if name or not choice.natives:
            return len(choice.natives)
        return len(choice.natives) - 1

    def _read_finish(self, choice: _Choice, data: Json, path: Path, entry: Entry) -> None:
        choice.finishes.append((entry, data, path))
        choice.turn.promises_call |= says_tool_use(dig(data, path).get("finish_reason"))
        if any(map(_is_signed, choice.reasoning_parts)):
            choice.turn.signed_reasoning = choice.reasoning_parts
        waited = entry.awaits_verdict
        self.finish(choice.turn, _ending(dig(data, path)), entry)
        # With several choices nobody is asked again, so a plain answer need not hold up the others.
        if len(self._choices) > 1 and _is_plain_answer(choice.turn):
            entry.awaits_verdict = waited

    def _finish_reason(self, verdict: Verdict) -> str:
        """Nothing if upstream's stands."""
        if not verdict.sets_finish:
            return ""
        if not verdict.calls:
            return "stop"
        return "function_call" if self.request.is_legacy else "tool_calls"

    def _add_to_message(self, verdict: Verdict, path: Path, entry: Entry) -> None:
        calls = list(map(_tool_call, verdict.new_calls))
        if calls and self.request.is_legacy:
            entry.set((*path, "function_call"), calls[0]["function"])
        elif calls:
            entry.extend((*path, "tool_calls"), calls)

    def _new_chunks(self, choice: _Choice, verdict: Verdict) -> tuple[Json, ...]:
        deltas = [{"content": verdict.added_text}] if verdict.added_text else []
        first_index = max(choice.indexes[: verdict.kept_natives], default=-1) + 1
        calls = [self._call_delta(*each) for each in enumerate(verdict.new_calls, first_index)]
        return tuple(self._chunk(choice.index, delta) for delta in [*verdict.added_reasoning, *deltas, *calls])

    def _add_chunks(self, choice: _Choice, verdict: Verdict, last: Entry) -> None:
        chunks = self._new_chunks(choice, verdict)
        reason = self._finish_reason(verdict)
        if not choice.finishes:
            last.before += chunks
            if reason:
                last.before += (self._chunk(choice.index, {}, reason),)
        elif chunks and last.spans:
            # The chunk also carries text, which must come before the calls. The finish and usage move behind them.
            _, data, path = choice.finishes[0]
            usage = {"usage": self._later_usage or self.usage} if data.get("usage") else {}
            last.set((*path, "finish_reason"), None)
            last.changes += (lambda chunk: chunk.pop("usage", None),)
            last.after += (*chunks, self._chunk(choice.index, {}, reason or dig(data, path)["finish_reason"]) | usage)
        else:
            last.before += chunks

    def _call_delta(self, index: int, call: ToolCall) -> Json:
        written = _tool_call(call)
        if self.request.is_legacy:
            return {"function_call": written["function"]}
        return {"tool_calls": [{"index": index, **written}]}

    def _chunk(self, index: int, delta: Json, finish: str | None = None) -> Json:
        envelope = {key: value for key, value in self._last.items() if key != "usage"}
        return envelope | {"choices": [{"index": index, "delta": delta, "finish_reason": finish}]}


def _ending(choice: Json) -> Ending:
    return Ending.FAILED if choice.get("error") else ending_of(choice.get("finish_reason"))


def _is_signed(fields: Json) -> bool:
    parts = [part for listed in fields.values() for part in objects_in(listed)]
    return any(part.get("signature") or part.get("data") for part in parts)


def _is_plain_answer(turn: Turn) -> bool:
    return turn.gate.is_clear and not turn.natives and bool(turn.gate.read().strip())


def _tool_call(call: ToolCall) -> Json:
    kind, key = ("custom", "input") if call.tool.kind == "freeform" else ("function", "arguments")
    return {"id": call.id, "type": kind, kind: {"name": call.tool.name, key: call.payload}} | call.extra
