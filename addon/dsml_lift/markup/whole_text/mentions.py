"""Tells a block that was never meant as a call: it stands inside a sentence, or it is somebody else's XML."""

import re

from dsml_lift.markup.dialects import DSML, Role
from dsml_lift.markup.one_block.block_parts import BlockParts
from dsml_lift.markup.pieces import MarkupBlock, Unread
from dsml_lift.markup.streaming.prose import SENTENCE_AFTER, follows_answer, follows_open_sentence
from dsml_lift.markup.tags import Tag, Tags, starts_line
from dsml_lift.request.request import Request


class Mentions:
    def __init__(self, text: str, tags: Tags, clues: re.Pattern[str], request: Request, cut_off: bool) -> None:
        self._text, self._tags, self._clues, self._request, self._cut_off = text, tags, clues, request, cut_off

    def is_in_sentence(self, block: MarkupBlock) -> bool:
        """Whether a sentence goes on at both ends of the block."""
        text, start, end = self._text, block[0].start, block[-1].end
        if not follows_open_sentence(text, start):
            return False
        is_cut_short = self._cut_off and end == len(text)
        if is_cut_short and "\n" not in text[start:]:
            return True
        if SENTENCE_AFTER.match(text, end):
            return True
        # Chinese goes on with no space.
        return not text[end : end + 1].isascii()

    def is_other_xml(
        self, block: MarkupBlock, tags: list[Tag], parts: BlockParts, prose_start: int, follows_call: bool
    ) -> bool:
        if not tags:
            return False
        if all(map(_is_plain_tool_call_closer, tags)):
            return follows_answer(self._text, prose_start, block[0].start)
        if follows_call and any(tag.dialect is not DSML for tag in tags):
            return False
        return not self._is_model_markup(block, tags, parts)

    def _is_model_markup(self, block: MarkupBlock, tags: list[Tag], parts: BlockParts) -> bool:
        is_marked = any(tag.is_marked for tag in tags)
        if not self._request.offer.tools:
            return is_marked and all(tag.dialect.is_deepseek for tag in tags)
        if is_marked:
            return True
        is_refused = isinstance(block[-1], Unread)
        if is_refused and self._shows_call_between(block[0].start, block[-1].end):
            return True
        if any(tag.dialect is not DSML for tag in tags):
            return any(map(_shows_call, tags))
        return self._is_dsml_with_no_marker(block, tags, parts)

    def _shows_call_between(self, start: int, end: int) -> bool:
        if any(map(_shows_call, self._tags.all(self._text[start:end], with_plain=True))):
            return True
        return any(clue["turn_end"] is None for clue in self._clues.finditer(self._text, start, end))

    def _is_dsml_with_no_marker(self, block: MarkupBlock, tags: list[Tag], parts: BlockParts) -> bool:
        """It must come from a model that writes DSML, start a line, and call an offered tool or be a broken wrapper."""
        request = self._request
        if not request.trusts_unmarked:
            return False
        if not starts_line(self._text, block[0].start):
            return False
        calls = [*parts.calls, parts.open_call] if parts.open_call else parts.calls
        if any(request.offer.has(call.name) for call in calls):
            return tags[0].role is not Role.OTHER
        if not isinstance(block[-1], Unread):
            return False
        return tags[0].role is Role.WRAPPER and len(tags) > 1


def _is_plain_tool_call_closer(tag: Tag) -> bool:
    if tag.marker:
        return False
    return tag.has_slash and tag.word == "tool_call"


def _shows_call(tag: Tag) -> bool:
    """Anybody's XML may have a parameter or an invoke's closer, but not this."""
    if tag.is_marked:
        return True
    if tag.dialect is DSML:
        return False
    return tag.word.endswith("tool_call") or tag.opens(Role.CALL)
