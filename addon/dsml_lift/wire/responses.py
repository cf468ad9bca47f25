"""OpenAI Responses."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from dsml_lift.jsontext import Json, as_list, as_object, as_text, objects_in
from dsml_lift.resolve.calls import Call
from dsml_lift.resolve.tools import Kind, Tool
from dsml_lift.turn.policy import Ending, Verdict
from dsml_lift.turn.request import Request, assistant_texts_in
from dsml_lift.wire.blocks import BlockReader
from dsml_lift.wire.endings import ending_of, worst
from dsml_lift.wire.entries import Block, Entry, Path, Slot
from dsml_lift.wire.memory import LIFTED
from dsml_lift.wire.openai_tools import allowed_names, read_tools
from dsml_lift.wire.reader import depends_on_ending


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
_OUR_CALL_ID = re.compile(r"call_\d{2,}_(?:ET_)?[A-Za-z0-9]{20}\d{4}")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")


class ResponsesRequest(Request):
    def tools(self) -> Iterable[Tool]:
        yield from read_tools(self.body.get("tools"))
        for item in self._items:
            if item.get("type") in ("additional_tools", "tool_search_output"):
                yield from read_tools(item.get("tools"))

    def allowed_names(self) -> set[str] | None:
        return allowed_names(self.body.get("tool_choice"))

    def allows_parallel(self) -> bool:
        return self.body.get("parallel_tool_calls") is not False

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


class ResponsesReader(BlockReader):
    index_key = "output_index"

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._item_ids: dict[Block, str] = {}
        self._by_id: dict[str, Block] = {}
        self._last_of_kind: dict[str, Block] = {}
        self._final_answers: list[tuple[Entry, Path]] = []

    def is_whole(self, data: Json) -> bool:
        return "output" in data

    def read_event(self, data: Json, entry: Entry) -> bool:
        kind = as_text(data.get("type"))
        stem, _, step = kind.rpartition(".")
        entry.block = block = self._block_of(data, stem, step, entry)
        if block and stem == "response.output_item":
            if step == "done":
                self._read_item(block, data["item"], ("item",), entry)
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
        elif kind in _LAST_EVENTS:
            self._finish_stream(data, step, entry)
        return False

    def read_body(self, data: Json, entry: Entry) -> None:
        if isinstance(data.get("output"), list):
            self._finish(data, (), data.get("status", "completed"), entry)

    def error_body(self, message: str) -> Json:
        return {"error": {"code": "server_error", "type": "server_error", "message": message, "param": None}}

    def _block_of(self, data: Json, stem: str, step: str, entry: Entry) -> Block | None:
        """The item that the event belongs to. It is opened here if this is the first word of it."""
        index, item = data.get("output_index"), data.get("item")
        if stem == "response.output_item" and isinstance(item, dict):
            known = self._find(_id_of(item), index, as_text(item.get("type")))
            is_again = known and not known.closed and (known.index, self._item_ids[known]) == (index, _id_of(item))
            entry.opens_block = not (known and (step != "added" or is_again))
            return self._open(index, item) if entry.opens_block else known
        kind, item_id = _CARRIERS.get(stem, ("",))[0], as_text(data.get("item_id"))
        block = self._find(item_id, index, kind) if stem != "response.output_item" else None
        if not block and kind in ("message", "reasoning"):
            block = self._open(index, {"type": kind, "id": item_id})
            block.optional = False
        return block

    def _find(self, item_id: str, index: Any, kind: str) -> Block | None:
        """llama.cpp gives no indexes and Ollama reuses them, while some gateways change or reuse ids."""
        named, numbered = self._by_id.get(item_id), self.block_at(index)
        unaddressed = None if item_id or index is not None else self._last_of_kind.get(kind)
        candidates = (named if named and named.index == index else None, numbered, named, unaddressed)
        return next((block for block in candidates if block and kind in ("", block.kind)), None)

    def _open(self, index: Any, item: Json) -> Block:
        kind, item_id = as_text(item.get("type")), _id_of(item)
        block = self._last_of_kind[kind] = self.add_block(index, kind, is_text=kind == "message")
        self._item_ids[block] = item_id
        self._by_id |= {name: block for name in (item_id, as_text(item.get("call_id"))) if name}
        if kind in _KINDS and item.get("execution") != "server":
            name = as_text(item.get("name")) or _KINDS[kind]
            tool = Tool(name=name, namespace=as_text(item.get("namespace")), kind=_KINDS[kind])
            stem, address = _CALL_ITEMS[tool.kind].events, {"item_id": item_id, "output_index": block}

            def delta(text: str) -> Json:
                return {"type": f"{stem}.delta", **address, "delta": text} if stem else {"type": "keepalive"}

            block.slots[0] = self.start_native(self.turn(), tool, as_text(item.get("call_id")), delta)
        return block

    def _slot(self, block: Block, content_index: Any) -> Slot:
        part = content_index if isinstance(content_index, int) and block.kind == "message" else 0
        if part not in block.slots:
            address = {"item_id": self._item_ids[block], "output_index": block, "content_index": part}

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

    def _listed_blocks(self, items: list[Json]) -> list[Block | None]:
        """The streamed block of each item. Where ids differ from the stream's, the order within each kind does not."""
        named = [self._by_id.get(_id_of(item)) for item in items]
        repeats = Counter(named)
        named = [block if repeats[block] == 1 else None for block in named]
        others = defaultdict(list)
        for block in reversed(self.blocks):
            if repeats[block] != 1:
                others[block.kind].append(block)
        kinds = (others[as_text(item.get("type"))] for item in items)
        return [block or (rest.pop() if rest else None) for block, rest in zip(named, kinds, strict=True)]

    def _finish(self, response: Json, path: Path, status: Any, entry: Entry) -> Verdict:
        items, listed = list(map(as_object, as_list(response.get("output")))), []
        try:
            for position, (item, block) in enumerate(zip(items, self._listed_blocks(items), strict=True)):
                listed.append(block or self._open(None, item))
                self._read_item(listed[-1], item, (*path, "output", position), entry)
            self.close_blocks()
            verdict = self.finish(self.turn(), self._ending(response, status), response.get("id"), entry)
        finally:  # Even after a fault, the list must lack what the client never heard of.
            self.leave_out_emptied(entry, (*path, "output"), listed)
        calls = [_item(call) for call in verdict.calls]
        if listed and calls:  # Some servers leave the last event's output empty.
            entry.extend((*path, "output"), calls)
        # A replayed reply has calls that were lifted when it was saved.
        if ours := [*filter(_is_ours, items), *calls]:
            LIFTED.remember(self.request, as_text(response.get("id")), ours)
        for holder, phase in self._final_answers if verdict.calls else []:
            holder.set(phase, "commentary")
        if isinstance(response.get("output_text"), str) and self.turn().text.edits:
            entry.set((*path, "output_text"), self.turn().text.final())
        return verdict

    def _ending(self, response: Json, status: Any) -> Ending:
        if response.get("error"):
            return Ending.FAILED
        if status == "incomplete":
            return ending_of(as_object(response.get("incomplete_details")).get("reason"), Ending.LENGTH)
        ending = ending_of(status, Ending.DROPPED)
        return worst(ending, Ending.LENGTH) if self._has_spent_its_tokens(response) else ending

    def _has_spent_its_tokens(self, response: Json) -> bool:
        """llama.cpp and Ollama call a response completed even when the limit cut it off."""
        if not depends_on_ending(self.turn()):
            return False  # This spares parsing the request.
        used, limit = as_object(response.get("usage")).get("output_tokens"), self.request.body.get("max_output_tokens")
        return isinstance(used, int) and isinstance(limit, int) and 0 < limit <= used

    def _finish_stream(self, data: Json, step: str, entry: Entry) -> None:
        response = as_object(data.get("response"))
        verdict = self._finish(response, ("response",), response.get("status") or step, entry)
        for call in verdict.calls:
            entry.before += tuple(_call_events(call))
        if verdict.error:
            entry.dropped = False  # It becomes the error.
            entry.changes += (lambda event: self._as_failed(event, verdict.error),)

    def _as_failed(self, event: Json, message: str) -> None:
        response, withheld = as_object(event.get("response")), self._withheld_ids()
        response |= {"status": "failed", "error": {"code": "server_error", "message": message}}
        response["incomplete_details"] = None
        if withheld:
            items = objects_in(response.get("output"))
            response["output"] = [item for item in items if as_text(item.get("call_id")) not in withheld]
        event |= {"type": "response.failed", "response": response}

    def _withheld_ids(self) -> set[str]:
        return {native.id for native in self.turn().natives.calls if native.withheld and native.id}


