"""Reads the calls that end a turn as a tool's name and a JSON object, such as `bash{"command": "ls"}`.

This one rule serves DeepSeek's own API, Llama, Mistral and harmony. No tag vouches for such a call, so its name must be
offered exactly, its object must fit the schema, and nothing but glue may follow it.
"""

import re
from collections.abc import Iterator
from typing import Any

from dsml_lift.common.jsontext import INVALID, Json, read_prefix
from dsml_lift.common.report_names import Reason
from dsml_lift.markup.dialects import JSON
from dsml_lift.markup.envelopes import ENVELOPE_KEYS, listed, name_and_arguments
from dsml_lift.markup.pieces import Piece, RawCall, Unread, place_of
from dsml_lift.markup.streaming.leads import AFTER_OBJECT, ONLY_GLUE, Lead, lead_at
from dsml_lift.markup.streaming.prose import NEARBY, follows_open_sentence
from dsml_lift.markup.streaming.quoting import quoting_at
from dsml_lift.markup.tags import end_of_match
from dsml_lift.request.request import Request
from dsml_lift.resolve.calls import raw_arguments

# A line's start, the end of a thought, or a token that opens a call.
_START = re.compile(
    r"""
    (?<![^\n]) [ \t]*+ (?=\S) | (?<=</think>) [ ]*+ (?=\S)
  | (?P<token>) (?= \[TOOL_CALLS\] | <\|(?:start|channel|python_tag)\|> | <tool_call> )
    """,
    re.VERBOSE,
)
_OPENS_A_CALL = re.compile(r"<(?!/)[^<>]*(?:invoke|param|tool_call(?!s?_(?:section_)?end)|calls)", re.IGNORECASE)
_WORD_START = re.compile(r"(?<![\w.-])\w|\{")


def may_end_in_object(text: str) -> bool:
    """A quick test, which needs no request."""
    tail = text[-NEARBY:]
    return "}" in tail and ONLY_GLUE.fullmatch(tail, tail.rfind("}") + 1) is not None


def calls_at_end(text: str, request: Request, ignores_quotes: bool) -> list[Piece]:
    """The calls, or one piece that says why they can't run, or nothing if the text ends in none."""
    if not may_end_in_object(text) or request.wants_json:
        return []
    names, position, may_follow_a_call = set(request.offer.names), 0, False
    for start in _START.finditer(text):
        is_in_sentence = start["token"] is not None and follows_open_sentence(text, start.end())
        if start.end() < position or is_in_sentence:
            continue
        calls, position = _run_at(text, start.end(), names, request)
        if position < len(text) or not calls:
            may_follow_a_call |= _is_attempt(text, start.end(), names, request)
            continue
        quoting = quoting_at(request.prefix + text[: start.end()])
        if quoting.is_open and not ignores_quotes:
            return [_refused(calls, Reason.QUOTE_NOT_CLOSED, "a call stands in a quote that is not closed")]
        if quoting.is_quoting and not quoting.is_open:
            return []
        if may_follow_a_call:
            return [_refused(calls, Reason.AFTER_LOST, "it follows what may be another call")]
        return [*calls]
    return []


def objects_anywhere(text: str, request: Request) -> Iterator[RawCall]:
    """Wherever they stand, and whether or not they fit. This is for text from outside, which a model may repeat."""
    names = set(request.offer.names)
    for word in _WORD_START.finditer(text):
        if lead := lead_at(text, word.start(), names, is_complete=True):
            yield from _calls_in(read_prefix(text, lead.object_at)[0], lead)


def _run_at(text: str, start: int, names: set[str], request: Request) -> tuple[list[RawCall], int]:
    """The calls that follow each other from here, and where they end. One object that is no call spoils them all."""
    run: list[RawCall] = []
    position, is_spoiled = start, False
    while lead := lead_at(text, position, names, is_complete=True):
        value, end = read_prefix(text, lead.object_at)
        if value is INVALID:
            break
        calls = list(_calls_in(value, lead))
        is_spoiled |= not _are_sure(calls, value, lead, text, request)
        for call in calls:
            call.start, call.end, call.markup = position, end, text[position:end]
            call.place = place_of(text, position, lead.object_at + 1)
            position = end
        run += calls
        position = end_of_match(AFTER_OBJECT, text, end)
    if not run or is_spoiled:
        return [], position
    if ONLY_GLUE.fullmatch(text, position) and not _OPENS_A_CALL.search(text, position):
        position = len(text)
    for call, following in zip(run, [*(each.start for each in run[1:]), position], strict=True):
        call.end = following
    return run, position


def _calls_in(value: Any, lead: Lead) -> Iterator[RawCall]:
    if not isinstance(value, dict):
        return
    pairs = [(lead.name, value)] if lead.name else map(name_and_arguments, listed(value))
    for name, arguments in filter(None, pairs):
        yield RawCall(0, 0, name, raw_arguments(arguments), dialect=JSON.name)


def _are_sure(calls: list[RawCall], value: Json, lead: Lead, text: str, request: Request) -> bool:
    if lead.name:
        # `test {}` is an empty block in many a language.
        is_plain = bool(value) or not text[lead.object_at - 1].isspace()
    else:
        envelopes = listed(value)
        is_plain = len(calls) == len(envelopes) and all(
            len(each) > 1 and each.keys() <= ENVELOPE_KEYS for each in envelopes
        )
    if not (calls and is_plain):
        return False
    return all(call.name in request.offer.names and request.offer.fits(call.name, call.arguments) for call in calls)


def _is_attempt(text: str, start: int, names: set[str], request: Request) -> bool:
    """Whether what starts here looks like a call. The one at the end may depend on it."""
    lead = lead_at(text, start, names, is_complete=True)
    if not lead:
        return False
    line = text[lead.object_at : lead.object_at + NEARBY]
    if not (lead.name or any(f'"{name}"' in line for name in names)):
        return False
    return not quoting_at(request.prefix + text[max(0, start - 20_000) : start]).is_quoting


def _refused(calls: list[RawCall], reason: Reason, detail: str) -> Unread:
    return Unread(calls[0].start, calls[-1].end, reason, detail, calls[0].place, JSON.name)
