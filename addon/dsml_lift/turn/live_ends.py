"""Gives another end to a call whose start has gone out. The result starts with the very text that was sent."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from dsml_lift.common.jsontext import Json, write_value

# What was sent may stop inside an escape, and that of an emoji has so many characters.
_LONGEST_ESCAPE = 12
_CLOSERS = ('"}', "}", "")


class _Stop(NamedTuple):
    """A place at which the arguments could be closed."""

    text: str
    closer: str
    members: Json


def ended_as(whole: str, sent: int, wanted: str) -> str:
    """Arguments that mean what `wanted` does, or nothing if too much has gone out for that."""
    for stop in _stops(whole, sent):
        so_far = write_value(stop.members).removesuffix(stop.closer)
        if wanted.startswith(so_far):
            return stop.text + wanted[len(so_far) :]
    return ""


def ended_broken(whole: str, sent: int, message: Json) -> str:
    """Arguments that no agent will run, or nothing if they can't be changed.

    They are left open, which a strict parser refuses. Other agents complete such JSON, and there the last value of
    a key counts, so each key comes again with the message in place of its value.
    """
    for stop in _stops(whole, sent):
        open_object = (stop.text + stop.closer).rstrip().removesuffix("}")
        if len(open_object) >= sent:
            return open_object + "".join(f", {write_value(key)}: {write_value(message)}" for key in stop.members)
    return ""


def _stops(whole: str, sent: int) -> Iterator[_Stop]:
    for end in [*range(sent, min(sent + _LONGEST_ESCAPE, len(whole))), len(whole)]:
        for closer in _CLOSERS:
            try:
                members = json.loads(whole[:end] + closer, strict=False)
            except (ValueError, RecursionError):
                continue
            if isinstance(members, dict):
                yield _Stop(whole[:end], closer, members)
