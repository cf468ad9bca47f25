"""Finds the names and values in text from outside, which a model might repeat and repair, and compares them.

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
from dsml_lift.resolve.calls import NotACall, RawArgument, ToolCall
from dsml_lift.resolve.offer import Offer
from dsml_lift.turn.echo_search import plain

_UP_TO_NEXT_TAG = re.compile(r"(?:(?!</|<?[｜|]{1,2} ?DSML).)*+", re.DOTALL)


def calls_anywhere(text: str, request: Request) -> Iterator[RawCall]:
    """A call with no name that can be read has an empty one."""
    for dialects in {(), dialects_of(text, request, turned_on(request))}:
        yield from _tagged_calls(text, tags_for(dialects), request)


def is_copy(found: RawCall, call: ToolCall, offer: Offer) -> bool:
    """Whether what was found names no other tool, and either of the two has all the values of the other."""
    as_named = offer.try_resolve(found.name, found.arguments) if found.name else None
    names_same_tool = as_named is not None and as_named.tool.full_name == call.tool.full_name
    if as_named and as_named.offered and not names_same_tool:
        return False
    theirs = offer.try_resolve(call.tool.full_name, found.arguments)
    if theirs is None:
        return False
    their_values, our_values = _values(theirs), _values(call)
    if not (their_values and our_values):
        return names_same_tool and their_values == our_values
    if our_values <= their_values:
        return True
    is_whole_call = call.tool.shape.fits(theirs.written) and bool(call.tool.shape.required)
    return is_whole_call and their_values <= our_values


def is_part(found: RawCall, call: ToolCall, offer: Offer) -> bool:
    """Whether what was found has some of the call's values, and no other."""
    theirs = offer.try_resolve(call.tool.full_name, found.arguments)
    return theirs is not None and set() < _values(theirs) < _values(call)


def _values(call: ToolCall) -> set[tuple[str, str]]:
    return {(key, plain(value)) for key, value in call.written.items()}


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
