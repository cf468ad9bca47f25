"""What a turn needs to know about its request. Nothing is parsed until it is asked for, and most turns never ask."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from dsml_lift.common.faults import LimitExceeded
from dsml_lift.common.jsontext import Json, as_object, as_text, objects_in, read_object, write_value
from dsml_lift.common.settings import Settings
from dsml_lift.markup.dialects import Dialect, known_for, turned_on
from dsml_lift.markup.pieces import NotACall, RawArgument, RawCall
from dsml_lift.resolve.arguments import matching_keys
from dsml_lift.resolve.resolving import ResolvedCall, resolve
from dsml_lift.resolve.tools import Kind, Offer, Tool
from dsml_lift.turn.calls import TurnCall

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
    """Each protocol says where things stand in its body. It also gives the reader its RequestFacts."""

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
    def calls_in(self, message: Json) -> list[TurnCall]:
        """The calls that one item of the history made."""

    def allows_parallel(self) -> bool:
        """Whether a turn may have more than one call."""
        return True

    def is_kept_by_server(self) -> bool:
        """Whether sending it again would add to a conversation twice."""
        return any(map(self.body.get, _CONVERSATION_KEYS))

    def hides_last_calls(self) -> bool:
        """Whether it answers calls that only the server knows."""
        return False

    def last_calls(self) -> Iterator[TurnCall]:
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

    @property
    def may_write_dialect(self) -> bool:
        """By the model's name, which spares parsing the request if the reply gave one."""
        return bool(known_for(self._replying_models or self.model_names))

    @property
    def is_deepseek(self) -> bool:
        if any(map(self.settings.models.search, self._replying_models)):  # This spares parsing the request.
            return True
        return bool(self.settings.models.search(self.model))

    @property
    def is_closed_vendors(self) -> bool:
        """Such a model writes no markup. But gateways rename models, so DeepSeek's own marker counts all the same."""
        return not self.is_deepseek and any(map(_is_closed_vendors, self.model_names))

    @property
    def trusts_unmarked(self) -> bool:
        if self.settings.dialects != "auto":  # It would read the dialects that are turned off.
            return self.is_deepseek
        return not self.is_closed_vendors

    @cached_property
    def dialects(self) -> tuple[Dialect, ...]:
        return turned_on(self.settings.dialects)

    @cached_property
    def wants_json(self) -> bool:
        body = self.body
        formats = [body.get("response_format"), body.get("output_format")]
        formats += (as_object(body.get(key)).get("format") for key in ("text", "output_config"))
        return bool(body.get("format")) or any(
            as_text(as_object(each).get("type")).startswith("json") for each in formats
        )

    @cached_property
    def possible_names(self) -> frozenset[str]:
        return frozenset(name.decode() for name in set(_NAME_IN_JSON.findall(self.raw)))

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
        prefix = as_text(content) or "".join(as_text(part.get("text")) for part in objects_in(content))
        if len(prefix) > self.settings.max_prose:  # It is read as the start of the reply.
            raise LimitExceeded("max_prose", self.settings.max_prose)
        return prefix

    def tool_like(self, called: Tool) -> Tool:
        """The offered tool that a native call names, with its schema, if there is one."""
        return next(iter(self.offer.named(called.full_name)), called)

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

    def resolves(self, name: str, arguments: list[RawArgument]) -> bool:
        call = self._resolved(name, arguments)
        return call is not None and call.offered

    def fits(self, name: str, arguments: list[RawArgument]) -> bool:
        call = self._resolved(name, arguments)
        return call is not None and call.tool.shape.fits(call.arguments)

    def _resolved(self, name: str, arguments: list[RawArgument]) -> ResolvedCall | None:
        try:
            return resolve(RawCall(0, 0, name, arguments), self.offer, self.settings)
        except NotACall:
            return None

    def only_tool_for(self, arguments: list[RawArgument]) -> str:
        names = [tool.full_name for tool in self.offer.tools]
        declaring = [name for name in names if all(each.key and self.declares(name, each.key) for each in arguments)]
        fitting = [name for name in declaring if arguments and self.fits(name, arguments)]
        return fitting[0] if len(fitting) == 1 else ""


def earlier_call(name: Any, arguments: Any, kind: Kind = "function") -> TurnCall:
    """A call in the history, whose arguments may be text or an object."""
    payload = arguments if isinstance(arguments, str) else write_value(as_object(arguments))
    return TurnCall(Tool(name=name, kind=kind), payload, "native")


def _is_closed_vendors(name: str) -> bool:
    return bool(_CLOSED_VENDORS.search(name)) and not _OPEN_FAMILIES.search(name)


def _must_stay_last(message: Json) -> bool:
    return message.get("role") in ("system", "developer") or message.get("type") == "compaction_trigger"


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
