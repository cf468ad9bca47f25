"""Notices a call in a form that nothing here reads, by the closing tag at which its turn ends."""

import re

from dsml_lift.common.report_names import Reason
from dsml_lift.markup.pieces import Unread, place_of
from dsml_lift.markup.streaming.prose import NEARBY
from dsml_lift.markup.streaming.quoting import quoting_at
from dsml_lift.request.request import Request

_LAST_CLOSER = re.compile(r"(?P<tag> </(?P<word>[^<>\n]{1,80})> | \[/(?P<token>[A-Z_]{4,24})\] ) \s*+\Z", re.VERBOSE)
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_OF_A_CALL = re.compile(r"(?:tool|call|toolcall|function|invoke|param|parameter|arg|argument)s?", re.IGNORECASE)
_OF_A_RESULT = re.compile("result|response|output", re.IGNORECASE)


def ends_in_closer(text: str) -> bool:
    """A quick test, which needs no request."""
    return _LAST_CLOSER.search(text[-NEARBY:]) is not None


def call_in_unknown_form(text: str, request: Request) -> Unread | None:
    """An answer may end in XML of its own, so the tag must close nothing, a result, or what names a tool or key."""
    closer = _LAST_CLOSER.search(text, max(0, len(text) - NEARBY))
    if not closer or not request.offer.tools:
        return None
    word = (closer["word"] or closer["token"]).strip()
    if not (request.offer.has(word) or any(map(_OF_A_CALL.fullmatch, _WORDS.findall(word)))):
        return None
    start = _start_of_element(text, word, closer.start())
    if start is not None and not (_OF_A_RESULT.search(word) or _names_tool_or_key(text[start:], request)):
        return None
    if quoting_at(request.prefix + text[: closer.start() if start is None else start]).is_quoting:
        return None
    place = place_of(text, closer.start(), closer.end("tag"))
    return Unread(0, 0, Reason.MALFORMED, "the turn ends in a call of an unknown form", place, dialect="")


def _start_of_element(text: str, word: str, end: int) -> int | None:
    openers = re.finditer(rf"[<\[]{re.escape(word)}(?![\w-])", text[:end])
    return max((opener.start() for opener in openers), default=None)


def _names_tool_or_key(element: str, request: Request) -> bool:
    """As a tag, an attribute's value or a text of its own, and not as a word in a sentence."""
    tools = request.offer.names
    names = "|".join(map(re.escape, {*tools, *(key for tool in tools for key in request.offer.keys_of(tool))}))
    return re.search(rf"""[<>"'=.:\]]\s*+(?:{names})(?:\s*+[<>"'({{\n]|[ ]\w+=)""", element) is not None
