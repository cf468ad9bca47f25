"""What a turn needs to know about its request. Nothing is parsed until it is asked for, and most turns never ask."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from dsml_lift.common.jsontext import Json, as_text, objects_in, read_object
from dsml_lift.common.report_names import NotACall
from dsml_lift.common.settings import Settings
from dsml_lift.markup.dialects import Dialect, chosen
from dsml_lift.markup.pieces import RawArgument, RawCall
from dsml_lift.resolve.arguments import matching_keys
from dsml_lift.resolve.calls import resolve
from dsml_lift.resolve.tools import Offer, Tool


class Request(ABC):
    """Each protocol says where things stand in its body. It also gives the reader its RequestFacts."""

    history_key = "messages"

    def __init__(self, raw: bytes, settings: Settings, user_agent: str = "") -> None:
        self.raw = raw
        self.settings = settings
        self.user_agent = user_agent
        # Whose it is. The exchange sets it.
        self.owner = ""
        self._replying_models: list[str] = []
        self._declared: dict[tuple[str | None, str], bool | None] = {}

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

    def allows_parallel(self) -> bool:
        """Whether a turn may have more than one call."""
        return True

    def may_repeat(self) -> bool:
        """Whether sending it again changes nothing that the server keeps."""
        return True

    def wants_stream(self) -> bool:
        return self.body.get("stream") is True

    def with_note(self, note: str) -> Json:
        """The body with one more user message."""
        return self.body | {self.history_key: [*self.history, {"role": "user", "content": note}]}

    def ends_in_prefix(self) -> bool:
        """Whether the model is asked to continue a message of its own."""
        return any(message.get("role") == "assistant" for message in self.history[-1:])

    def shows_as_tag(self, name: str) -> bool:
        """Whether the system prompt describes this tool as a tag, as that of Cline 2 does."""
        prompts = [each.get("content") for each in self.history if each.get("role") in ("system", "developer")]
        prompts += self.body.get("system"), self.body.get("instructions")
        return any(f"<{name}>" in text for text in strings_in(prompts))

    def drop_emptied(self, holders: list[Json]) -> None:  # noqa: B027
        """Remove what the protocol does not allow to be empty, after these texts were cleaned to nothing."""

    @cached_property
    def body(self) -> Json:
        return read_object(self.raw) or {}

    @property
    def history(self) -> list[Json]:
        given = self.body.get(self.history_key)
        return [{"role": "user", "content": given}] if isinstance(given, str) else objects_in(given)

    @property
    def is_legacy(self) -> bool:
        """It offers `functions`, and expects at most one `function_call`."""
        return bool(self.body.get("functions") and not self.body.get("tools"))

    @cached_property
    def offer(self) -> Offer:
        return Offer(self.tools())

    @property
    def model(self) -> str:
        return as_text(self.body.get("model"))

    @property
    def model_names(self) -> list[str]:
        return [self.model, *self._replying_models]

    def add_model(self, name: str) -> None:
        """A reply names its model. Behind a gateway, the name in the request is only an alias."""
        if name and name not in self._replying_models:
            self._replying_models.append(name)
            vars(self).pop("trusts_unmarked", None)
            vars(self).pop("dialects", None)

    @cached_property
    def trusts_unmarked(self) -> bool:
        return any(map(self.settings.models.search, self.model_names))

    @cached_property
    def dialects(self) -> tuple[Dialect, ...]:
        choice = self.settings.dialects
        return chosen(choice, self.model_names if choice == "auto" else [])

    @property
    def offers_any(self) -> bool:
        return bool(self.offer.tools)

    @property
    def tool_names(self) -> list[str]:
        return [tool.name for tool in self.offer.tools]

    @property
    def max_nesting(self) -> int:
        return self.settings.max_nesting

    @cached_property
    def prefix(self) -> str:
        if not self.ends_in_prefix():
            return ""
        content = self.history[-1].get("content")
        return as_text(content) or "".join(as_text(part.get("text")) for part in objects_in(content))

    def keys_of(self, tool: str) -> set[str]:
        return {key for each in self.offer.named(tool) for key in each.shape.properties}

    def allows(self, tool: Tool) -> bool:
        allowed = self.allowed_names()
        return allowed is None or tool.name in allowed or tool.full_name in allowed

    def offers(self, name: str) -> bool:
        return bool(self.offer.named(name))

    def declares(self, tool: str | None, key: str) -> bool | None:
        if (tool, key) not in self._declared:
            tools = self.offer.tools if tool is None else self.offer.named(tool)
            schemas = [each.shape for each in tools if each.shape.is_known]
            takes = (matching_keys(key, schema) for schema in schemas)
            self._declared[tool, key] = any(takes) if schemas else None
        return self._declared[tool, key]

    def wants_text(self, tool: str, key: str | None) -> bool:
        for each in self.offer.named(tool):
            for declared in matching_keys(key or "", each.shape):
                if each.shape.types(declared) - {"null"} == {"string"}:
                    return True
        return False

    def fits(self, name: str, arguments: list[RawArgument]) -> bool:
        try:
            call = resolve(RawCall(0, 0, name, arguments), self.offer, self.settings)
        except NotACall:
            return False
        return call.tool.shape.fits(call.arguments)

    def only_tool_for(self, arguments: list[RawArgument]) -> str:
        names = [tool.full_name for tool in self.offer.tools]
        declaring = [name for name in names if all(each.key and self.declares(name, each.key) for each in arguments)]
        fitting = [name for name in declaring if arguments and self.fits(name, arguments)]
        return fitting[0] if len(fitting) == 1 else ""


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
