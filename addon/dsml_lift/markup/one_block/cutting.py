"""Cuts a block that has been read into pieces of the text: its calls, its spare tags and what was refused.

It refuses nothing. It says where each piece starts and ends, so that the piece can be taken out of the text.
"""

from dsml_lift.common.report_names import Reason
from dsml_lift.markup.dialects import DSML, Dialect, Role
from dsml_lift.markup.one_block.block_parts import BlockParts
from dsml_lift.markup.one_block.call_parts import CallParts
from dsml_lift.markup.one_block.checks import is_official
from dsml_lift.markup.one_block.repairs import repairs_around, repairs_in
from dsml_lift.markup.pieces import MarkupBlock, RawCall, SpareTag, Unread, place_of
from dsml_lift.markup.streaming.prose import BLANK_LINE, NEARBY
from dsml_lift.markup.tags import Tag, Tags
from dsml_lift.resolve.calls import NotACall


class Cutter:
    def __init__(self, text: str, tags: Tags, cut_off: bool, sent: int) -> None:
        self._text, self._tags, self._cut_off, self._sent = text, tags, cut_off, sent

    def pieces(self, parts: BlockParts, refusal: NotACall | None, first: Tag) -> MarkupBlock:
        pieces: MarkupBlock = [self._raw_call(call, parts.glue) for call in parts.calls]
        glue = parts.glue
        if refusal:
            at = refusal.tag or first
            refused_from = self._start_of_refused(parts, at, first.start)
            pieces.append(self._refused(parts, refusal, at, refused_from))
            glue = [tag for tag in glue if tag.end <= refused_from]
        for tag in glue:
            pieces.append(SpareTag(tag.start, tag.end, opens=not tag.has_slash, is_end_token=tag.role is Role.END))
        pieces.sort(key=lambda piece: piece.start)
        if not refusal and self._is_cut_off_in_tag(pieces[-1].end):
            pieces.append(SpareTag(pieces[-1].end, len(self._text), opens=False))
        return pieces

    def _is_cut_off_in_tag(self, position: int) -> bool:
        if not self._cut_off:
            return False
        rest = self._text[position : position + NEARBY].lstrip()
        return self._tags.partial_head.match(rest) is not None

    def _raw_call(self, call: CallParts, glue: list[Tag]) -> RawCall:
        text = self._text
        raw = RawCall(call.start, call.end, call.name, list(call.arguments.values()), dialect=call.dialect.name)
        raw.is_official = is_official(call)
        raw.markup = text[call.start : call.end]
        raw.place = place_of(text, call.first.start, call.first.end)
        for name, tag in (*repairs_in(call), *repairs_around(_both_ends(glue), call, self._cut_off)):
            if name not in raw.repaired:
                raw.repaired[name] = place_of(text, tag.start, tag.end)
        return raw

    def _start_of_refused(self, parts: BlockParts, at: Tag, block_start: int) -> int:
        if parts.open_call:
            start = parts.open_call.start
        elif parts.calls:
            calls_end = max(call.end for call in parts.calls)
            start = max(calls_end, min(at.start, parts.end))
        else:
            start = block_start
        if self._cut_off or not parts.calls:
            return start
        # What opens after the last good call belongs to the refused one.
        openers = [tag.start for tag in parts.glue_after(parts.calls[-1]) if tag.is_opener]
        return min([start, *openers])

    def _refused(self, parts: BlockParts, refusal: NotACall, at: Tag, start: int) -> Unread:
        text = self._text
        last = self._last_tag_of_refused(at)
        end = max(last.end, parts.end)
        reason, may_run_on = refusal.reason, False
        if _leaves_call_open(last):
            blank_line = BLANK_LINE.search(text, end)
            end = blank_line.start() if blank_line else len(text)
            may_run_on = last.role is Role.VALUE and not _is_only_a_word(last)
            if self._cut_off and end == len(text):
                reason = Reason.INCOMPLETE
        place = place_of(text, at.start, at.end)
        dialect = _dialect_of_refused(parts, at).name
        return Unread(max(start, self._sent), max(end, self._sent), reason, refusal.detail, place, dialect, may_run_on)

    def _last_tag_of_refused(self, last: Tag) -> Tag:
        """Refused markup reaches on through the tags that follow, up to the first text that must be prose."""
        for tag in self._tags.all(self._text, last.end, with_plain=not last.is_marked):
            if not tag.is_call_markup:
                continue
            if self._has_prose_between(last, tag):
                break
            last = tag
        return last

    def _has_prose_between(self, earlier: Tag, later: Tag) -> bool:
        gap = self._text[earlier.end : later.start]
        if not gap.strip():
            return False
        may_open_value = not earlier.is_closer and earlier.role is not Role.WRAPPER
        if may_open_value and later.has_slash:
            return False
        return earlier.ends_wrapper or BLANK_LINE.search(gap) is not None


def _both_ends(glue: list[Tag]) -> list[Tag]:
    """A loop can leave thousands of tags, and the first and last few have every kind of repair."""
    if len(glue) <= 16:
        return glue
    return glue[:8] + glue[-8:]


def _leaves_call_open(tag: Tag) -> bool:
    if tag.is_empty:
        return False
    return tag.role is Role.VALUE or not tag.is_closer


def _is_only_a_word(tag: Tag) -> bool:
    """Such as `<parameter>`, which prose may well have."""
    if tag.is_marked:
        return False
    return tag.is_bare and tag.is_opener


def _dialect_of_refused(parts: BlockParts, at: Tag) -> Dialect:
    if parts.open_call and parts.open_call.dialect is not DSML:
        return parts.open_call.dialect
    return next((tag.dialect for tag in (*parts.seen, at) if tag.dialect is not DSML), DSML)
