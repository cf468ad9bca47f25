"""Tells whether a call only repeats markup from the request, so that a fetched page can't run tools.

Calls are compared by their names and values, since a model mends the tags of what it copies. A request may hold
megabytes of markup, so one search finds the places that have the call's words, and only those are read.
"""

import html
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from dsml_lift.common.jsontext import Json, as_text, read_value
from dsml_lift.common.report_names import NotACall, Reason
from dsml_lift.markup.pieces import RawCall
from dsml_lift.markup.tags import tags_for
from dsml_lift.markup.whole_text.named_objects import objects_anywhere
from dsml_lift.resolve.resolving import ResolvedCall, resolve
from dsml_lift.turn import details
from dsml_lift.turn.echo_values import calls_anywhere
from dsml_lift.turn.request import Request, strings_in

# Letters that survive any escaping: those of a call's tags, and those of markup in any spelling or dialect.
_CALL_WORD = "nvoke"
_MARKUP_WORDS = ("DSML", _CALL_WORD, "▁", "arg_value", "minimax[", "|sep|")
# Apart, since `re` is far faster at a pattern that starts with plain letters.
_MARKUP_TAGS = [
    re.compile(r"calls?(?:[>|\\&]|[_ ](?:begin|end))"),
    re.compile("parameter[= ]"),
    re.compile("function="),
]
_ESCAPE = re.compile(r"""(?:\\u[0-9a-fA-F]{4}|\\["\\/nrt])+|\\'""")
_ESCAPE_LEVELS = 3
# What readers, grep, diffs, quotes and comments put in front of a line.
_GUTTER = re.compile(
    r"""\n(?:[ \t]*+(?:
        (?:[\w./-]{1,200}?[:-]|L)? \d++ [ \t]*+ [:|→│.)-]?  # A line number, perhaps after a file's name.
        | [>+#*|-] | //                                     # The sign of a quote, a diff, a list or a comment.
    ))++""",
    re.VERBOSE,
)
_WORD = re.compile(r"[A-Za-z0-9]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
# The letter of an escaped line break or tab is no word.
_WORD_END = r"(?![A-Za-z0-9])(?<!\\[nrt])"
_BETWEEN_WORDS = r"(?:[^A-Za-z0-9]|(?<=\\)(?:u[0-9a-fA-F]{4}|[nrt])|(?<=[&#;])\w{1,8}(?=;))+"
_SOUGHT_WORDS = 8
# Less markup than this is a tag or two, which any page about DSML has.
_SHORTEST_ECHO = 40
# How many times longer escapes and gutters can make a call's markup.
_MOST_SWELLING = 16
# Work is counted in places found, and not in time, so that a replay gives the same result. This is about 0.1 s.
_MOST_WORK = 10_000
_WORK_PER_TAG = 4
_SEARCHED_PER_UNIT = 100_000
_READ_PER_UNIT = 100
_SEARCHED_FOR_OBJECTS_PER_UNIT = 500
_WRITTEN_AS_JSON = ("json", "hermes")


class Echoes:
    def __init__(self, request: Request, fetched: list[Json]) -> None:
        """`fetched` is what the server's own tools returned in this very reply."""
        self._request = request
        self._fetched = fetched
        self._copies: dict[str, list[RawCall]] = {}
        # For the whole turn, so that a turn of many calls costs no more than a few.
        self._work = 0

    def refuse_echo(self, raw: RawCall, call: ResolvedCall) -> None:
        """Raises NotACall if the call is an echo, or if that can't be ruled out."""
        self._refuse_repeated_object(raw, call)
        if not self._texts:
            return
        markup = _plain(raw.markup)
        self._work -= _MOST_SWELLING * self._work_of(raw.markup)
        with_a_part: set[str] = set()
        for text, stretch in self._places(raw, call, self._texts):
            copies = self._check(stretch, markup, call)
            if stretch != text and any(self._is_part(each, call) for each in copies):
                with_a_part.add(text)
        # Padding may have put the rest of the call out of the stretch.
        for text in sorted(with_a_part):
            self._spend(len(text) // _READ_PER_UNIT)
            self._check(text, markup, call)

    def _refuse_repeated_object(self, raw: RawCall, call: ResolvedCall) -> None:
        """A name and an object have no word by which markup is known, so each place with the call's own is read."""
        if raw.dialect not in _WRITTEN_AS_JSON:
            return
        texts = [text for text in self._outside if raw.name in text and "{" in text]
        for _, stretch in self._places(raw, call, texts):
            readings = _readings(stretch) if raw.name in stretch else ()
            self._spend(len(stretch) // _SEARCHED_FOR_OBJECTS_PER_UNIT)
            copies = (copy for reading in readings for copy in objects_anywhere(reading, self._request))
            if any(self._is_copy(copy, call) for copy in copies):
                raise NotACall(Reason.ECHOED, details.ECHOED)

    def has_part(self, markup: str) -> bool:
        """Whether markup that could not be read stands in the outside text, or has the values of a call there."""
        bare = _bare(markup)
        # Its last word survives any escaping, and rules most texts out.
        last_word = "".join(_WORD.findall(markup[-_SHORTEST_ECHO:])[-1:])
        readings = (reading for text in self._outside if last_word in text for reading in _readings(text))
        if len(bare) >= _SHORTEST_ECHO and any(bare in _bare(reading) for reading in readings):
            return True
        return any(self._is_echo(replace(raw, markup=markup)) for raw in self._calls_in(markup) if raw.arguments)

    def _is_echo(self, raw: RawCall) -> bool:
        call = self._resolved(raw, raw.name)
        try:
            if call:
                self.refuse_echo(raw, call)
        except NotACall as refusal:
            return refusal.reason is Reason.ECHOED
        return False

    def _check(self, text: str, markup: str, call: ResolvedCall) -> list[RawCall]:
        """Raises NotACall if the text holds the call. Returns the calls that it does hold."""
        readings = list(_readings(text)) if _may_hold_call(text) else []
        self._spend(1 + sum(map(self._work_of, readings)))
        copies = [copy for reading in readings for copy in self._calls_in(reading)]
        is_verbatim = any(markup in _plain(reading) for reading in readings)
        if is_verbatim or any(self._is_copy(each, call) for each in copies):
            raise NotACall(Reason.ECHOED, details.ECHOED)
        return copies

    def _is_part(self, copy: RawCall, call: ResolvedCall) -> bool:
        """Whether it has some of the call's values, and no other."""
        theirs = self._resolved(copy, call.tool.full_name)
        return theirs is not None and set() < _values(theirs) < _values(call)

    def _resolved(self, copy: RawCall, name: str) -> ResolvedCall | None:
        try:
            return resolve(RawCall(0, 0, name, copy.arguments), self._request.offer, self._request.settings)
        except NotACall:
            return None

    @cached_property
    def _outside(self) -> list[str]:
        return list(strings_in([*self._request.outside_input(), *self._fetched]))

    @cached_property
    def _texts(self) -> list[str]:
        return list(filter(_may_hold_call, self._outside))

    def _places(self, raw: RawCall, call: ResolvedCall, texts: list[str]) -> Iterator[tuple[str, str]]:
        """Each stretch that has the call's words, after the text that it is in."""
        # The same call holds no more blocks in its values than this one does.
        reach = raw.markup.count("call") + raw.markup.count(_CALL_WORD) + 2
        span, seen = _MOST_SWELLING * len(raw.markup), set()
        for words in _searches(raw, call):
            for text in texts:
                self._spend(len(text) // _SEARCHED_PER_UNIT)
                for stretch in _around(words, text, reach, span):
                    self._spend(1)
                    if stretch not in seen:
                        seen.add(stretch)
                        yield text, stretch

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MOST_WORK:
            raise NotACall(Reason.UNCHECKED, details.ECHO_UNCHECKED)

    def _work_of(self, text: str) -> int:
        heads = tags_for(self._request.dialects).head.finditer(text)
        return sum(_WORK_PER_TAG for _ in heads)

    def _calls_in(self, text: str) -> list[RawCall]:
        if text not in self._copies:
            self._copies[text] = list(calls_anywhere(text, self._request))
        return self._copies[text]

    def _is_copy(self, copy: RawCall, call: ResolvedCall) -> bool:
        """Whether the copy names no other tool, and either call has all the values of the other."""
        as_named = self._resolved(copy, copy.name) if copy.name else None
        if as_named and as_named.offered and as_named.tool.full_name != call.tool.full_name:
            return False
        theirs = self._resolved(copy, call.tool.full_name)
        if theirs is None:
            return False
        their_values, our_values = _values(theirs), _values(call)
        if not (their_values and our_values):
            is_same_tool = as_named is not None and as_named.tool.full_name == call.tool.full_name
            return is_same_tool and their_values == our_values
        if our_values <= their_values:
            return True
        is_whole_call = call.tool.shape.fits(theirs.arguments) and bool(call.tool.shape.required)
        return is_whole_call and their_values <= our_values


def _may_hold_call(text: str) -> bool:
    """A quick test for long texts."""
    return any(word in text for word in _MARKUP_WORDS) or any(tag.search(text) for tag in _MARKUP_TAGS)


def _searches(raw: RawCall, call: ResolvedCall) -> list[re.Pattern[str]]:
    """One for the call in any spelling. Resolving may add or decode its words, so one must find its own markup."""
    # The model may have added the optional values.
    required = [value for key, value in call.arguments.items() if key in call.tool.shape.required]
    words = _words_in(strings_in(required)) or _words_in(strings_in(call.arguments)) or _any_name_of(call)
    if words.search(raw.markup):
        return [words]
    as_written = _words_in([raw.markup])
    return [words, as_written] if as_written else [words]


def _any_name_of(call: ResolvedCall) -> re.Pattern[str]:
    """Markup may lack the tool's name, and then has its keys. Only whole words count, since every tag has an `n`."""
    names = {spelling for name in (call.tool.name, *call.arguments) for spelling in _spellings(name) if spelling}
    return re.compile("|".join(_starting(name) + _WORD_END for name in sorted(names)), re.IGNORECASE)


def _spellings(name: str) -> Iterator[str]:
    """The name, and the last word and the joined words of its forms in JSON and in HTML."""
    yield name
    for escaped in (json.dumps(name), name.encode("ascii", "xmlcharrefreplace").decode()):
        words = _WORD.findall(_CAMEL_HUMP.sub(" ", escaped))
        yield from [*words[-1:], "".join(words)]


def _words_in(texts: Iterable[str]) -> re.Pattern[str] | None:
    """Finds the last words of one line of the texts, however what is between them is escaped."""
    lines = (line for text in texts for line in _GUTTER.sub("\n", text).splitlines())
    words = max(map(_WORD.findall, lines), key=_length, default=[])
    if not words:
        return None
    first, *rest = words[-_SOUGHT_WORDS:]
    return re.compile(_BETWEEN_WORDS.join([_starting(first), *rest]) + "(?![ ./_-]*+[A-Za-z0-9])")


def _starting(word: str) -> str:
    """`re` finds a pattern fastest if it starts with plain letters, so what precedes them is checked afterwards."""
    word = re.escape(word)
    return rf"{word}(?:(?<![A-Za-z]{word})|(?<=\\.{word})|(?<=\\u....{word}))"


def _length(words: list[str]) -> int:
    return sum(map(len, words))


def _around(words: re.Pattern[str], text: str, reach: int, span: int) -> Iterator[str]:
    """Each stretch that has the words, widened on both sides by so many tags that open or close a call, or the span."""
    position = 0
    while found := words.search(text, position):
        start, ends = found.start(), [found.end()]
        # The next search starts a span on at most, and what it skips needs a span after it too.
        first, last = max(0, start - span), ends[0] + 2 * span
        for _ in range(reach):
            start = max(first, text.rfind(_CALL_WORD, first, start))
            next_tag = text.find(_CALL_WORD, ends[-1] + 1, last)
            ends.append(next_tag if next_tag >= 0 else last)
        yield text[start : ends[-1]]
        position = min(ends[1], ends[0] + span) + 1
        if position > len(text):
            return


def _readings(text: str) -> Iterator[str]:
    """The text as it stands, and with each layer of escaping and any gutter taken off."""
    layers = [text]
    for _ in range(_ESCAPE_LEVELS):
        layers.append(_ESCAPE.sub(lambda run: as_text(read_value(f'"{run[0]}"')) or "'", layers[-1]))
    layers += [html.unescape(layer) for layer in dict.fromkeys(layers) if "&lt;" in layer]
    for layer in dict.fromkeys(layers):
        yield from dict.fromkeys([layer, _GUTTER.sub("\n", layer)])


def _values(call: ResolvedCall) -> set[tuple[str, str]]:
    return {(key, _plain(value)) for key, value in call.written.items()}


def _plain(value: Any) -> str:
    """Without gutters, and with any white space between two words as one space."""
    return " ".join(_GUTTER.sub("\n", str(value)).split())


def _bare(text: str) -> str:
    return "".join(text.split())
