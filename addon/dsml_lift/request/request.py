"""What a turn needs to know about its request. Nothing is parsed until it is asked for, and most turns never ask."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from dsml_lift.common.faults import LimitExceeded
from dsml_lift.common.jsontext import Json, as_object, as_text, objects_in, read_object, strings_in, write_value
from dsml_lift.common.settings import Settings
from dsml_lift.resolve.calls import ToolCall
from dsml_lift.resolve.offer import Offer
from dsml_lift.resolve.tools import Kind, Tool

_CLOSED_VENDORS = re.compile(
    r"""(?<![a-z])(?:
        claude | sonnet | opus | haiku | gpt(?![-_ ]?oss) | chatgpt | codex | o[134](?![0-9]) | gemini | grok
    )(?![a-z])""",
    re.IGNORECASE | re.VERBOSE,
)
# A fine-tune may be named after the model that taught it, as in Qwen3-Claude-Opus-Distilled.
_OPEN_FAMILIES = re.compile("qwen|llama|gemma|glm|kimi|minimax|mistral|nemotron|distill", re.IGNORECASE)
_NAME_IN_JSON = re.compile(rb'"name"\s*+:\s*+"([\w.-]{1,128})"')
# With any of these, the server adds each request and reply to a conversation.
_CONVERSATION_KEYS = ("conversation", "conversation_id", "thread", "thread_id")


class Request(ABC):
    """Each protocol says where things stand in its body."""

    history_key = "messages"

    def __init__(
        self, raw: bytes, settings: Settings, user_agent: str = "", owner: str = "", is_signed: bool = False
    ) -> None:
        self.raw = raw
        self.settings = settings
        self.user_agent = user_agent
        # Calls that are remembered for a later request go only to the same owner.
        self.owner = owner
        # A signed request can only be sent unchanged.
        self.is_signed = is_signed
        self.replying_models: list[str] = []

    @abstractmethod
    def tools(self) -> Iterable[Tool]: ...

    @abstractmethod
    def allowed_names(self) -> set[str] | None:
        """The tools that `tool_choice` allows, or None if it allows all."""

    @abstractmethod
    def outside_input(self) -> Iterable[Any]:
        """The content of the user and tool messages."""

    @abstractmethod
    def calls_in(self, message: Json) -> list[ToolCall]:
        """The calls that one item of the history made."""

    def allows_parallel(self) -> bool:
        """Whether a turn may have more than one call."""
        return self.body.get("parallel_tool_calls") is not False

    def assistant_texts(self) -> Iterator[tuple[Json, str]]:
        """Each earlier assistant text, as the object and key that hold it."""
        # A last message from the assistant is a prefix that the model is asked to continue.
        for message in self.history[:-1]:
            if message.get("role") != "assistant":
                continue
            if isinstance(message.get("content"), str):
                yield message, "content"
            for part in objects_in(message.get("content")):
                if part.get("type") in ("text", "output_text", "input_text") and isinstance(part.get("text"), str):
                    yield part, "text"

    def is_kept_by_server(self) -> bool:
        """Whether sending it again would add to a conversation twice."""
        return any(map(self.body.get, _CONVERSATION_KEYS))

    def hides_last_calls(self) -> bool:
        """Whether it answers calls that only the server knows."""
        return False

    def last_calls(self) -> Iterator[ToolCall]:
        """Those of the history's last assistant turn."""
        in_that_turn = False
        for message in reversed(self.history):
            if self.is_models(message):
                in_that_turn = True
                yield from self.calls_in(message)
            elif in_that_turn:
                return

    def has_earlier_calls(self) -> bool:
        return any(self.calls_in(message) for message in self.history)

    def is_models(self, message: Json) -> bool:
        return message.get("role") == "assistant"

    def has_temperature_0(self) -> bool:
        return self.sampling(self.body).get("temperature") == 0

    def sampling(self, body: Json) -> Json:
        """The part of a body that holds the temperature and the seed."""
        return body

    def wants_stream(self) -> bool:
        return self.body.get("stream") is True

    def later_body(self, note: str, number: int) -> Json | None:
        """The body of a later request, with the note and another seed. None if the first will do."""
        body = {key: dict(value) if isinstance(value, dict) else value for key, value in self.body.items()}
        seed = self.sampling(body).get("seed")
        is_pinned = isinstance(seed, int) and seed >= 0  # Below 0, servers draw their own.
        if self.is_signed or not (note or is_pinned):
            return None
        if is_pinned:
            self.sampling(body)["seed"] += number
        if note:
            body[self.history_key] = self._with_note(note)
        return body

    def _with_note(self, note: str) -> list[Json]:
        history = self.history
        place = len(history)
        while place and _must_stay_last(history[place - 1]):
            place -= 1
        place = place or len(history)
        return [*history[:place], {"role": "user", "content": note}, *history[place:]]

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
        return Offer(self.tools(), self.settings)

    @property
    def model(self) -> str:
        return as_text(self.body.get("model"))

    @property
    def model_names(self) -> list[str]:
        return [self.model, *self.replying_models]

    def add_model(self, name: str) -> None:
        """A reply names its model. Behind a gateway, the name in the request is only an alias."""
        if name and name not in self.replying_models:
            self.replying_models.append(name)

    @property
    def is_deepseek(self) -> bool:
        if any(map(self.settings.models.search, self.replying_models)):  # This spares parsing the request.
            return True
        return bool(self.settings.models.search(self.model))

    @property
    def is_closed_vendors(self) -> bool:
        """Such a model writes no markup. But gateways rename models, so DeepSeek's own marker counts all the same."""
        return not self.is_deepseek and any(map(_is_closed_vendors, self.model_names))

    @property
    def trusts_unmarked(self) -> bool:
        """Whether markup with no marker at all may count for this model."""
        if self.settings.dialects != "auto":  # It would read the dialects that are turned off.
            return self.is_deepseek
        return not self.is_closed_vendors

    @cached_property
    def wants_json(self) -> bool:
        """Whether the answer itself is to be JSON."""
        body = self.body
        formats = [body.get("response_format"), body.get("output_format")]
        formats += (as_object(body.get(key)).get("format") for key in ("text", "output_config"))
        return bool(body.get("format")) or any(
            as_text(as_object(each).get("type")).startswith("json") for each in formats
        )

    @cached_property
    def possible_names(self) -> frozenset[str]:
        """The tools' names and perhaps others, found without parsing the request."""
        return frozenset(name.decode() for name in set(_NAME_IN_JSON.findall(self.raw)))

    @cached_property
    def prefix(self) -> str:
        """The start of the reply, if the request gave it."""
        if not self.ends_in_prefix():
            return ""
        content = self.history[-1].get("content")
        prefix = as_text(content) or "".join(as_text(part.get("text")) for part in objects_in(content))
        if len(prefix) > self.settings.max_prose:  # It is read as the start of the reply.
            raise LimitExceeded("max_prose", self.settings.max_prose)
        return prefix

    def allows(self, tool: Tool) -> bool:
        allowed = self.allowed_names()
        return allowed is None or tool.name in allowed or tool.full_name in allowed


def earlier_call(name: Any, arguments: Any, kind: Kind = "function") -> ToolCall:
    """A call in the history, whose arguments may be text or an object."""
    payload = arguments if isinstance(arguments, str) else write_value(as_object(arguments))
    return ToolCall(Tool(as_text(name), kind=kind), payload, "native")


def _is_closed_vendors(name: str) -> bool:
    return bool(_CLOSED_VENDORS.search(name)) and not _OPEN_FAMILIES.search(name)


def _must_stay_last(message: Json) -> bool:
    return message.get("role") in ("system", "developer") or message.get("type") == "compaction_trigger"
