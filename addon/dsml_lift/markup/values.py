"""Decides where a value ends: at its closer if it closes properly, else where the structure after it shows.

Tags inside a value are data. Where two readings are equally good there is no end, and so no call.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from dsml_lift.markup.layout import Layout
from dsml_lift.markup.tags import SHARED_SUFFIX, Role, Tag, starts_line
from dsml_lift.recoveries import NotACall, Reason, Recovery
from dsml_lift.settings import LimitExceeded

_LAYOUT_BREAK = re.compile(r"\r?\n[ \t]*\Z")
_CLOSER_BEFORE_TAG = re.compile(r"</([^<>\n]*+)>?(?=\s*+(?:<|\Z))")


class Value(NamedTuple):
    text: str
    # Where reading goes on: after the closer, or at the tag that stood in for it.
    resume: int
    closer: Tag | None
    recoveries: tuple[Recovery, ...]


class Unclosed(NotACall):
    """A value with no certain end. Everything after its opener may be part of it."""


def closer_damage(closer: Tag, opener: Tag) -> tuple[Recovery, ...]:
    if not closer.closing:
        return *closer.damage, Recovery.SLASHLESS_CLOSER
    if closer.name == opener.name:
        return closer.damage
    if closer.closes(opener):
        return *closer.damage, Recovery.SUFFIX_CLOSER
    return *closer.damage, Recovery.MISNAMED_CLOSER if closer.name else Recovery.NAMELESS_CLOSER


class ValueReader:
    """Reads one value. `enclosing` are the elements around it, and `is_free` says if a key is still to be filled."""

    def __init__(
        self,
        layout: Layout,
        opener: Tag,
        enclosing: list[Tag],
        is_free: Callable[[str], bool | None],
        cut_off: bool,
        max_nesting: int,
    ) -> None:
        self._layout = layout
        self._opener = opener
        self._enclosing = enclosing
        self._is_whole_call = opener in enclosing
        self._is_free = is_free
        self._cut_off = cut_off
        self._max_nesting = max_nesting
        # The closer of the well-formed reading, if there is one.
        self._partner = layout.partner.get(opener)
        self._nested: list[Tag] = []
        self._holds_markup = False
        # With a tag inside it that is not in quotes, only a closer can end the value.
        self._needs_closer = False
        self._unmarked_depth = 0
        self._unmarked_closer: Tag | None = None

    def read(self) -> Value:
        tags, index = self._layout.tags, self._opener.index + 1
        while index < len(tags):
            tag = tags[index]
            index += 1
            if not self._counts(tag):
                continue
            step = None if self._within_nested_block(tag) else self._meet(tag)
            if isinstance(step, Value):
                return step
            self._holds_markup |= tag.structural
            self._needs_closer |= tag.structural and not self._layout.in_quotes(tag)
            if step:
                index = step.index
        raise self._unclosed(Reason.INCOMPLETE, "never ends")

    def _counts(self, tag: Tag) -> bool:
        opener = self._opener
        if tag.marked:
            return True
        if not opener.marked:
            return tag.structural or tag.name in (opener.name, opener.key) or self._is_plain_structure(tag)
        if tag.name in (opener.name, opener.key) and not tag.empty and not self._nested:
            self._unmarked_depth += -1 if tag.closing else 1
            following = tag.neighbour
            if self._unmarked_depth < 0 and following and not self._unmarked_closer:
                ends_call = following.closing and following.frames_calls
                next_argument = not following.closing and following.role is Role.PARAMETER
                self._unmarked_closer = tag if following.marked or ends_call or next_argument else None
        return False

    def _is_plain_structure(self, tag: Tag) -> bool:
        if tag.closing:
            return any(tag.name == outer.name for outer in self._enclosing)
        return self._opener.role is Role.OTHER and bool(self._is_free(tag.name))

    def _within_nested_block(self, tag: Tag) -> bool:
        nested = self._nested
        if not nested:
            return False
        if not tag.closing and not tag.lacks_slash_of(nested[-1]):
            self._nest(tag)
            return True
        if self._layout.follows_quote(tag) and self._layout.in_quotes(tag):
            return True
        for depth in reversed(range(len(nested))):
            if tag.name in ("", nested[depth].name) or tag.closes(nested[depth]):
                del nested[depth:]
                return True
        if tag is self._partner:  # The openers were never closed, but the value is.
            nested.clear()
        return bool(nested)

    def _nest(self, tag: Tag) -> None:
        if not tag.empty and tag.role is not Role.SEPARATOR:
            self._nested.append(tag)
        if len(self._nested) > self._max_nesting:
            raise LimitExceeded("max_nesting", self._max_nesting)

    def _meet(self, tag: Tag) -> Value | Tag | None:
        """The value if it ends at this tag, a later closer to skip to, or None if the tag is data."""
        if tag.closing and tag.name == self._opener.name:
            return self._meet_own_closer(tag)
        if tag.closing or tag.lacks_slash_of(self._opener) or self._is_slashless_block_end(tag):
            return self._meet_other_closer(tag)
        if tag.frames_calls and "string" not in tag.attributes:
            self._nest(tag)
            return None
        return self._meet_opener(tag)

    def _meet_own_closer(self, tag: Tag) -> Value | Tag | None:
        layout = self._layout
        if layout.is_mention(tag) or (layout.text_follows_on_line(tag) and not self._is_whole_call):
            return None
        later = layout.partner.get(tag)
        if later and self._goes_on(tag, later):
            return later
        if self._cut_off and (layout.follows_quote(tag) or not (tag.neighbour or self._is_whole_call)):
            return None
        return self._closed_by(tag)

    def _goes_on(self, closer: Tag, later: Tag) -> bool:
        layout, text = self._layout, self._layout.text
        if closer.neighbour is later:
            doubled = not text[closer.start - 1].isspace() and starts_line(text, later.start)
            return self._holds_markup or not doubled
        last = layout.last_of_run[closer]
        settled = layout.ends_text(last) or bool(last.neighbour and last.neighbour.structural)
        return not settled and self._closes_properly(closer, later)

    def _meet_other_closer(self, tag: Tag) -> Value | Tag | None:
        layout = self._layout
        if tag.role is Role.END or (tag.closing and layout.is_mention(tag)):
            return None
        ends_outer = self._ends_enclosing(tag)
        if not ends_outer and not tag.neighbour and not (self._is_whole_call and layout.ends_text(tag)):
            return None
        if self._partner and self._partner.index > tag.index and self._closes_properly(tag, self._partner):
            return self._partner
        if ends_outer:
            return self._ended_before(tag)
        if self._cut_off and not tag.closes(self._opener):
            raise self._unclosed(Reason.INCOMPLETE, "has a damaged closer in a turn that was cut off")
        unmarked, following = self._unmarked_closer, tag.neighbour
        may_end_call = not following or (following.frames_calls and not following.names_end_of_call)
        if unmarked and (unmarked.neighbour is not tag or (may_end_call and unmarked.end < tag.start)):
            return self._closed_by(unmarked)
        is_exact = self._opener.role is Role.PARAMETER and self._opener.attributes.get("string") != "false"
        if may_end_call and is_exact and not tag.name and starts_line(layout.text, tag.start):
            raise self._unclosed(Reason.AMBIGUOUS, "may or may not end in a line break")
        return self._closed_by(tag)

    def _meet_opener(self, tag: Tag) -> Value | Tag | None:
        layout = self._layout
        if tag.broken or tag.role is Role.SEPARATOR or layout.in_quotes(tag):
            return None
        if self._partner and self._partner.index > tag.index and self._closes_properly(tag, self._partner):
            return self._partner
        free = tag.key != self._opener.key and self._is_free(tag.key)
        if layout.in_sentence(tag):
            if not free:
                return None
        elif free is not False or self._unmarked_closer or layout.text[tag.start - 1].isalnum():
            return self._ended_before(tag)
        raise self._unclosed(Reason.AMBIGUOUS, f"may hold the tag for {tag.key!r} or end there")

    def _is_slashless_block_end(self, tag: Tag) -> bool:
        following = tag.neighbour
        nothing_opens = (
            following.frames_calls and not following.attributes if following else self._layout.ends_text(tag)
        )
        return tag.frames_calls and not tag.attributes and not tag.legacy and tag.whole and nothing_opens

    def _ends_enclosing(self, tag: Tag) -> bool:
        following = tag.neighbour
        if following and following.role is Role.PARAMETER and "string" in following.attributes:
            return False  # More arguments come, so this is the value's closer under a wrong name.
        outer = (each for each in self._enclosing if each is not self._opener)
        return tag.frames_calls or any(tag.name == each.name or tag.shortens(each.name) for each in outer)

    def _closes_properly(self, here: Tag, closer: Tag) -> bool:
        """Whether the value runs on from a tag that could end it to a later closer that nothing else claims."""
        layout = self._layout
        block_end = layout.next_block_end[here.index]
        if here.neighbour is closer or block_end > closer.index:
            return True
        before = layout.text[layout.tags[closer.index - 1].end : closer.start]
        if not before.strip() or before.endswith("\n\n"):
            return False  # A stray closer after the block.
        whole_block_ended = layout.last_of_run[layout.tags[block_end]].role is Role.WRAPPER
        if layout.next_block[block_end] < closer.index or (whole_block_ended and before.endswith("\n")):
            raise self._unclosed(Reason.AMBIGUOUS, "has two possible ends")
        return True

    def _closed_by(self, closer: Tag) -> Value:
        text = self._layout.text[self._opener.end : closer.start]
        held = (Recovery.MARKUP_IN_VALUE,) if self._holds_markup else ()
        return Value(text, closer.end, closer, closer_damage(closer, self._opener) + held)

    def _ended_before(self, tag: Tag) -> Value:
        if self._cut_off:
            raise self._unclosed(Reason.INCOMPLETE, "has no closer in a turn that was cut off")
        if self._unmarked_closer:
            return self._closed_by(self._unmarked_closer)
        if self._needs_closer:
            raise self._unclosed(Reason.AMBIGUOUS, "holds markup and has no closer")
        text = self._layout.text[self._opener.end : tag.start]
        if any(map(self._may_be_own_closer, _CLOSER_BEFORE_TAG.findall(text))):
            raise self._unclosed(Reason.AMBIGUOUS, "holds what may be its damaged closer")
        if starts_line(self._layout.text, self._opener.start):
            text = _LAYOUT_BREAK.sub("", text)
        return Value(text, tag.start, None, (Recovery.MISSING_CLOSER,))

    def _may_be_own_closer(self, name: str) -> bool:
        """A closer that lost its marker as well as its name looks like data, such as JSX's `</>`."""
        stem = name.strip("_ ")
        fits_opener = not stem or (len(stem) >= SHARED_SUFFIX and stem in self._opener.name)
        return "dsml" in stem.lower() or (fits_opener and not self._opener.marked)

    def _unclosed(self, reason: Reason, what: str) -> Unclosed:
        return Unclosed(reason, f"the value of {self._opener.key!r} {what}")
