"""Tells whether a call only repeats markup from the request, so that a fetched page can't run tools."""

import html
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from dsml_lift.jsontext import as_text, read_value
from dsml_lift.markup.parser import calls_anywhere
from dsml_lift.markup.pieces import RawCall
from dsml_lift.markup.tags import may_hold_call
from dsml_lift.recoveries import NotACall
from dsml_lift.resolve.calls import Call, resolve
from dsml_lift.turn.request import Request, strings_in

_ESCAPE = re.compile(r"""(?:\\u[0-9a-fA-F]{4}|\\["\\/nrt])+|\\'""")
_ESCAPE_LEVELS = 3
# What readers, grep, diffs, quotes and comments put in front of a line.
_GUTTER = re.compile(r"\n(?:[ \t]*+(?:(?:[\w./-]{1,200}?[:-]|L)?\d++[ \t]*+[:|→│.)-]?|[>+#*|-]|//))++")
# On a line of its own, a closer is not taken for a mention.
_BLOCK_END = re.compile(r"(?:invoke|calls)>(?![\n<])")


class Echoes:
    def __init__(self, request: Request) -> None:
        self._request = request

    def includes(self, raw: RawCall, call: Call) -> bool:
        if not self._texts:
            return False
        # What surrounds a block can keep it from parsing, so its very words count as well.
        markup = _squashed(raw.markup)
        return _identity(call) in self._known or any(markup in text for text in self._squashed_texts)

    @cached_property
    def _texts(self) -> list[str]:
        texts = strings_in(list(self._request.outside_input()))
        return [reading for text in filter(may_hold_call, texts) for reading in _readings(text)]

    @cached_property
    def _squashed_texts(self) -> set[str]:
        return set(map(_squashed, self._texts))

    @cached_property
    def _known(self) -> set[Any]:
        request, known = self._request, set()
        for text in self._texts:
            for raw in calls_anywhere(text, request, request.settings.max_nesting):
                with suppress(NotACall):
                    known.add(_identity(resolve(raw, request.offer, request.settings)))
        return known


def _readings(text: str) -> Iterator[str]:
    """The text as it stands, and with each layer of escaping and any gutter taken off."""
    layers = [text]
    for _ in range(_ESCAPE_LEVELS):
        layers.append(_ESCAPE.sub(lambda run: as_text(read_value(f'"{run[0]}"')) or "'", layers[-1]))
    layers += [html.unescape(layer) for layer in dict.fromkeys(layers) if "&lt;" in layer]
    for layer in dict.fromkeys(layers):
        yield from dict.fromkeys([layer, _BLOCK_END.sub(r"\g<0>\n", _GUTTER.sub("\n", layer))])


def _identity(call: Call) -> Any:
    values = ((key, _squashed(value)) for key, value in call.arguments.items())
    return call.tool.full_name, frozenset(values)


def _squashed(value: Any) -> str:
    return "".join(_GUTTER.sub("\n", str(value)).split())
