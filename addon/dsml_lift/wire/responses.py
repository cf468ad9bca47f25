"""OpenAI Responses."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from dsml_lift.common.jsontext import Json, as_list, as_object, as_text, objects_in
from dsml_lift.request.request import Request, earlier_call
from dsml_lift.resolve.calls import ToolCall
from dsml_lift.resolve.tools import Kind, Tool
from dsml_lift.turn.turn import Ending, Turn
from dsml_lift.turn.verdict import Verdict
from dsml_lift.wire.blocks import BlockCodec
from dsml_lift.wire.endings import ending_of, worst
from dsml_lift.wire.entries import Block, Entry, Path, Slot
from dsml_lift.wire.memory import LIFTED, STORED_AS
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
_OUR_CALL_ID = re.compile(r"call_\d{2,}_(?:ET_)?[A-Za-z0-9]{20}\d{4}")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")


class ResponsesRequest(Request):
    history_key = "input"

    def tools(self) -> Iterable[Tool]:
        yield from read_tools(self.body.get("tools"))
        for item in self.history:
            if item.get("type") in ("additional_tools", "tool_search_output"):
                yield from read_tools(item.get("tools"))

    def allowed_names(self) -> set[str] | None:
        return allowed_names(self.body.get("tool_choice"))

    def outside_input(self) -> Iterable[Any]:
        for item in self.history:
            yield item.get("content") if item.get("role") == "user" else [item.get("output"), item.get("results")]

    def calls_in(self, message: Json) -> list[ToolCall]:
        kind = _KINDS.get(as_text(message.get("type")))
        if not kind:
            return []
        return [earlier_call(message.get("name") or kind, message.get(_CALL_ITEMS[kind].key), kind)]

    def is_models(self, message: Json) -> bool:
        return super().is_models(message) or as_text(message.get("type")).endswith(("reasoning", "_call"))

    def hides_last_calls(self) -> bool:
        has_outputs = any(as_text(item.get("type")).endswith("_call_output") for item in self.history)
        return has_outputs and not any(self.last_calls())


class ResponsesCodec(BlockCodec):
    index_key = "output_index"

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._item_ids: dict[Block, str] = {}
        self._by_id: dict[str, Block] = {}
        self._last_of_kind: dict[str, Block] = {}
        self._final_answers: list[tuple[Entry, Path]] = []
        # The response as its first event named it.
        self._head: Json = {}
        # The items that the last event or the body lists, and their blocks.
        self._output: list[Json] = []
        self._listed: list[Block] = []
        self._has_output_text = False
        self._added_id = "msg"
        # Each item of reasoning that is done.
        self._thoughts: dict[Block, Json] = {}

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
                self.has_other_output = True
            elif step == "done":
                self.repeat(entry, self._slot(block, data.get("content_index")), ("part", "text"), part.get("text"))
        elif kind in _LAST_EVENTS:
            response = as_object(data.get("response"))
            self._read_finish(response, response.get("status") or step, entry)
        elif kind == "response.created":
            response = as_object(data.get("response"))
            self._head = {key: response[key] for key in ("id", "object", "created_at", "model") if key in response}
        return False

    def read_body(self, data: Json, entry: Entry) -> None:
        if isinstance(data.get("output"), list):
            self._read_finish(data, data.get("status", "completed"), entry)

    def write_end(self, verdict: Verdict, last: Entry) -> None:
        added = self._add_items(verdict, last)
        self.leave_out(last, (*self._path, "output"), self._listed)
        # Some servers leave the last event's output empty.
        lists_its_output = bool(self._listed) or not self.blocks
        if added and lists_its_output:
            last.extend((*self._path, "output"), added)
        for holder, phase in self._final_answers if verdict.new_calls else []:
            holder.set(phase, "commentary")
        has_new_text = verdict.turn.gate.replacement is not None or bool(verdict.added_text)
        if self._has_output_text and has_new_text:
            last.set((*self._path, "output_text"), verdict.text + verdict.added_text)
        self._remember(verdict)

    def write_usage(self, source: "ResponsesCodec", last: Entry) -> None:
        if source.usage:
            last.set((*self._path, "usage"), source.usage)
        self._stand_for(source)

    def replace_error(self, verdict: Verdict, source: "ResponsesCodec", last: Entry) -> None:
        self._head = self._head or source._head
        self.reply_id = self._head.get("id")
        self._stand_for(source)
        for block in self.blocks_left_open():
            last.before += tuple(_done_events(block, self._item_of(block)))
        output = [self._item_of(block) for block in self.blocks if not block.is_left_out]
        output += self._add_items(verdict, last)
        response = self._head | {"status": "completed", "output": output, "usage": source.usage}
        last.replace_by({"type": "response.completed", "response": response})
        self._remember(verdict)

    def write_error(self, message: str, turn: Turn, last: Entry) -> None:
        failure = self.error_event(message)

        def as_failed(event: Json) -> None:
            response = as_object(event.get("response")) | {"incomplete_details": None}
            response |= {key: failure["response"][key] for key in ("status", "error")}
            event |= {"type": failure["type"], "response": response}

        self.leave_out(last, (*self._path, "output"), self._listed)
        last.changes += (as_failed,)

    def error_event(self, message: str) -> Json:
        failed = {"status": "failed", "output": [], "error": {"code": "server_error", "message": message}}
        return {"type": "response.failed", "response": self._head | failed}

    def idle_event(self) -> Json | None:
        if not self._head:
            return None
        return {"type": "response.in_progress", "response": self._head | {"status": "in_progress", "output": []}}

    @property
    def _path(self) -> Path:
        """Where the response stands in the last event or the body."""
        return ("response",) if self.streamed else ()

    def _stand_for(self, source: "ResponsesCodec") -> None:
        """A stream can't change its id, so a request that names this response is sent on to the other."""
        LIFTED.remember_stand_in(self.request, as_text(self.reply_id), as_text(source.reply_id))
        if message := source._last_of_kind.get("message"):
            self._added_id = source._item_ids[message]
        while self._added_id in self._by_id or not self._added_id:
            self._added_id += "_again"

    def _add_items(self, verdict: Verdict, last: Entry) -> list[Json]:
        """In a stream, put the events of the verdict's new items before the last one. Returns the items."""
        message = [_message(self._added_id, verdict.added_text)] if verdict.added_text else []
        thoughts = verdict.added_reasoning
        # DeepSeek refuses reasoning after a message that had none, and the calls' ids let it do without.
        if thoughts and not verdict.turn.reasoning.length and self.request.is_deepseek:
            thoughts = []
        texts = [*thoughts, *message]
        if self.streamed:
            last.before += tuple(event for item in texts for event in _text_events(item))
            last.before += tuple(event for call in verdict.new_calls for event in _call_events(call))
        return [*texts, *map(_item, verdict.new_calls)]

    def _item_of(self, block: Block) -> Json:
        """For a message or a thought, as the client has had it."""
        text = "".join(slot.final() for slot in block.slots.values())
        if block.kind == "message":
            return _message(self._item_ids[block], text)
        content = [{"type": "reasoning_text", "text": text}]
        unfinished = {"type": "reasoning", "id": self._item_ids[block], "summary": [], "content": content}
        return self._thoughts.get(block, unfinished)

    def _block_of(self, data: Json, stem: str, step: str, entry: Entry) -> Block | None:
        """The item that the event belongs to. It is opened here if this is the first word of it."""
        index, item = data.get("output_index"), data.get("item")
        if stem == "response.output_item" and isinstance(item, dict):
            return self._block_of_item(item, index, step, entry)
        kind, item_id = _CARRIERS.get(stem, ("",))[0], as_text(data.get("item_id"))
        block = self._find(item_id, index, kind) if stem != "response.output_item" else None
        if not block and kind in ("message", "reasoning"):
            block = self._open(index, {"type": kind, "id": item_id})
            block.optional = False
        return block

    def _block_of_item(self, item: Json, index: Any, step: str, entry: Entry) -> Block:
        known = self._find(_id_of(item), index, as_text(item.get("type")))
        if known and step != "added":
            return known
        # Some servers announce an item twice.
        if known and not known.closed and (known.index, self._item_ids[known]) == (index, _id_of(item)):
            return known
        entry.opens_block = True
        block = self._open(index, item)
        for slot in block.slots.values():
            self.repeat(entry, slot, None, None)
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

            extra = {"id": item["id"]} if item.get("id") else {}
            block.slots[0] = Slot(self.turn().start_native(tool, as_text(item.get("call_id")), extra), delta)
        elif kind not in ("message", "reasoning"):
            self.has_other_output = True
        return block

    def _slot(self, block: Block, content_index: Any) -> Slot:
        part = content_index if isinstance(content_index, int) and block.kind == "message" else 0
        if part not in block.slots:
            address = {"item_id": self._item_ids[block], "output_index": block, "content_index": part}

            def delta(text: str) -> Json:
                return {"type": "response.output_text.delta", **address, "delta": text, "logprobs": []}

            block.slots[part] = Slot(self.turn().gate if block.kind == "message" else self.turn().reasoning, delta)
        return block.slots[part]

    def _read_item(self, block: Block, item: Json, path: Path, entry: Entry) -> None:
        if block.kind == "message":
            for position, part in enumerate(map(as_object, as_list(item.get("content")))):
                if part.get("type") == "output_text":
                    self.repeat(
                        entry, self._slot(block, position), (*path, "content", position, "text"), part.get("text")
                    )
                else:
                    block.optional = False
                    self.has_other_output = True
            if item.get("phase") == "final_answer":
                entry.awaits_verdict = True  # It is not, if a call follows.
                self._final_answers.append((entry, (*path, "phase")))
        elif block.kind == "reasoning":
            parts = objects_in(item.get("content")) or objects_in(item.get("summary"))
            self._thoughts[block] = item
            self.repeat(entry, self._slot(block, 0), None, "".join(as_text(part.get("text")) for part in parts))
        elif block.slots:
            key = _CALL_ITEMS[_KINDS[block.kind]].key
            is_decoded = isinstance(item.get(key), dict)
            self.repeat(entry, block.slots[0], None if is_decoded else (*path, key), item.get(key), is_decoded)
        else:
            self.turn().fetched.append(item)
        self.close_block(block)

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

    def _read_finish(self, response: Json, status: Any, entry: Entry) -> None:
        self._output = list(map(as_object, as_list(response.get("output"))))
        for position, (item, block) in enumerate(zip(self._output, self._listed_blocks(self._output), strict=True)):
            self._listed.append(block or self._open(None, item))
            self._read_item(self._listed[-1], item, (*self._path, "output", position), entry)
        self.close_blocks()
        self.reply_id, self.usage = response.get("id"), as_object(response.get("usage"))
        self.turn().signed_reasoning = [item for item in self._thoughts.values() if item.get("encrypted_content")]
        self._has_output_text = isinstance(response.get("output_text"), str)
        self.finish(self.turn(), self._ending(response, status), entry)
        self.complete(entry)

    def _remember(self, verdict: Verdict) -> None:
        """Note each call that the server has not stored as the client knows it."""
        # A replayed reply has calls that were lifted when it was saved.
        items = list(filter(_is_ours, self._output))
        for call in verdict.new_calls:
            if call.stored_id:
                items.append({"id": _item(call)["id"], "call_id": call.id, STORED_AS: call.stored_id})
            elif call.origin == "lifted":
                items.append(_item(call))
        if items:
            LIFTED.remember(self.request, as_text(self.reply_id), items)

    def _ending(self, response: Json, status: Any) -> Ending:
        if response.get("error"):
            return Ending.FAILED
        if status == "incomplete":
            return ending_of(as_object(response.get("incomplete_details")).get("reason"), Ending.LENGTH)
        ending = ending_of(status, Ending.DROPPED)
        return worst(ending, Ending.LENGTH) if self._has_spent_its_tokens() else ending

    def _has_spent_its_tokens(self) -> bool:
        """llama.cpp and Ollama call a response completed even when the limit cut it off."""
        turn = self.turn()
        if turn.gate.is_clear and turn.gate.read().strip() and not turn.natives:
            return False  # Nothing depends on it, and this spares parsing the request.
        used, limit = self.tokens.output, self.request.body.get("max_output_tokens")
        return used is not None and isinstance(limit, int) and 0 < limit <= used


