"""Anthropic Messages."""

from collections.abc import Iterable, Iterator
from typing import Any

from dsml_lift.common.jsontext import Json, as_list, as_object, as_text, objects_in
from dsml_lift.request.request import Request, earlier_call
from dsml_lift.resolve.calls import ToolCall
from dsml_lift.resolve.tools import Tool
from dsml_lift.turn.turn import Ending, Turn
from dsml_lift.turn.verdict import Verdict
from dsml_lift.wire.blocks import BlockCodec
from dsml_lift.wire.endings import ending_of, says_tool_use
from dsml_lift.wire.entries import Block, Entry, Path, Slot

# For each kind of block, the type of its deltas and the key of their text.
_DELTAS = {
    "text": ("text_delta", "text"),
    "thinking": ("thinking_delta", "thinking"),
    "tool_use": ("input_json_delta", "partial_json"),
}
# The types of tool that a client runs. Anthropic's own have a version after these words.
_CLIENT_TYPES = ("custom", "function", "bash", "text_editor", "computer", "browser", "memory", "wait")


class MessagesRequest(Request):
    def tools(self) -> Iterable[Tool]:
        defined = {tool.name: tool for tool in map(_read_tool, objects_in(self.body.get("tools")))}
        withdrawn: set[str] = set()
        for change in self._tool_changes():
            given = as_object(change.get("tool"))
            tool = _read_tool(as_object(given.get("definition")) or given)
            if given.get("type") == "tool_definition":
                defined[tool.name] = tool
            if change.get("type") == "tool_addition":
                withdrawn.discard(tool.name)
            else:
                withdrawn.add(tool.name)
        return [tool for tool in defined.values() if tool.name not in withdrawn]

    def _tool_changes(self) -> Iterator[Json]:
        for message in self.history:
            for part in objects_in(message.get("content")):
                if part.get("type") in ("tool_addition", "tool_removal"):
                    yield part
                elif part.get("type") == "compaction":
                    yield from objects_in(part.get("tool_changes"))

    def allowed_names(self) -> set[str] | None:
        choice = as_object(self.body.get("tool_choice"))
        if choice.get("type") == "none":
            return set()
        if choice.get("type") == "tool":
            return {as_text(choice.get("name"))}
        return None

    def allows_parallel(self) -> bool:
        return as_object(self.body.get("tool_choice")).get("disable_parallel_tool_use") is not True

    def outside_input(self) -> Iterable[Any]:
        for message in self.history:
            if message.get("role") == "user":
                yield message.get("content")
            else:  # The results of the server's own tools stand in the assistant's message.
                parts = objects_in(message.get("content"))
                yield [part for part in parts if as_text(part.get("type")).endswith("tool_result")]

    def calls_in(self, message: Json) -> list[ToolCall]:
        uses = [part for part in objects_in(message.get("content")) if part.get("type") == "tool_use"]
        return [earlier_call(use.get("name"), use.get("input")) for use in uses]

    def drop_emptied(self, holders: list[Json]) -> None:
        emptied = set(map(id, holders))
        for message in self.history if emptied else ():
            if parts := as_list(message.get("content")):
                parts[:] = [part for part in parts if id(part) not in emptied]
                if not parts:
                    emptied.add(id(message))
        if emptied:
            self.body["messages"] = [message for message in self.body["messages"] if id(message) not in emptied]


