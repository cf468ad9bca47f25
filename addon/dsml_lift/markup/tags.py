"""The first pass: finds tags and reads their words. It does not know which tools there are, or what a tag means."""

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
_MARKED = rf"""
    (?P<lead><<|<[ ]?/{{1,2}}|<)
    (?P<marker>
        (?=[ ]*+{_JUNK}|DSML[ ]?{_JUNK}) {_SIDE} /?DSML:? {_SIDE} (?:DSML {_SIDE})?
      | [ ]?[{BARS}]{{1,2}} {_ONE_LETTER_WRONG} [{BARS}]{{1,2}}
    )
  | (?P<bare_marker>
        ｜{{1,4}}DSML[{BARS}]{{0,4}} | ｜{{1,2}} {_ONE_LETTER_WRONG} ｜{{1,2}} | DSML｜{{1,4}} | D｜SML｜
      | [|‖│]{{1,2}}DSML[|‖│]{{1,2}}(?=[ ]?(?:parameter|invoke|\w*calls))
    )
"""
# With no bars, or in lower case, the marker counts as lost: LDAP's XML is spelled that way.
_PLAIN_LEAD = rf"(?P<lead><[ ]?/?[ ]?)(?:[{BARS} ]{{0,4}}(?i:dsml)[{BARS}:_ -]{{0,4}})?"
_CALL_WORDS = r"(?:\w{1,16}:)?(?:(?:\w{1,24}[_ -])?calls|(?:tool_?|function_)?call|invoke|function|parameter)(?![\w-])"
_QUOTED = rf""" "[^"\n<]*+" | '[^'\n<]*+' | [“”][^“”\n<]*+[“”] | \\"{WORD}\\" """
_ATTRIBUTE = re.compile(rf"([\w-]*+)[ ]?=[ ]?({_QUOTED}|{WORD})", re.VERBOSE)
_REGULAR = re.compile(
    rf"""
    (?:/|\s{{0,2}}(?=\w))?+
    (?P<word>tool[ ]calls|{WORD})?
    (?P<attributes> (?:={WORD})?+ (?:\s++[\w-]++[ ]?=[ ]?(?:{_QUOTED}|{WORD}))*+ )
    [ \t{BARS}]*+
    (?: (?P<empty>/)?+ (?P<bracket>>) | (?<=\w)\n(?P<late_bracket>>) | (?=[\r\n<]|\Z) )
    """,
    re.VERBOSE,
)
# Qwen writes <function=NAME>, and other models imitate it.
_KEYLESS_WORDS = ("function", "invoke", "parameter")
# Two words that have run together show that all between them is lost.
_FUSED_WORDS = re.compile(r"[^\W_](?:parameter|invoke)|parameter(?!s?$)|invoke.|inv(?!o|$)|(?<!v)oke$")
_IRREGULAR = re.compile(r"(?:(?!\]<)[^<>`\r\n]){0,200}+>?")
# Every marked tag has one of these within its first _REACH characters.
_CORES, _REACH, _STRETCH = (*BARS, "DSML", "minimax"), 64, 4096
_CORE = re.compile("|".join(map(re.escape, _CORES)))
_SPACE = re.compile(r"\s*+")
_MARKED_HEAD = re.compile(_MARKED, re.VERBOSE)
_PLAIN_HEAD = re.compile(_PLAIN_LEAD)
_IS_CALL_WORD = re.compile(rf"{_CALL_WORDS}|function_invocation").fullmatch


@dataclass(slots=True, eq=False)
class Tag:
    start: int
    end: int
    # All that follows the marker.
    body: str
    word: str = ""
    role: Role = Role.OTHER
    attributes: dict[str, str] = field(default_factory=dict)
    # The bracket and slash before the marker, and the marker, as they were spelled.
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


class Tags:
    """Finds the tags of DSML and of these other dialects."""

    def __init__(self, others: tuple[Dialect, ...]) -> None:
        dialects = (*others, V3)
        self._is_dsml_only = not others
        rows = [(re.compile(row.pattern), row, each) for each in dialects for row in each.rows]
        traces = [(re.compile(each.trace), None, each) for each in dialects if each.trace]
        self._rows: list[tuple[re.Pattern[str], Row | None, Dialect]] = [*rows, *traces]
        marked = [_MARKED_HEAD, *(pattern for pattern, _, each in self._rows if each.is_marked)]
        plain = [pattern for pattern, _, each in self._rows if not each.is_marked]
        self._any_row = _finder([pattern for pattern, _, _ in self._rows])
        self._marked = _finder(marked)
        self._any = _finder([*marked, *plain, _PLAIN_HEAD])
        # Where a block may start in prose. A word alone on a line's start may be a tool's name.
        starts = re.compile(rf"{_PLAIN_LEAD}{_CALL_WORDS}|(?<![^\n])<{WORD}>")
        self.head = _finder([*marked, *plain, starts])
        # The same, where the text ends before that is known.
        beginnings = [re.escape(head[:length]) for each in dialects for head in each.heads for length in range(1, 32)]
        self.partial_head = re.compile(
            rf"""(?:
                <?<[ ]?/{{0,2}} {_SIDE} /? [A-Za-z_▁:]{{0,32}}+ [ ]?[{BARS}]{{0,2}}(?<![a-z][ ])
              | <[ ]?/?[{BARS} ]{{0,4}} (?i:dsml) [{BARS}:_ -]{{0,4}} \w{{0,32}}+
              | ｜{{1,4}}\w{{0,5}}+
              | (?<![^\n])<{WORD}
              | {"|".join(dict.fromkeys(beginnings))}
            )\Z""",
            re.VERBOSE,
        )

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
        may_skip = self._is_dsml_only and not with_plain
        while found := finder.search(text, _near_marker(text, position) if may_skip else position):
            tag = self.at(text, found.start())
            position = tag.end if tag else found.end()
            if tag:
                yield tag


