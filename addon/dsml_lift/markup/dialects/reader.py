"""Reads a block in any dialect. It repairs nothing: what is not the official form is refused."""

import re
from collections.abc import Iterator
from itertools import filterfalse

from dsml_lift.jsontext import read_prefix
from dsml_lift.markup.dialects.form import DEPTH, Dialect, Parameters, name_in
from dsml_lift.markup.lexer import skip_space
from dsml_lift.markup.pieces import Block, Evidence, Framing, RawArgument, RawCall, Unread, place_of, raw_arguments
from dsml_lift.recoveries import Reason, Recovery

_CLOSER_OF = {"open": "close", "open_xml": "close", "open_value": "close_value", "open_value_xml": "close_value"}
# The most characters of a tag that one slip takes away, and the most that it leaves in their place.
_SLIP, _LEFT = 10, 24
# How much of an opener outlives a slip at each of its ends, on each side of the key.
_MIDDLE = 4


class _Refusal(Exception):
    def __init__(self, reason: Reason, detail: str, position: int) -> None:
        super().__init__(detail)
        self.reason, self.detail, self.position = reason, detail, position


class DialectReader:
    def __init__(self, dialect: Dialect, text: str, evidence: Evidence) -> None:
        self._dialect, self._text, self._evidence = dialect, text, evidence
        # The text ends inside markup that was refused.
        self.ends_inside = False

    def read(self, start: int) -> Block:
        dialect, text, block = self._dialect, self._text, list[RawCall | Unread | Framing]()
        while True:
            wrapper = next((each for each in dialect.wrapper if text.startswith(each, start)), "")
            opens = wrapper in dialect.wrapper[:1]
            if wrapper and (not opens or dialect.opens.match(text, skip_space(text, start + len(wrapper)))):
                block.append(Framing(start, start + len(wrapper), opens))
            elif opener := dialect.opens.match(text, start):
                block.append(self.piece_at(opener))
            else:
                break
            start = skip_space(text, block[-1].end)
        if dialect.wrapper and len({piece.opens for piece in block if isinstance(piece, Framing)}) < 2:
            for call in (piece for piece in block if isinstance(piece, RawCall)):
                call.recoveries.add(Recovery.MISSING_WRAPPER)
        return block

    def piece_at(self, opener: re.Match[str]) -> RawCall | Unread:
        text, start, dialect = self._text, opener.start(), self._dialect
        try:
            name, arguments, end = (
                self._tagged(opener, dialect.parameters) if dialect.parameters else self._json(opener)
            )
        except _Refusal as refusal:
            end = self._end_of_refused(start)
            reason = Reason.INCOMPLETE if self.ends_inside and end == len(text) else refusal.reason
            place = place_of(text, refusal.position, text.find(">", refusal.position, end) + 1 or end)
            return Unread(start, end, reason, refusal.detail, place, dialect.name)
        place = place_of(text, start, opener.end())
        if not self._evidence.offers(name):
            return Unread(start, end, Reason.UNOFFERED, f"{name}: the request does not offer it", place, dialect.name)
        return RawCall(start, end, name, arguments, markup=text[start:end], place=place, dialect=dialect.name)

    def _json(self, opener: re.Match[str]) -> tuple[str, list[RawArgument], int]:
        start, open_envelope = self._text.index("{", opener.start()), self._dialect.open_envelope
        members, end = read_prefix(self._text, start)
        if not isinstance(members, dict):
            raise _Refusal(Reason.BAD_ARGUMENTS, "the body is not one valid JSON object", start)
        if not (call := open_envelope(members) if open_envelope else (name_in(opener), members)):
            raise _Refusal(Reason.BAD_ARGUMENTS, "the body is not a name and an object of arguments", start)
        return call[0], raw_arguments(call[1]), self._past_closer(end)

    def _tagged(self, opener: re.Match[str], form: Parameters) -> tuple[str, list[RawArgument], int]:
        name, position, values = name_in(opener), opener.end(), dict[str, str]()
        while tag := self._dialect.opens_value.match(self._text, skip_space(self._text, position)):
            key, closer = name_in(tag), self._value_closer(tag)
            value = form.unframe(self._text[tag.end() : closer.start()])
            if value is None:
                raise _Refusal(Reason.AMBIGUOUS, f"a tag is damaged at an end of the value of {key!r}", tag.start())
            if form.is_common_xml and values and self._evidence.declares(name, key) is False:
                raise _Refusal(Reason.AMBIGUOUS, f"the foreign key {key!r} may be part of a value", tag.start())
            if values.setdefault(key, value) != value:
                raise _Refusal(Reason.AMBIGUOUS, f"the key {key!r} has two values", tag.start())
            position = closer.end()
        end = self._past_closer(position)
        for key in self._evidence.keys_of(name) - values.keys():
            if any(_holds_slipped(self._without_pairs(value, key), form.opener, key) for value in values.values()):
                raise _Refusal(Reason.AMBIGUOUS, f"a value may hold the damaged tag of {key!r}", opener.start())
        return name, [RawArgument(key, value) for key, value in values.items()], end

    def _without_pairs(self, value: str, key: str) -> str:
        """An unquoted tag has a partner in its value, so it is not what damage left, unless it names the key."""
        return self._dialect.tags_in_value.sub(lambda tag: tag[0] if _is_quoted(tag) or key in tag[0] else "", value)

    def _value_closer(self, opener: re.Match[str]) -> re.Match[str]:
        """In a value, a tag is data if it has a partner there, or a quote mark at each end."""
        awaited = ["close_value"]
        for tag in _unquoted(self._dialect.tags_in_value, self._text, opener.end()):
            if closer := _CLOSER_OF.get(tag.lastgroup or ""):
                awaited.append(closer)
            elif tag.lastgroup != awaited.pop():
                raise _Refusal(Reason.AMBIGUOUS, "a value holds a tag that may be data or may end it", tag.start())
            if not awaited:
                return tag
        raise _Refusal(Reason.INCOMPLETE, f"the value of {name_in(opener)!r} never ends", opener.start())

    def _past_closer(self, position: int) -> int:
        start, closer = skip_space(self._text, position), self._dialect.closer
        if not self._text.startswith(closer, start):
            raise _Refusal(Reason.MALFORMED, f"{closer} should stand here", min(start, len(self._text) - 1))
        return start + len(closer)

    def _end_of_refused(self, start: int) -> int:
        """Refused markup reaches to the closer that balances it, so that no block inside it can run."""
        depth = 0
        for tag in _unquoted(self._dialect.tags_in_value, self._text, start):
            depth += 1 if tag.lastgroup in _CLOSER_OF else DEPTH.get(tag.lastgroup or "", 0)
            if depth <= 0 and tag.lastgroup == "close":
                return tag.end()
        self.ends_inside = True
        return len(self._text)


