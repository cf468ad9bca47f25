"""Finds where text from outside has a call's words, however it escapes them or indents their lines."""

import html
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import re2

from dsml_lift.common.jsontext import as_text, read_value, strings_in
from dsml_lift.markup.pieces import RawCall
from dsml_lift.resolve.calls import ToolCall

# Letters that survive any escaping: those of a call's tags, and those of markup in any spelling or dialect.
_CALL_WORD = "nvoke"
# RE2 finds any of them in one pass, where `re` needs one for each.
_MARKUP_WORD = re2.compile(
    r"DSML|nvoke|▁|arg_value|minimax\[|\|sep\||calls?(?:[>|\\&]|[_ ](?:begin|end))|parameter[= ]|function=".encode()
)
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
WORD = re.compile(r"[A-Za-z0-9]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
# The letter of an escaped line break or tab is no word.
_WORD_END = r"(?![A-Za-z0-9])(?<!\\[nrt])"
_BETWEEN_WORDS = r"(?:[^A-Za-z0-9]|(?<=\\)(?:u[0-9a-fA-F]{4}|[nrt])|(?<=[&#;])\w{1,8}(?=;))+"
_SOUGHT_WORDS = 8


def may_hold_call(text: str) -> bool:
    """A quick test for long texts."""
    return _MARKUP_WORD.search(text.encode(errors="replace")) is not None


def searches(raw: RawCall, call: ToolCall) -> list[re.Pattern[str]]:
    """One for the call in any spelling. Resolving may add or decode its words, so one must find its own markup."""
    # The model may have added the optional values.
    required = [value for key, value in call.written.items() if key in call.tool.shape.required]
    words = _words_in(strings_in(required)) or _words_in(strings_in(call.written)) or _any_name_of(call)
    if words.search(raw.markup):
        return [words]
    as_written = _words_in([raw.markup])
    return [words, as_written] if as_written else [words]


def _any_name_of(call: ToolCall) -> re.Pattern[str]:
    """Markup may lack the tool's name, and then has its keys. Only whole words count, since every tag has an `n`."""
    names = {spelling for name in (call.tool.name, *call.written) for spelling in _spellings(name) if spelling}
    return re.compile("|".join(_starting(name) + _WORD_END for name in sorted(names)), re.IGNORECASE)


def _spellings(name: str) -> Iterator[str]:
    """The name, and the last word and the joined words of its forms in JSON and in HTML."""
    yield name
    for escaped in (json.dumps(name), name.encode("ascii", "xmlcharrefreplace").decode()):
        words = WORD.findall(_CAMEL_HUMP.sub(" ", escaped))
        yield from [*words[-1:], "".join(words)]


def _words_in(texts: Iterable[str]) -> re.Pattern[str] | None:
    """Finds the last words of one line of the texts, however what is between them is escaped."""
    lines = (line for text in texts for line in _GUTTER.sub("\n", text).splitlines())
    words = max(map(WORD.findall, lines), key=_length, default=[])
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


def around(words: re.Pattern[str], text: str, markup: str, span: int) -> Iterator[str]:
    """Each stretch that has the words, widened on both sides until it could hold the markup, or by the span."""
    # The same call holds no more blocks in its values than this one does.
    reach = markup.count("call") + markup.count(_CALL_WORD) + 2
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


def readings_of(text: str) -> Iterator[str]:
    """The text as it stands, and with each layer of escaping and any gutter taken off."""
    layers = [text]
    for _ in range(_ESCAPE_LEVELS):
        layers.append(_ESCAPE.sub(lambda run: as_text(read_value(f'"{run[0]}"')) or "'", layers[-1]))
    layers += [html.unescape(layer) for layer in dict.fromkeys(layers) if "&lt;" in layer]
    for layer in dict.fromkeys(layers):
        yield from dict.fromkeys([layer, _GUTTER.sub("\n", layer)])


def plain(value: Any) -> str:
    """Without gutters, and with any white space between two words as one space."""
    return " ".join(_GUTTER.sub("\n", str(value)).split())
