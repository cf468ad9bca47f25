"""Reads a reply as a strict client would, and fails on any stream whose events disagree."""

import json
from dataclasses import dataclass, field

import deepseek_recipe as recipe

from tests.support.replies import parsed


@dataclass
class Seen:
    text: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)
    ids: list = field(default_factory=list)
    finish: str | None = None
    tokens: int | None = None
    error: str | None = None
    # What the client adds to its history, with a result for each call.
    history: list = field(default_factory=list)


def events_in(raw):
    lines = raw.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    for event in lines.split(b"\n\n"):
        fields = [line.partition(b":") for line in event.split(b"\n")]
        data = b"\n".join(value for name, _, value in fields if name == b"data").strip()
        if data and data != b"[DONE]":
            decoded = json.loads(data)
            assert all(value.strip().decode() == decoded["type"] for name, _, value in fields if name == b"event")
            yield decoded


def read(raw, protocol, choice=0):
    if protocol == "ollama":
        return from_lines([json.loads(line) for line in raw.lstrip().splitlines()])
    if raw.lstrip().startswith(b"{"):
        return from_body(json.loads(raw), protocol, choice)
    events = list(events_in(raw))
    body = _gather_chat(events, choice) if protocol == "chat" else _GATHER[protocol](events)
    return from_body(body, protocol)


def from_lines(lines):
    """Ollama's reply. An unstreamed one is one line."""
    *earlier, last = lines
    assert not any(line.get("done") or line.get("error") for line in earlier), "a line follows the last"
    messages = [line.get("message", {}) for line in lines]
    calls = [call for message in messages for call in message.get("tool_calls") or []]
    assert [call["function"].get("index", n) for n, call in enumerate(calls)] == list(range(len(calls)))
    reason = last.get("done_reason")
    text = "".join(message.get("content") or "" for message in messages)
    results = [{"role": "tool", "tool_name": call["function"]["name"], "content": "done"} for call in calls]
    return Seen(
        text=text,
        history=[{"role": "assistant", "content": text, "tool_calls": calls}, *results],
        reasoning="".join(message.get("thinking") or "" for message in messages),
        calls=[{key: call["function"][key] for key in ("name", "arguments")} for call in calls],
        ids=[call["id"] for call in calls if "id" in call],
        finish="tool_calls" if calls and reason == "stop" else reason,
        tokens=last.get("eval_count"),
        error=last.get("error"),
    )


def _gather_chat(events, index):
    message, body = {"content": "", "reasoning_content": "", "tool_calls": []}, {}
    gathered = {"message": message, "finish_reason": None}
    for event in events:
        body |= {key: event[key] for key in ("usage", "error") if event.get(key)}
        for choice in (each for each in event.get("choices") or [] if each["index"] == index):
            delta, calls = choice.get("delta", {}), message["tool_calls"]
            assert not (gathered["finish_reason"] and delta.get("tool_calls")), "a call follows the finish"
            gathered["finish_reason"] = choice.get("finish_reason") or gathered["finish_reason"]
            message["content"] += delta.get("content") or ""
            message["reasoning_content"] += delta.get("reasoning_content") or delta.get("reasoning") or ""
            for call in delta.get("tool_calls") or []:
                if "id" in call:
                    assert call["index"] == len(calls), "call indexes are not dense"
                    calls.append({"id": call["id"], "type": call["type"], "function": dict(call["function"])})
                else:
                    calls[call["index"]]["function"]["arguments"] += call["function"]["arguments"]
    return body | {"choices": [gathered]}


def _says_nothing(event):
    return event["type"] in ("response.in_progress", "response.failed") or event.get("delta") == ""


