"""Reads a request that a caller put together, with tools and messages in whatever protocol's form."""

from dsml_lift.jsontext import Json, as_object, as_text, objects_in, write_bytes
from dsml_lift.settings import Settings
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
