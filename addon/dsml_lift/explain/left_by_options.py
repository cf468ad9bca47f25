"""Recognises a call that stayed text only because of an option: `dsml_dialects` or `dsml_models`."""

import re
from copy import copy

from dsml_lift.common.report_names import Reason, Recovery
from dsml_lift.exchange.at_once import read_text
from dsml_lift.markup.dialects import DIALECTS, chosen
from dsml_lift.turn.report import LeftAlone, Report, TurnReport
from dsml_lift.turn.request import Request

_FINISH_REASONS = {"": "stop", "stop": "stop", "length": "length", "unsure": None}
# Most replies have no such tag, and are not read again.
_POSSIBLE_TAG = re.compile(r"^[ \t]*<|<[^<\n]{0,40}?(?:call|function|invoke|tool)", re.MULTILINE)
# Of a long text only each end is read, because the proxy's other streams wait meanwhile.
_TAGS_AT_EACH_END = 250
_CHARACTERS_AT_EACH_END = 25_000


def note_dialects_off(report: Report, request: Request) -> None:
    """Add each such call to the report."""
    if report.fault:
        return
    for turn in report.turns:
        if turn.dialect in DIALECTS or not _may_hold_tags(turn):
            continue
        if not request.offer.tools:  # Then no option would make a call of it.
            return
        if not _note_dialect(turn, request):
            _note_unmarked(turn, request)


def _may_hold_tags(turn: TurnReport) -> bool:
    return bool(_POSSIBLE_TAG.search(f"{_ends(turn.text)}\n{_ends(turn.reasoning)}"))


def _note_dialect(turn: TurnReport, request: Request) -> bool:
    """Returns whether the turn holds a call in another model's markup."""
    is_expected = bool(chosen("auto", request.model_names)) or not request.model
    # DeepSeek's markup without its marker looks like theirs, and was judged as DSML.
    if request.trusts_unmarked and not is_expected:
        return False
    wider = copy(request)
    wider.dialects = tuple(DIALECTS.values())
    reread = _read_again(turn, wider)
    # Some of a dialect's tags are also DSML's without its marker, which is no call from another model.
    if reread.dialect not in DIALECTS or Recovery.LOST_MARKER in reread.recoveries:
        return False
    is_damaged = any(left.reason.meant_as_call and left.reason is not Reason.UNOFFERED for left in reread.left)
    is_damaged_call = is_damaged and is_expected
    if not (reread.calls or is_damaged_call):
        return False
    _note(turn, reread, Reason.DIALECT_OFF, f"the dialect is {reread.dialect}")
    return True


def _note_unmarked(turn: TurnReport, request: Request) -> None:
    if request.trusts_unmarked or turn.calls or any(left.reason.meant_as_call for left in turn.left):
        return
    wider = copy(request)
    wider.trusts_unmarked = True
    reread = _read_again(turn, wider)
    if any(call.offered for call in reread.calls):
        _note(turn, reread, Reason.OTHER_MODEL, "the model's name does not match dsml_models")


def _read_again(turn: TurnReport, wider: Request) -> TurnReport:
    wider.settings = wider.settings.model_copy(update={"dead_turn": "pass"})
    wider.user_agent = ""
    finish_reason = _FINISH_REASONS.get(turn.ending, "error")
    reread = read_text(wider, _ends(turn.text), _ends(turn.reasoning), finish_reason).report().turns
    return reread[0] if reread else turn


def _ends(text: str) -> str:
    """The text without its middle, if it is long."""
    first_pieces = text[:_CHARACTERS_AT_EACH_END].split("<")
    start = "<".join(first_pieces[:_TAGS_AT_EACH_END])
    rest = text[len(start) :]
    last_pieces = rest[-_CHARACTERS_AT_EACH_END:].split("<")
    return start + "<".join(last_pieces[-_TAGS_AT_EACH_END:])


def _note(turn: TurnReport, reread: TurnReport, reason: Reason, detail: str) -> None:
    # Some of these tags pass for damaged DSML, which is not the trouble with them.
    markup = "".join(reread.markup)
    others = [left for left in turn.left if not left.line or left.line[left.start : left.end] not in markup]
    place = next((left.model_dump(include={"line", "start", "end"}) for left in reread.left if left.line), {})
    turn.left = [LeftAlone(reason=reason, detail=detail, **place), *others]
    turn.markup = list(dict.fromkeys(turn.markup + reread.markup))
    turn.dialect = reread.dialect
