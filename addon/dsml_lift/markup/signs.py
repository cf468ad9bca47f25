"""Says what a token stands for, from its words, its neighbour and the request's tools."""

from enum import Enum, auto

from dsml_lift.markup.lexer import Lexer, Token
from dsml_lift.markup.pieces import Evidence
from dsml_lift.markup.spelling import GROUPS, NAME_ELEMENTS, NAMELESS_COMMAND, Role


class Sign(Enum):
    WRAP = auto()
    CALL = auto()
    # An opener with a key in its `name`, and one with a slash as well.
    ARGUMENT = auto()
    SLASHED = auto()
    # An opener with no attributes: keyed by its word, holding the tool's name, or holding arguments.
    ELEMENT = auto()
    NAME = auto()
    GROUP = auto()
    UNWRAP = auto()
    END_CALL = auto()
    END_GROUP = auto()
    END_ARGUMENT = auto()
    # A closer that does not say what it closes.
    END = auto()
    SEPARATOR = auto()
    END_TOKEN = auto()
    DEBRIS = auto()
    JSON = auto()
    TEXT = auto()
    NOTHING = auto()


CHILD = {Sign.ARGUMENT, Sign.SLASHED, Sign.ELEMENT, Sign.NAME, Sign.GROUP}
OPENER = CHILD | {Sign.WRAP, Sign.CALL}
CLOSER = {Sign.UNWRAP, Sign.END_CALL, Sign.END_GROUP, Sign.END_ARGUMENT, Sign.END}
_CLOSERS = {Role.WRAPPER: Sign.UNWRAP, Role.INVOKE: Sign.END_CALL, Role.PARAMETER: Sign.END_ARGUMENT}
_OPENERS = {Role.WRAPPER: Sign.WRAP, Role.INVOKE: Sign.CALL, Role.PARAMETER: Sign.ARGUMENT, Role.OTHER: Sign.ELEMENT}


class Signs:
    def __init__(self, lexer: Lexer, evidence: Evidence) -> None:
        self.lexer = lexer
        self.evidence = evidence
        # The call that is being read: its tool once that is known, its opener, and the groups open in it.
        self.tool: str | None = None
        self.opener: Token | None = None
        self.groups: list[Token] = []

    def of(self, token: Token) -> Sign:
        if token.role not in _OPENERS:
            return Sign[token.role.name]
        if token.has_attributes:
            return Sign.CALL if self._names_call(token) else self._named_child(token)
        return self._closer(token) if token.slash else self._unnamed_opener(token) or self._closer(token)

    def following(self, token: Token) -> Sign:
        return self.of(self.lexer.after(token))

    def declares(self, key: str) -> bool | None:
        return self.evidence.declares(self.tool, key)

    def key(self, tag: Token) -> str:
        """The key that an opener names. Of a garbled one's words, exactly one must be declared."""
        return tag.name or _sole([guess for guess in tag.guesses if self.declares(guess)])

    def tool_named_by(self, tag: Token) -> str:
        """Its `name`, or else the offered tool that is its word or, if it is garbled, exactly one of its words."""
        if tag.name or tag.word == NAMELESS_COMMAND:
            return tag.name or "shell"
        words = tag.guesses or {tag.word, tag.word.removesuffix("_tool")}
        return _sole([word for word in words if word and self.evidence.offers(word)])

    def _names_call(self, tag: Token) -> bool:
        is_offered = self.evidence.offers(self.tool_named_by(tag))
        if tag.attributes.keys() & {"string", "value"}:
            return is_offered and not any((self._names_key(tag), self.opener, tag.empty))
        if tag.frames_calls:
            return is_offered or not (self.opener and self._names_key(tag))
        if self.opener:
            return is_offered and not self._names_key(tag) and tag.role is Role.OTHER
        return is_offered or (tag.marked and tag.role is Role.OTHER and not tag.guesses)

    def _names_key(self, tag: Token) -> bool:
        return bool(self.declares(self.key(tag)))

    def _named_child(self, tag: Token) -> Sign:
        is_group = tag.name in GROUPS and not self.declares(tag.name) and self.lexer.after(tag).has_attributes
        return Sign.GROUP if is_group else Sign.SLASHED if tag.slash else Sign.ARGUMENT

    def _unnamed_opener(self, tag: Token) -> Sign | None:
        """Nothing if it holds nothing, and so is a closer that lost its slash."""
        if self.tool and self.declares(tag.word):
            return Sign.ELEMENT
        if self.tool_named_by(tag):
            return Sign.CALL
        if tag.word in NAME_ELEMENTS | GROUPS:
            return Sign.GROUP if tag.word in GROUPS else Sign.NAME
        following = self.lexer.after(tag)
        holds_nothing = {
            Role.WRAPPER: following.is_closer,
            Role.INVOKE: following.is_closer or following.frames_calls,
            Role.PARAMETER: following.is_tag,
            Role.OTHER: following.is_closer and following.frames_calls if tag.word else following.is_tag,
        }
        if holds_nothing[tag.role] or following.role in (Role.NOTHING, Role.END_TOKEN):
            return None
        return Sign.GROUP if tag.role is Role.OTHER and following.marked and not following.slash else _OPENERS[tag.role]

    def _closer(self, tag: Token) -> Sign:
        if self.groups and tag.ends_like(self.groups[-1]):
            return Sign.END_GROUP
        if self.opener and tag.ends_like(self.opener) and self.opener.role is not Role.PARAMETER:
            return Sign.END_CALL
        return _CLOSERS.get(tag.role, Sign.END if tag.marked else Sign.TEXT)


def _sole(words: list[str]) -> str:
    """The word of which all the others are parts."""
    longest = max(words, key=len, default="")
    return longest if all(word in longest for word in words) else ""
