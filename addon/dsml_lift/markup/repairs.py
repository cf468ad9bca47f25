"""Names what was repaired in a call, by comparing its tags with the official form. Naming never steers reading."""

from collections.abc import Iterator
from itertools import pairwise

from dsml_lift.markup.call_parts import CallParts
from dsml_lift.markup.dialects import DSML, V3, Role
from dsml_lift.markup.sorting import NAMELESS_COMMAND
from dsml_lift.markup.tags import MARKER, Tag
from dsml_lift.markup.values import Value
from dsml_lift.recoveries import Recovery

Repairs = Iterator[tuple[Recovery, Tag]]
_OFFICIAL_WRAPPERS = ("tool_calls", "function_calls", "calls")


def repairs_in(call: CallParts) -> Repairs:
    yield from call.noted.items()
    if call.opener:
        yield from _in_opener(call.opener)
    if call.has_body and call.dialect is DSML:
        yield Recovery.JSON_BODY, call.first
    for value in call.values:
        yield from _in_value(value)
    for tag in call.inner_glue + call.last_glue:
        if tag.dialect is DSML or tag.role is not Role.OTHER:
            yield Recovery.BESPOKE_ELEMENT if tag.role is Role.OTHER and tag.word else Recovery.STRAY_TAG, tag
    if not call.closer:
        yield Recovery.MISSING_CLOSER, call.first
    elif call.opener and call.closer.role is Role.WRAPPER and call.closer.word != call.opener.word:
        yield Recovery.MISSING_CLOSER, call.closer
    elif call.opener and call.closer is not call.opener:
        yield from _in_closer(call.closer, call.opener)


def repairs_around(glue: list[Tag], call: CallParts, cut_off: bool) -> Repairs:
    """`glue` is all of the block's that stands outside its calls."""
    openers = [tag for tag in glue if not tag.has_slash and tag.role is not Role.CALL]
    closers = [tag for tag in glue if tag.has_slash and tag.role is not Role.END]
    for tag in glue:
        yield from _in_spelling(tag) if tag.is_regular else [(Recovery.GARBLED_WRAPPER, tag)]
    if call.dialect is not DSML:
        has_wrapper = any(row.role is Role.WRAPPER for row in call.dialect.rows) and call.opener
        if has_wrapper and not (openers and closers):
            yield Recovery.MISSING_WRAPPER, call.first
        return
    for tag in openers:
        if tag.word not in _OFFICIAL_WRAPPERS:
            yield Recovery.GARBLED_WRAPPER, tag
    for earlier, tag in pairwise(each for each in glue if each.role is not Role.END):
        if tag in openers and earlier in openers:
            yield Recovery.REPEATED_WRAPPER, tag
        if tag.has_slash and earlier.has_slash:
            yield Recovery.STRAY_TAG, tag
    is_closed = closers or cut_off or (call.closer and call.closer.role is Role.WRAPPER)
    if not (openers and is_closed):
        yield Recovery.MISSING_WRAPPER, call.first


def _in_spelling(tag: Tag) -> Repairs:
    if tag.dialect is V3 and tag.role is not Role.END:
        yield Recovery.LEGACY_TOKENS, tag
    if tag.dialect is not DSML:
        return
    if not tag.marker:
        yield Recovery.LOST_MARKER, tag
    elif tag.marker != MARKER:
        yield Recovery.MARKER_VARIANT, tag
    if not (tag.lead and tag.is_whole):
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
    opener, ender = value.opener, value.ender
    if value.key is None:
        return
    yield from _in_spelling(opener)
    if opener.is_bare:
        yield Recovery.BESPOKE_ELEMENT, opener
    if opener.has_slash:
        yield Recovery.SLASHED_OPENER, opener
    if opener.is_empty:
        return
    if (value.holds_markup or MARKER in value.text) and not opener.dialect.nests_values:
        yield Recovery.MARKUP_IN_VALUE, opener
    if value.is_closed:
        yield from _in_closer(ender, opener)
    else:
        yield Recovery.FUSED_CLOSER if ender.has_slash and not ender.is_bare else Recovery.MISSING_CLOSER, ender


def _in_closer(closer: Tag, opener: Tag) -> Repairs:
    yield from _in_spelling(closer)
    if not closer.has_slash and closer.lead:
        yield Recovery.SLASHLESS_CLOSER, closer
    elif not closer.word:
        yield Recovery.NAMELESS_CLOSER, closer
    elif closer.word != opener.word and opener.is_regular:
        shares_suffix = len(opener.word) >= 4 and closer.word.endswith(opener.word[-4:])
        yield Recovery.SUFFIX_CLOSER if shares_suffix else Recovery.MISNAMED_CLOSER, closer