def _gather_responses(events):
    # A keep-alive event repeats the number before it.
    numbers = [event["sequence_number"] for event in events if not _says_nothing(event)]
    assert numbers == sorted(set(numbers)) and set(range(len(numbers))) <= {e.get("sequence_number") for e in events}
    added, done, texts = [], [], {}
    for event in events:
        kind, index = event["type"], event.get("output_index")
        if kind == "response.output_item.added":
            assert index == len(added), "output indexes are not dense"
            added.append(event["item"])
        elif index is not None:
            assert index == len(done), "an event stands outside its item"
            assert added[index]["id"] == event.get("item_id", added[index]["id"])
        if kind.endswith(".delta"):
            texts[index] = texts.get(index, "") + event["delta"]
        elif kind.endswith(".done"):
            whole = event.get("item") or event.get("part") or event
            whole = (whole.get("content") or [whole])[0]
            said = next(whole[key] for key in ("text", "arguments", "input") if key in whole)
            assert not isinstance(said, str) or said == texts.get(index, ""), f"{kind} disagrees with the deltas"
        if kind == "response.output_item.done":
            done.append(event["item"])
    last = events[-1]
    if last["type"] in ("response.completed", "response.incomplete"):
        assert last["response"]["output"] == done
        return last["response"]
    error = last.get("response", {}).get("error") or (last if last["type"] == "error" else None)
    unfinished = [{"type": "message", "content": [{"text": texts.get(n, "")}]} for n in range(len(done), len(added))]
    return {"output": done + unfinished, "error": error}


def from_response_events(events):
    """A Responses stream with items known by id, as llama.cpp and Ollama send it. The text is that of the deltas."""
    items = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    added = [event["item"] for event in events if event["type"] == "response.output_item.added"]
    deltas = {item.get("id") or item["call_id"]: "" for item in added}
    for event in events:
        if event["type"].endswith(".delta"):
            deltas[event["item_id"]] += event["delta"]
        elif event["type"].endswith(("text.done", "arguments.done")):
            assert event.get("text", event.get("arguments")) == deltas[event["item_id"]]
    assert all(item["arguments"] == deltas[item.get("id") or item["call_id"]] for item in items if "arguments" in item)
    numbers = [event["sequence_number"] for event in events if "sequence_number" in event]
    assert numbers == list(range(len(numbers)))
    done, seen = from_body({"output": items}, "responses"), from_body(events[-1]["response"], "responses")
    assert (done.text, done.calls, done.ids) == (seen.text, seen.calls, seen.ids)
    streamed = "".join(deltas[item["id"]] for item in added if item["type"] == "message")
    assert seen.text in (streamed, "")  # Ollama never closes or lists a message that a call follows.
    seen.text = streamed
    return seen


def _gather_messages(events):
    blocks, body, is_open = [], {}, False
    for event in events:
        kind = event["type"]
        if kind == "content_block_start":
            assert event["index"] == len(blocks) and not is_open, "block indexes are not dense"
            blocks.append(dict(event["content_block"]))
            is_open = True
        elif kind.startswith("content_block"):
            assert event["index"] == len(blocks) - 1 and is_open, "an event stands outside its block"
            for key, piece in event.get("delta", {}).items():
                blocks[-1][key] = blocks[-1].get(key, "") + piece if key != "type" else blocks[-1][key]
            is_open = kind != "content_block_stop"
        elif kind == "message_delta":
            assert not is_open
            body |= event["delta"] | {"usage": event["usage"]}
        elif kind == "error":
            body["error"] = event["error"]
    for block in blocks:
        if arguments := block.pop("partial_json", ""):
            block["input"] = parsed(arguments)
    return body | {"content": blocks}


_GATHER = {"responses": _gather_responses, "messages": _gather_messages}


def from_body(body, protocol, choice=0):
    usage = body.get("usage") or {}
    seen = Seen(tokens=usage.get("completion_tokens", usage.get("output_tokens")))
    seen.error = (body.get("error") or {}).get("message")
    if protocol == "chat":
        _read_choice((body.get("choices") or [{"message": {}}])[choice], seen)
    else:
        (_read_output if protocol == "responses" else _read_content)(body, seen)
    return seen


