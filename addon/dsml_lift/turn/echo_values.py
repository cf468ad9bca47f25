"""Finds the names and values in text from outside, which a model might repeat and repair.

Nothing here runs, so it takes what the reader would refuse: quoted, nested, nameless and unfinished calls.
"""

import re
from collections.abc import Iterator

from dsml_lift.markup.dialects import Role, turned_on
from dsml_lift.markup.one_block.block import BlockParser
from dsml_lift.markup.one_block.block_parts import BlockParts
from dsml_lift.markup.one_block.values import Values
from dsml_lift.markup.pieces import RawCall
from dsml_lift.markup.tags import Tags, tags_for
from dsml_lift.markup.whole_text.forms import dialects_of
from dsml_lift.request.request import Request
from dsml_lift.resolve.calls import NotACall, RawArgument

_UP_TO_NEXT_TAG = re.compile(r"(?:(?!</|<?[｜|]{1,2} ?DSML).)*+", re.DOTALL)


def calls_anywhere(text: str, request: Request) -> Iterator[RawCall]:
    """A call with no name that can be read has an empty one."""
    for dialects in {(), dialects_of(text, request, turned_on(request))}:
        yield from _tagged_calls(text, tags_for(dialects), request)


def _tagged_calls(text: str, tags: Tags, request: Request) -> Iterator[RawCall]:
    values = Values(text, tags, False, request.settings.max_nesting)
    already_read: set[int] = set()
    for first in tags.all(text, with_plain=True):
        if first.start in already_read or not tags.head.match(text, first.start):
            continue
        reader = BlockParser(text, tags, values, request, False)
        try:
            reader.read(first.start, may_guess_name=False)
        except NotACall:
            yield from _refused_call(reader.parts, text)
        yield from (RawCall(0, 0, call.name, list(call.arguments.values())) for call in reader.parts.calls)
        # The last tag may be one that only this start made it refuse.
        already_read.update(tag.start for tag in reader.parts.seen[:-1])


def _refused_call(parts: BlockParts, text: str) -> Iterator[RawCall]:
    if not parts.open_call:
        return
    arguments, last = dict(parts.open_call.arguments), parts.seen[-1]
    rest = _UP_TO_NEXT_TAG.match(text, last.end)
    if rest and last.role is Role.VALUE and last.name:
        arguments.setdefault(last.name, RawArgument(last.name, rest[0]))
    yield RawCall(0, 0, parts.open_call.name, list(arguments.values()))
