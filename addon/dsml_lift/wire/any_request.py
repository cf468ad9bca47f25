"""Reads a request that a caller put together, with tools and messages in whatever protocol's form."""

import re

from dsml_lift.common.jsontext import Json, as_object, as_text, objects_in, write_bytes
from dsml_lift.common.settings import Settings
from dsml_lift.request.request import Request
from dsml_lift.wire.openai_tools import read_tools
from dsml_lift.wire.protocols import PROTOCOLS

DEFAULT_MODEL = "deepseek"
# Those of OpenAI, Anthropic, MCP, LangChain, pydantic-ai and openai-agents.
_SCHEMA_KEYS = (
    "parameters",
    "input_schema",
    "inputSchema",
    "args_schema",
    "parameters_json_schema",
    "params_json_schema",
)
_LIKE_A_SCHEMA = re.compile("schema|param|arg|inputs|properties", re.IGNORECASE)
_MESSAGES_PARTS = ("tool_use", "tool_result", "tool_addition", "tool_removal", "compaction")


def request_of(body: Json, settings: Settings) -> Request:
    protocol = _protocol_of(body)
    return PROTOCOLS[protocol].request(body_for(protocol, body), settings)


def body_for(protocol: str, body: Json) -> bytes:
    """The request, with tools that this protocol's codec understands."""
    tools = [_tool_for(protocol, tool, number) for number, tool in enumerate(objects_in(body.get("tools")), 1)]
    items = {"input": body.get("input", body.get("messages"))} if protocol == "responses" else {}
    return write_bytes(body | items | {"tools": tools})


def _protocol_of(body: Json) -> str:
    """The one whose codec loses nothing of this request."""
    messages = objects_in(body.get("messages"))
    if "input" in body or any("type" in item and "role" not in item for item in messages):
        return "responses"
    if as_object(body.get("tool_choice")).get("type") in ("any", "tool"):
        return "messages"
    parts = [part for message in messages for part in objects_in(message.get("content"))]
    if any(as_text(part.get("type")).endswith(_MESSAGES_PARTS) for part in parts):
        return "messages"
    return "chat"


def _tool_for(protocol: str, tool: Json, number: int) -> Json:
    plain, kind = as_object(tool.get("function")) or tool, tool.get("type", "function")
    if kind in ("custom", "namespace", "tool_search") and "input_schema" not in tool:
        return tool  # OpenAI's other kinds have one form.
    for read in read_tools([tool]):
        if read.is_hosted:
            return tool | {"name": read.name}
    if kind == "function" and not as_text(plain.get("name")):
        raise ValueError(f"tool {number} has no name")
    schema = _schema_of(plain, number)
    if protocol != "messages":
        return plain | {"type": "function", "parameters": schema}
    if schema is None and kind != "function":
        return tool  # One of Anthropic's own, whose type says who runs it.
    return plain | {"type": "function", "input_schema": schema}


def _schema_of(tool: Json, number: int) -> Json | None:
    """A tool may have none. One that we passed over would leave its calls with the wrong keys and types."""
    for key in _SCHEMA_KEYS:
        if isinstance(tool.get(key), dict):
            return as_object(tool[key])
    for key, value in tool.items():
        if value and _LIKE_A_SCHEMA.search(key):
            raise ValueError(
                f"tool {number} has {key!r} in a shape that we can't read. Give JSON Schema as 'parameters'"
            )
    return None
