"""What a turn needs to know about its request. Nothing is parsed until it is asked for, and most turns never ask."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from dsml_lift.jsontext import Json, as_text, objects_in, read_object
from dsml_lift.resolve.arguments import matching_keys
from dsml_lift.resolve.tools import Offer, Tool
from dsml_lift.settings import Settings


class Request(ABC):
    """Each protocol says where things stand in its body. This is also the parser's evidence."""

    def __init__(self, raw: bytes, settings: Settings) -> None:
        self.raw = raw
        self.settings = settings

    @abstractmethod
    def tools(self) -> Iterable[Tool]: ...

    @abstractmethod
    def allowed_names(self) -> set[str] | None:
        """The tools that `tool_choice` allows, or None if it allows all."""

    @abstractmethod
    def outside_input(self) -> Iterable[Any]:
        """The content of the user and tool messages."""

    @abstractmethod
    def assistant_texts(self) -> Iterable[tuple[Json, str]]:
        """Each earlier assistant text, as the object and key that hold it."""

    @abstractmethod
    def has_earlier_calls(self) -> bool: ...

    def drop_emptied(self, holders: list[Json]) -> None:  # noqa: B027
        """Remove what the protocol does not allow to be empty, after these texts were cleaned to nothing."""

    @cached_property
    def body(self) -> Json:
        return read_object(self.raw) or {}

    @cached_property
    def offer(self) -> Offer:
        return Offer(self.tools())

    @property
    def model(self) -> str:
        return as_text(self.body.get("model"))

    @cached_property
    def trusts_unmarked(self) -> bool:
        return bool(self.settings.models.search(self.model))

    def allows(self, tool: Tool) -> bool:
        allowed = self.allowed_names()
        return allowed is None or tool.name in allowed or tool.full_name in allowed

    def offers(self, name: str) -> bool:
        return bool(self.offer.named(name))

    def declares(self, tool: str | None, key: str) -> bool | None:
        tools = self.offer.tools if tool is None else self.offer.named(tool)
        schemas = [each.shape for each in tools if each.shape.is_known]
        return any(matching_keys(key, schema) for schema in schemas) if schemas else None


def assistant_texts_in(messages: list[Json]) -> Iterator[tuple[Json, str]]:
    # A last message from the assistant is a prefix that the model is asked to continue.
    for message in messages[:-1]:
        if message.get("role") == "assistant":
            if isinstance(message.get("content"), str):
                yield message, "content"
            for part in objects_in(message.get("content")):
                if part.get("type") in ("text", "output_text", "input_text") and isinstance(part.get("text"), str):
                    yield part, "text"


def strings_in(content: Any) -> Iterator[str]:
    waiting = [content]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            waiting += value.values() if isinstance(value, dict) else value
