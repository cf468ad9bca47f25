"""The names that a report uses. They are stored in flows, so they never change; explain/glossary.py explains each."""

from enum import StrEnum

# The forms of a call other than DSML. markup/dialects.py has each.
DIALECT_NAMES = ("glm", "qwen", "hermes", "minimax", "minimax-m3", "kimi", "kimi-k3", "gemma", "json")


class Recovery(StrEnum):
    """One kind of damage that was repaired."""

    MARKER_VARIANT = "marker-variant"
    LOST_MARKER = "lost-marker"
    LOST_BRACKET = "lost-bracket"
    ODD_QUOTES = "odd-quotes"
    GARBLED_WRAPPER = "garbled-wrapper"
    REPEATED_WRAPPER = "repeated-wrapper"
    MISSING_WRAPPER = "missing-wrapper"
    SUFFIX_CLOSER = "suffix-closer"
    NAMELESS_CLOSER = "nameless-closer"
    MISNAMED_CLOSER = "misnamed-closer"
    SLASHLESS_CLOSER = "slashless-closer"
    MISSING_CLOSER = "missing-closer"
    FUSED_CLOSER = "fused-closer"
    SLASHED_OPENER = "slashed-opener"
    GARBLED_TAG = "garbled-tag"
    FALSE_START = "false-start"
    FOREIGN_FORM = "foreign-form"
    NAME_FROM_KEYS = "name-from-keys"
    NAME_IN_BODY = "name-in-body"
    NAME_AS_TAG = "name-as-tag"
    NAMELESS_COMMAND = "nameless-command"
    BESPOKE_ELEMENT = "bespoke-element"
    JSON_BODY = "json-body"
    SELF_CLOSING = "self-closing"
    VALUE_IN_ATTRIBUTE = "value-in-attribute"
    CDATA = "cdata"
    LEGACY_TOKENS = "legacy-tokens"
    MARKUP_IN_VALUE = "markup-in-value"
    STRAY_TAG = "stray-tag"
    NAME_SPELLING = "name-spelling"
    NAME_SHELL = "name-shell"
    NAME_SUBSTRING = "name-substring"
    KEY_RENAMED = "key-renamed"
    KEY_ASSIGNED = "key-assigned"
    ARGUMENTS_UNWRAPPED = "arguments-unwrapped"
    TYPE_CONVERTED = "type-converted"
    NULL_FILLED = "null-filled"
    NULL_DROPPED = "null-dropped"
    FROM_REASONING = "from-reasoning"
    LOOP_COLLAPSED = "loop-collapsed"
    NATIVE_TWIN = "native-twin"
    NATIVE_SWALLOWED = "native-swallowed"
    NATIVE_LEFT_OPEN = "native-left-open"
    NATIVE_CLOSERS = "native-closers"
    NATIVE_MARKUP = "native-markup"
    NATIVE_UNWRAPPED = "native-unwrapped"
    NATIVE_NAME = "native-name"
    NATIVE_INDEX = "native-index"


class Reason(StrEnum):
    """Why markup was left as text, or a turn gave no call that can run."""

    INCOMPLETE = "incomplete"
    AMBIGUOUS = "ambiguous"
    MALFORMED = "malformed"
    NO_NAME = "no-name"
    BAD_ARGUMENTS = "bad-arguments"
    UNOFFERED = "unoffered"
    HOSTED = "hosted"
    TOOL_CHOICE = "tool-choice"
    BAD_REQUEST = "bad-request"
    UPSTREAM_FAILED = "upstream-failed"
    NO_TOOLS = "no-tools"
    NOT_PARALLEL = "not-parallel"
    QUOTE_NOT_CLOSED = "quote-not-closed"
    RUN_ON = "run-on"
    STRAY_MARKER = "stray-marker"
    DIALECT_OFF = "dialect-off"
    OTHER_MODEL = "other-model"
    SPOILED = "spoiled"
    EMPTY = "empty"
    SWALLOWED = "swallowed"
    ANNOUNCED = "announced"
    REPEATED = "repeated"
    EXAMPLE = "example"
    AFTER_LOST = "after-lost"
    PAST_END = "past-end"
    UNCHECKED = "unchecked"
    ECHOED = "echoed"
    QUOTED = "quoted"
    MENTIONED = "mentioned"
    DRAFT = "draft"

    @property
    def meant_as_call(self) -> bool:
        return self not in (Reason.ECHOED, Reason.QUOTED, Reason.MENTIONED, Reason.DRAFT)

    @property
    def is_about_markup(self) -> bool:
        return self.meant_as_call and self not in (Reason.EMPTY, Reason.SWALLOWED, Reason.ANNOUNCED)

    @property
    def is_damage(self) -> bool:
        """Whether a call in the text was lost to a slip of the model's, which another attempt may not have."""
        return self in _DAMAGE


_DAMAGE = {
    Reason.INCOMPLETE,
    Reason.AMBIGUOUS,
    Reason.MALFORMED,
    Reason.NO_NAME,
    Reason.BAD_ARGUMENTS,
    Reason.HOSTED,
    Reason.QUOTE_NOT_CLOSED,
    Reason.AFTER_LOST,
    Reason.UNCHECKED,
}


class Problem(StrEnum):
    """What is wrong with an attempt that is worth asking again for."""

    LOST_CALL = "lost-call"
    SPOILED_CALL = "spoiled-call"
    EMPTY_TURN = "empty-turn"
    EMPTY_BLOCK = "empty-block"
    SWALLOWED_CALL = "swallowed-call"
    ANNOUNCED_CALL = "announced-call"
    REPEATED_CALL = "repeated-call"
    UNWANTED_CALL = "unwanted-call"
    POSSIBLE_EXAMPLE = "possible-example"
