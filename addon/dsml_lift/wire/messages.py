"""Anthropic Messages."""

from collections.abc import Iterable, Iterator
from typing import Any

from dsml_lift.jsontext import Json, as_list, as_object, as_text, objects_in
from dsml_lift.resolve.calls import Call
from dsml_lift.resolve.tools import Tool
from dsml_lift.turn.policy import Ending
from dsml_lift.turn.request import Request, assistant_texts_in
from dsml_lift.wire.blocks import BlockReply
from dsml_lift.wire.entries import Block, Entry, Path, Slot

_ENDINGS = {
    "end_turn": Ending.STOP,
    "tool_use": Ending.STOP,
    "stop_sequence": Ending.UNSURE,
    "max_tokens": Ending.LENGTH,
    "model_context_window_exceeded": Ending.LENGTH,
}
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


class MessagesReply(BlockReply):
    index_key = "index"
    _reply_id: object = None

    def read_event(self, data: Json, entry: Entry) -> bool:
        kind, block = data.get("type"), self.block_of(data, entry)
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
        elif kind in ("message_delta", "message_stop", "error") and not self.turn().verdict:
            reason = as_object(data.get("delta")).get("stop_reason")
            if reason or kind != "message_delta":
                self._finish_stream(reason, entry)
        return False

    def read_body(self, data: Json, entry: Entry) -> None:
        if not isinstance(data.get("content"), list):
            return
        for index, content in enumerate(data["content"]):
            self._open(index, as_object(content), ("content", index), entry)
        self.close_blocks()
        verdict = self.finish(self.turn(), _ending(data.get("stop_reason")), data.get("id"), entry)
        self.rewrite_list(entry, ("content",), self.blocks, [_tool_use(call, call.arguments) for call in verdict.calls])
        if verdict.uses_tools:
            entry.set(("stop_reason",), "tool_use")

    def error_body(self, message: str) -> Json:
        return {"type": "error", "error": {"type": "api_error", "message": message}}

    def _open(self, index: int, content: Json, path: Path, entry: Entry) -> Block:
        kind, turn = as_text(content.get("type")), self.turn()
        block = self.add_block(index, kind, is_text=kind == "text")

        def delta(text: str) -> Json:
            return _delta(index, kind, text)

        if kind == "tool_use":
            tool = Tool(name=as_text(content.get("name")))
            slot = block.slots[0] = self.start_native(turn, tool, as_text(content.get("id")), delta)
            if content.get("input") or not self.streamed:
                self.repeat(entry, slot, (*path, "input"), content.get("input"), is_decoded=True)
        elif kind in _DELTAS:
            slot = block.slots[0] = Slot(turn.text if kind == "text" else turn.reasoning, delta)
            self.carry(entry, slot, (*path, kind), content.get(kind))
        return block

    def _finish_stream(self, reason: Any, entry: Entry) -> None:
        self.close_blocks()
        verdict = self.finish(self.turn(), _ending(reason), self._reply_id, entry)
        for index, call in enumerate(verdict.calls, self.next_index):
            entry.before += tuple(_call_events(index, call))
        if verdict.uses_tools and reason != "tool_use":
            entry.set(("delta", "stop_reason"), "tool_use")
        if verdict.error:
            entry.before += (self.error_body(verdict.error),)
            entry.dropped = True


def _ending(reason: Any) -> Ending:
    return _ENDINGS.get(as_text(reason), Ending.FAILED)


def _delta(index: int, kind: str, text: str) -> Json:
    delta_type, key = _DELTAS[kind]
    return {"type": "content_block_delta", "index": index, "delta": {"type": delta_type, key: text}}


def _tool_use(call: Call, arguments: Json) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.tool.name, "input": arguments}


def _call_events(index: int, call: Call) -> Iterator[Json]:
    yield {"type": "content_block_start", "index": index, "content_block": _tool_use(call, {})}
    yield _delta(index, "tool_use", call.payload)
    yield {"type": "content_block_stop", "index": index}
