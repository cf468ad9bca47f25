"""Writes a case as upstream would send it, in each protocol."""

import json

from tests.support.cases import MODEL

DONE = b"data: [DONE]\n\n"
# `json.dumps` would make one for each event.
_ENCODERS = {each: json.JSONEncoder(ensure_ascii=each, separators=(",", ":")) for each in (False, True)}


def cut(text, size):
    """`size` is a number of characters, or a function that gives the next one."""
    position = 0
    while position < len(text):
        end = position + (size() if callable(size) else size)
        yield text[position:end]
        position = end


def parsed(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def model_of(case):
    return case.get("reply_model", case.get("model", MODEL))


def natives(case):
    return [{"id": f"call_{n:02}_ET_{'N' * 20}0000", **call} for n, call in enumerate(case.get("native_calls", []))]


def chat_chunk(delta, finish=None, index=0, **extra):
    choices = [{"index": index, "delta": delta, "logprobs": None, "finish_reason": finish}]
    envelope = {"id": "chatcmpl-7", "object": "chat.completion.chunk", "created": 1790000000, "model": MODEL}
    return envelope | {"system_fingerprint": "fp_0a1b2c3d4e", "choices": choices} | extra


def _chat(case, size):
    usage = {"prompt_tokens": 11, "completion_tokens": case.get("tokens", 13), "total_tokens": 24}
    message = {"role": "assistant", "content": case["content"]}
    deltas = [{"role": "assistant", "content": ""}]
    if reasoning := case.get("reasoning"):
        message["reasoning_content"] = reasoning
        deltas += ({"content": None, "reasoning_content": piece} for piece in cut(reasoning, size))
    deltas += ({"content": piece} for piece in cut(case["content"], size))
    for index, call in enumerate(natives(case)):
        head = {"id": call["id"], "type": "function"}
        whole = head | {"function": {"name": call["name"], "arguments": call["arguments"]}}
        message["tool_calls"] = [*message.get("tool_calls", []), whole]
        parts = [head | {"function": {"name": call["name"], "arguments": ""}}]
        parts += ({"function": {"arguments": piece}} for piece in cut(call["arguments"], size))
        deltas += ({"tool_calls": [{"index": index} | part]} for part in parts)
    events = [*map(chat_chunk, deltas), chat_chunk({"content": ""}, case["finish_reason"], usage=usage)]
    events = [event | {"model": model_of(case)} for event in events]
    choice = {"index": 0, "message": message, "finish_reason": case["finish_reason"]}
    return events, events[-1] | {"object": "chat.completion", "choices": [choice]}


def _responses(case, size):
    items = []
    if reasoning := case.get("reasoning"):
        thought = [{"type": "reasoning_text", "text": reasoning}]
        items.append({"type": "reasoning", "summary": [], "content": thought, "encrypted_content": "resp_7-0"})
    if case["content"]:
        part = {"type": "output_text", "text": case["content"], "annotations": []}
        items.append({"type": "message", "role": "assistant", "content": [part]})
    for call in natives(case):
        native = {"type": "function_call", "call_id": call["id"], "name": call["name"], "arguments": call["arguments"]}
        items.insert(0 if case.get("natives_first") else len(items), native)
    items = [item | {"id": f"item_{n}", "status": "completed"} for n, item in enumerate(items)]
    response = {"id": "resp_7", "object": "response", "created_at": 1790000000, "model": model_of(case)}
    events = [{"type": "response.created", "response": response | {"status": "in_progress", "output": []}}]
    for index, item in enumerate(items):
        blank = {"content": []} if "content" in item else {"arguments": ""}
        added = item | blank | {"status": "in_progress"}
        events.append({"type": "response.output_item.added", "output_index": index, "item": added})
        events += (event | {"item_id": item["id"], "output_index": index} for event in _item_events(item, size))
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(case["finish_reason"])
    response |= {"status": "incomplete" if reason else "completed", "output": items}
    response |= {"incomplete_details": reason and {"reason": reason}}
    response["usage"] = {"input_tokens": 11, "output_tokens": case.get("tokens", 13), "total_tokens": 24}
    events.append({"type": f"response.{response['status']}", "response": response})
    return [event | {"sequence_number": number} for number, event in enumerate(events)], response


def _item_events(item, size):
    if "arguments" in item:
        stem = "response.function_call_arguments"
        yield from ({"type": f"{stem}.delta", "delta": piece} for piece in cut(item["arguments"], size))
        yield {"type": f"{stem}.done", "arguments": item["arguments"]}
        return
    (part,), at = item["content"], {"content_index": 0}
    yield {"type": "response.content_part.added", **at, "part": part | {"text": ""}}
    for piece in cut(part["text"], size):
        yield {"type": f"response.{part['type']}.delta", **at, "delta": piece, "logprobs": []}
    yield {"type": f"response.{part['type']}.done", **at, "text": part["text"], "logprobs": []}
    yield {"type": "response.content_part.done", **at, "part": part}


def _messages(case, size):
    def deltas(kind, key, text):
        return [{"type": kind, key: piece} for piece in cut(text, size)]

    blocks = []
    if thinking := case.get("reasoning"):
        signed = [*deltas("thinking_delta", "thinking", thinking), {"type": "signature_delta", "signature": "c2ln"}]
        whole = {"type": "thinking", "thinking": thinking, "signature": "c2ln"}
        blocks.append((whole, {"thinking": "", "signature": ""}, signed))
    if text := case["content"]:
        blocks.append(({"type": "text", "text": text}, {"text": ""}, deltas("text_delta", "text", text)))
    for call in natives(case):
        whole = {"type": "tool_use", "id": call["id"], "name": call["name"], "input": parsed(call["arguments"])}
        native = whole, {"input": {}}, deltas("input_json_delta", "partial_json", call["arguments"])
        blocks.insert(0 if case.get("natives_first") else len(blocks), native)
    usage = {"input_tokens": 11, "output_tokens": case.get("tokens", 13)}
    message = {"id": "msg_7", "type": "message", "role": "assistant", "model": model_of(case), "usage": usage}
    events = [{"type": "message_start", "message": message | {"content": [], "stop_reason": None}}]
    for index, (whole, blank, pieces) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": whole | blank})
        events += ({"type": "content_block_delta", "index": index, "delta": piece} for piece in pieces)
        events.append({"type": "content_block_stop", "index": index})
    reasons = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}
    ending = {"stop_reason": reasons[case["finish_reason"]], "stop_sequence": None}
    events += {"type": "message_delta", "delta": ending, "usage": usage}, {"type": "message_stop"}
    return events, message | ending | {"content": [whole for whole, _, _ in blocks]}


