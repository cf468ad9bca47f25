"""Recognises the dialects that are switched off. Only inspection pays for this: no live reply does."""

from copy import copy

from dsml_lift.exchange import read_text
from dsml_lift.explain.causes import likely_causes
from dsml_lift.markup.dialects import DIALECTS, chosen
from dsml_lift.recoveries import Reason, Recovery
from dsml_lift.turn.report import LeftAlone, Report, TurnReport
from dsml_lift.turn.request import Request

_FINISH_REASONS = {"": "stop", "stop": "stop", "length": "length", "unsure": None}


def note_dialects_off(report: Report, request: Request) -> None:
    """Add to the report each call that stayed text because its dialect was not read."""
    is_expected = bool(chosen("auto", request.model)) or not request.model
    # DeepSeek's markup without its marker looks like theirs, and was judged as DSML.
    if report.fault or (request.trusts_unmarked and not is_expected):
        return
    for turn in report.turns:
        if turn.dialect in DIALECTS or "<" not in turn.text + turn.reasoning:
            continue
        reread = _with_every_dialect(turn, request)
        refused = [left for left in reread.left if left.reason.meant_as_call and left.reason is not Reason.UNOFFERED]
        # Some of a dialect's tags are also DSML's without its marker, which is no call from another model.
        is_dialect = reread.dialect in DIALECTS and Recovery.LOST_MARKER not in reread.recoveries
        if is_dialect and (reread.calls or (refused and is_expected)):
            _note(turn, reread)
            report.causes = likely_causes(request, report)


def _with_every_dialect(turn: TurnReport, request: Request) -> TurnReport:
    wider = copy(request)
    wider.settings, wider.user_agent = request.settings.model_copy(update={"dead_turn": "pass"}), ""
    wider.dialects = tuple(DIALECTS.values())
    finish_reason = _FINISH_REASONS.get(turn.ending, "error")
    reread = read_text(wider, turn.text, turn.reasoning, finish_reason).report().turns
    return reread[0] if reread else turn


def _note(turn: TurnReport, reread: TurnReport) -> None:
    # Some of these tags pass for damaged DSML, which is not the trouble with them.
    markup = "".join(reread.markup)
    others = [left for left in turn.left if not left.line or left.line[left.start : left.end] not in markup]
    place = next((left.model_dump(include={"line", "start", "end"}) for left in reread.left if left.line), {})
    turn.left = [LeftAlone(reason=Reason.DIALECT_OFF, detail=f"the dialect is {reread.dialect}", **place), *others]
    turn.markup = list(dict.fromkeys(turn.markup + reread.markup))
    turn.dialect = reread.dialect
