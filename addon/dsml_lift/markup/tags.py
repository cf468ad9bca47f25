"""Finds tags and reads their words. It does not know which tools there are, or what a tag means.

</｜DSML｜parameter name="path">
`</` is its *lead*, and with the marker its *head*. All the rest is its *body*, which starts with its *word*.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from dsml_lift.markup.dialects import DSML, V3, Dialect, Role, Row

MARKER = "｜DSML｜"
BARS = "｜|‖│丨"
WORD = r"[\w.:-]{1,128}+"
# These hold a call's arguments, and are glue.
GROUPS = frozenset({"tool_params", "parameters", "params", "arguments", "args"})

# What models have written around the marker's letters, in place of its bars or among them.
_JUNK = r"(?:[^\x00-\x7f\s]|[|!#$%*+@^~])"
_SIDE = rf"(?:{_JUNK}|[ ]){{0,10}}+"
_ONE_LETTER_WRONG = "(?:.?SML|D.?ML|DS.?L|DSM.?|D.SML|DS.ML|DSM.L|SDML|DMSL|DSLM)"
_MARKED_HEAD = re.compile(
    rf"""
    (?P<lead><<|<[ ]?/{{1,2}}|<)
    (?P<marker>
        # The letters, once or twice, with a bar or junk on at least one side.
        (?=[ ]*+{_JUNK}|DSML[ ]?{_JUNK}) {_SIDE} /?DSML:? {_SIDE} (?:DSML {_SIDE})?
      | [ ]?[{BARS}]{{1,2}} {_ONE_LETTER_WRONG} [{BARS}]{{1,2}}
        # A closer may keep only a bar.
      | (?<=</) [{BARS}]{{1,2}} (?=[ ]?(?:parameter|invoke|\w{{0,9}}calls)>)
    )
    # With no bracket, it needs the true bar or a word of the grammar.
  | (?P<bare_marker>
        ｜{{1,4}}DSML[{BARS}]{{0,4}} | ｜{{1,2}} {_ONE_LETTER_WRONG} ｜{{1,2}} | DSML｜{{1,4}} | D｜SML｜
      | [|‖│]{{1,2}}DSML[|‖│]{{1,2}}(?=[ ]?(?:parameter|invoke|\w*calls))
    )
    """,
    re.VERBOSE,
)
# With no bars, or in lower case, the marker counts as lost: LDAP's XML is spelled that way.
_PLAIN_HEAD = re.compile(rf"(?P<lead><[ ]?/?[ ]?)(?:[{BARS} ]{{0,4}}(?i:dsml)[{BARS}:_ -]{{0,4}})?")
# The words that give a plain tag a role.
_CALL_WORDS = r"""(?x:
    (?:\w{1,16}:)?  # A namespace.
    (?: (?:\w{1,24}[_ -])?calls | (?:tool_?|function_)?call | invoke | function | parameter )
    (?![\w-])
)"""
_CALL_WORD = re.compile(rf"{_CALL_WORDS}|function_invocation")
_QUOTED = rf""" "[^"\n<]*+" | '[^'\n<]*+' | [“”][^“”\n<]*+[“”] | \\"{WORD}\\" """
_ATTRIBUTE = re.compile(rf"(?P<key>[\w-]*+) [ ]?=[ ]? (?P<value>{_QUOTED}|{WORD})", re.VERBOSE)
_REGULAR_BODY = re.compile(
    rf"""
    (?:/|\s{{0,2}}(?=\w))?+  # A late slash, or the space that V4.1 writes.
    (?P<word>tool[ ]calls|{WORD})?
    (?P<attributes> (?:={WORD})?+ (?:\s++[\w-]++[ ]?=[ ]?(?:{_QUOTED}|{WORD}))*+ )
    [ \t{BARS}]*+
    (?: (?P<empty>/)?+ (?P<bracket>>)
      | (?<=\w)\n(?P<late_bracket>>)
      | (?=[\r\n<]|\Z)  # The bracket is lost.
    )
    """,
    re.VERBOSE,
)
_IRREGULAR_BODY = re.compile(r"(?:(?!\]<)[^<>`\r\n]){0,200}+>?")
_FIRST_WORD = re.compile(rf"\s*+(?P<word>{WORD})")
# Qwen writes <function=NAME>, and other models imitate it.
_KEYLESS_WORDS = ("function", "invoke", "parameter")
# Two words that have run together show that all between them is lost.
_FUSED_WORDS = re.compile(
    r"""
    [^\W_](?:parameter|invoke)  # Something before the word,
  | parameter(?!s?$) | invoke.  # something after it,
  | inv(?!o|$) | (?<!v)oke$     # or a half of `invoke` on something else.
    """,
    re.VERBOSE,
)
# Every marked tag has one of these within its first _REACH characters.
_CORES = (*BARS, "DSML", "minimax")
_CORE = re.compile("|".join(map(re.escape, _CORES)))
_REACH = 64
_STRETCH = 4096
_SPACE = re.compile(r"\s*+")


