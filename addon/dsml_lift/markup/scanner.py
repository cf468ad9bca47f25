"""Finds the tag in prose at which a block may open. The gate and the parser share one, so they always agree."""

import re

from dsml_lift.markup.dialects.form import Dialect, name_in
from dsml_lift.markup.dialects.strays import Strays
from dsml_lift.markup.lexer import Lexer, Token, skip_space
from dsml_lift.markup.pieces import Evidence
from dsml_lift.markup.quoting import Quoting
from dsml_lift.markup.spelling import ALARMS, BARE_NAME, LONGEST_HEAD, NAME_ELEMENTS, Role, heads
from dsml_lift.recoveries import Recovery

SENTENCE_AFTER = re.compile(r"[ \t]++[^\s<{]|[,;:)，。、]|\.(?!\S)")
_SENTENCE_BEFORE = re.compile(r"(?:[^\s.!?。！…] |[：，])\Z")
_FULL_STOP = re.compile(r"[.!?。！] ?\Z")
_BULLET = re.compile(r"\s*+(?:[-*+]|\d++[.)]) ++")
_JSON_NAME = re.compile(r'[\s\[]*+\{\s*+"\w++"\s*+:\s*+"([\w.:-]++)"')
_NAME_THEN_TAG = re.compile(r"[\w.:-]++<")
# Enough of a tag to tell what it is, and enough of anything to be sure that more text changes nothing.
_GLIMPSE = re.compile(r"[^>=`\n]{0,47}[\s\S]")
_SETTLED = re.compile(
    rf"""[^{ALARMS}{{\[.\\]|[.\\][\s\S]|[{ALARMS}](?:[^<>"'“\n]|"[^"\n]*+")*+>|{_JSON_NAME.pattern}|(?:.*+\n){{3}}|.{{340}}"""
)
_WINDOW = 512
_PROBED_TAGS = 5
_KEPT = 60


class Undecided(Exception):
    """More text is needed."""


class _Window:
    """The text from a tag on, as far as it may decide anything."""

    def __init__(self, text: str, start: int, final: bool) -> None:
        self.text = text[start : start + _WINDOW]
        self._may_grow = not final and len(self.text) < _WINDOW
        self._lexer = Lexer(self.text)

    def need(self, has_it: object) -> None:
        if self._may_grow and not has_it:
            raise Undecided

    def tag_at(self, position: int) -> tuple[Token | None, int]:
        """The tag that comes next but for white space, and where the next thing starts."""
        start = skip_space(self.text, position)
        self.need(_SETTLED.match(self.text, start))
        return self._lexer.at(start) if self.text.startswith(tuple(ALARMS), start) else None, start


