"""Names what was repaired in a call that has been read, by comparing its tags with the official form.

No name decides how anything is read.
"""

from collections.abc import Iterator
from itertools import pairwise

from dsml_lift.common.report_names import Recovery
from dsml_lift.markup.dialects import DSML, V3, Role
from dsml_lift.markup.one_block.call_parts import CallParts
from dsml_lift.markup.one_block.sorting import NAMELESS_COMMAND
from dsml_lift.markup.one_block.value_edges import Value
from dsml_lift.markup.tags import MARKER, Tag

Repairs = Iterator[tuple[Recovery, Tag]]
_OFFICIAL_WRAPPERS = ("tool_calls", "function_calls", "calls")


def repairs_in(call: CallParts) -> Repairs:
    yield from call.repairs.items()
    if call.opener:
        yield from _in_opener(call.opener)
    if call.has_body and call.dialect is DSML:
        yield Recovery.JSON_BODY, call.first
    for value in call.values:
        yield from _in_value(value)
    for tag in call.glue:
        yield from _in_glue(tag)
    yield from _in_end_of_call(call)


def repairs_around(glue: list[Tag], call: CallParts, cut_off: bool) -> Repairs:
    """`glue` is the block's that stands outside its calls."""
    openers = [tag for tag in glue if not tag.has_slash and tag.role is not Role.CALL]
    has_closer = any(tag.has_slash and tag.role is not Role.END for tag in glue)
    for tag in glue:
        if tag.is_regular:
            yield from _in_spelling(tag)
        else:
            yield Recovery.GARBLED_WRAPPER, tag
    if call.dialect is DSML:
        yield from _in_wrappers(glue, openers)
        ends_at_wrapper = call.closer is not None and call.closer.role is Role.WRAPPER
        has_closer = has_closer or ends_at_wrapper or cut_off
    if _needs_wrapper(call) and not (openers and has_closer):
        yield Recovery.MISSING_WRAPPER, call.first


def _needs_wrapper(call: CallParts) -> bool:
    if call.dialect is DSML:
        return True
    return call.opener is not None and any(row.role is Role.WRAPPER for row in call.dialect.rows)


def _in_wrappers(glue: list[Tag], openers: list[Tag]) -> Repairs:
    for tag in openers:
        if tag.word not in _OFFICIAL_WRAPPERS:
            yield Recovery.GARBLED_WRAPPER, tag
    for earlier, tag in pairwise(each for each in glue if each.role is not Role.END):
        if tag in openers and earlier in openers:
            yield Recovery.REPEATED_WRAPPER, tag
        if tag.has_slash and earlier.has_slash:
            yield Recovery.STRAY_TAG, tag


def _in_glue(tag: Tag) -> Repairs:
    if tag.role is not Role.OTHER:
        yield Recovery.STRAY_TAG, tag
    elif tag.dialect is DSML:
        yield Recovery.BESPOKE_ELEMENT if tag.word else Recovery.STRAY_TAG, tag


def _in_end_of_call(call: CallParts) -> Repairs:
    opener, closer = call.opener, call.closer
    if not closer:
        yield Recovery.MISSING_CLOSER, call.first
    elif not opener or closer is opener:
        return
    elif closer.role is Role.WRAPPER and closer.word != opener.word:
        yield Recovery.MISSING_CLOSER, closer
    else:
        yield from _in_closer(closer, opener)


def _in_spelling(tag: Tag) -> Repairs:
    if tag.dialect is V3 and tag.role is not Role.END:
        yield Recovery.LEGACY_TOKENS, tag
    if tag.dialect is not DSML:
        return
    if not tag.marker:
        yield Recovery.LOST_MARKER, tag
    elif tag.marker != MARKER:
        yield Recovery.MARKER_VARIANT, tag
    if not tag.has_both_brackets:
        yield Recovery.LOST_BRACKET, tag
    if not tag.is_regular:
        yield Recovery.GARBLED_TAG, tag
    elif tag.body.lstrip().startswith(f"{tag.word}="):
        yield Recovery.FOREIGN_FORM, tag
    elif tag.body.count('="') < len(tag.attributes):
        yield Recovery.ODD_QUOTES, tag


def _in_opener(opener: Tag) -> Repairs:
    yield from _in_spelling(opener)
    if opener.word == NAMELESS_COMMAND:
        yield Recovery.NAMELESS_COMMAND, opener
    elif opener.is_regular and opener.role is not Role.CALL:
        yield Recovery.NAME_AS_TAG, opener
    if opener.has_slash:
        yield Recovery.SLASHED_OPENER, opener
    if opener.is_empty:
        yield Recovery.SELF_CLOSING, opener


def _in_value(value: Value) -> Repairs:
    opener, end_tag = value.opener, value.end_tag
    if value.key is None:
        return
    yield from _in_spelling(opener)
    if opener.is_bare:
        yield Recovery.BESPOKE_ELEMENT, opener
    if opener.has_slash:
        yield Recovery.SLASHED_OPENER, opener
    holds_markup = value.holds_markup or MARKER in value.text
    if holds_markup and not opener.dialect.nests_values:
        yield Recovery.MARKUP_IN_VALUE, opener
    if value.is_closed:
        yield from _in_closer(end_tag, opener)
    elif end_tag.has_slash and not end_tag.is_bare:
        yield Recovery.FUSED_CLOSER, end_tag
    else:
        yield Recovery.MISSING_CLOSER, end_tag


def _in_closer(closer: Tag, opener: Tag) -> Repairs:
    yield from _in_spelling(closer)
    if closer.lead and not closer.has_slash:
        yield Recovery.SLASHLESS_CLOSER, closer
    elif not closer.word:
        yield Recovery.NAMELESS_CLOSER, closer
    elif closer.word != opener.word and opener.is_regular:
        shares_suffix = len(opener.word) >= 4 and closer.ends_like(opener)
        yield Recovery.SUFFIX_CLOSER if shares_suffix else Recovery.MISNAMED_CLOSER, closer
