"""Anthropic Messages."""

from collections.abc import Iterable, Iterator
from typing import Any

from dsml_lift.jsontext import Json, as_list, as_object, as_text, objects_in
from dsml_lift.resolve.calls import Call
from dsml_lift.resolve.tools import Tool
from dsml_lift.turn.policy import Ending, Verdict
from dsml_lift.turn.request import Request, assistant_texts_in
from dsml_lift.wire.blocks import BlockReader
from dsml_lift.wire.endings import ending_of
from dsml_lift.wire.entries import Block, Entry, Path, Slot

# For each kind of block, the type of its deltas and the key of their text.
_DELTAS = {
    "text": ("text_delta", "text"),
    "thinking": ("thinking_delta", "thinking"),
    "tool_use": ("input_json_delta", "partial_json"),
}


class MessagesRequest(Request):
    def tools(self) -> Iterable[Tool]:
        for tool in objects_in(self.body.get("tools")):
            yield Tool(name=as_text(tool.get("name")), parameters=tool.get("input_schema"))

    def allowed_names(self) -> set[str] | None:
        choice = as_object(self.body.get("tool_choice"))
        return {"none": set[str](), "tool": {as_text(choice.get("name"))}}.get(as_text(choice.get("type")))

    def allows_parallel(self) -> bool:
        return as_object(self.body.get("tool_choice")).get("disable_parallel_tool_use") is not True

    def outside_input(self) -> Iterable[Any]:
        for message in self._messages:
            if message.get("role") == "user":
                yield message.get("content")
            else:  # The results of the server's own tools stand in the assistant's message.
                parts = objects_in(message.get("content"))
                yield [part for part in parts if as_text(part.get("type")).endswith("tool_result")]

    def assistant_texts(self) -> Iterable[tuple[Json, str]]:
        return assistant_texts_in(self._messages)

    def has_earlier_calls(self) -> bool:
        return any(
            part.get("type") == "tool_use" for each in self._messages for part in objects_in(each.get("content"))
        )

    def drop_emptied(self, holders: list[Json]) -> None:
        emptied = set(map(id, holders))
        for message in self._messages if emptied else ():
            if parts := as_list(message.get("content")):
                parts[:] = [part for part in parts if id(part) not in emptied]
                emptied.update([] if parts else [id(message)])
        if emptied:
            self.body["messages"] = [message for message in self.body["messages"] if id(message) not in emptied]

    @property
    def _messages(self) -> list[Json]:
        return objects_in(self.body.get("messages"))


class MessagesReader(BlockReader):
    index_key = "index"

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._reply_id: object = None
        # The events with a stop reason.
        self._finishes: list[tuple[Entry, Any]] = []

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
        elif kind == "content_block_start" and isinstance(data.get("index"), int):
            entry.block = self._open(data["index"], as_object(data.get("content_block")), ("content_block",), entry)
            entry.opens_block = True
        elif kind == "content_block_stop" and block:
            block.closed = True
            for slot in block.slots.values():
                self.repeat(entry, slot, None, None)
        elif kind == "message_start":
            self._reply_id = as_object(data.get("message")).get("id")
        elif kind == "message_delta" and (reason := as_object(data.get("delta")).get("stop_reason")):
            self._read_finish(reason, entry)
        elif kind == "message_stop":
            self.close_blocks()
            self.confirm()
            self.finish(self.turn(), Ending.DROPPED, self._reply_id, entry)  # Unless a stop reason came.
        return False

    def read_body(self, data: Json, entry: Entry) -> None:
        if not isinstance(data.get("content"), list):
            return
        for index, content in enumerate(data["content"]):
            self._open(index, as_object(content), ("content", index), entry)
        self.close_blocks()
        verdict = self.finish(self.turn(), ending_of(data.get("stop_reason"), Ending.DROPPED), data.get("id"), entry)
        self.leave_out_emptied(entry, ("content",), self.blocks)
        if verdict.calls:
            entry.extend(("content",), [_tool_use(call, call.arguments) for call in verdict.calls])
        if verdict.uses_tools:
            entry.set(("stop_reason",), "tool_use")

    def error_body(self, message: str) -> Json:
        return {"type": "error", "error": {"type": "api_error", "message": message}}

    def _open(self, index: int, content: Json, path: Path, entry: Entry) -> Block:
        kind, turn = as_text(content.get("type")), self.turn()
        block = self.add_block(index, kind, is_text=kind == "text")

        def delta(text: str) -> Json:
            return _delta(block, kind, text)

        if kind == "tool_use":
            tool = Tool(name=as_text(content.get("name")))
            slot = block.slots[0] = self.start_native(turn, tool, as_text(content.get("id")), delta)
            if content.get("input") or not self.streamed:
                self.repeat(entry, slot, (*path, "input"), content.get("input"), is_decoded=True)
        elif kind in _DELTAS:
            slot = block.slots[0] = Slot(turn.text if kind == "text" else turn.reasoning, delta)
            self.carry(entry, slot, (*path, kind), content.get(kind))
        return block

    def _read_finish(self, reason: Any, entry: Entry) -> None:
        def announce(verdict: Verdict) -> None:
            for call in verdict.calls:
                entry.before += tuple(_call_events(call))
            for each, said in self._finishes if verdict.uses_tools else ():
                if said != "tool_use":
                    each.set(("delta", "stop_reason"), "tool_use")
            if verdict.error:
                entry.replace_by(self.error_body(verdict.error))

        self.close_blocks()
        self._finishes.append((entry, reason))
        self.finish_unless_retracted(self.turn(), ending_of(reason), self._reply_id, entry, announce)


def _delta(block: Block, kind: str, text: str) -> Json:
    delta_type, key = _DELTAS[kind]
    return {"type": "content_block_delta", "index": block, "delta": {"type": delta_type, key: text}}


def _tool_use(call: Call, arguments: Json) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.tool.name, "input": arguments}


def _call_events(call: Call) -> Iterator[Json]:
    block = Block(None, "tool_use")
    yield {"type": "content_block_start", "index": block, "content_block": _tool_use(call, {})}
    yield _delta(block, "tool_use", call.payload)
    yield {"type": "content_block_stop", "index": block}