class Scanner:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.quoting = Quoting()
        self.mentions = 0
        self._unread: list[str] = []
        self._last_read = ""
        # Unmarked elements that are open and are someone else's XML.
        self._foreign = 0
        # A parameter of that XML has begun, so a block may be part of its value.
        self._in_foreign_value = False
        self.head, self._partial_head = heads(*(head for each in evidence.dialects for head in each.heads))
        self.strays = [Strays(dialect, evidence) for dialect in evidence.dialects]
        # That of the block which was found last, unless it is DSML.
        self.dialect: Dialect | None = None

    @property
    def in_value(self) -> bool:
        """Whether the prose so far leaves a value open."""
        return any((self._in_foreign_value, self.quoting.in_lazy_value, *(each.is_inside for each in self.strays)))

    def undecided_from(self, text: str, position: int = 0) -> int:
        """Where the end of the text may be the start of a tag; its length if nowhere."""
        partial = self._partial_head.search(text, max(position, len(text) - LONGEST_HEAD))
        return partial.start() if partial else len(text)

    def skip(self, prose: str) -> None:
        self._unread.append(prose)

    def catch_up(self, prose: str) -> None:
        prose, position = "".join(self._unread) + prose, 0
        self._unread.clear()
        signs = [(sign, strays) for strays in self.strays for sign in strays.signs_in(prose)]
        for sign, strays in sorted(signs, key=lambda each: each[0].end()):
            before = (self._last_read + prose[max(0, sign.start() - _KEPT) : sign.start()])[-_KEPT:]
            self.quoting.feed(prose[position : sign.end()])
            position = sign.end()
            strays.note(sign, before, self.quoting)
        self.quoting.feed(prose[position:])
        self._last_read = (self._last_read + prose[-_KEPT:])[-_KEPT:]

    def seek(self, text: str, position: int, final: bool) -> tuple[int, bool]:
        """Pass over prose. Returns where it stops, and whether a block opens there or more text is needed."""
        stop, resume = len(text) if final else self.undecided_from(text, position), position
        while (head := self.head.search(text, resume)) and head.start() < stop:
            self.catch_up(text[position : head.start()])
            position = head.start()
            try:
                if not (length := self._passed_length(_Window(text, position, final))):
                    return position, True
            except Undecided:
                return position, False
            resume = position + length
        stop = stop if stop >= resume else self.undecided_from(text, resume)
        self.skip(text[position:stop])
        return stop, False

    def _passed_length(self, window: _Window) -> int:
        """How much of the head that starts the window is passed over as prose: none if it opens a block."""
        strays = next((each for each in self.strays if self._starts_call(window, each.dialect)), None)
        self.dialect = strays.dialect if strays else None
        if strays:
            is_quoted = self.quoting.quotes(Token(0, 0, Role.WRAPPER, marked=True))
            strays.has_quoted_call |= is_quoted
            strays.has_block |= not is_quoted
            return int(is_quoted)
        glimpse = "".join(_GLIMPSE.findall(window.text)[:1])
        window.need(len(glimpse) == 48 or glimpse[-1] in ">=`\n")
        if not (tag := Lexer(glimpse).at(0)):
            return 1
        if self.quoting.quotes(tag):
            return tag.end
        if not tag.marked:
            return 0 if self._opens_unmarked(window, tag) else 1
        if any(window.text[: tag.end] in (each.closer, *each.fixed_tags) for each in self.evidence.dialects):
            return tag.end  # Kimi's tokens are also a spelling of V3's.
        is_mention = self._is_mention(window, window.tag_at(0)[0] or tag)
        self.mentions += is_mention
        return tag.end * is_mention

    def _starts_call(self, window: _Window, dialect: Dialect) -> bool:
        """Its tags are ordinary words, so only the start of a call to an offered tool counts."""
        start = dialect.start.match(window.text)
        window.need(start or not dialect.partial_start.match(window.text))
        return bool(start and (self.evidence.offers(name) if (name := name_in(start)) else self.evidence.offers_any))

    def _is_mention(self, window: _Window, tag: Token) -> bool:
        """Whether this tag, with any that follow it directly, is part of a sentence."""
        text, before, last = window.text, self.quoting.line, tag
        following, start = window.tag_at(tag.end)
        while following and not following.has_attributes and "\n" not in text[last.end : start]:
            last, (following, start) = following, window.tag_at(following.end)
        goes_on = bool(SENTENCE_AFTER.match(text, last.end))
        if following or text.startswith(("{", "[", "&", "\\n"), start):
            return False
        if Recovery.LEGACY_TOKENS in last.damage and last.role is Role.INVOKE and not last.slash:
            window.need(re.search(r"[\s<{`]", text[start:]))
            if _NAME_THEN_TAG.match(text, start):
                return False
        if not before.strip():
            return goes_on and bool(tag.word) and tag.role is not Role.PARAMETER
        if start == len(text) or "\n" in text[last.end : start]:
            ends_sentence = last is tag and (tag.slash or not tag.is_tag) and _SENTENCE_BEFORE.search(before)
            return bool(ends_sentence or _BULLET.fullmatch(before))
        may_hold_text = tag.role is Role.PARAMETER or _FULL_STOP.search(before)
        return goes_on or tag.slash or not (tag.is_tag and may_hold_text)

    def _opens_unmarked(self, window: _Window, tag: Token) -> bool:
        if tag.slash:
            self._foreign = 0 if tag.role is Role.WRAPPER else max(0, self._foreign - 1)
            self._in_foreign_value &= bool(self._foreign)
            return False
        if self.quoting.line.strip() and not (self._foreign and tag.role is Role.PARAMETER):
            return False
        tag = window.tag_at(0)[0] or tag
        opens = self._probe(window, tag)
        if not opens and tag.role in (Role.INVOKE, Role.PARAMETER) and not tag.empty:
            self._foreign += 1
            self._in_foreign_value |= tag.role is Role.PARAMETER and tag.has_attributes
        return opens

    def _probe(self, window: _Window, tag: Token) -> bool:
        """Whether a run of unmarked openers leads to a marker or to an offered tool."""
        may_name = not self._foreign
        for _ in range(_PROBED_TAGS):
            following, start = window.tag_at(tag.end)
            if tag.word in NAME_ELEMENTS:
                window.need(re.search(r"[\s<]", window.text[start:]))
            named = (BARE_NAME if tag.word in NAME_ELEMENTS else _JSON_NAME).match(window.text, start)
            name = tag.name or (named[1] if named else tag.word * (tag.role is Role.OTHER))
            if name and may_name and self.evidence.trusts_unmarked and self.evidence.offers(name):
                return True
            if tag.role is Role.OTHER or tag.empty or not following:
                return False
            if following.marked or following.slash:
                return following.marked
            tag, may_name = following, may_name and not name
        return may_name and self.evidence.trusts_unmarked  # A loop of wrappers, which the parser can judge.
