"""OpenAI Responses."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from dsml_lift.jsontext import Json, as_list, as_object, as_text, objects_in
from dsml_lift.resolve.calls import Call
from dsml_lift.resolve.tools import Kind, Tool
from dsml_lift.turn.policy import Ending, Verdict
from dsml_lift.turn.request import Request, assistant_texts_in
from dsml_lift.wire.blocks import BlockReply
from dsml_lift.wire.entries import Block, Entry, Path, Slot
from dsml_lift.wire.openai_tools import allowed_names, read_tools


class _CallItem(NamedTuple):
    type: str
    id_prefix: str
    # The key of its arguments, and the stem of the events that carry them.
    key: str
    events: str


_CALL_ITEMS: dict[Kind, _CallItem] = {
    "function": _CallItem("function_call", "fc", "arguments", "response.function_call_arguments"),
    "freeform": _CallItem("custom_tool_call", "ctc", "input", "response.custom_tool_call_input"),
    "tool_search": _CallItem("tool_search_call", "tsc", "arguments", ""),
}
_KINDS = {item.type: kind for kind, item in _CALL_ITEMS.items()}
# The stems of the events that carry text: the kind of item that they belong to, and the key in their done event.
_CARRIERS = {
    "response.output_text": ("message", "text"),
    "response.reasoning_text": ("reasoning", "text"),
    "response.reasoning": ("reasoning", "text"),
    "response.reasoning_summary_text": ("reasoning", "text"),
} | {item.events: (item.type, item.key) for item in _CALL_ITEMS.values()}
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done", "error")


class ResponsesRequest(Request):
    def tools(self) -> Iterable[Tool]:
        yield from read_tools(self.body.get("tools"))
        for item in self._items:
            if item.get("type") in ("additional_tools", "tool_search_output"):
                yield from read_tools(item.get("tools"))

    def allowed_names(self) -> set[str] | None:
        return allowed_names(self.body.get("tool_choice"))

    def outside_input(self) -> Iterable[Any]:
        yield as_text(self.body.get("input"))
        for item in self._items:
            yield item.get("content") if item.get("role") == "user" else item.get("output")

    def assistant_texts(self) -> Iterable[tuple[Json, str]]:
        return assistant_texts_in(self._items)

    def has_earlier_calls(self) -> bool:
        return any(as_text(item.get("type")) in _KINDS for item in self._items)

    @property
    def _items(self) -> list[Json]:
        return objects_in(self.body.get("input"))


class ResponsesReply(BlockReply):
    index_key = "output_index"

    def __init__(self, request: Request, shortcuts: bool = True) -> None:
        super().__init__(request, shortcuts)
        self._item_ids: dict[Block, Any] = {}
        self._final_answers: list[tuple[Entry, Path]] = []

    def read_event(self, data: Json, entry: Entry) -> bool:
        kind, block = as_text(data.get("type")), self.block_of(data, entry)
        stem, _, step = kind.rpartition(".")
        index, item = data.get("output_index"), as_object(data.get("item"))
        if stem == "response.output_item" and isinstance(index, int):
            entry.opens_block = block is None
            entry.block = block = block or self._open(index, item)
            if step == "done":
                self._read_item(block, item, ("item",), entry)
        elif block and _CARRIERS.get(stem, ("",))[0] == block.kind:
            slot, key = self._slot(block, data.get("content_index")), _CARRIERS[stem][1]
            if step == "delta":
                self.carry(entry, slot, ("delta",), data.get("delta"))
                return True
            self.repeat(entry, slot, (key,), data.get(key))
        elif block and block.kind == "message":
            part = as_object(data.get("part"))
            if part.get("type") != "output_text":
                block.optional = False
            elif step == "done":
                self.repeat(entry, self._slot(block, data.get("content_index")), ("part", "text"), part.get("text"))
        elif kind in _LAST_EVENTS and not self.turn().verdict:
            self._finish_stream(data, step, entry)
        return False

    def read_body(self, data: Json, entry: Entry) -> None:
        if isinstance(data.get("output"), list):
            self._finish(data, (), data.get("status", "completed"), entry)

    def error_body(self, message: str) -> Json:
        return {"error": {"code": "server_error", "type": "server_error", "message": message, "param": None}}

    def _open(self, index: int, item: Json) -> Block:
        kind = as_text(item.get("type"))
        block = self.add_block(index, kind, is_text=kind == "message")
        self._item_ids[block] = item.get("id")
        if kind in _KINDS and item.get("execution") != "server":
            name = as_text(item.get("name")) or _KINDS[kind]
            tool = Tool(name=name, namespace=as_text(item.get("namespace")), kind=_KINDS[kind])
            stem, address = _CALL_ITEMS[tool.kind].events, {"item_id": item.get("id"), "output_index": index}

            def delta(text: str) -> Json:
                return {"type": f"{stem}.delta", **address, "delta": text} if stem else {"type": "keepalive"}

            block.slots[0] = self.start_native(self.turn(), tool, as_text(item.get("call_id")), delta)
        return block

    def _slot(self, block: Block, content_index: Any) -> Slot:
        part = content_index if isinstance(content_index, int) and block.kind == "message" else 0
        if part not in block.slots:
            address = {"item_id": self._item_ids[block], "output_index": block.index, "content_index": part}

            def delta(text: str) -> Json:
                return {"type": "response.output_text.delta", **address, "delta": text, "logprobs": []}

            block.slots[part] = Slot(self.turn().text if block.kind == "message" else self.turn().reasoning, delta)
        return block.slots[part]

    def _read_item(self, block: Block, item: Json, path: Path, entry: Entry) -> None:
        block.closed = True
        if block.kind == "message":
            for position, part in enumerate(map(as_object, as_list(item.get("content")))):
                if part.get("type") == "output_text":
                    self.repeat(
                        entry, self._slot(block, position), (*path, "content", position, "text"), part.get("text")
                    )
                else:
                    block.optional = False
            if item.get("phase") == "final_answer":
                self._final_answers.append((entry, (*path, "phase")))
        elif block.kind == "reasoning":
            parts = objects_in(item.get("content")) or objects_in(item.get("summary"))
            self.repeat(entry, self._slot(block, 0), None, "".join(as_text(part.get("text")) for part in parts))
        elif block.slots:
            key = _CALL_ITEMS[_KINDS[block.kind]].key
            self.repeat(entry, block.slots[0], (*path, key), item.get(key), isinstance(item.get(key), dict))

    def _finish(self, response: Json, path: Path, status: Any, entry: Entry) -> Verdict:
        # Ids and positions may differ from the stream's, but the order within each kind does not.
        streamed = defaultdict(list)
        for block in reversed(self.blocks.values()):
            streamed[block.kind].append(block)
        listed = {}
        for position, item in enumerate(map(as_object, as_list(response.get("output")))):
            known = streamed[as_text(item.get("type"))]
            listed[position] = known.pop() if known else self._open(self.next_index, item)
            self._read_item(listed[position], item, (*path, "output", position), entry)
        self.close_blocks()
        reason = as_object(response.get("incomplete_details")).get("reason")
        is_cut = status == "incomplete" and reason in (None, "max_output_tokens", "max_tokens")
        ending = Ending.STOP if status == "completed" else Ending.LENGTH if is_cut else Ending.FAILED
        verdict = self.finish(self.turn(), ending, response.get("id"), entry)
        for holder, phase in self._final_answers if verdict.calls else []:
            holder.set(phase, "commentary")
        if listed:  # Some servers leave the last event's output empty.
            self.rewrite_list(entry, (*path, "output"), listed, [_item(call) for call in verdict.calls])
        if isinstance(response.get("output_text"), str) and self.turn().text.edits:
            entry.set((*path, "output_text"), self.turn().text.final())
        return verdict

    def _finish_stream(self, data: Json, step: str, entry: Entry) -> None:
        response = as_object(data.get("response"))
        verdict = self._finish(response, ("response",), response.get("status") or step, entry)
        for index, call in enumerate(verdict.calls, self.next_index):
            entry.before += tuple(_call_events(index, call))
        if verdict.error:
            error = {"code": "server_error", "message": verdict.error}
            failed = response | {"status": "failed", "error": error, "incomplete_details": None}
            entry.before += ({"type": "response.failed", "response": failed},)
            entry.dropped = True


def _item(call: Call) -> Json:
    tool, form = call.tool, _CALL_ITEMS[call.tool.kind]
    item: Json = {"type": form.type, "id": f"{form.id_prefix}_{call.id[5:]}", "call_id": call.id, "status": "completed"}
    if tool.kind == "tool_search":
        return item | {"execution": "client", "arguments": call.arguments}
    return (
        item | {"name": tool.name, form.key: call.payload} | ({"namespace": tool.namespace} if tool.namespace else {})
    )


def _call_events(index: int, call: Call) -> Iterator[Json]:
    item, form = _item(call), _CALL_ITEMS[call.tool.kind]
    started = item | {"status": "in_progress", form.key: "" if form.events else {}}
    yield {"type": "response.output_item.added", "output_index": index, "item": started}
    if form.events:
        address = {"item_id": item["id"], "output_index": index}
        name = {"name": call.tool.name} if call.tool.kind == "function" else {}
        yield {"type": f"{form.events}.delta", **address, "delta": call.payload}
        yield {"type": f"{form.events}.done", **address, **name, form.key: call.payload}
    yield {"type": "response.output_item.done", "output_index": index, "item": item}
