"""Decides which damaged turns a measure sets aside, from the official forms alone.

No reader could doubt a turn whose markup is still official. Nor could it doubt one in which a value's own text changed
or whole parameters went, if its markup is official but for missing or repeated closers, since models write those.
"""

import re
from typing import NamedTuple

DATA, MARKUP = "d", "m"


class Traced(NamedTuple):
    """A text, and for each of its characters whether it was DATA or MARKUP before the damage."""

    text: str
    origins: str

    def part(self, start, end=None):
        return Traced(self.text[start:end], self.origins[start:end])

    def then(self, other):
        return Traced(self.text + other.text, self.origins + other.origins)

    def edited(self, start, end, new):
        return self.part(0, start).then(new).then(self.part(end))

    @property
    def markup(self):
        return "".join(each if origin == MARKUP else " " for each, origin in zip(*self, strict=True))


# An outline has a letter for each tag, as in Form.tags. Between tags, t is text that was all data, u is text with
# markup in it, b is a well-formed body and ! is anything else.
_CALL = "C(?:b|(?:K[tu]?k)*)c"
_OFFICIAL = re.compile(f"(?:W(?:{_CALL})+w)+")
_OFFICIAL_BUT_FOR_CLOSERS = re.compile("(?:W?C(?:b|(?:Kt?k*|Kuk+)*)c*w*)+")


def is_undoubtable(damaged, original, form):
    outline, said = _read(damaged, form)
    if "W" not in form.tags:
        outline = f"W{outline}w"
    if _OFFICIAL.fullmatch(outline):
        return True
    if not (outline.startswith("W") and _OFFICIAL_BUT_FOR_CLOSERS.fullmatch(outline)):
        return False
    meant = _read(original, form)[1]
    return any(call not in meant for call in said)


def _read(traced, form):
    """The outline, and what each call says: its name, keys and values."""
    outline, said, position = "", [[]], 0
    for letter, start, end in [*_tags_in(traced, form), ("", len(traced.text), len(traced.text))]:
        between = traced.part(position, start)
        in_value = outline.endswith("K")
        if in_value and letter != "k" and between.text.count("\n") == 1:
            # Before the next tag, the line break after a value of one line is layout.
            between = between.part(0, len(between.text.removesuffix("\n")))
        if between.text.strip() or (in_value and between.text):
            outline += _letter_for(between, form)
            said[-1].append(between.text)
        if letter == "C":
            said.append([])
        if letter in ("C", "K"):
            said[-1].append(traced.text[start:end])
        outline, position = outline + letter, end
    return outline, said


def _tags_in(traced, form):
    """A value's own tags are data. So are the elements of a nested value, if they are balanced."""
    pattern = "|".join(f"(?P<{letter}>{tag})" for letter, tag in form.tags.items())
    found = [tag for tag in re.finditer(pattern, traced.text) if MARKUP in traced.origins[tag.start() : tag.end()]]
    tags = [(tag.lastgroup, *tag.span()) for tag in found]
    return _outermost(tags, traced.text) if form.nests else tags


def _outermost(tags, text):
    kept = []
    for letter, start, end in tags:
        if letter == "k":
            opener = text[start:end].replace("/", "")
            depth = len(kept)
            while depth > 2 and (kept[depth - 2][0], kept[depth - 1][0]) == ("K", "k"):
                depth -= 2
            if kept and kept[depth - 1][0] == "K":
                if text[kept[depth - 1][1] : kept[depth - 1][2]] != opener:
                    letter = "!"
                elif depth < len(kept) and _touch(kept[depth - 1 :], start):
                    del kept[depth:]
        kept.append((letter, start, end))
    return kept


def _touch(tags, end):
    """Whether an opener, its children and the position `end` have no text between them."""
    starts = [start for _, start, _ in tags[1::2]] + [end]
    return starts == [end for _, _, end in tags[::2]]


def _letter_for(between, form):
    markup = between.markup
    if form.nests:
        markup = re.sub(f"{form.tags['K']}|{form.tags['k']}", "", markup)
    if re.search(form.token, markup):
        return "!"
    if form.is_body:
        return "b" if form.is_body(between.text) else "!"
    return "u" if markup.strip() else "t"
