"""Says how much of refused markup may be taken out of a text. Prose is never dropped."""

from collections.abc import Iterator
from itertools import zip_longest

from dsml_lift.markup.dialects import Role
from dsml_lift.markup.pieces import SpareTag, Unread
from dsml_lift.markup.streaming.prose import BLANK_LINE
from dsml_lift.markup.tags import Tag, Tags, starts_line


def sure_markup(text: str, unread: Unread, tags: Tags) -> Iterator[SpareTag]:
    """The parts of refused markup that can't be prose: its tags, and the values between them."""
    markup = text[unread.start : unread.end]
    found = [tag for tag in tags.all(markup, with_plain=True) if tag.is_call_markup]
    is_in_sentence = not starts_line(text, unread.start)
    for tag, following in zip_longest(found, found[1:]):
        gap = markup[tag.end : following.start] if following else markup[tag.end :]
        end = tag.end + len(_markup_in_gap(gap, tag, following, is_in_sentence))
        yield SpareTag(unread.start + tag.start, unread.start + end, opens=False)


def _markup_in_gap(gap: str, tag: Tag, following: Tag | None, is_in_sentence: bool) -> str:
    if not gap.strip():
        return gap
    is_inside_call = following is not None and not (is_in_sentence or BLANK_LINE.search(gap))
    if is_inside_call and not tag.ends_call:
        return gap
    is_value = tag.role is Role.VALUE or gap.lstrip().startswith("{")
    if not (tag.is_opener and is_value):
        return ""
    if following and following.has_slash:
        return gap
    # The value has no closer, so only its first line is sure.
    return gap.partition("\n")[0]
