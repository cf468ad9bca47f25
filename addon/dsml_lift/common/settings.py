"""What a user can set. Each field is the mitmproxy option `dsml_<field>`, and is validated from its text."""

import re
import sys
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, ValidationError

from dsml_lift.common.report_names import DIALECT_NAMES

_SIZE = re.compile(r"(?:\d+|\d{1,3}(?:[,_ ]\d{3})+)(?:\.0)?|(?:\d*\.)?\d+ *[A-Za-z]+")


def _whole_size(value: object) -> object:
    """pydantic reads as much of a size as it understands, and ignores the rest."""
    if not isinstance(value, str):
        return value
    if not _SIZE.fullmatch(value.strip()):
        raise ValueError("not a size such as 8000000, 8,000,000, 50kB or 1.5MiB")
    return re.sub("[,_ ]", "", value)


Size = Annotated[ByteSize, Field(gt=0), BeforeValidator(_whole_size)]


def _option(default: str | bool | list[str], help: str, **constraints: Any) -> Any:
    """The default is written as a user would write it, and validated like any other value."""
    return Field(default, description=help, **constraints)


def _names(values: list[str]) -> frozenset[str]:
    return frozenset(name.strip().lower() for value in values for name in value.split(",") if name.strip())


def _any_case(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern, re.IGNORECASE)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from error


def _dialect_choice(text: str) -> str:
    """The value in its plain form: off, auto, or names with commas."""
    words = list(dict.fromkeys(text.lower().replace(",", " ").split())) or ["off"]
    if words in (["off"], ["auto"]):
        return words[0]
    if any(word not in DIALECT_NAMES for word in words):
        raise ValueError(f"choose off, auto, or any of {', '.join(DIALECT_NAMES)}")
    return ",".join(words)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, validate_default=True, extra="forbid")

    filter: str = _option("", help="Touch only the requests that match this flow filter.")
    models: Annotated[re.Pattern[str], BeforeValidator(_any_case)] = _option(
        "deepseek", help="The names of DeepSeek's models, as a regular expression. They are never a closed vendor's."
    )
    shell_names: Annotated[frozenset[str], BeforeValidator(_names)] = _option(
        [], help="More names that mean 'run a shell command'."
    )
    substring: bool = _option(True, help="Match a tool by a unique part of its name.")
    unoffered: Literal["call", "text"] = _option(
        "call", help="What a call to a tool that was not offered becomes: call or text."
    )
    history: Literal["keep", "clean"] = _option(
        "keep", help="Leaked markup in a request's earlier assistant messages: keep or clean."
    )
    retries: int = _option("3", ge=0, help="How many more requests a broken turn may cost; 0 never asks again.")
    dead_turn: Literal["auto", "pass", "error"] = _option(
        "auto",
        help="What becomes of a broken turn: auto asks upstream again, pass sends it on, "
        "and error ends it in an error if its markup yields no call.",
    )
    no_tools: Literal["auto", "call", "strip", "text"] = _option(
        "auto",
        help="What markup becomes when the request offers no tools: call, strip, text, or auto, "
        "which asks upstream for text.",
    )
    native_calls: Literal["auto", "hold", "live"] = _option(
        "auto",
        help="The server's own calls: auto passes each on once it is seen to be healthy, hold keeps all to the end of "
        "the turn, and live leaves them alone.",
    )
    websocket: Literal["auto", "allow"] = _option(
        "auto", help="A WebSocket is not lifted. auto refuses Codex's, so that it uses HTTP; allow lets it through."
    )
    dialects: Annotated[str, AfterValidator(_dialect_choice)] = _option(
        "auto",
        help=f"The forms to lift besides DSML: auto for all, off, or any of {', '.join(DIALECT_NAMES)}, with commas.",
    )
    keepalive: float = _option(
        "3", ge=0, allow_inf_nan=False, help="Seconds between harmless events while the client waits; 0 for none."
    )
    deadline: float = _option(
        "3600", gt=0, allow_inf_nan=False, help="Seconds that upstream may stay silent before we stop waiting for it."
    )
    keep_credentials: bool = _option(False, help="Leave credentials in saved and exported flows, for client replay.")
    max_request: Size = _option("64MiB", help="Largest request whose reply is lifted.")
    max_event: Size = _option("32MiB", help="Largest stream event or unstreamed reply that is read.")
    max_held: Size = _option("8MiB", help="Most characters of text or arguments held back.")
    max_prose: Size = _option("4MiB", help="Most characters of prose or reasoning that are read in one turn.")
    max_nesting: int = _option("64", gt=0, help="Deepest nesting of tags inside a call.")
    max_record: Size = _option("256MiB", help="Most bytes of one reply that are read and recorded.")

    def without_size_limits(self) -> "Settings":
        """For a reply that is all in memory already."""
        return self.model_copy(update=dict.fromkeys(_SIZE_LIMITS, sys.maxsize))


_SIZE_LIMITS = ("max_request", "max_event", "max_held", "max_prose", "max_record")
LISTS = frozenset(field for field, info in Settings.model_fields.items() if isinstance(info.default, list))
# One string, which may hold several names.
COMMA_LISTS = frozenset({"dialects"})


def settings_from(options: Mapping[str, object]) -> Settings:
    """Raises ValueError, which names the option. Names may come as a list or as one string."""
    try:
        return Settings.model_validate({field: _as_declared(field, value) for field, value in options.items()})
    except ValidationError as error:
        problems = (f"dsml_{each['loc'][0]}={each['input']!r}: {each['msg']}" for each in error.errors())
        raise ValueError("; ".join(problems)) from None


def _as_declared(field: str, value: object) -> object:
    if field in COMMA_LISTS and isinstance(value, list | tuple | set):
        return ",".join(map(str, value))
    return [value] if field in LISTS and isinstance(value, str) else value
