"""Runs a turn that comes with no HTTP exchange: from a caller's text and tools, in whatever protocol's form."""

from dsml_lift.explain.causes import likely_causes
from dsml_lift.jsontext import Json, as_object, as_text, objects_in, write_bytes
from dsml_lift.resolve.calls import Call
from dsml_lift.settings import LimitExceeded, Settings
from dsml_lift.turn.policy import Ending, Turn
from dsml_lift.turn.report import Report, TurnReport
from dsml_lift.turn.request import Request
from dsml_lift.wire.protocols import PROTOCOLS

DEFAULT_MODEL = "deepseek"
# OpenAI's, Anthropic's and MCP's.
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")


def request_of(body: Json, settings: Settings) -> Request:
    protocol = _protocol_of(body)
    return PROTOCOLS[protocol].request(body_for(protocol, body), settings)


def body_for(protocol: str, body: Json) -> bytes:
    """The request, with tools that this protocol's reader understands."""
    tools = [_tool_for(protocol, tool, number) for number, tool in enumerate(objects_in(body.get("tools")), 1)]
    items = {"input": body.get("input", body.get("messages"))} if protocol == "responses" else {}
    return write_bytes(body | items | {"tools": tools})


def read_text(request: Request, text: str, reasoning: str, ending: Ending, reply_id: str) -> tuple[Report, list[Call]]:
    """As in the proxy, a fault leaves the text as it was."""
    turn = Turn(request)
    try:
        turn.reasoning.feed(reasoning)
        turn.text.feed(text)
        calls = turn.finish(ending, reply_id).calls
        report = Report(turns=[turn.report()])
    except Exception as fault:
        said = str(fault) if isinstance(fault, LimitExceeded) else repr(fault)
        report, calls = Report(turns=[TurnReport(text=text, reasoning=reasoning)], fault=said), []
    report.causes = likely_causes(request, report)
    return report, calls


def _protocol_of(body: Json) -> str:
    """The one whose reader loses nothing of this request."""
    messages = objects_in(body.get("messages"))
    if "input" in body or any(as_text(item.get("type")).endswith("_output") for item in messages):
        return "responses"
    is_messages = as_object(body.get("tool_choice")).get("type") in ("any", "tool") or any(
        part.get("type") == "tool_use" for message in messages for part in objects_in(message.get("content"))
    )
    return "messages" if is_messages else "chat"


def _tool_for(protocol: str, tool: Json, number: int) -> Json:
    plain, kind = as_object(tool.get("function")) or tool, tool.get("type", "function")
    if kind in ("custom", "namespace", "tool_search") and "input_schema" not in tool:
        return tool  # OpenAI's other kinds have one form.
    if kind == "function" and not as_text(plain.get("name")):
        raise ValueError(f"tool {number} has no name")
    schema = next((plain[key] for key in _SCHEMA_KEYS if key in plain), None)
    return plain | {"type": "function", "input_schema" if protocol == "messages" else "parameters": schema}