@dataclass(slots=True, eq=False)
class Tag:
    start: int
    end: int
    body: str
    word: str = ""
    role: Role = Role.OTHER
    attributes: dict[str, str] = field(default_factory=dict)
    # Both as they were spelled.
    lead: str = ""
    marker: str = ""
    has_slash: bool = False
    # It is a word and attributes that each have a key and a value. Otherwise only `body` can be trusted.
    is_regular: bool = False
    # It has its `>`.
    is_whole: bool = False
    # It closes itself.
    is_empty: bool = False
    dialect: Dialect = DSML

    @property
    def name(self) -> str:
        return self.attributes.get("name", "").strip()

    @property
    def is_marked(self) -> bool:
        return bool(self.marker) or self.dialect.is_marked

    @property
    def is_bare(self) -> bool:
        """Whether it is a word and no more."""
        return self.is_regular and not self.attributes

    @property
    def is_closer(self) -> bool:
        return self.has_slash and self.is_bare

    @property
    def is_opener(self) -> bool:
        return not (self.has_slash or self.is_empty)

    @property
    def is_call_markup(self) -> bool:
        """Whether its marker or its word sets it apart from anybody's XML."""
        return self.is_marked or self.role is not Role.OTHER

    @property
    def has_both_brackets(self) -> bool:
        return self.is_whole and bool(self.lead)

    @property
    def ends_wrapper(self) -> bool:
        """Unlike a closer, it may be damaged in any way that leaves its slash."""
        return self.has_slash and self.role is Role.WRAPPER

    @property
    def ends_call(self) -> bool:
        """The same, for a call. The end of its wrapper ends it too."""
        return self.has_slash and self.role in (Role.CALL, Role.WRAPPER)

    def opens(self, role: Role) -> bool:
        return self.role is role and self.is_opener

    def closes(self, *roles: Role) -> bool:
        return self.role in roles and self.is_closer

    def starts_like(self, other: "Tag") -> bool:
        """Whether the two are spelled the same up to their words, but for a slash."""
        if (self.dialect, self.marker) != (other.dialect, other.marker):
            return False
        return self.lead.replace("/", "", 1) == other.lead.replace("/", "", 1)

    def ends_like(self, other: "Tag") -> bool:
        """Whether the two words end alike. Models often write only the end of a closer's word."""
        return self.word.endswith(other.word[-4:])


