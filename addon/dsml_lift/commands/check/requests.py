"""Writes a probe as a request's body in each protocol. Sampling and thinking are left as the server has them."""

from dsml_lift.commands.check.probes import SYSTEM, TOOLS, Probe
from dsml_lift.common.jsontext import Json, write_value

# DeepSeek refuses an earlier call with no reasoning, unless its id has this form.
_CALL_ID = "call_00_ET_tqopQPgMkwAcHDTgj9FP3906"
_MAKE = {"command": "make"}
_MAKE_AS_TEXT = {"name": "bash", "arguments": write_value(_MAKE)}
_RESULT = "src/main.c:12: error: 'total' undeclared\nmake: Error 1"
_SYSTEM_MESSAGE = {"role": "system", "content": SYSTEM}
_FUNCTIONS = [{"name": tool.name, "description": tool.description, "parameters": tool.schema} for tool in TOOLS]
_CHAT_TOOLS = [{"type": "function", "function": each} for each in _FUNCTIONS]


def body_of(probe: Probe, protocol: str, model: str, streamed: bool, max_tokens: int) -> Json:
    body = {"model": model, "stream": streamed} | _WRITERS[protocol](probe, max_tokens)
    if streamed and protocol == "chat":  # The count of tokens shows a call that the server swallowed.
        body["stream_options"] = {"include_usage": True}
    return body


def _chat(probe: Probe, max_tokens: int) -> Json:
    made = {"id": _CALL_ID, "type": "function", "function": _MAKE_AS_TEXT}
    call = {"role": "assistant", "content": "", "tool_calls": [made]}
    result = {"role": "tool", "tool_call_id": _CALL_ID, "content": _RESULT}
    body = {"messages": [_SYSTEM_MESSAGE, *_history(probe, call, result)], "max_tokens": max_tokens}
    return body | _offer(probe, _CHAT_TOOLS)


def _responses(probe: Probe, max_tokens: int) -> Json:
    call = {"type": "function_call", "call_id": _CALL_ID, **_MAKE_AS_TEXT}
    result = {"type": "function_call_output", "call_id": _CALL_ID, "output": _RESULT}
    history = _history(probe, call, result)
    body = {"instructions": SYSTEM, "input": history, "max_output_tokens": max_tokens, "store": False}
    return body | _offer(probe, [{"type": "function", "strict": False} | each for each in _FUNCTIONS])


def _messages(probe: Probe, max_tokens: int) -> Json:
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": _CALL_ID, "name": "bash", "input": _MAKE}]}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": _CALL_ID, "content": _RESULT}]}
    body = {"system": SYSTEM, "messages": _history(probe, call, result), "max_tokens": max_tokens}
    tools = [{"name": tool.name, "description": tool.description, "input_schema": tool.schema} for tool in TOOLS]
    return body | _offer(probe, tools, none={"type": "none"})


def _ollama(probe: Probe, max_tokens: int) -> Json:
    call = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "bash", "arguments": _MAKE}}]}
    result = {"role": "tool", "tool_name": "bash", "content": _RESULT}
    body = {"messages": [_SYSTEM_MESSAGE, *_history(probe, call, result)], "options": {"num_predict": max_tokens}}
    return body | _offer(probe, _CHAT_TOOLS)


def _history(probe: Probe, call: Json, result: Json) -> list[Json]:
    history = [{"role": "user", "content": probe.prompt}]
    if probe.has_run_make:
        history += [call, result]
    if probe.follow_up:
        history.append({"role": "user", "content": probe.follow_up})
    return history


def _offer(probe: Probe, tools: list[Json], none: str | Json = "none") -> Json:
    if probe.forbids_calls:
        return {"tools": tools, "tool_choice": none}
    return {"tools": tools} if probe.offers_tools else {}


_WRITERS = {"chat": _chat, "responses": _responses, "messages": _messages, "ollama": _ollama}
