"""What finish reasons mean. Gateways pass one protocol's words on in another, so all share one table."""

import re
from typing import Any

from dsml_lift.common.jsontext import as_object, as_text, read_object
from dsml_lift.common.printable import one_line
from dsml_lift.turn.turn import Ending

# How llama.cpp, Ollama and Groq word the error for a call that their parser refused.
PARSER_FAILED = re.compile(
    r"does not match the expected \S+ format|Failed to parse (?:input at pos|tool call)"
    r"|error parsing tool call|tool_use_failed"
)
_TOOL_USE = ("tool_calls", "tool_call", "tool-calls", "tool_use", "function_call")
# From the best ending to the worst.
_REASONS = {
    Ending.STOP: ("stop", "end", "end_turn", "eos", "eos_token", "complete", "completed", "normal", *_TOOL_USE),
    # A stop sequence may stand in the middle of a value.
    Ending.UNSURE: ("stop_sequence",),
    Ending.LOOPED: ("repetition", "repetition_truncation"),
    Ending.LENGTH: ("length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"),
    Ending.DROPPED: (),
    Ending.FILTERED: ("content_filter", "refusal", "safety", "sensitive", "recitation", "prohibited_content"),
    Ending.FAILED: ("error", "failed", "insufficient_system_resource", "aborted"),
}
ENDINGS = {reason: ending for ending, reasons in _REASONS.items() for reason in reasons}
# A server may quote the key that it refuses.
_LIKE_A_KEY = re.compile(r"(?<![\w-])(?=[\w-]*\d)[\w-]{16,}")


def ending_of(reason: Any, if_missing: Ending = Ending.UNSURE) -> Ending:
    """A reason that we don't know counts as a failure."""
    return ENDINGS.get(as_text(reason).lower(), Ending.FAILED) if reason else if_missing


def says_tool_use(reason: Any) -> bool:
    return as_text(reason).lower() in _TOOL_USE


def worst(*endings: Ending) -> Ending:
    return max(endings, key=list(_REASONS).index)


def message_in(error: bytes) -> str:
    """The words of an error's JSON, wherever a server has put them."""
    data = read_object(error) or {}
    inner = as_object(data.get("error") or as_object(data.get("response")).get("error"))
    places = (inner.get("message"), inner.get("error"), data.get("error"), data.get("message"), data.get("detail"))
    return next(filter(None, map(as_text, places)), "")


def safe_to_keep(message: str) -> str:
    return one_line(_LIKE_A_KEY.sub("***", message[:1000]), 300)