def _read_choice(choice, seen):
    message = choice["message"]
    seen.text, seen.reasoning = message.get("content") or "", message.get("reasoning_content") or ""
    seen.finish = choice.get("finish_reason")
    said = {"role": "assistant", "content": seen.text} | (
        {"reasoning_content": seen.reasoning} if seen.reasoning else {}
    )
    seen.history.append(said)
    for call in message.get("tool_calls") or []:
        function = {key: call["function"][key] for key in ("name", "arguments")}
        said.setdefault("tool_calls", []).append({"id": call["id"], "type": "function", "function": function})
        seen.calls.append(function | {"arguments": parsed(function["arguments"])})
        seen.ids.append(call["id"])
        seen.history.append({"role": "tool", "tool_call_id": call["id"], "content": "done"})


def _read_output(body, seen):
    results = []
    for item in body.get("output", []):
        kind, text = item["type"], "".join(part["text"] for part in item.get("content") or [])
        seen.text += text * (kind == "message")
        seen.reasoning += text * (kind == "reasoning")
        if kind.endswith("_call"):
            call = {key: item[key] for key in ("name", "namespace", "input", "arguments") if item.get(key) is not None}
            seen.calls.append(
                call | ({"arguments": parsed(call["arguments"])} if kind == "function_call" else {"type": kind})
            )
            seen.ids.append(item["call_id"])
            found = {"type": "tool_search_output", "execution": "client", "tools": []}
            result = found if kind == "tool_search_call" else {"type": f"{kind}_output", "output": "done"}
            results.append(result | {"call_id": item["call_id"]})
    reason = (body.get("incomplete_details") or {}).get("reason")
    finished = body.get("status") == "completed" and ("tool_calls" if seen.calls else "stop")
    seen.finish = finished or {"max_output_tokens": "length"}.get(reason, reason)
    seen.history = body.get("output", []) + results


def _read_content(body, seen):
    for block in body.get("content", []):
        seen.text += block.get("text", "")
        seen.reasoning += block.get("thinking", "")
        if block["type"] == "tool_use":
            seen.calls.append({"name": block["name"], "arguments": block["input"]})
            seen.ids.append(block["id"])
    reasons = {"end_turn": "stop", "max_tokens": "length", "tool_use": "tool_calls", "refusal": "content_filter"}
    seen.finish = reasons.get(body.get("stop_reason"))
    results = [{"type": "tool_result", "tool_use_id": each, "content": "done"} for each in seen.ids]
    seen.history = [{"role": "assistant", "content": body.get("content")}, {"role": "user", "content": results}]


def assert_deepseek_accepts(request, protocol):
    """Runs DeepSeek's own converter, with its strict check of reasoning."""
    kinds = {
        "chat": recipe.ChatCompletionRequest,
        "responses": recipe.ResponsesRequest,
        "messages": recipe.MessagesRequest,
    }
    strict = recipe.ConversionOptions(reasoning_content_behavior=recipe.ReasoningContentBehavior.Reject)
    kinds[protocol](request | {"model": "DeepSeek-V4.1-Flash"}).convert(strict)


def assert_as_expected(case, protocol, request, seen):
    expect = case["expect"]
    assert seen.calls == expect["calls"]
    assert json.dumps(seen.calls, sort_keys=True) == json.dumps(expect["calls"], sort_keys=True), "a type differs"
    assert case.get("any_text") or seen.text.split() == expect["text"].split()
    assert seen.reasoning == case.get("reasoning", "")
    usual = "tool_calls" if seen.calls and case["finish_reason"] == "stop" else case["finish_reason"]
    assert seen.finish == expect.get("finish", usual)
    assert seen.tokens == 13
    assert len(set(seen.ids)) == len(seen.ids)
    if seen.calls and not case.get("next_request_unchecked"):
        key = "input" if protocol == "responses" else "messages"
        following = {name: value for name, value in request.items() if name != "tool_choice"}
        assert_deepseek_accepts(following | {key: request[key] + seen.history}, protocol)