def ollama_line(number, message, **extra):
    stamp = f"2026-01-02T03:04:05.{number * 7919 % 10**9}Z"
    message = {"role": "assistant", "content": ""} | message
    return {"model": MODEL, "created_at": stamp, "message": message, "done": False} | extra


def _ollama(case, size):
    messages = [{"thinking": piece} for piece in cut(case.get("reasoning", ""), size)]
    messages += ({"content": piece} for piece in cut(case["content"], size))
    calls = [
        {
            "id": call["id"],
            "function": {"index": n, "name": call["name"], "arguments": parsed(call["arguments"] or "{}")},
        }
        for n, call in enumerate(natives(case))
    ]
    messages += ({"tool_calls": [call]} for call in calls)
    reason = case["finish_reason"].replace("tool_calls", "stop")
    ending = {"done": True, "done_reason": reason, "prompt_eval_count": 11, "eval_count": case.get("tokens", 13)}
    whole = {"content": case["content"], "thinking": case.get("reasoning"), "tool_calls": calls}
    lines = [*(ollama_line(*each) for each in enumerate(messages, 1)), ollama_line(0, {}, **ending)]
    body = ollama_line(0, {key: value for key, value in whole.items() if value}, **ending)
    return [line | {"model": model_of(case)} for line in lines], body | {"model": model_of(case)}


_WRITERS = {"chat": _chat, "responses": _responses, "messages": _messages, "ollama": _ollama}


def sse(event, ascii_only=False):
    name = f"event: {event['type']}\n" if "type" in event else ""
    data = _ENCODERS[ascii_only].encode(event)
    return f"{name}data: {data}\n\n".encode("utf-8", "backslashreplace")


def ndjson(event, ascii_only=False):
    return f"{_ENCODERS[ascii_only].encode(event)}\n".encode("utf-8", "backslashreplace")


def framed(events, protocol, ascii_only=False):
    return [(ndjson if protocol == "ollama" else sse)(event, ascii_only) for event in events]


def events_for(case, protocol, size=4):
    return _WRITERS[protocol](case, size)[0]


def stream_for(case, protocol, size=4, ascii_only=False):
    return framed(events_for(case, protocol, size), protocol, ascii_only) + [DONE] * (protocol == "chat")


def body_for(case, protocol):
    return json.dumps(_WRITERS[protocol](case, 10**9)[1], ensure_ascii=False).encode("utf-8", "backslashreplace")
