"""Finds where a value ends. Each tag on the way is data by a named rule, or the grammar has a row for it.

A tag is data if it is quoted on its line, stands in a sentence, or belongs to a balanced block. A trace that
resembles no tag is data too. A value with such data, unless it is quoted, must have a closer.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from dsml_lift.markup.grammar import STEPS, Refusal, State, Step, closer_repairs
from dsml_lift.markup.lexer import Token, skip_space, starts_line
from dsml_lift.markup.signs import OPENER, Sign, Signs
from dsml_lift.markup.spelling import BARS, BRACKETED_TRACE, LEAD, MARKER, Role
from dsml_lift.recoveries import Reason, Recovery
from dsml_lift.settings import LimitExceeded

_QUOTE = re.compile(r"""\\.|(["`]|(?<!\w\w)')""")
# The quotes of a tag's own attributes do not end a quote around it.
_WHOLE_TAG = rf'{LEAD}{BRACKETED_TRACE}\w*+(?: \w++="[\w.:-]*+")++ ?/?>'
_QUOTED = re.compile(rf"(.)(?:(?!\1)(?:{_WHOLE_TAG}|\\.|.))*+(?:(?P<closed>\1)|\Z)")
_SENTENCE_GOES_ON = re.compile(r" +[^\W\d]|[,.;:)，。](?:\s|\Z)")
_LAYOUT_BREAK = re.compile(r"\r?\n[ \t]*\Z")
_LEAD_REMAINS = re.compile(r"(?:<[^>]*|/)\Z")
# What a closer that has changed places with its own start leaves at the end of a value.
_SLASH_OR_MARKER = re.compile(rf"(?:(?P<slash>/)|{MARKER}[{BARS}]? ?)\Z")
_NEARBY = 20_000


class Value(NamedTuple):
    text: str
    # Its closer, or if it has none, the tag that shows that it ended.
    ending: Token
    is_closed: bool
    repairs: frozenset[Recovery]


class Call(NamedTuple):
    """What is known of the call that the value is in. `is_free` says whether it may still get a key."""

    signs: Signs
    is_free: Callable[[str], bool]
    cut_off: bool
    max_nesting: int


def read_value(opener: Token, call: Call) -> Value:
    """After a marked opener, tags with no marker are data, but for a plain closer where no other follows."""
    if call.cut_off or not opener.marked:
        return _Walk(opener, call, with_plain=not opener.marked).value()
    try:
        found: Value | Refusal = _Walk(opener, call, with_plain=False).value()
    except Refusal as refusal:
        found = refusal
    if isinstance(found, Value) and found.is_closed:
        return found
    stop = found.ending if isinstance(found, Value) else found.token
    with suppress(Refusal):
        plain = _Walk(opener, call, with_plain=True).value()
        if plain.is_closed and not plain.ending.marked and (stop is opener or plain.ending.start < stop.start):
            return plain
    if isinstance(found, Refusal):
        raise found
    return found


class _Walk:
    def __init__(self, opener: Token, call: Call, with_plain: bool) -> None:
        self._opener, self._call, self._with_plain = opener, call, with_plain
        self._signs, self._lexer, self._text = call.signs, call.signs.lexer, call.signs.lexer.text
        # The openers that are open inside the value.
        self._nest: list[Token] = []
        # Where the value ends if it turns out to have no closer.
        self._fallback: Value | None = None
        self._holds_markup = self._needs_closer = False
        self._quotes_read = opener.end

    def value(self) -> Value:
        position = self._opener.end
        while tag := self._lexer.find(position, self._with_plain):
            position = tag.end
            if not self._counts(tag):
                continue
            if is_quoted := self._is_quoted(tag):
                position = min(position, self._quotes_read)
            elif not (self._is_prose(tag) or self._is_nested(tag)) and (value := self._meet(tag)):
                return value
            self._holds_markup |= tag.marked
            self._needs_closer |= not is_quoted
        raise self._refusal(Reason.INCOMPLETE, "never ends", self._opener)

    def _counts(self, tag: Token) -> bool:
        is_own = tag.word in (self._opener.word, self._opener.name)
        return tag.marked or tag.is_structural or is_own or (tag.slash and self._signs.of(tag) is not Sign.TEXT)

    def _is_quoted(self, tag: Token) -> bool:
        text = self._text
        position = max(self._quotes_read, text.rfind("\n", self._quotes_read, tag.start) + 1)
        while quote := _QUOTE.search(text, position, tag.start):
            quoted = quote[1] and _QUOTED.match(text, quote.start())
            position = quoted.end() if quoted and (quoted["closed"] or self._call.cut_off) else quote.end()
        is_quoted = position > tag.start
        self._quotes_read = position if is_quoted else tag.end
        # Markup on one line looks the same, if two of its values each have a lone quote mark.
        if is_quoted and tag.marked and tag.is_closer:
            following = self._lexer.at(skip_space(text, tag.end)) or tag
            if following.name and (following.role is Role.INVOKE or self._is_argument(following)):
                raise self._refusal(Reason.AMBIGUOUS, "may end inside what looks like a quote", tag)
        return is_quoted

    def _is_prose(self, tag: Token) -> bool:
        if tag.role in (Role.DEBRIS, Role.END_TOKEN, Role.SEPARATOR):
            return tag.role is not Role.DEBRIS or self._text[tag.start] != "<"
        follows_word = self._text[tag.start - 1] == " " and not starts_line(self._text, tag.start)
        return follows_word and bool(_SENTENCE_GOES_ON.match(self._text, tag.end)) and not self._is_argument(tag)

    def _is_argument(self, tag: Token) -> bool:
        return self._call.is_free(self._signs.key(tag) if tag.has_attributes or tag.slash else tag.word)

    def _is_nested(self, tag: Token) -> bool:
        """A closer that fits no opener inside the value is not nested."""
        if self._nest and (sign := self._signs.of(tag)) in OPENER:
            if sign is not Sign.SLASHED:
                self._open(tag)
            return True
        for depth, opener in reversed(list(enumerate(self._nest))):
            fits = tag.ends_like(opener) or (tag.marked and tag.role in (opener.role, Role.OTHER))
            if fits and (opener.marked or "string" in opener.attributes or not tag.marked):
                del self._nest[depth:]
                return True
        return False

    def _open(self, tag: Token) -> None:
        self._nest += [tag] * (not tag.empty)
        if len(self._nest) > self._call.max_nesting:
            raise LimitExceeded("max_nesting", self._call.max_nesting)

    def _meet(self, tag: Token) -> Value | None:
        """The value, if it ends at this tag."""
        opener, following = self._opener, self._signs.following(tag)
        if tag.is_closer and (tag.ends_like(opener) or (tag.word == opener.name and not tag.marked)):
            is_last = following not in (Sign.END_ARGUMENT, Sign.TEXT, Sign.JSON) or opener is self._signs.opener
            return self._end(tag, Step.END_AT, frozenset()) if tag.marked or is_last else None
        step, repairs = self._row(tag, following)
        if step is Step.END_BEFORE_UNLESS_NESTED and not (self._fallback or self._needs_closer):
            may_end = self._is_argument(tag) and (tag.sure_start or self._is_habit(tag))
            self._fallback = self._ended_before(tag, repairs) if may_end else None
        if step in (Step.NEST, Step.END_BEFORE_UNLESS_NESTED):
            self._open(tag)
        elif step:
            return self._end(tag, step, repairs)
        elif tag.marked:
            raise self._refusal(Reason.AMBIGUOUS, "holds a tag that may be data or may end it", tag)
        return None

    def _end(self, tag: Token, step: Step, repairs: frozenset[Recovery]) -> Value:
        has_closer = step is not Step.END_BEFORE
        if self._fallback and (self._nest or not has_closer):
            return self._fallback
        may_hide_closer = not has_closer and tag.slash and Recovery.GARBLED_TAG in tag.damage
        is_exact = self._opener.role is Role.PARAMETER and (step is Step.END_AT_IF_GLUED or may_hide_closer)
        is_garbled = Recovery.GARBLED_TAG in self._opener.damage
        is_plain_end = self._opener.marked and not tag.marked
        doubts = {
            "has two possible ends": self._fallback,
            "holds a tag that is never closed": any(each.marked for each in self._nest),
            "holds markup and has no closer": self._needs_closer and not has_closer,
            "holds the marker that its closer lacks": is_plain_end and self._holds_markup,
            "may hold its plain closer": is_plain_end and self._may_close(self._lexer.after(tag)),
            "may end in a part of its closer": has_closer and self._may_hold_part_of(tag),
            "may be a part of its opener": is_garbled and tag.start == self._opener.end,
            "may or may not end in a line break": is_exact and starts_line(self._text, tag.start),
            "ends at a tag that has no clear start": not (tag.sure_start or self._is_habit(tag)),
        }
        if doubt := next((what for what, holds in doubts.items() if holds), None):
            raise self._refusal(Reason.AMBIGUOUS, doubt, tag)
        if not has_closer:
            return self._ended_before(tag, repairs)
        repairs = closer_repairs(tag, self._opener).union([Recovery.MARKUP_IN_VALUE] * self._holds_markup)
        return Value(self._before(tag), tag, True, repairs)

    def _may_hold_part_of(self, closer: Token) -> bool:
        tail = max(self._opener.end, closer.start - 32)
        if not (part := _SLASH_OR_MARKER.search(self._text, tail, closer.start)):
            return False
        is_damaged = closer_repairs(closer, self._opener) - {Recovery.MARKER_VARIANT}
        return not closer.slash if part["slash"] else bool(is_damaged)

    def _may_close(self, tag: Token) -> bool:
        step, repairs = self._row(tag, self._signs.following(tag))
        return tag.marked and (step in (Step.END_AT, Step.END_AT_IF_GLUED) or Recovery.FUSED_CLOSER in repairs)

    def _row(self, tag: Token, following: Sign) -> tuple[Step | None, frozenset[Recovery]]:
        return STEPS.get((State.VALUE, self._signs.of(tag), following), (None, frozenset()))

    def _before(self, tag: Token) -> str:
        return self._text[self._opener.end : tag.start]

    def _ended_before(self, tag: Token, repairs: frozenset[Recovery]) -> Value:
        text = self._before(tag)
        has_layout = starts_line(self._text, self._opener.start)
        return Value(_LAYOUT_BREAK.sub("", text) if has_layout else text, tag, False, repairs)

    def _is_habit(self, tag: Token) -> bool:
        """Whether an odd start is how this turn spells its tags. A slip may have added to the value instead."""
        text, spelled = self._text, self._text[tag.start : tag.end]
        if spelled[0] == "<":
            return tag.marked and text[self._opener.start + 1] == " " and spelled.startswith(("< ", "</ "))
        nearby = text[max(0, tag.start - _NEARBY) : tag.end + _NEARBY]
        is_repeated = nearby.count(spelled) > 1 and not re.search(f"[</{BARS}] ?{re.escape(spelled)}", nearby)
        # Alone, `§>` may follow a stray word that took the place of its start.
        is_one_word = not re.search(r"\s", self._before(tag))
        is_cut_short = not tag.word and Recovery.GARBLED_TAG not in tag.damage and is_one_word
        return (is_repeated or is_cut_short) and not _LEAD_REMAINS.search(text, max(0, tag.start - 24), tag.start)

    def _refusal(self, reason: Reason, what: str, tag: Token) -> Refusal:
        return Refusal(reason, f"the value of {self._signs.key(self._opener) or self._opener.word!r} {what}", tag)