class Tags:
    """Finds the tags of DSML and of these other dialects."""

    def __init__(self, others: tuple[Dialect, ...]) -> None:
        dialects = (*others, V3)
        self.dialects = others
        rows = [(re.compile(row.pattern), row, each) for each in dialects for row in each.rows]
        traces = [(re.compile(each.trace), None, each) for each in dialects if each.trace]
        self._rows: list[tuple[re.Pattern[str], Row | None, Dialect]] = [*rows, *traces]
        marked = [_MARKED_HEAD, *(pattern for pattern, _, each in self._rows if each.is_marked)]
        plain = [pattern for pattern, _, each in self._rows if not each.is_marked]
        self._any_row = _finder([pattern for pattern, _, _ in self._rows])
        self._marked = _finder(marked)
        self._any = _finder([*marked, *plain, _PLAIN_HEAD])
        # Where a block may start in prose. A word alone at a line's start may be a tool's name.
        plain_start = re.compile(rf"{_PLAIN_HEAD.pattern}{_CALL_WORDS}|(?<![^\n])<{WORD}>")
        self.head = _finder([*marked, *plain, plain_start])
        # The same, where the text ends before that is known.
        self.partial_head = _partial_head(dialects)

    def at(self, text: str, start: int) -> Tag | None:
        if head := _MARKED_HEAD.match(text, start):
            return _marked_tag(head)
        if self._any_row.match(text, start):
            for pattern, row, dialect in self._rows:
                if found := pattern.match(text, start):
                    return _row_tag(found, row, dialect)
        head = _PLAIN_HEAD.match(text, start)
        return _regular_tag(head, head["lead"], "") if head else None

    def after(self, text: str, position: int) -> Tag | None:
        """The tag that comes next, if only white space stands before it."""
        return self.at(text, skip_space(text, position))

    def all(self, text: str, position: int = 0, with_plain: bool = False) -> Iterator[Tag]:
        finder = self._any if with_plain else self._marked
        may_skip = not (self.dialects or with_plain)
        while found := finder.search(text, _near_marker(text, position) if may_skip else position):
            tag = self.at(text, found.start())
            if tag:
                position = tag.end
                yield tag
            else:
                position = found.end()


@cache
def tags_for(others: tuple[Dialect, ...]) -> Tags:
    return Tags(others)