@cache
def tags_for(others: tuple[Dialect, ...]) -> Tags:
    return Tags(others)


def skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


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


def _finder(patterns: list[re.Pattern[str]]) -> re.Pattern[str]:
    """Matches the first character of any of them. `re` skips to one of a set far faster than it tries a pattern."""
    sources = (f"(?x:{each.pattern})" if each.flags & re.VERBOSE else each.pattern for each in patterns)
    unnamed = re.sub(r"\(\?P<\w+>", "(?:", "|".join(sources))
    return re.compile(rf"[<D{BARS}\]](?<=(?={unnamed})[\s\S])")


def _marked_tag(head: re.Match[str]) -> Tag:
    """Every trace of the marker makes a tag, however little of it can be read."""
    lead, marker = head["lead"] or "", head["marker"] or head["bare_marker"]
    if tag := _regular_tag(head, lead, marker):
        return tag
    rest = _IRREGULAR.match(head.string, head.end())
    assert rest
    word = re.match(rf"\s*+({WORD})?", rest[0])
    role = _marked_role(word[1] or "") if word else Role.OTHER
    tag = Tag(head.start(), rest.end(), rest[0], role=role, lead=lead, marker=marker.rstrip())
    tag.has_slash, tag.is_whole = "/" in head[0], rest[0].endswith(">")
    return tag


def _regular_tag(head: re.Match[str], lead: str, marker: str) -> Tag | None:
    body = _REGULAR.match(head.string, head.end())
    if not body:
        return None
    word, pairs = body["word"] or "", _ATTRIBUTE.findall(body["attributes"])
    attributes = {key or "name": _unquoted(value) for key, value in pairs}
    is_whole, is_empty = bool(body["bracket"] or body["late_bracket"]), bool(body["empty"])
    if len(attributes) < len(pairs) or (pairs and marker and "name" not in attributes):
        return None
    is_keyless = bool(pairs) and not pairs[0][0]
    if is_keyless and (len(pairs) > 1 or word not in _KEYLESS_WORDS):
        return None
    if re.search("[>｜]", attributes.get("name", "")):
        return None
    if not is_empty and attributes.get("string", "true").lower() not in ("true", "false"):
        return None
    if not (marker or (is_whole and word and body[0].lstrip(" ").startswith(word))):
        return None
    if marker and _FUSED_WORDS.search(word):
        return None
    return Tag(
        head.start(),
        body.end(),
        body[0],
        word,
        _marked_role(word) if marker or _IS_CALL_WORD(word) else Role.OTHER,
        attributes,
        lead,
        marker.replace("/", "").rstrip(),
        has_slash="/" in head[0] or body[0].startswith("/"),
        is_regular=True,
        is_whole=is_whole,
        is_empty=is_empty,
    )


def _row_tag(found: re.Match[str], row: Row | None, dialect: Dialect) -> Tag:
    tag = Tag(found.start(), found.end(), found[0], lead="<", dialect=dialect)
    if not row:
        tag.is_whole = found[0].endswith(">")
        return tag
    groups = found.groupdict()
    tag.word, tag.role, tag.has_slash = row.word or groups.get("name", ""), row.role, row.closes
    tag.is_regular = tag.is_whole = True
    if row.closes:
        tag.lead = "</"
    elif "name" in groups:
        tag.attributes["name"] = groups["name"]
    if "type" in groups:
        tag.attributes["string"] = "true" if groups["type"] == "string" else "false"
    return tag


def _marked_role(word: str) -> Role:
    if "call" in word.lower():
        return Role.WRAPPER
    if re.search("^inv|voke|^function", word):
        return Role.CALL
    if re.search("param|meter", word) and word not in GROUPS:
        return Role.VALUE
    return Role.OTHER


def _unquoted(value: str) -> str:
    if value[0] == "\\":
        return value[2:-2]
    return value[1:-1] if value[0] in "\"'“”" else value
