"""Tells whether a call only repeats markup from the request, so that a fetched page can't run tools.

Calls are compared by their names and values, since a model mends the tags of what it copies. A request may hold
megabytes of markup, so one search finds the places that have the call's words, and only those are read.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from dsml_lift.common.jsontext import Json, strings_in
from dsml_lift.common.report_names import Reason
from dsml_lift.markup.dialects import turned_on
from dsml_lift.markup.pieces import RawCall
from dsml_lift.markup.tags import tags_for
from dsml_lift.markup.whole_text.named_objects import objects_anywhere
from dsml_lift.request.request import Request
from dsml_lift.resolve.calls import NotACall, ToolCall
from dsml_lift.turn.echo_search import WORD, around, may_hold_call, plain, readings_of, searches
from dsml_lift.turn.echo_values import calls_anywhere, is_copy, is_part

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
_ECHOED = "the same call stands in a user or tool message"
_UNCHECKED = "user or tool messages hold too much markup with this call's words to rule out an echo"
_WRITTEN_AS_JSON = ("json", "hermes")


class Echoes:
    def __init__(self, request: Request, fetched: list[Json]) -> None:
        """`fetched` is what the server's own tools returned in this very reply."""
        self._request = request
        self._fetched = fetched
        self._copies: dict[str, list[RawCall]] = {}
        # For the whole turn, so that a turn of many calls costs no more than a few.
        self._work = 0

    def refuse_echo(self, raw: RawCall, call: ToolCall) -> None:
        """Raises NotACall if the call is an echo, or if that can't be ruled out."""
        if raw.dialect in _WRITTEN_AS_JSON:
            self._refuse_repeated_object(raw, call)
        if self._texts_with_markup:
            self._refuse_repeated_markup(raw, call)

    def has_part(self, markup: str) -> bool:
        """Whether markup that could not be read stands in the outside text, or has the values of a call there."""
        bare = _bare(markup)
        # Its last word survives any escaping, and rules most texts out.
        last_word = "".join(WORD.findall(markup[-_SHORTEST_ECHO:])[-1:])
        readings = (reading for text in self._outside if last_word in text for reading in readings_of(text))
        if len(bare) >= _SHORTEST_ECHO and any(bare in _bare(reading) for reading in readings):
            return True
        return any(self._is_echo(replace(raw, markup=markup)) for raw in self._calls_in(markup) if raw.arguments)

    def _refuse_repeated_markup(self, raw: RawCall, call: ToolCall) -> None:
        markup = plain(raw.markup)
        self._work -= _MOST_SWELLING * self._work_of(raw.markup)  # A long call earns the work of reading its copy.
        texts_with_a_part: set[str] = set()
        for text, stretch in self._places(raw, call, self._texts_with_markup):
            found = self._check(stretch, markup, call)
            if stretch != text and any(is_part(each, call, self._request.offer) for each in found):
                texts_with_a_part.add(text)
        # Padding may have put the rest of the call out of the stretch.
        for text in sorted(texts_with_a_part):
            self._spend(len(text) // _READ_PER_UNIT)
            self._check(text, markup, call)

    def _refuse_repeated_object(self, raw: RawCall, call: ToolCall) -> None:
        """A name and an object have no word by which markup is known, so each place with the call's own is read."""
        texts = [text for text in self._outside if raw.name in text and "{" in text]
        for _, stretch in self._places(raw, call, texts):
            readings = readings_of(stretch) if raw.name in stretch else ()
            self._spend(len(stretch) // _SEARCHED_FOR_OBJECTS_PER_UNIT)
            copies = (copy for reading in readings for copy in objects_anywhere(reading, self._request))
            if any(is_copy(copy, call, self._request.offer) for copy in copies):
                raise NotACall(Reason.ECHOED, _ECHOED)

    def _is_echo(self, raw: RawCall) -> bool:
        call = self._request.offer.try_resolve(raw.name, raw.arguments)
        try:
            if call:
                self.refuse_echo(raw, call)
        except NotACall as refusal:
            return refusal.reason is Reason.ECHOED
        return False

    def _check(self, text: str, markup: str, call: ToolCall) -> list[RawCall]:
        """Raises NotACall if the text holds the call. Returns the calls that it does hold."""
        readings = list(readings_of(text)) if may_hold_call(text) else []
        self._spend(1 + sum(map(self._work_of, readings)))
        copies = [copy for reading in readings for copy in self._calls_in(reading)]
        is_verbatim = any(markup in plain(reading) for reading in readings)
        if is_verbatim or any(is_copy(each, call, self._request.offer) for each in copies):
            raise NotACall(Reason.ECHOED, _ECHOED)
        return copies

    @cached_property
    def _outside(self) -> list[str]:
        return list(strings_in([*self._request.outside_input(), *self._fetched]))

    @cached_property
    def _texts_with_markup(self) -> list[str]:
        return list(filter(may_hold_call, self._outside))

    def _places(self, raw: RawCall, call: ToolCall, texts: list[str]) -> Iterator[tuple[str, str]]:
        """Each stretch that has the call's words, after the text that it is in."""
        span, seen = _MOST_SWELLING * len(raw.markup), set()
        for words in searches(raw, call):
            for text in texts:
                self._spend(len(text) // _SEARCHED_PER_UNIT)
                for stretch in around(words, text, raw.markup, span):
                    self._spend(1)
                    if stretch not in seen:
                        seen.add(stretch)
                        yield text, stretch

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MOST_WORK:
            raise NotACall(Reason.UNCHECKED, _UNCHECKED)

    def _work_of(self, text: str) -> int:
        heads = tags_for(turned_on(self._request)).head.finditer(text)
        return sum(_WORK_PER_TAG for _ in heads)

    def _calls_in(self, text: str) -> list[RawCall]:
        if text not in self._copies:
            self._copies[text] = list(calls_anywhere(text, self._request))
        return self._copies[text]


def _bare(text: str) -> str:
    return "".join(text.split())
