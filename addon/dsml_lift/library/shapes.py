"""Turns the tools and messages that a program has in hand into those of a request.

A message that we skipped would turn the echo check off, so a shape that is not known here is refused.
"""

from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from typing import Any

from pydantic_core import to_jsonable_python

from dsml_lift.common.jsontext import Json, as_object, as_text, objects_in

# What the protocols and LangChain call each speaker. All that comes from outside counts as the user's.
_ROLES = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "ai": "assistant",
    "user": "user",
    "human": "user",
    "tool": "user",
    "function": "user",
}
_RESPONSES_ENDINGS = ("_call", "_output", "_tools", "_approval_request", "_approval_response")
_RESPONSES_ITEMS = ("reasoning", "item_reference", "compaction")
# The parts of pydantic-ai's messages that the model wrote, other than its text.
_MODELS_PARTS = ("thinking", "tool-call", "builtin-tool-call")


def read_tools(given: Iterable[object] | None) -> list[Json]:
    """Raises TypeError."""
    return [_as_object("tools", _definition_of(tool)) for tool in _as_list("tools", given)]


def read_messages(given: Iterable[object] | None) -> list[Json]:
    """Raises TypeError or ValueError."""
    messages: list[Json] = []
    for number, message in enumerate(_as_list("messages", given), 1):
        if isinstance(message, tuple) and len(message) == 2:  # LangChain's short form.
            message = {"role": message[0], "content": message[1]}
        messages += _read_message(_as_object("messages", message), number)
    return messages


def _definition_of(tool: Any) -> object:
    if hasattr(tool, "tool_call_schema"):
        # Only LangChain knows which arguments it fills in itself, and hides from the model.
        return import_module("langchain_core.utils.function_calling").convert_to_openai_tool(tool)
    return getattr(tool, "tool_def", tool)  # pydantic-ai's Tool.


def _read_message(message: Json, number: int) -> list[Json]:
    if message.get("kind") in ("request", "response") and "parts" in message:
        return list(_read_pydantic_ai(message))
    if _is_responses_item(message):
        return [message]
    message = as_object(message.get("data")) or message  # LangChain's messages_to_dict.
    speaker = as_text(message.get("role") or message.get("type"))
    role = _ROLES.get(speaker.removesuffix("MessageChunk").lower())
    if role == "assistant" or (role and "content" in message):
        return [message | {"role": role}]
    keys = ", ".join(message)
    raise ValueError(
        f"message {number} has a shape that we can't read: its role is {speaker!r} and its keys are {keys}"
    )


def _is_responses_item(message: Json) -> bool:
    kind = as_text(message.get("type"))
    return kind in _RESPONSES_ITEMS or kind.endswith(_RESPONSES_ENDINGS)


def _read_pydantic_ai(message: Json) -> Iterator[Json]:
    for part in objects_in(message["parts"]):
        kind = part.get("part_kind")
        if kind == "system-prompt":
            yield {"role": "system", "content": part.get("content")}
        elif kind == "text":
            yield {"role": "assistant", "content": part.get("content")}
        elif kind not in _MODELS_PARTS:
            yield {"role": "user", "content": [part]}


def _as_list(name: str, given: Iterable[object] | None) -> list[object]:
    if isinstance(given, str | bytes | Mapping):
        raise TypeError(f"{name} must be a list, not {type(given).__name__}")
    return list(given or ())


def _as_object(name: str, given: object) -> Json:
    plain = to_jsonable_python(given, fallback=_plain)
    if not isinstance(plain, dict):
        raise TypeError(f"{name} must be a list of dictionaries or an SDK's objects, not of {type(given).__name__}")
    return plain


def _plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else str(value)
