"""Reads the token at a place in a text, and loses nothing: a trace of a marker that makes no tag is debris.

It does not know what a tag means where it stands, nor which tools there are.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import lru_cache

from dsml_lift.markup import spelling
from dsml_lift.markup.spelling import BARS, LEAD, MARKED, ROLES, TRACE, Role
from dsml_lift.recoveries import Recovery, those_that_hold

_WORD = r"[\w.:-]{1,128}+"
_HEAD = re.compile(
    rf"{LEAD}(?P<token>{spelling.TOKEN})>?"
    rf"|(?P<lead>{LEAD})?(?P<marker>(?(lead){spelling.BRACKETED_TRACE}|{TRACE}){TRACE}?+)"
    rf"(?(lead)/?|(?:(?<=｜)</?(?= ?{spelling.any_of(ROLES)}))?)"
    rf"|{LEAD}{spelling.REMNANT}(?=[^\W\d])"
)
# A quoted value never runs over a tag that matters, so a lost quote can't hide a closer.
_IN_QUOTES = rf"(?:[^\n<{{0}}]|<(?!\s?/?\s?(?:[{BARS}]|(?i:dsml)|parameter|invoke)))*+"
_VALUE = "|".join([*(f"[{q}]{_IN_QUOTES.format(q)}[{q}]" for q in ('"', "'", "“”")), rf'\\"{_WORD}\\"', _WORD])
_ATTRIBUTE = re.compile(rf"([\w-]*+) ?= ?({_VALUE})")
_REGULAR = re.compile(
    rf"\s{{0,8}}(?P<word>{_WORD})?(?P<attributes>(?P<keyless>={_WORD})?+(?:\s++[\w-]++ ?= ?(?:{_VALUE}))*+)"
    rf"(?P<space>[ \t]*+)[ \t{BARS}]*+(?:(?P<empty>/)?(?P<bracket>>)|(?=[\r\n<]|\Z))"
)
_LOOSE = re.compile(r"(?P<body>[^<>&`\r\n]{0,200}+)(?P<bracket>>)?")
_HAS_ATTRIBUTE = re.compile(r"""=\W?\w.*["'”]|["“].*["”]|name.*["=]""")
_INTACT_NAME = re.compile(rf'name=\\?"({_WORD})\\?"(?!(?!string)\w)')
_STATED = re.compile(r'(?:string\W*|=")(true|false)|(true|false)\W*\Z|string ?=')
# The ends of a garbled opener that are sure. Any other `>` may be part of the value, or stand before more of the tag.
_SURE_END = re.compile(
    r"""(?<!true)(?<!false)(?:true|false)(?:["”]|\\")>(?!(?:true|false)[^<])"""
    r'|string="(?!true|false)(?:[true]{3,5}|[false]{4,6}|.rue|t.ue|tr.e|.alse|f.lse|fa.se|fal.e)">'
    r"""|(?:\W(?:true|false)(?:"")?|string=""|name=["']?[\w.:-]++["']?)>(?=[\w/.])(?!true|false)"""
)
_JSON_START = re.compile(r"(?:```\w*+\s*+)?(?:\[\s*+)?\{")
_SPACE = re.compile(r"\s*+")
# What a slip can leave between two tags: a part of the first one's word, and punctuation.
_CRUMBS = re.compile(r'(?P<part> ?\w*+)(?:[<>/"=｜](?! )|\s)*+')
# What stands in the place of a tag's `<`.
_IN_PLACE_OF_LEAD = re.compile(r"(?:(?<=\n)|(?<=\n ))\S{1,24}")
_ANY_TAG = re.compile(f"<|{MARKED.pattern}")


@dataclass(slots=True, eq=False)
class Token:
    start: int
    end: int
    role: Role
    word: str = ""
    slash: bool = False
    marked: bool = False
    attributes: dict[str, str] = field(default_factory=dict)
    # Where the attributes are garbled: the words of which one may be the name.
    guesses: frozenset[str] = frozenset()
    empty: bool = False
    # Whether a value that touches it on this side is sure to hold no part of it, nor it of the value.
    sure_start: bool = True
    sure_end: bool = True
    damage: frozenset[Recovery] = frozenset()

    @property
    def name(self) -> str:
        return self.attributes.get("name", "").strip()

    @property
    def is_tag(self) -> bool:
        return self.role not in (Role.DEBRIS, Role.JSON, Role.TEXT, Role.NOTHING)

    @property
    def is_structural(self) -> bool:
        """Whether it can be markup wherever it stands. Any other tag is the commonest XML."""
        return self.is_tag and (self.marked or self.role is not Role.OTHER)

    @property
    def has_attributes(self) -> bool:
        return bool(self.attributes or self.guesses)

    @property
    def is_closer(self) -> bool:
        return self.slash and not self.has_attributes

    @property
    def frames_calls(self) -> bool:
        return self.role in (Role.INVOKE, Role.WRAPPER) and "string" not in self.attributes

    def ends_like(self, opener: "Token") -> bool:
        return self.word == opener.word or (len(opener.word) >= 4 and self.word.endswith(opener.word[-4:]))


class Lexer:
    def __init__(self, text: str) -> None:
        self.text = text
        self._tags: dict[int, Token | None] = {}

    def at(self, start: int) -> Token | None:
        """The tag or debris that starts here."""
        if start not in self._tags:
            head = _HEAD.match(self.text, start)
            self._tags[start] = head and _read_tag(head)
        return self._tags[start]

    def after(self, token: Token) -> Token:
        """What comes next but for white space. A token of text is empty, and only says where the text starts."""
        text, start = self.text, skip_space(self.text, token.end)
        if tag := self.at(start):
            return tag
        trace = MARKED.search(text, start, start + 64)
        if trace and (tag := self.at(trace.start())) and tag.is_tag and _are_crumbs(text, token, start, tag):
            return replace(tag, start=start, damage=tag.damage | {Recovery.GARBLED_TAG})
        role = Role.NOTHING if start == len(text) else Role.JSON if _JSON_START.match(text, start) else Role.TEXT
        return Token(start, start, role)

    def find(self, position: int, with_plain: bool = False) -> Token | None:
        """The next token that holds a trace, or the next tag of any kind."""
        while found := (_ANY_TAG if with_plain else MARKED).search(self.text, position):
            if tag := self.at(found.start()):
                return tag
            position = found.end()
        return None

    def tags(self, position: int = 0, with_plain: bool = False) -> Iterator[Token]:
        while tag := self.find(position, with_plain):
            yield tag
            position = tag.end


def skip_space(text: str, position: int) -> int:
    return space.end() if (space := _SPACE.match(text, position)) else position


def starts_line(text: str, position: int) -> bool:
    while position and text[position - 1] in " \t":
        position -= 1
    return not position or text[position - 1] in "\r\n"


@lru_cache(maxsize=512)
def _role(word: str) -> Role:
    if word.endswith(("calls", "_call", "-call")):
        return Role.WRAPPER
    stem = word.strip("_")
    alike = get_close_matches(word, ROLES, 1, 0.8)
    alike += [known for known in ("parameter", "invoke", "tool_calls") if known in word or (stem[2:] and stem in known)]
    return ROLES[alike[0]] if alike and word not in spelling.GROUPS else Role.OTHER


def _read_tag(head: re.Match[str]) -> Token | None:
    text, start, lead = head.string, head.start(), head["lead"]
    if head["token"]:
        word, role, slash = spelling.TOKENS[re.sub("[▁_]", " ", head["token"].strip(BARS + " "))]
        damage = those_that_hold({Recovery.LEGACY_TOKENS: role is not Role.END_TOKEN})
        return Token(start, head.end(), role, word, slash, marked=True, damage=damage)
    bare = Token(
        start, head.end(), Role.DEBRIS, slash="/" in head[0], marked=bool(head["marker"]), sure_start=bool(lead)
    )
    tag = _read_regular(bare, text) or _read_words(bare, text)
    if not bare.marked:
        return tag and _unmarked(tag)
    # With no `<`, ASCII bars and a `>` are a shell's pipe and redirection, unless the word is a tag's.
    if not tag or not (lead or tag.role is not Role.OTHER or (text[tag.end - 1] == ">" and "｜" in head["marker"])):
        return bare
    if head["marker"].rstrip() != spelling.MARKER:
        tag.damage |= {Recovery.MARKER_VARIANT}
    if not lead:
        tag.damage |= {Recovery.LOST_BRACKET}
    # Punctuation before a lone `<` may have changed places with the slash, or come with the `<` as one token.
    is_clear = text[start - 1 : start] not in "/\\ " and not tag.damage - {Recovery.MARKER_VARIANT}
    tag.sure_start = lead == "</" or (lead == "<" and (tag.has_attributes or is_clear))
    return tag


def _unmarked(tag: Token) -> Token | None:
    is_whole = not tag.damage & {Recovery.GARBLED_TAG, Recovery.LOST_BRACKET}
    tag.sure_start = Recovery.GARBLED_TAG not in tag.damage and (tag.role is Role.OTHER or tag.word in ROLES)
    tag.damage |= {Recovery.LOST_MARKER}
    return tag if is_whole or tag.role is not Role.OTHER or "string" in tag.attributes else None


def _read_regular(head: Token, text: str) -> Token | None:
    """A word, and attributes that each have a key and a value."""
    body = _REGULAR.match(text, head.end)
    if not body or not (read := _read_body(body[0], head.marked)):
        return None
    tag = Token(head.start, body.end(), read.role, read.word, head.slash, head.marked, read.attributes)
    tag.empty, tag.sure_end, tag.damage = read.empty, read.sure_end, read.damage
    return tag


@lru_cache(maxsize=512)
def _read_body(spelled: str, marked: bool) -> Token | None:
    body = _REGULAR.match(spelled)
    assert body
    word, pairs = body["word"] or "", _ATTRIBUTE.findall(body["attributes"])
    attributes = {key or "name": _unquoted(value) for key, value in pairs}
    role, empty = _role(word), bool(body["empty"])
    flaws = (
        len(attributes) < len(pairs),
        pairs and marked and "name" not in attributes,
        body["keyless"] and ROLES.get(word) not in (Role.INVOKE, Role.PARAMETER),
        not empty and attributes.get("string", "true").lower() not in ("true", "false"),
        not empty and role is Role.PARAMETER and attributes.keys() - {"name", "string", "type", "value"},
    )
    found = {
        Recovery.LOST_BRACKET: not body["bracket"],
        Recovery.FOREIGN_FORM: body["keyless"],
        Recovery.ODD_QUOTES: any(key and value[0] != '"' for key, value in pairs),
    }
    sure_end = bool(body["bracket"]) and not (body["space"] and "string" in attributes)
    tag = Token(0, 0, role, word, attributes=attributes, empty=empty, sure_end=sure_end, damage=those_that_hold(found))
    return None if any(flaws) else tag


def _read_words(head: Token, text: str) -> Token | None:
    """A tag whose punctuation can't be trusted. It ends at a `>`, or where its line or the next tag does."""
    loose = _LOOSE.match(text, head.end)
    assert loose
    body = re.sub(TRACE, "", loose["body"])
    words, has_attribute = re.findall(_WORD, body), _HAS_ATTRIBUTE.search(body)
    if len(words) > (10 if has_attribute else 3) or not (words or loose["bracket"]):
        return None
    roles = (_role(word) for word in ["".join(re.findall(r"\w", body)), *words[:2]])
    role = next((role for role in roles if role is not Role.OTHER), Role.OTHER)
    tag = replace(head, end=loose.end(), role=role, word="".join(words[:1]), damage=frozenset([Recovery.GARBLED_TAG]))
    tag.sure_end = any(end.end() == tag.end for end in _SURE_END.finditer(text, head.end, tag.end + 8))
    if has_attribute:
        intact, stated = set(_INTACT_NAME.findall(body)), _STATED.search(body)
        tag.guesses = _guesses(body)
        tag.attributes = {"name": intact.pop()} if len(intact) == 1 else {}
        tag.attributes |= {"string": stated[1] or stated[2] or ""} if stated else {}
    return tag


def _guesses(body: str) -> frozenset[str]:
    """Each word, also less what a slip can have joined to it: a word of the tag, or one character for a quote."""
    body = re.sub(r'name\b(?!"(?: |\Z))|(?<=[ "])name(?=[\w="]+")', " ", body, count=1)
    words = re.findall(_WORD, body + " " + re.sub('["=]', "", body))
    trimmed = re.findall(rf'=\w({_WORD})"', body) + re.findall(r'="([\w.:-]+)[\w.:-](?![\w.:"-])', body)
    unglued = (re.sub("^name|string(?:true|false)?$", "", word) for word in words)
    return frozenset([*words, *trimmed, *unglued]) - {""}


def _unquoted(value: str) -> str:
    width = 2 if value[0] == "\\" else int(value[0] in "\"'“”")
    return value[width : len(value) - width]


def _are_crumbs(text: str, before: Token, start: int, after: Token) -> bool:
    if not after.sure_start and _IN_PLACE_OF_LEAD.fullmatch(text, start, after.start):
        return True
    if not (crumbs := _CRUMBS.fullmatch(text, start, after.start)):
        return False
    lacks_part = before.is_tag and before.word not in ROLES and not before.has_attributes
    return not crumbs["part"] or (lacks_part and any(crumbs["part"] in word for word in ROLES))
