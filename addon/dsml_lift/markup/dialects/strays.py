"""Follows a dialect's tags through prose, so that a call whose start is damaged is not missed in silence."""

import re
from functools import cache

from dsml_lift.markup.dialects.form import DEPTH, Dialect, name_in, row
from dsml_lift.markup.pieces import NOWHERE, Evidence, Place, Unread, place_of
from dsml_lift.markup.quoting import Quoting
from dsml_lift.markup.spelling import any_of
from dsml_lift.recoveries import Reason

_SENTENCE_BEFORE = re.compile(r"(?:[^\s.!?>}] |[：，])\Z")
_SENTENCE_AFTER = re.compile(r"""[ \t]++[^\s<{]|[,;:)"'*]|\.(?!\S)|[^\x00-\x7f]""")
# The ends of a call's body. Beside anything else, one tag is what a server's parser often leaves.
_BODY_AFTER = re.compile(r'\S?\s*+\{\W?"')
_BODY_BEFORE = re.compile(r"(?:\}\S?\s*+|\w)\Z")
# On their own, these are anyone's XML.
_VALUE_TAGS = {"open_value", "close_value"}
_SHOWN = 60


@cache
def _signs(dialect: Dialect) -> re.Pattern[str]:
    others = any_of([*map(row, dialect.fixed_tags), *dialect.heads])
    return re.compile(f"{dialect.tags.pattern}|(?P<trace>{dialect.trace})|(?P<other>{others})")


class Strays:
    """One dialect's tags that stand neither in a block nor in a quote or sentence."""

    def __init__(self, dialect: Dialect, evidence: Evidence) -> None:
        self.dialect, self._evidence = dialect, evidence
        self._kinds: list[str] = []
        self._names: set[str] = set()
        self._place: Place = NOWHERE
        self._depth = 0
        # Beside a block, even one tag is what is left of another call.
        self.has_block = False
        self.has_quoted_call = False
        self._has_begun = self._touches_body = self._ends_in_sign = self._closes_in_quote = self._closes_lazily = False

    @property
    def is_inside(self) -> bool:
        """Whether a block that comes now may be part of a value."""
        return self._has_begun or self._depth > 0

    def signs_in(self, prose: str) -> list[re.Match[str]]:
        self._ends_in_sign &= not prose.strip()
        return list(_signs(self.dialect).finditer(prose))

    def note(self, sign: re.Match[str], before: str, quoting: Quoting) -> None:
        """`quoting` has read up to the sign's end."""
        dialect, prose, kind = self.dialect, sign.string, sign.lastgroup or ""
        ends_call, line = sign[0] in (dialect.closer, *dialect.wrapper[1:]), before.rpartition("\n")[2]
        end = sign.start() + len(sign[0].rstrip())
        self._ends_in_sign = not prose[end : end + _SHOWN].strip()
        self._closes_in_quote = ends_call and quoting.is_open
        self._closes_lazily |= ends_call and quoting.is_lazy
        in_sentence = _SENTENCE_BEFORE.search(line) or ("{" not in sign[0] and _SENTENCE_AFTER.match(prose, end))
        if quoting.is_open or in_sentence:
            return
        # A quote of one line does not end a value that begins in it.
        self._depth = max(0, self._depth + DEPTH.get(kind, 0))
        if quoting.is_quoting:
            return
        self._kinds.append(kind)
        self._has_begun = self._has_begun if kind in _VALUE_TAGS else not ends_call
        self._touches_body |= bool(
            _BODY_BEFORE.search(before) if ends_call else kind == "other" and _BODY_AFTER.match(prose, sign.end())
        )
        if named := dialect.opens.match(sign[0]) or re.match(dialect.trace, sign[0]):
            self._names |= {name_in(named)} - {""}
        if self._place is NOWHERE:
            self._place = place_of(line + prose[sign.start() :], len(line), len(line) + len(sign[0]))

    def verdict(self, cut_off: bool) -> list[Unread]:
        """Ask once the text is complete. The first finding that holds counts."""
        kinds, names, evidence = set(self._kinds), self._names, self._evidence
        is_call = any((names, self._touches_body, (self.has_block or self._kinds[1:]) and kinds - _VALUE_TAGS))
        is_left_quoted = not cut_off and (self._closes_lazily or (self._closes_in_quote and self._ends_in_sign))
        findings = [
            (
                Reason.QUOTE_NOT_CLOSED,
                "a call stands in a quote that is not closed",
                self.has_quoted_call and is_left_quoted,
            ),
            (Reason.UNOFFERED, "the request does not offer the tool", names and not any(map(evidence.offers, names))),
            (Reason.INCOMPLETE, "the text ends before the call does", self._has_begun and self._ends_in_sign),
            (Reason.INCOMPLETE if cut_off else Reason.MALFORMED, "a call is not in its official form", is_call),
        ]
        found = [
            Unread(0, 0, reason, detail, self._place, self.dialect.name) for reason, detail, holds in findings if holds
        ]
        return found[:1] if evidence.offers_any else []
