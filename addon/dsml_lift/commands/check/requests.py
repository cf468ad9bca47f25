"""Writes a probe as a request's body in each protocol. Sampling and thinking are left as the server has them."""

from collections.abc import Callable

from dsml_lift.commands.check.probes import SYSTEM, TOOLS, EarlierCall, Probe
from dsml_lift.common.jsontext import Json, write_value

# DeepSeek refuses an earlier call with no reasoning, unless its id has this form.
_CALL_ID = "call_00_ET_tqopQPgMkwAcHDTgj9FP3906"
_FUNCTIONS = [{"name": tool.name, "description": tool.description, "parameters": tool.schema} for tool in TOOLS]
_CHAT_TOOLS = [{"type": "function", "function": each} for each in _FUNCTIONS]


def body_of(probe: Probe, protocol: str, model: str, streamed: bool, max_tokens: int) -> Json:
    return {"model": model, "stream": streamed} | _WRITERS[protocol](probe, streamed, max_tokens)


def _chat(probe: Probe, streamed: bool, max_tokens: int) -> Json:
    def earlier(call: EarlierCall) -> list[Json]:
        function = {"name": call.name, "arguments": write_value(call.arguments)}
        made = {"id": _CALL_ID, "type": "function", "function": function}
        return [
            {"role": "assistant", "content": "", "tool_calls": [made]},
            {"role": "tool", "tool_call_id": _CALL_ID, "content": call.result},
        ]

    body: Json = {"messages": [_said("system", SYSTEM), *_history(probe, earlier)], "max_tokens": max_tokens}
    if streamed:  # The count of tokens shows a call that the server swallowed.
        body["stream_options"] = {"include_usage": True}
    return body | _offer(probe, _CHAT_TOOLS)


def _responses(probe: Probe, streamed: bool, max_tokens: int) -> Json:
    def earlier(call: EarlierCall) -> list[Json]:
        return [
            {"type": "function_call", "call_id": _CALL_ID, "name": call.name, "arguments": write_value(call.arguments)},
            {"type": "function_call_output", "call_id": _CALL_ID, "output": call.result},
        ]

    body = {"instructions": SYSTEM, "input": _history(probe, earlier), "max_output_tokens": max_tokens, "store": False}
    return body | _offer(probe, [{"type": "function", "strict": False} | each for each in _FUNCTIONS])


def _messages(probe: Probe, streamed: bool, max_tokens: int) -> Json:
    def earlier(call: EarlierCall) -> list[Json]:
        return [
            _said("assistant", [{"type": "tool_use", "id": _CALL_ID, "name": call.name, "input": call.arguments}]),
            _said("user", [{"type": "tool_result", "tool_use_id": _CALL_ID, "content": call.result}]),
        ]

    body = {"system": SYSTEM, "messages": _history(probe, earlier), "max_tokens": max_tokens}
    tools = [{"name": tool.name, "description": tool.description, "input_schema": tool.schema} for tool in TOOLS]
    return body | _offer(probe, tools, none={"type": "none"})


def _ollama(probe: Probe, streamed: bool, max_tokens: int) -> Json:
    def earlier(call: EarlierCall) -> list[Json]:
        made = {"function": {"name": call.name, "arguments": call.arguments}}
        return [
            {"role": "assistant", "content": "", "tool_calls": [made]},
            {"role": "tool", "tool_name": call.name, "content": call.result},
        ]

    body = {"messages": [_said("system", SYSTEM), *_history(probe, earlier)], "options": {"num_predict": max_tokens}}
    return body | _offer(probe, _CHAT_TOOLS)


def _history(probe: Probe, earlier: Callable[[EarlierCall], list[Json]]) -> list[Json]:
    history = [_said("user", probe.prompt)]
    if probe.earlier_call:
        history += earlier(probe.earlier_call)
    if probe.follow_up:
        history.append(_said("user", probe.follow_up))
    return history


def _said(role: str, content: str | list[Json]) -> Json:
    return {"role": role, "content": content}


def _offer(probe: Probe, tools: list[Json], none: str | Json = "none") -> Json:
    if probe.forbids_calls:
        return {"tools": tools, "tool_choice": none}
    return {"tools": tools} if probe.offers_tools else {}


_WRITERS = {"chat": _chat, "responses": _responses, "messages": _messages, "ollama": _ollama}
