"""Reads the count of tokens, in whichever protocol's words."""

from typing import NamedTuple

from dsml_lift.common.jsontext import Json

_INPUT = ("prompt_tokens", "input_tokens", "prompt_eval_count")
# Messages counts these apart from the input.
_CACHED = ("cache_read_input_tokens", "cache_creation_input_tokens")
_OUTPUT = ("completion_tokens", "output_tokens", "eval_count")


class Tokens(NamedTuple):
    """As upstream counted them, where it did."""

    input: int | None
    output: int | None


def tokens_in(usage: Json) -> Tokens:
    read = _count(usage, *_INPUT)
    if read is not None and "prompt_tokens" not in usage:
        read += sum(_count(usage, key) or 0 for key in _CACHED)
    return Tokens(read, _count(usage, *_OUTPUT))


def _count(usage: Json, *keys: str) -> int | None:
    return next((usage[key] for key in keys if type(usage.get(key)) is int), None)
