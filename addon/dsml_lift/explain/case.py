"""A finished reply as a test case, in the form of tests/cases/."""

from dsml_lift.exchange import Exchange
from dsml_lift.jsontext import INVALID, Json, read_value
from dsml_lift.resolve.tools import Tool
from dsml_lift.turn.turn import Ending

# A case has no way to say that the reply broke off or failed.
_FINISH_REASONS: dict[Ending | None, str] = {
    Ending.STOP: "stop",
    Ending.LENGTH: "length",
    Ending.UNSURE: "length",
    Ending.FILTERED: "content_filter",
}


class NoCase(Exception):
    pass


def as_case(case_id: str, protocol: str, reply: Exchange) -> Json:
    """What is expected is what comes out today, so the person who exports a bug must correct it."""
    request, turn = reply.request, next(iter(reply.turns.values()), None)
    if reply.fault or not turn:
        raise NoCase(f"its reply can't be read: {reply.fault or 'it holds no turn'}")
    if turn.ending not in _FINISH_REASONS:
        raise NoCase("upstream did not finish the turn, which a case can't express")
    tools = request.offer.tools
    case: Json = {"id": case_id, "kind": "exported", "source": "exported", "model": request.model}
    if any(tool.namespace or tool.kind != "function" for tool in tools):
        case |= {"protocols": [protocol], "wire_tools": [_wire_tool(tool) for tool in tools]}
    else:
        case["tools"] = [{"name": tool.name, "parameters": tool.parameters or {"type": "object"}} for tool in tools]
    allowed = request.allowed_names()
    if allowed is not None and len(allowed) <= 1:
        case["tool_choice"] = next(({"type": "function", "function": {"name": name}} for name in allowed), "none")
    if turn.reasoning.length:
        case["reasoning"] = turn.reasoning.read()
    if natives := turn.natives:
        case["native_calls"] = [{"name": native.tool.full_name, "arguments": native.read()} for native in natives]
    finish = _FINISH_REASONS[turn.ending]
    by_name = {tool.full_name: tool for tool in tools}
    verdict = reply.verdicts[0]
    calls = [_expected(by_name.get(call.tool.full_name, call.tool), call.payload) for call in verdict.calls]
    return case | {
        "content": turn.text.read(),
        "finish_reason": "tool_calls" if natives and finish == "stop" else finish,
        "expect": {"calls": calls, "text": verdict.text},
    }


def _wire_tool(tool: Tool) -> Json:
    kind = "custom" if tool.kind == "freeform" else tool.kind
    flat = {"type": kind, "name": tool.name} | ({"parameters": tool.parameters} if tool.parameters else {})
    return {"type": "namespace", "name": tool.namespace, "tools": [flat]} if tool.namespace else flat


def _expected(tool: Tool, payload: str) -> Json:
    named = {"name": tool.name} | ({"namespace": tool.namespace} if tool.namespace else {})
    if tool.kind == "freeform":
        return {"type": "custom_tool_call", **named, "input": payload}
    arguments = read_value(payload)
    head = {"type": "tool_search_call"} if tool.kind == "tool_search" else named
    return {**head, "arguments": payload if arguments is INVALID else arguments}