def _id_of(item: Json) -> str:
    """llama.cpp's calls have only a call id."""
    return as_text(item.get("id") or item.get("call_id"))


def _item_id(kind: Kind, call_id: str) -> str:
    return f"{_CALL_ITEMS[kind].id_prefix}_{call_id.removeprefix('call_')}"


def _is_ours(item: Json) -> bool:
    kind, call_id = _KINDS.get(as_text(item.get("type"))), as_text(item.get("call_id"))
    return bool(kind and _OUR_CALL_ID.fullmatch(call_id) and item.get("id") == _item_id(kind, call_id))


def _item(call: ToolCall) -> Json:
    tool, form = call.tool, _CALL_ITEMS[call.tool.kind]
    item: Json = {"type": form.type, "id": _item_id(tool.kind, call.id), "call_id": call.id, "status": "completed"}
    item |= call.extra
    if tool.kind == "tool_search":
        return item | {"execution": "client", "arguments": call.arguments}
    item |= {"name": tool.name, form.key: call.payload}
    if tool.namespace:
        item["namespace"] = tool.namespace
    return item


def _call_events(call: ToolCall) -> Iterator[Json]:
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


def _message(item_id: str, text: str) -> Json:
    part = {"type": "output_text", "text": text, "annotations": []}
    return {"type": "message", "id": item_id, "role": "assistant", "status": "completed", "content": [part]}


def _text_events(item: Json) -> Iterator[Json]:
    """For a whole message or thought."""
    block = Block(None, item["type"])
    started = item | {"status": "in_progress", "content": []}
    yield {"type": "response.output_item.added", "output_index": block, "item": started}
    for address, part in _parts_of(block, item):
        yield {"type": "response.content_part.added", **address, "part": part | {"text": ""}}
        yield {"type": f"response.{part['type']}.delta", **address, "delta": part["text"], "logprobs": []}
    yield from _done_events(block, item)


def _done_events(block: Block, item: Json) -> Iterator[Json]:
    for address, part in _parts_of(block, item):
        yield {"type": f"response.{part['type']}.done", **address, "text": part["text"], "logprobs": []}
        yield {"type": "response.content_part.done", **address, "part": part}
    yield {"type": "response.output_item.done", "output_index": block, "item": item}


def _parts_of(block: Block, item: Json) -> Iterator[tuple[Json, Json]]:
    """Each part, after the fields that say where it stands."""
    for number, part in enumerate(objects_in(item.get("content"))):
        yield {"item_id": _id_of(item), "output_index": block, "content_index": number}, part
