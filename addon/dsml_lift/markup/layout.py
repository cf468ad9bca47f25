"""How the tags of a text stand to each other: what pairs up, and what is only mentioned. One pass, from the end."""

import re
from collections import defaultdict

from dsml_lift.markup.tags import TEXT_ON_LINE, Role, Tag, lex, skip_space, starts_line

_OPENING_QUOTE = re.compile(r"""(?:[\s(\[{=,:>][rbf]?["'`]{1,2}|\\n)\Z""")
_SENTENCE_GOES_ON = re.compile(r"\s|[.,;:)]\s|[.,;:)]?<\s?/")


class Layout:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tags = lex(text)
        self.at = {tag.start: tag for tag in self.tags}
        # For an opener, the closer that balances it. For a closer, the next one that nothing between them opens.
        self.partner: dict[Tag, Tag] = {}
        # For a closer, the last of the closers that follow it with only white space between.
        self.last_of_run: dict[Tag, Tag] = {}
        # By index, from each tag on: the first closer of a block that opened earlier, and the first opener of one.
        self.next_block_end = [len(self.tags)] * len(self.tags)
        self.next_block = [len(self.tags)] * (len(self.tags) + 1)
        self._pair()

    def after(self, position: int) -> Tag | None:
        """The tag that comes next, if only white space comes before it."""
        return self.at.get(skip_space(self.text, position))

    def ends_text(self, tag: Tag) -> bool:
        return skip_space(self.text, tag.end) == len(self.text)

    def text_follows_on_line(self, tag: Tag) -> bool:
        return not tag.neighbour and bool(TEXT_ON_LINE.match(self.text, tag.end))

    def in_quotes(self, tag: Tag) -> bool:
        if tag.closing:
            return self.text.startswith(("'", '"', "`", "\\"), self.last_of_run[tag].end)
        return self.follows_quote(tag)

    def follows_quote(self, tag: Tag) -> bool:
        return bool(_OPENING_QUOTE.search(self.text, max(0, tag.start - 4), tag.start))

    def in_sentence(self, tag: Tag) -> bool:
        if not self.text.endswith(" ", 0, tag.start) or starts_line(self.text, tag.start):
            return False
        if tag.closing:
            return self.text_follows_on_line(self.last_of_run[tag])
        return bool(_SENTENCE_GOES_ON.match(self.text, tag.end))

    def is_mention(self, tag: Tag) -> bool:
        return self.in_quotes(tag) or self.in_sentence(tag)

    def _pair(self) -> None:
        waiting: defaultdict[tuple[str, bool], list[Tag]] = defaultdict(list)
        block_ends: dict[Role, list[int]] = {Role.INVOKE: [], Role.WRAPPER: []}
        closed_inline: dict[tuple[str, bool], bool] = {}
        for tag in reversed(self.tags):
            family = tag.name, tag.marked
            if tag.closing:
                following = tag.neighbour
                self.last_of_run[tag] = self.last_of_run[following] if following and following.closing else tag
                closed_inline[family] = self.text_follows_on_line(tag) or self.is_mention(tag)
                if not closed_inline[family]:
                    if waiting[family]:
                        self.partner[tag] = waiting[family][-1]
                    waiting[family].append(tag)
            elif not tag.empty and not (tag.role is Role.PARAMETER and not tag.attributes):
                inline = closed_inline.pop(family, False) and not starts_line(self.text, tag.start)
                if not inline and not self.is_mention(tag):
                    self._pair_opener(tag, waiting[family], waiting[tag.name, True])
            opens_block = tag.frames_calls and not tag.closing
            self.next_block[tag.index] = tag.index if opens_block else self.next_block[tag.index + 1]
            if tag.frames_calls and not tag.empty:
                if tag.closing and not self.is_mention(tag):
                    block_ends[tag.role].append(tag.index)
                elif opens_block and block_ends[tag.role]:
                    block_ends[tag.role].pop()
            for ends in block_ends.values():
                if ends and ends[-1] < self.next_block_end[tag.index]:
                    self.next_block_end[tag.index] = ends[-1]

    def _pair_opener(self, opener: Tag, closers: list[Tag], marked_closers: list[Tag]) -> None:
        # An opener that is DSML in all but its marker, and is closed with one, counts as marked.
        is_dsml = not opener.marked and opener.attributes.get("string") in ("true", "false")
        if is_dsml and marked_closers and (not closers or marked_closers[-1].index < closers[-1].index):
            opener.marked, closers = True, marked_closers
        if closers:
            self.partner[opener] = closers.pop()