def _id_of(item: Json) -> str:
    """llama.cpp's calls have only a call id."""
    return as_text(item.get("id") or item.get("call_id"))


def _item_id(kind: Kind, call_id: str) -> str:
    return f"{_CALL_ITEMS[kind].id_prefix}_{call_id.removeprefix('call_')}"


def _is_ours(item: Json) -> bool:
    kind, call_id = _KINDS.get(as_text(item.get("type"))), as_text(item.get("call_id"))
    return bool(kind and _OUR_CALL_ID.fullmatch(call_id) and item.get("id") == _item_id(kind, call_id))


def _item(call: Call) -> Json:
    tool, form = call.tool, _CALL_ITEMS[call.tool.kind]
    item: Json = {"type": form.type, "id": _item_id(tool.kind, call.id), "call_id": call.id, "status": "completed"}
    if tool.kind == "tool_search":
        return item | {"execution": "client", "arguments": call.arguments}
    return (
        item | {"name": tool.name, form.key: call.payload} | ({"namespace": tool.namespace} if tool.namespace else {})
    )


def _call_events(call: Call) -> Iterator[Json]:
    item, form = _item(call), _CALL_ITEMS[call.tool.kind]
    block = Block(None, form.type)
    started = item | {"status": "in_progress", form.key: "" if form.events else {}}
    yield {"type": "response.output_item.added", "output_index": block, "item": started}
    if form.events:
        address = {"item_id": item["id"], "output_index": block}
        name = {"name": call.tool.name} if call.tool.kind == "function" else {}
        yield {"type": f"{form.events}.delta", **address, "delta": call.payload}
        yield {"type": f"{form.events}.done", **address, **name, form.key: call.payload}
    yield {"type": "response.output_item.done", "output_index": block, "item": item}
