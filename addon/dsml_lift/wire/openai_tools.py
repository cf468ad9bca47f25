"""Tools and `tool_choice` as both of OpenAI's protocols write them. Only Chat nests each under its type."""

import re
from collections.abc import Iterator
from typing import Any

from dsml_lift.common.jsontext import Json, as_object, as_text, objects_in
from dsml_lift.resolve.tools import Tool

# A gateway may put its own name before the type, and a version may follow it.
_HOSTED = re.compile(r"(?:\w+:)?(web_search|web_fetch|x_search|file_search|code_interpreter|image_generation)")


def read_tools(listed: Any, namespace: str = "") -> Iterator[Tool]:
    for tool in objects_in(listed):
        kind, definition = tool.get("type", "function"), _definition(tool)
        name, parameters = as_text(definition.get("name")), definition.get("parameters")
        if kind == "namespace" and not namespace and name:
            yield from read_tools(tool.get("tools"), name)
        elif kind == "function":
            yield Tool(name=name, namespace=namespace, parameters=parameters)
        elif kind == "custom":
            yield Tool(name=name, namespace=namespace, kind="freeform")
        elif kind == "tool_search":
            is_hosted = tool.get("execution") != "client"
            yield Tool(name="tool_search", kind="tool_search", parameters=parameters, is_hosted=is_hosted)
        elif hosted := _HOSTED.match(as_text(kind)):
            yield Tool(name=hosted[1], is_hosted=True)


def allowed_names(choice: Any) -> set[str] | None:
    if not isinstance(choice, dict):
        return set() if choice == "none" else None
    if choice.get("type") in ("auto", "required", "none"):
        return allowed_names(choice["type"])
    allowed = objects_in(_definition(choice).get("tools")) if choice.get("type") == "allowed_tools" else [choice]
    return {as_text(_definition(tool).get("name") or tool.get("type")) for tool in allowed}


def _definition(tool: Json) -> Json:
    return as_object(tool.get(as_text(tool.get("type", "function")))) or tool
