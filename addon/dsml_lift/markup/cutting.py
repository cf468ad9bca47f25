"""Cuts a block that has been read into pieces of the text: its calls, its spare tags and what was refused."""

import re
from collections.abc import Iterator
from itertools import zip_longest

from dsml_lift.markup.block import BlockParser
from dsml_lift.markup.call_parts import CallParts
from dsml_lift.markup.dialects import DSML, Role
from dsml_lift.markup.pieces import MarkupBlock, RawCall, Refusal, SpareTag, Unread, place_of
from dsml_lift.markup.repairs import repairs_around, repairs_in
from dsml_lift.markup.tags import Tag, Tags
from dsml_lift.recoveries import Reason

# No start of a tag is longer than this.
_NEARBY = 512
_BLANK_LINE = re.compile(r"\n[ \t\r]*+\n")


def sure_markup(text: str, unread: Unread, tags: Tags) -> Iterator[SpareTag]:
    """The parts of refused markup that can't be prose: its tags, and the values between them."""
    found = tags.all(text[unread.start : unread.end], with_plain=True)
    ours = [tag for tag in found if tag.is_marked or tag.role is not Role.OTHER]
    for tag, following in zip_longest(ours, ours[1:]):
        start, end = unread.start + tag.start, unread.start + tag.end
        limit = unread.start + following.start if following else unread.end
        gap = text[end:limit]
        opens_value = tag.is_opener and (tag.role is Role.VALUE or gap.lstrip().startswith("{"))
        is_closed = following is not None and following.has_slash
        if not gap.strip() or (opens_value and is_closed):
            end = limit
        elif opens_value:
            end += len(gap.partition("\n")[0])
        yield SpareTag(start, end, opens=False)


class Cutter:
    def __init__(self, text: str, tags: Tags, cut_off: bool, sent: int) -> None:
        self._text, self._tags, self._cut_off, self._sent = text, tags, cut_off, sent

    def pieces(self, reader: BlockParser, refusal: Refusal | None, start: int) -> MarkupBlock:
        pieces: MarkupBlock = [self._call(call, reader.glue) for call in reader.calls]
        if refusal:
            start = max([start, *(call.end for call in reader.calls)])
            if reader.calls or reader.open_call:
                start = reader.open_call.start if reader.open_call else max(start, min(refusal.tag.start, reader.end))
            if reader.calls and not self._cut_off:
                start = min([start, *(tag.start for tag in reader.glue_after(reader.calls[-1]) if tag.is_opener)])
            pieces.append(self._refused(start, refusal, reader))
        for tag in reader.glue:
            if not refusal or tag.end <= start:
                pieces.append(SpareTag(tag.start, tag.end, opens=not tag.has_slash, is_end_token=tag.role is Role.END))
        pieces.sort(key=lambda piece: piece.start)
        rest = self._text[pieces[-1].end : pieces[-1].end + _NEARBY].lstrip()
        if self._cut_off and not refusal and self._tags.partial_head.match(rest):
            pieces.append(SpareTag(pieces[-1].end, len(self._text), opens=False))
        return pieces

    def _call(self, call: CallParts, glue: list[Tag]) -> RawCall:
        text = self._text
        raw = RawCall(call.start, call.end, call.name, list(call.arguments.values()), dialect=call.dialect.name)
        raw.markup, raw.place = text[call.start : call.end], place_of(text, call.first.start, call.first.end)
        # A loop can leave thousands of tags, and the first few have every kind of repair.
        for name, tag in (*repairs_in(call), *repairs_around(glue[:8] + glue[8:][-8:], call, self._cut_off)):
            if name not in raw.repaired:
                raw.repaired[name] = place_of(text, tag.start, tag.end)
        raw.recoveries = set(raw.repaired)
        return raw

    def _refused(self, start: int, refusal: Refusal, reader: BlockParser) -> Unread:
        """It reaches on through the tags that follow, up to the first text that must be prose."""
        text, last = self._text, refusal.tag
        for tag in self._tags.all(text, last.end, with_plain=not last.is_marked):
            if not (tag.is_marked or tag.role is not Role.OTHER):
                continue
            gap = text[last.end : tag.start]
            is_value = not last.is_closer and last.role is not Role.WRAPPER and tag.has_slash
            ends_block = last.has_slash and last.role is Role.WRAPPER
            if gap.strip() and not is_value and (ends_block or _BLANK_LINE.search(gap)):
                break
            last = tag
        end = max(last.end, reader.end)
        is_open = not (last.is_empty or (last.is_closer and last.role is not Role.VALUE))
        if is_open:
            blank_line = _BLANK_LINE.search(text, end)
            end = blank_line.start() if blank_line else len(text)
        dialect = next((tag.dialect for tag in (*reader.seen, refusal.tag) if tag.dialect is not DSML), DSML)
        if reader.open_call and reader.open_call.dialect is not DSML:
            dialect = reader.open_call.dialect
        place = place_of(text, refusal.tag.start, refusal.tag.end)
        unread = Unread(max(start, self._sent), max(end, self._sent), refusal.reason, refusal.detail)
        unread.place, unread.dialect = place, dialect.name
        is_only_a_word = last.is_bare and last.is_opener and not last.is_marked
        unread.may_run_on = is_open and last.role is Role.VALUE and not is_only_a_word
        if self._cut_off and is_open and end == len(text):
            unread.reason = Reason.INCOMPLETE
        return unread