class MessagesCodec(BlockCodec):
    index_key = "index"

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        # The events with a stop reason.
        self._finishes: list[tuple[Entry, Any]] = []
        # Each block of reasoning, without its text.
        self._thoughts: dict[Block, Json] = {}

    def is_whole(self, data: Json) -> bool:
        return "content" in data

    def read_event(self, data: Json, entry: Entry) -> bool:
        kind = data.get("type")
        entry.block = block = self.block_at(data.get("index"))
        if kind == "content_block_delta" and block and block.slots:
            delta, (delta_type, key) = as_object(data.get("delta")), _DELTAS[block.kind]
            if delta.get("type") == delta_type:
                self.carry(entry, block.slots[0], ("delta", key), delta.get(key))
                return True
            block.optional = False
            if block in self._thoughts:
                thought = self._thoughts[block]
                thought["signature"] = as_text(thought.get("signature")) + as_text(delta.get("signature"))
        elif kind == "content_block_start" and isinstance(data.get("index"), int):
            entry.block = self._open(data["index"], as_object(data.get("content_block")), ("content_block",), entry)
            entry.opens_block = True
        elif kind == "content_block_stop" and block:
            self.close_block(block)
            for slot in block.slots.values():
                self.repeat(entry, slot, None, None)
        elif kind == "message_start":
            self._read_envelope(as_object(data.get("message")))
        elif kind == "message_delta":
            self._read_envelope(data)
            if reason := as_object(data.get("delta")).get("stop_reason"):
                self._read_finish(reason, entry)
        elif kind == "message_stop":
            self.close_blocks()
            self.turn()
            self.complete(entry)
        return False

    def read_body(self, data: Json, entry: Entry) -> None:
        if not isinstance(data.get("content"), list):
            return
        for index, content in enumerate(data["content"]):
            self._open(index, as_object(content), ("content", index), entry)
        self._read_envelope(data)
        self._read_finish(data.get("stop_reason"), entry)

    def write_end(self, verdict: Verdict, last: Entry) -> None:
        if self.streamed:
            last.before += tuple(_events(verdict))
        else:
            self.leave_out(last, ("content",), self.blocks)
            if added := [_tool_use(call, call.arguments) for call in verdict.new_calls]:
                last.extend(("content",), added)
        reason = _stop_reason(verdict)
        for entry, said in self._finishes if verdict.sets_finish else ():
            if said != reason:
                entry.set(("delta", "stop_reason") if self.streamed else ("stop_reason",), reason)

    def write_usage(self, source: "MessagesCodec", last: Entry) -> None:
        for entry, _ in self._finishes if source.usage else ():
            entry.set(("usage",), source.usage)

    def replace_error(self, verdict: Verdict, source: "MessagesCodec", last: Entry) -> None:
        last.before += tuple(map(_stop, self.blocks_left_open()))
        finish = {"stop_reason": _stop_reason(verdict), "stop_sequence": None}
        last.before += (*_events(verdict), {"type": "message_delta", "delta": finish, "usage": source.usage})
        last.replace_by({"type": "message_stop"})

    def write_error(self, message: str, turn: Turn, last: Entry) -> None:
        last.replace_by(self.error_body(message))

    def idle_event(self) -> Json | None:
        return {"type": "ping"}

    def error_body(self, message: str) -> Json:
        return {"type": "error", "error": {"type": "api_error", "message": message}}

    def _open(self, index: int, content: Json, path: Path, entry: Entry) -> Block:
        kind, turn = as_text(content.get("type")), self.turn()
        block = self.add_block(index, kind, is_text=kind == "text")

        def delta(text: str) -> Json:
            return _delta(block, kind, text)

        if kind == "tool_use":
            tool = Tool(name=as_text(content.get("name")))
            slot = block.slots[0] = Slot(turn.start_native(tool, as_text(content.get("id")), {}), delta)
            self.repeat(entry, slot, None, content.get("input"), is_decoded=True)
        elif kind in _DELTAS:
            slot = block.slots[0] = Slot(turn.gate if kind == "text" else turn.reasoning, delta)
            self.carry(entry, slot, (*path, kind), content.get(kind))
        elif kind != "redacted_thinking":
            turn.has_other_output = True
            turn.fetched.append(content)
        if kind.endswith("thinking"):
            self._thoughts[block] = dict(content)
        return block

    def _read_envelope(self, data: Json) -> None:
        self.reply_id = data.get("id") or self.reply_id
        self.usage |= {key: count for key, count in as_object(data.get("usage")).items() if count is not None}

    def _read_finish(self, reason: Any, entry: Entry) -> None:
        self.close_blocks()
        self._finishes.append((entry, reason))
        turn = self.turn()
        turn.promises_call |= says_tool_use(reason)
        turn.signed_reasoning = list(self._signed_thoughts())
        self.finish(turn, ending_of(reason, Ending.DROPPED), entry)

    def _signed_thoughts(self) -> Iterator[Json]:
        for block, thought in self._thoughts.items():
            if not block.slots:
                yield thought
            elif thought.get("signature"):
                yield thought | {"thinking": block.slots[0].final()}


def _read_tool(tool: Json) -> Tool:
    kind = as_text(tool.get("type")) or "custom"
    is_clients = "input_schema" in tool or kind.startswith(_CLIENT_TYPES)
    return Tool(name=as_text(tool.get("name")), parameters=tool.get("input_schema"), is_hosted=not is_clients)


def _delta(block: Block, kind: str, text: str) -> Json:
    delta_type, key = _DELTAS[kind]
    return {"type": "content_block_delta", "index": block, "delta": {"type": delta_type, key: text}}


def _tool_use(call: ToolCall, arguments: Json) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.tool.name, "input": arguments}


def _stop_reason(verdict: Verdict) -> str:
    return "tool_use" if verdict.calls else "end_turn"


def _stop(block: Block) -> Json:
    return {"type": "content_block_stop", "index": block}


def _events(verdict: Verdict) -> Iterator[Json]:
    for thought in verdict.added_reasoning:
        yield from _thought_events(thought)
    if verdict.added_text:
        yield from _block_events({"type": "text", "text": ""}, {"type": "text_delta", "text": verdict.added_text})
    for call in verdict.new_calls:
        yield from _block_events(_tool_use(call, {}), {"type": "input_json_delta", "partial_json": call.payload})


def _thought_events(thought: Json) -> Iterator[Json]:
    if thought["type"] != "thinking":
        return _block_events(thought)
    text = {"type": "thinking_delta", "thinking": thought["thinking"]}
    signature = {"type": "signature_delta", "signature": thought["signature"]}
    return _block_events(thought | {"thinking": "", "signature": ""}, text, signature)


def _block_events(start: Json, *deltas: Json) -> Iterator[Json]:
    block = Block(None, start["type"])
    yield {"type": "content_block_start", "index": block, "content_block": start}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": block, "delta": delta}
    yield _stop(block)
