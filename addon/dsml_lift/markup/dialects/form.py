"""What a dialect declares, and the patterns that follow from it.

Its tags are templates. In one, a line break stands for any white space or none, and a space for some.
{name} is a tool or a key, and {index} a number.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from dsml_lift.jsontext import Json
from dsml_lift.markup.spelling import any_of, beginnings

_NAME = r"[\w.:-]{1,128}"
_ROWS = {"\n": r"\s*+", " ": r"\s++", "{name}": f" *+{_NAME} *+", "{index}": r"\d++"}
_FIXED_TAG = re.compile("<[^<>{]+>")
# By its kind, how a tag changes the depth of nesting.
DEPTH = {"open": 1, "open_value": 1, "close": -1, "close_value": -1}
_PARTS = re.compile(f"({'|'.join(map(re.escape, _ROWS))})")


def row(template: str) -> str:
    return "".join(_ROWS.get(part) or re.escape(part) for part in _PARTS.split(template))


def pattern(*templates: str) -> re.Pattern[str]:
    """Matches any of them, and nothing if there is none. `name_in` gives what stood for {name}."""
    return re.compile(any_of(row(each).replace(_NAME, f"({_NAME})") for each in templates) if templates else "(?!)")


def name_in(match: re.Match[str]) -> str:
    return next(filter(None, match.groups()), "")


@dataclass(frozen=True)
class Parameters:
    """A call's body as tags around unescaped values."""

    opener: str
    closer: str
    # Takes off what only frames a value. It gives None if the frame is damaged.
    unframe: Callable[[str], str | None] = str
    # The tags are common XML, so a value may well hold them.
    is_common_xml: bool = False


@dataclass(frozen=True, eq=False)
class Dialect:
    name: str
    # The models that `auto` chooses it for, as a regular expression.
    models: str
    # With no `parameters` the body is a JSON object, which starts at the first brace from the opener on.
    openers: tuple[str, ...]
    closer: str
    wrapper: tuple[str, ...] = ()
    parameters: Parameters | None = None
    # Takes the name and the arguments out of a JSON body that holds both.
    open_envelope: Callable[[Json], tuple[str, Json] | None] | None = None
    # A regular expression for what is left of a call's start when its tag is damaged, with the name as its group.
    trace: str = "(?!)"
    # The form of a call's id, if the model's template shows ids to the model.
    id_form: str = ""

    @cached_property
    def heads(self) -> tuple[str, ...]:
        """The letters with which a block begins."""
        return tuple(dict.fromkeys(row(_PARTS.split(each)[0]) for each in (*self.wrapper[:1], *self.openers)))

    @cached_property
    def start(self) -> re.Pattern[str]:
        """A block's start, up to the structure that shows it to be no mention."""
        return pattern(*self._starts)

    @cached_property
    def partial_start(self) -> re.Pattern[str]:
        return re.compile(rf"{beginnings(map(row, self._starts))}\Z")

    @cached_property
    def opens(self) -> re.Pattern[str]:
        return pattern(*self.openers)

    @cached_property
    def opens_value(self) -> re.Pattern[str]:
        return pattern(*[self.parameters.opener] if self.parameters else [])

    @cached_property
    def tags(self) -> re.Pattern[str]:
        """Any tag of a call. The name of the group that matched is its kind."""
        kinds = {"open": self.openers, "close": (self.closer,)}
        if self.parameters:
            opener, closer = self.parameters.opener, self.parameters.closer
            kinds |= {"open_value": (opener,), "close_value": (closer,), "part": tuple(_FIXED_TAG.findall(opener))}
        return re.compile("|".join(f"(?P<{kind}>{any_of(map(row, each))})" for kind, each in kinds.items() if each))

    @cached_property
    def tags_in_value(self) -> re.Pattern[str]:
        """The same, and the openers of any XML that has the same closers."""
        closers = {"open_xml": self.closer, "open_value_xml": self.parameters.closer} if self.parameters else {}
        plain = (rf"(?P<{kind}><{re.escape(tag[2:-1])}(?:\s[^<>]*+)?(?<!/)>)" for kind, tag in closers.items())
        return re.compile("|".join([self.tags.pattern, *plain]))

    @cached_property
    def fixed_tags(self) -> frozenset[str]:
        """The tags that hold no name, but for the closers of calls and values."""
        templates = [*self.wrapper, *self.openers, self.parameters.opener if self.parameters else ""]
        return frozenset(_FIXED_TAG.findall(" ".join(templates)))

    @cached_property
    def _starts(self) -> list[str]:
        leads = ["", *(f"{opener}\n" for opener in self.wrapper[:1])]
        sequels = [self.parameters.opener.partition("{")[0], self.closer] if self.parameters else [""]
        return [f"{lead}{opener}\n{sequel}".rstrip() for lead in leads for opener in self.openers for sequel in sequels]
