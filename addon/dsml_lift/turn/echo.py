"""Tells whether a call only repeats markup from the request, so that a fetched page can't run tools.

A request may hold megabytes of markup, and other streams wait while it is read. So one search finds the places
that have the call's words, only those are parsed, and a call that has too many such places is refused.
"""

import html
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any

from dsml_lift.jsontext import as_text, read_value
from dsml_lift.markup.pieces import RawCall
from dsml_lift.markup.reader import Setting, read
from dsml_lift.markup.tags import tags_for
from dsml_lift.recoveries import NotACall, Reason
from dsml_lift.resolve.calls import Call, resolve
from dsml_lift.turn.request import Request, strings_in

CALL_WORD = "nvoke"
_ESCAPE = re.compile(r"""(?:\\u[0-9a-fA-F]{4}|\\["\\/nrt])+|\\'""")
_ESCAPE_LEVELS = 3
# What readers, grep, diffs, quotes and comments put in front of a line.
_GUTTER = re.compile(r"\n(?:[ \t]*+(?:(?:[\w./-]{1,200}?[:-]|L)?\d++[ \t]*+[:|→│.)-]?|[>+#*|-]|//))++")
# On a line of its own, a closer is not taken for a mention.
_BLOCK_END = re.compile(r"(?:invoke|calls)>(?![\n<])")
_WORD = re.compile(r"[A-Za-z0-9]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
# The letter of an escaped line break or tab is no word.
_WORD_END = r"(?![A-Za-z0-9])(?<!\\[nrt])"
_BETWEEN_WORDS = r"(?:[^A-Za-z0-9]|(?<=\\)(?:u[0-9a-fA-F]{4}|[nrt])|(?<=[&#;])\w{1,8}(?=;))+"
_SOUGHT_WORDS = 8
# How many times longer escapes and gutters can make a call's markup.
_MOST_SWELLING = 16
# Work is counted in places found, and not in time, so that a replay gives the same result. This is about 0.1 s.
_MOST_WORK = 10_000
_WORK_PER_TAG = 8


class Echoes:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._known: dict[tuple[str, int], set[Any]] = {}
        self._objections: dict[Any, str] = {}

    def refuse_echo(self, raw: RawCall, call: Call) -> None:
        if not self._texts:
            return
        if (identity := _identity(call)) not in self._objections:
            self._objections[identity] = self._objection(raw, call, identity)
        if self._objections[identity]:
            raise NotACall(Reason.ECHOED, self._objections[identity])

    @cached_property
    def _texts(self) -> list[str]:
        return [text for text in strings_in(list(self._request.outside_input())) if self._may_hold_call(text)]

    def _may_hold_call(self, text: str) -> bool:
        return any(word in text for word in ("DSML", CALL_WORD, "▁", "call", "parameter"))

    def _objection(self, raw: RawCall, call: Call, identity: Any) -> str:
        # The same call holds no more blocks in its values than this one does.
        reach = raw.markup.count("call") + raw.markup.count(CALL_WORD)
        searches, markup, span = _searches(raw, call), _plain(raw.markup), _MOST_SWELLING * len(raw.markup)
        work, seen = -_MOST_SWELLING * self._work_of(raw.markup), set()
        places = (_around(words, text, reach + 2, span) for words in searches for text in self._texts)
        for stretch in chain.from_iterable(places):
            readings = list(_readings(stretch)) if stretch not in seen and self._may_hold_call(stretch) else []
            seen.add(stretch)
            work += 1 + sum(map(self._work_of, readings))
            if work > _MOST_WORK:
                return "user or tool messages hold too much markup with this call's words to rule out an echo"
            # What surrounds a block can keep it from parsing, so its very words count as well.
            if any(markup in _plain(reading) or identity in self._calls_in(reading, reach) for reading in readings):
                return "the same call stands in a user or tool message"
        return ""

    def _work_of(self, text: str) -> int:
        return _WORK_PER_TAG * len(tags_for(self._request.dialects).head.findall(text))

    def _calls_in(self, text: str, reach: int) -> set[Any]:
        if (text, reach) not in self._known:
            request, known = self._request, self._known.setdefault((text, reach), set())
            starts = [head.start() for head in tags_for(request.dialects).head.finditer(text)]
            blocks = (block for start in starts for block in read(text[start:], request, Setting()).blocks[:1])
            for raw in (piece for block in blocks for piece in block if isinstance(piece, RawCall)):
                with suppress(NotACall):
                    known.add(_identity(resolve(raw, request.offer, request.settings)))
        return self._known[text, reach]


def _searches(raw: RawCall, call: Call) -> list[re.Pattern[str]]:
    """One for the call in any spelling. Resolving may add or decode its words, so one must find its own markup."""
    words = _words_in(strings_in(call.arguments)) or _any_name_of(call)
    as_written = None if words.search(raw.markup) else _words_in([raw.markup])
    return [words, as_written] if as_written else [words]


def _any_name_of(call: Call) -> re.Pattern[str]:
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
    if not (words := max(map(_WORD.findall, lines), key=_length, default=[])):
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
            start = max(first, text.rfind(CALL_WORD, first, start))
            ends.append(text.find(CALL_WORD, ends[-1] + 1, last) % (last + 1))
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
        yield from dict.fromkeys([layer, _BLOCK_END.sub(r"\g<0>\n", _GUTTER.sub("\n", layer))])


def _identity(call: Call) -> Any:
    values = ((key, _plain(value)) for key, value in call.arguments.items())
    return call.tool.full_name, frozenset(values)


def _plain(value: Any) -> str:
    """Without gutters, and with any white space between two words as one space."""
    return " ".join(_GUTTER.sub("\n", str(value)).split())
