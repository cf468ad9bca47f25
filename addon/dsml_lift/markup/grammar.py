"""What each sign means in each state, given the sign that follows it. With no row, the call is refused."""

from enum import Enum, auto
from itertools import product

from dsml_lift.markup.lexer import Token
from dsml_lift.markup.signs import CHILD, CLOSER, Sign
from dsml_lift.recoveries import Reason, Recovery


class State(Enum):
    # In a call that has no argument yet, and in one that has.
    OPENED = auto()
    FILLED = auto()
    # In a value, at a tag that is not data by one of the rules in extent.py.
    VALUE = auto()


class Step(Enum):
    ARGUMENT = auto()
    NAME = auto()
    ENTER_GROUP = auto()
    LEAVE_GROUP = auto()
    JSON = auto()
    BARE_TEXT = auto()
    SKIP = auto()
    SPARE_CLOSER = auto()
    END_AT = auto()
    END_BEFORE = auto()
    # A closer that starts a line may be the call's, and then the line break is no part of the value.
    END_AT_IF_GLUED = auto()
    END_BEFORE_UNLESS_NESTED = auto()
    NEST = auto()


class Refusal(Exception):
    """Markup that stays text, and the token at which that became clear."""

    def __init__(self, reason: Reason, detail: str, token: Token) -> None:
        super().__init__(detail)
        self.reason, self.detail, self.token = reason, detail, token


_CALL, _VALUE, _ANY = {State.OPENED, State.FILLED}, {State.VALUE}, set(Sign)
_NO_PARAMETER = _ANY - {Sign.ARGUMENT, Sign.SLASHED}
_INNER_END = {Sign.END_ARGUMENT, Sign.END}
_OUTER_END = {Sign.END_CALL, Sign.END_GROUP, Sign.UNWRAP}
_BETWEEN_CALLS = {Sign.UNWRAP, Sign.CALL, Sign.WRAP, Sign.END_TOKEN, Sign.NOTHING}

# State, sign, the following sign, the step and its repair. The first row that fits counts.
_ROWS: list[tuple[set[State], set[Sign], set[Sign], Step, Recovery | None]] = [
    (_CALL, {Sign.ARGUMENT}, _ANY, Step.ARGUMENT, None),
    (_CALL, {Sign.SLASHED}, _ANY, Step.ARGUMENT, Recovery.SLASHED_OPENER),
    (_CALL, {Sign.ELEMENT}, _ANY, Step.ARGUMENT, Recovery.BESPOKE_ELEMENT),
    (_CALL, {Sign.NAME}, _ANY, Step.NAME, None),
    (_CALL, {Sign.GROUP}, _ANY, Step.ENTER_GROUP, Recovery.BESPOKE_ELEMENT),
    (_CALL, {Sign.END_GROUP}, _ANY, Step.LEAVE_GROUP, None),
    (_CALL, {Sign.JSON}, _ANY, Step.JSON, None),
    ({State.OPENED}, {Sign.TEXT}, _ANY, Step.BARE_TEXT, None),
    ({State.OPENED}, {Sign.SEPARATOR}, _ANY, Step.SKIP, None),
    (_CALL, {Sign.END_CALL}, _NO_PARAMETER, Step.END_AT, None),
    (_CALL, {Sign.END}, _BETWEEN_CALLS | {Sign.END}, Step.END_AT, None),
    (_CALL, {Sign.UNWRAP}, {Sign.UNWRAP}, Step.END_AT, None),
    (_CALL, {Sign.UNWRAP}, _NO_PARAMETER, Step.END_BEFORE, Recovery.MISSING_CLOSER),
    (_CALL, {Sign.CALL}, _ANY, Step.END_BEFORE, Recovery.MISSING_CLOSER),
    ({State.FILLED}, {Sign.WRAP}, CLOSER | {Sign.CALL}, Step.END_BEFORE, Recovery.MISSING_CLOSER),
    ({State.FILLED}, _INNER_END, CHILD | _OUTER_END, Step.SPARE_CLOSER, Recovery.STRAY_TAG),
    (_VALUE, _INNER_END, CHILD | {Sign.END_CALL, Sign.END_GROUP, Sign.END}, Step.END_AT, None),
    (_VALUE, _INNER_END, _BETWEEN_CALLS, Step.END_AT_IF_GLUED, None),
    (_VALUE, {Sign.END_CALL, Sign.UNWRAP}, CHILD | {Sign.END_CALL, Sign.END}, Step.END_AT_IF_GLUED, None),
    (_VALUE, _OUTER_END, _BETWEEN_CALLS | _OUTER_END | {Sign.TEXT}, Step.END_BEFORE, Recovery.MISSING_CLOSER),
    (_VALUE, {Sign.SLASHED}, _ANY, Step.END_BEFORE, Recovery.FUSED_CLOSER),
    (_VALUE, CHILD, _ANY, Step.END_BEFORE_UNLESS_NESTED, Recovery.MISSING_CLOSER),
    (_VALUE, {Sign.CALL, Sign.WRAP}, _ANY, Step.NEST, None),
]
STEPS = {
    (state, sign, following): (step, frozenset([repair] if repair else []))
    for states, signs, followers, step, repair in reversed(_ROWS)
    for state, sign, following in product(states, signs, followers)
}
# What a turn that was cut off may not rest on, because more text could have shown it to be wrong.
INFERRED = {
    Recovery.NAMELESS_CLOSER,
    Recovery.MISNAMED_CLOSER,
    Recovery.SLASHLESS_CLOSER,
    Recovery.MISSING_CLOSER,
    Recovery.FUSED_CLOSER,
    Recovery.NAME_FROM_KEYS,
}


def closer_repairs(closer: Token, opener: Token) -> frozenset[Recovery]:
    """A closer's repair comes from its spelling. The first that fits counts."""
    spellings = {
        Recovery.SLASHLESS_CLOSER: not closer.slash,
        Recovery.NAMELESS_CLOSER: not closer.word,
        Recovery.MISNAMED_CLOSER: not closer.ends_like(opener),
        Recovery.SUFFIX_CLOSER: closer.word != opener.word,
    }
    return closer.damage.union([repair for repair, fits in spellings.items() if fits][:1])