def end_of_match(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position


def skip_space(text: str, position: int) -> int:
    return end_of_match(_SPACE, text, position)


def starts_line(text: str, position: int) -> bool:
    while position and text[position - 1] in " \t":
        position -= 1
    return position == 0 or text[position - 1] in "\r\n"


def _near_marker(text: str, position: int) -> int:
    """Skips what can hold no marked tag. `in` is many times faster than a pattern."""
    if _CORE.search(text, position, position + _REACH):
        return position
    while position < len(text):
        stretch = text[position : position + _STRETCH + _REACH]
        if any(core in stretch for core in _CORES):
            break
        position += _STRETCH
    return position


def _partial_head(dialects: tuple[Dialect, ...]) -> re.Pattern[str]:
    heads = [head for dialect in dialects for head in dialect.heads]
    beginnings = dict.fromkeys(re.escape(head[:length]) for head in heads for length in range(1, 32))
    return re.compile(
        rf"""(?:
            # A bracket, and the start of a marker, a token or a word.
            <?<[ ]?/{{0,2}} {_SIDE} /? [A-Za-z_▁:]{{0,32}}+ [ ]?[{BARS}]{{0,2}}(?<![a-z][ ])
            # A bracket, a marker that counts as lost, and the start of a word.
          | <[ ]?/?[{BARS} ]{{0,4}} (?i:dsml) [{BARS}:_ -]{{0,4}} \w{{0,32}}+
            # A marker with no bracket.
          | ｜{{1,4}}\w{{0,5}}+
            # A tool's name at the start of a line.
          | (?<![^\n])<{WORD}
          | {"|".join(beginnings)}
        )\Z""",
        re.VERBOSE,
    )


def _finder(patterns: list[re.Pattern[str]]) -> re.Pattern[str]:
    """Matches the first character of any of them. `re` skips to one of a set far faster than it tries a pattern."""
    sources = (f"(?x:{each.pattern})" if each.flags & re.VERBOSE else each.pattern for each in patterns)
    unnamed = re.sub(r"\(\?P<\w+>", "(?:", "|".join(sources))
    return re.compile(rf"[<D{BARS}\]](?<=(?={unnamed})[\s\S])")


def _marked_tag(head: re.Match[str]) -> Tag:
    """Every trace of the marker makes a tag, however little of it can be read."""
    lead = head["lead"] or ""
    marker = head["marker"] or head["bare_marker"]
    if tag := _regular_tag(head, lead, marker):
        return tag
    body = _IRREGULAR_BODY.match(head.string, head.end())
    assert body
    tag = Tag(head.start(), body.end(), body[0], lead=lead, marker=marker.rstrip())
    tag.has_slash = "/" in head[0]
    tag.is_whole = body[0].endswith(">")
    if first := _FIRST_WORD.match(body[0]):
        tag.role = _role_of(first["word"])
    return tag


def _regular_tag(head: re.Match[str], lead: str, marker: str) -> Tag | None:
    body = _REGULAR_BODY.match(head.string, head.end())
    if not body:
        return None
    word = body["word"] or ""
    pairs = _ATTRIBUTE.findall(body["attributes"])
    tag = Tag(
        head.start(),
        body.end(),
        body[0],
        word,
        attributes={key or "name": _unquoted(value) for key, value in pairs},
        lead=lead,
        marker=marker.replace("/", "").rstrip(),
        has_slash="/" in head[0] or body[0].startswith("/"),
        is_regular=True,
        is_whole=bool(body["bracket"] or body["late_bracket"]),
        is_empty=bool(body["empty"]),
    )
    if pairs and not _has_sound_attributes(tag, pairs):
        return None
    if not _has_sound_word(tag):
        return None
    if marker or _CALL_WORD.fullmatch(word):
        tag.role = _role_of(word)
    return tag


def _has_sound_attributes(tag: Tag, pairs: list[tuple[str, str]]) -> bool:
    has_key_twice = len(tag.attributes) < len(pairs)
    if has_key_twice:
        return False
    if tag.marker and "name" not in tag.attributes:
        return False
    first_key = pairs[0][0]
    may_be_keyless = len(pairs) == 1 and tag.word in _KEYLESS_WORDS
    if not (first_key or may_be_keyless):
        return False
    # A name that has lost its closing quote takes in the next tag.
    name = tag.attributes.get("name", "")
    if ">" in name or "｜" in name:
        return False
    # Only a tag that closes itself may have its value where the type should be.
    return tag.is_empty or tag.attributes.get("string", "true").lower() in ("true", "false")


def _has_sound_word(tag: Tag) -> bool:
    if tag.marker:
        return not _FUSED_WORDS.search(tag.word)
    # With no marker, it must be spelled as XML is.
    if not (tag.is_whole and tag.word):
        return False
    return tag.body.lstrip(" ").startswith(tag.word)


def _row_tag(found: re.Match[str], row: Row | None, dialect: Dialect) -> Tag:
    """With no row, it is a dialect's trace: a tag that can't be read."""
    tag = Tag(found.start(), found.end(), found[0], lead="<", dialect=dialect)
    if not row:
        tag.is_whole = found[0].endswith(">")
        return tag
    groups = found.groupdict()
    tag.word = row.word or groups.get("name", "")
    tag.role = row.role
    tag.is_regular = tag.is_whole = True
    if row.closes:
        tag.lead, tag.has_slash = "</", True
    elif "name" in groups:
        tag.attributes["name"] = groups["name"]
    if "type" in groups:
        tag.attributes["string"] = "true" if groups["type"] == "string" else "false"
    return tag


def _role_of(word: str) -> Role:
    """A part of an official word is enough."""
    if "call" in word.lower():
        return Role.WRAPPER
    if re.search("^inv|voke|^function(?:_inv|$)", word):
        return Role.CALL
    if re.search("param|meter", word) and word not in GROUPS:
        return Role.VALUE
    return Role.OTHER


def _unquoted(value: str) -> str:
    if value[0] == "\\":
        return value[2:-2]
    return value[1:-1] if value[0] in "\"'“”" else value