def _is_quoted(tag: re.Match[str]) -> bool:
    return tag.string[tag.start() - 1 : tag.start()] + tag.string[tag.end() : tag.end() + 1] in ('""', "''", "``")


def _unquoted(tags: re.Pattern[str], text: str, position: int = 0) -> Iterator[re.Match[str]]:
    return filterfalse(_is_quoted, tags.finditer(text, position))


def ends_again(dialect: Dialect, rest: str) -> bool:
    """Whether the text after a call closes a value that it does not open, and then a call."""
    depth, surplus_end = 0, -1
    for tag in _unquoted(dialect.tags_in_value, rest):
        if tag.lastgroup == "close" and tag.start() == surplus_end:
            return True
        depth += {"open_value": 1, "open_value_xml": 1, "close_value": -1}.get(tag.lastgroup or "", 0)
        depth, surplus_end = max(depth, 0), skip_space(rest, tag.end()) if depth < 0 else -1
    return False


def _holds_slipped(value: str, opener: str, key: str) -> bool:
    """Whether a value holds the key's opener, with one slip or with only its middle left.

    An element named as the key is no such.
    """
    tag, text = opener.format(name=key).partition("\n")[0], re.sub(f"</?{re.escape(key)}>", "", value)
    slipped = (
        f"{re.escape(tag[:at])}.{{0,{_LEFT}}}?{re.escape(tag[at + _SLIP :])}" for at in range(len(tag) - _SLIP + 1)
    )
    before, _, after = opener.partition("\n")[0].partition("{name}")
    return before[-_MIDDLE:] + key + after[:_MIDDLE] in text or bool(re.search("|".join(slipped), text, re.DOTALL))
