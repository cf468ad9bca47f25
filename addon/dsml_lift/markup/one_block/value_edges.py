"""A value that has been cut out, and whether its start and its end are sure.

If a character may belong either to the value or to the tag beside it, the call is refused. Each *doubt* here is the
end of the sentence "the value of 'key' …", or empty if there is none.
"""

import re
from dataclasses import dataclass

from dsml_lift.markup.dialects import DSML, Role
from dsml_lift.markup.tags import BARS, Tag, Tags, starts_line

_OFFICIAL_ENDS_OF_OPENER = (' string="true">', ' string="false">')
_SPACE_BEFORE_BRACKET = re.compile(r"[\s|]>\Z")
_REST_OF_OPENER = re.compile(
    r"""
    \n?[^<>\n]{0,60}? (?:string|name=|true|false|rue"|alse") [^<>\n]{0,24}>  # A word of the grammar, then a bracket.
  | [\s"=]*+>                                                                # Only punctuation.
  | \n?="[^<>\s]*>                                                           # An attribute with no name.
    """,
    re.VERBOSE,
)
_REST_OF_CLOSER = re.compile(
    r"""
    param | meter | DSML | [｜▁]           # A part of DeepSeek's tags,
  | </arg | _value | <\| | \|> | \[>       # or of another model's,
  | <[^<>\s]{0,24}\s?\Z | </\s?\S*\Z(?<!>)  # or any tag that starts and does not end.
    """,
    re.VERBOSE,
)
_END_OF_TAG = re.compile(r'>\Z|[A-Za-z"]>[\w.:-]*\Z')
_LAST_CLOSER = re.compile(r"</(?P<word>[\w:-]++)>\Z")
_MARKER_WITH_NO_JUNK = re.compile(f"(?:[{BARS}]+DSML)*[{BARS}]+")
# In a text that is written to a file or compared with one, the last line break matters.
_KEY_OF_FILE_TEXT = re.compile("content|text|old|new|before|after|body|code|patch|input|data", re.IGNORECASE)
# How much of a value's end is searched for the rest of a tag, and how far other closers are compared with its own.
_TAIL = 48
_FAR = 20_000


@dataclass
class Value:
    opener: Tag
    key: str | None
    text: str
    # The tag at which it ends, and whether that is its closer. If not, the tag is what comes next.
    end_tag: Tag
    is_closed: bool
    holds_markup: bool = False

    @property
    def has_own_closer(self) -> bool:
        """Whether its closer is spelled as its opener asks."""
        opener, closer = self.opener, self.end_tag
        if not (self.is_closed and closer.is_closer):
            return False
        if not closer.lead.startswith("</") or closer.word != opener.word:
            return False
        return closer.starts_like(opener)

    def text_without_layout(self) -> str:
        """For a value with no closer: less the line break that only sets the next tag on a line of its own."""
        line = _without_last_break(self.text)
        has_last_break = "\n" in self.text[len(line) :]
        if has_last_break and not self.opener.dialect.frames_values:
            return line
        return self.text


class Edges:
    def __init__(self, text: str, tags: Tags) -> None:
        self._text, self._tags = text, tags

    def doubt(self, value: Value) -> str:
        return _doubt_at_start(value) or self._doubt_at_end(value)

    def _doubt_at_end(self, value: Value) -> str:
        opener, tag = value.opener, value.end_tag
        if not tag.is_whole:
            return "ends at a tag that has lost its own end"
        if opener.dialect.frames_values and self._is_indented(tag) and not self._is_indented(opener):
            return "may end in the start of a line that is lost"
        if value.has_own_closer:
            return ""
        if _REST_OF_CLOSER.search(value.text[-_TAIL:]):
            return "may end in the rest of its closer"
        if not self._end_tag_has_sure_start(value):
            return "ends at a tag that has no sure start"
        if not value.is_closed:
            return _doubt_with_no_closer(value)
        if value.text.endswith("\n") and self._may_close_call(tag):
            return "may or may not end in a line break"
        if opener.is_marked and not tag.is_marked:
            return self._doubt_at_plain_closer(value)
        return ""

    def _is_indented(self, tag: Tag) -> bool:
        return starts_line(self._text, tag.start) and self._text[tag.start - 1] in " \t"

    def _may_close_call(self, closer: Tag) -> bool:
        """Whether it may be the call's closer, on a line of its own after a value that lost its closer."""
        following = self._tags.after(self._text, closer.end)
        return following is None or following.role is Role.WRAPPER or following.opens(Role.CALL)

    def _end_tag_has_sure_start(self, value: Value) -> bool:
        """Whether no part of the tag's start can be the value's, nor the other way round."""
        tag = value.end_tag
        if not tag.lead:
            return self._lost_only_its_bracket(value)
        if not (tag.starts_like(value.opener) or _has_usual_start(tag)):
            return False
        if "/" in tag.lead or tag.attributes:
            return True
        # Punctuation before a lone `<` may be the slash, or may have come with the `<` as one token.
        return value.text[-1:].isalnum() or self._is_habit(tag)

    def _lost_only_its_bracket(self, value: Value) -> bool:
        """A stray word may stand in the bracket's place, so only two forms that models do write count."""
        closer = value.end_tag
        if not value.is_closed or closer.marker != value.opener.marker:
            return False
        if not closer.word:
            return len(value.text.split(maxsplit=1)) == 1
        return self._is_habit(closer)

    def _is_habit(self, closer: Tag) -> bool:
        """Whether this is how the turn spells every closer of its word, and it does so more than once."""
        nearby = self._text[max(0, closer.start - _FAR) : closer.end + _FAR]
        spelled = self._text[closer.start : closer.end]
        longer_starts = re.findall(f"([</{BARS}] ?)?{re.escape(spelled)}", nearby)
        if len(longer_starts) < 2 or any(longer_starts):
            return False
        return f"</{closer.marker}{closer.body}" not in nearby

    def _doubt_at_plain_closer(self, value: Value) -> str:
        """Such a tag is common XML, so it may be data in a value that lost its real closer."""
        closer = value.end_tag
        if value.holds_markup:
            return "holds tags that are spelled like its closer"
        nearby = self._text[max(0, value.opener.start - _FAR) : closer.end + _FAR]
        spelled = self._text[closer.start : closer.end]
        if value.text.endswith("\n") and nearby.count(spelled) < 2:
            return "may end in XML of its own"
        if self._text.startswith("\n\n", closer.end):
            return "may end in XML of its own"
        return ""


def _doubt_at_start(value: Value) -> str:
    opener, text = value.opener, value.text
    if opener.dialect is not DSML or opener.body.endswith(_OFFICIAL_ENDS_OF_OPENER):
        return ""
    if _SPACE_BEFORE_BRACKET.search(opener.body):
        return "may start inside its tag"
    if opener.body.endswith('"">'):
        has_lone_quote = text.count('"') % 2 == 1
        if has_lone_quote or text.startswith(" "):
            return "may have a character too many or too few at its start"
    if _REST_OF_OPENER.match(text):
        return "may start with the rest of its tag"
    is_one_line_below = text.startswith("\n") and len(text.strip().splitlines()) == 1
    if is_one_line_below and 'name="' in opener.body and not _KEY_OF_FILE_TEXT.search(opener.name):
        return "may or may not start with a line break"
    return ""


def _doubt_with_no_closer(value: Value) -> str:
    line = _without_last_break(value.text)
    if value.holds_markup:
        return "holds markup and has no closer"
    # Such a model's closer is a token of its own, and is not known to go missing.
    if value.opener.dialect.is_marked:
        return "has no closer"
    if not value.text.strip():
        return "is blank and has no closer"
    if _END_OF_TAG.search(line[-_TAIL:]) and not _ends_in_element(line):
        return "may end in the rest of its closer"
    if value.text_without_layout() != value.text and _may_own_last_break(line, value.key):
        return "may or may not end in a line break"
    return ""


def _may_own_last_break(line: str, key: str | None) -> bool:
    if "\n" in line or line[0].isspace():
        return True
    return key is not None and _KEY_OF_FILE_TEXT.search(key) is not None


def _without_last_break(text: str) -> str:
    return text.rstrip(" \t").removesuffix("\n").removesuffix("\r")


def _ends_in_element(text: str) -> bool:
    """Whether the text ends in the closer of something that it opened."""
    closer = _LAST_CLOSER.search(text[-_TAIL:])
    if not closer:
        return False
    return text.count(f"<{closer['word']}") >= text.count(closer[0])


def _has_usual_start(tag: Tag) -> bool:
    if tag.lead not in ("<", "</"):
        return False
    return not tag.marker or _MARKER_WITH_NO_JUNK.fullmatch(tag.marker) is not None
