"""Why a turn was not clean, as far as it and its request show.

A reason is what was found in the reply. A cause is our guess at what led to it. explain/advice.py has the words.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from dsml_lift.common.faults import LimitExceeded
from dsml_lift.common.report_names import Reason
from dsml_lift.request.request import Request
from dsml_lift.turn.echo_search import may_hold_call
from dsml_lift.turn.history import holds_leak
from dsml_lift.turn.report import Report

_ENDINGS = {
    "length": "token-limit",
    "looped": "repetition",
    "filtered": "content-filter",
    "dropped": "dropped-connection",
    "failed": "upstream-error",
}
_ENDED_BY_US = ("hung-up", "shut-down", "deadline")
# These reasons leave no doubt about their cause.
_CERTAIN_CAUSES = {
    Reason.DIALECT_OFF: "dialect-off",
    Reason.OTHER_MODEL: "other-model",
    Reason.RUN_ON: "run-on",
    Reason.ECHOED: "echoed-input",
}
_SLIPS = {
    Reason.SPOILED: "spoiled-call",
    Reason.STRAY_MARKER: "spoiled-call",
    Reason.EMPTY: "empty-turn",
    Reason.SWALLOWED: "swallowed-call",
    Reason.ANNOUNCED: "announced-call",
    Reason.EXAMPLE: "possible-example",
    Reason.PAST_END: "made-up-result",
}
_DAMAGE = {"incomplete", "ambiguous", "malformed", "no-name", "bad-arguments", "quote-not-closed"}
# These say nothing against the markup itself.
_SOUND_RECOVERIES = {
    "legacy-tokens",
    "markup-in-value",
    "from-reasoning",
    "name-spelling",
    "name-shell",
    "name-substring",
    "key-renamed",
    "type-converted",
    "null-filled",
    "null-dropped",
}
# So many of the last messages are searched. A few of those with markup are read, and a leak stands at the end.
_SEARCHED = 150
_READ = 5
_MESSAGE_END = 10_000


def likely_causes(request: Request, report: Report) -> list[str]:
    """For a turn that was read. The likeliest comes first, and every turn that is not clean has one."""
    if report.outcome == "clean":
        return []
    first = report.first_reply
    early_ends = list(dict.fromkeys(_early_ends(first)))
    in_request = _causes_in_request(request, first)
    if early_ends:  # What is broken in a turn that was cut short is not the model's fault.
        return early_ends + in_request
    if causes := in_request + _slips(first):
        return causes
    return [_markup_cause(first)]


def _slips(report: Report) -> list[str]:
    """What the model or the server's parser did wrong."""
    reasons = {left.reason for left in report.unrecovered}
    slips = list(dict.fromkeys(cause for reason, cause in _SLIPS.items() if reason in reasons))
    if reasons & _DAMAGE:
        slips.append("model-damage")
    return slips


def _early_ends(report: Report) -> Iterator[str]:
    for turn in report.turns:
        reasons = {left.reason for left in turn.left}
        if Reason.SWALLOWED in reasons:  # The parser's error is no early end.
            continue
        if turn.ending == "dropped" and report.stopped in _ENDED_BY_US:
            yield report.stopped
        elif turn.ending in _ENDINGS:
            yield _ENDINGS[turn.ending]
        elif Reason.UPSTREAM_FAILED in reasons:
            yield "upstream-error"
        elif turn.ending == "unsure" and Reason.INCOMPLETE in reasons:
            yield "unclear-finish"


def _causes_in_request(request: Request, report: Report) -> list[str]:
    """What the request shows, when it is laid beside the reply."""
    reasons = _reasons(report)
    if Reason.BAD_REQUEST in reasons:
        return ["bad-request"]
    causes = [cause for reason, cause in _CERTAIN_CAUSES.items() if reason in reasons]
    for find in (_tool_choice, _unwanted_calls, _missing_tools, _flattened_tool, _unoffered_tool, _imitation):
        with suppress(Exception):  # A guess at the cause is never worth the turn.
            causes += find(request, report)
    return causes


def _tool_choice(request: Request, report: Report) -> Iterator[str]:
    allowed = request.allowed_names()
    if report.leaked and allowed == set():
        yield "tool-choice-none"
    if allowed and Reason.TOOL_CHOICE in _reasons(report):
        yield "tool-choice-other"


def _unwanted_calls(request: Request, report: Report) -> Iterator[str]:
    if Reason.NOT_PARALLEL in _reasons(report):
        yield "one-call-only"
    if _wants_only_text(report):
        yield "text-only-request"


def _missing_tools(request: Request, report: Report) -> Iterator[str]:
    if not report.leaked or request.offer.tools:
        return
    needed_a_tool = bool(report.unrecovered) or _calls_unoffered_tool(report)
    if request.has_earlier_calls():
        yield "history-without-tools"
    elif needed_a_tool and not _wants_only_text(report):
        yield "no-tools"


def _flattened_tool(request: Request, report: Report) -> Iterator[str]:
    called_with_arguments = {call.name for call in report.calls if call.origin == "lifted" and call.arguments != "{}"}
    if any(_is_flattened(name, request) for name in called_with_arguments):
        yield "flattened-tool"


def _unoffered_tool(request: Request, report: Report) -> Iterator[str]:
    if _calls_unoffered_tool(report) and request.offer.tools:
        yield "unoffered-tool"


def _imitation(request: Request, report: Report) -> Iterator[str]:
    if report.leaked and _history_leaks(request):
        yield "history-imitation"


def _reasons(report: Report) -> set[Reason]:
    return {left.reason for turn in report.turns for left in turn.left}


def _wants_only_text(report: Report) -> bool:
    return report.stripped or Reason.NO_TOOLS in _reasons(report)


def _calls_unoffered_tool(report: Report) -> bool:
    return Reason.UNOFFERED in _reasons(report) or not all(call.offered for call in report.calls)


def _is_flattened(name: str, request: Request) -> bool:
    return any(tool.kind == "function" and not tool.shape.properties for tool in request.offer.named(name))


def _history_leaks(request: Request) -> bool:
    ends = (holder[key][-_MESSAGE_END:] for holder, key in reversed(list(request.assistant_texts())[-_SEARCHED:]))
    try:
        return any(holds_leak(text, request) for text in islice(filter(may_hold_call, ends), _READ))
    except LimitExceeded:  # Only markup nests that deep.
        return True


def _markup_cause(report: Report) -> str:
    """With nothing amiss in the request or in how the turn ended, the markup tells."""
    lifted = [call for call in report.calls if call.origin == "lifted"]
    if report.calls and not lifted:
        is_parsers = any(name.startswith("native-") for name in report.recoveries)
        has_markup = report.unrecovered or "stray-tag" in report.recoveries
        return "partial-parse" if is_parsers or has_markup else "misfit-arguments"
    if not any(_SOUND_RECOVERIES.issuperset(call.recoveries) for call in lifted):
        return "model-damage"
    return "call-in-reasoning" if "from-reasoning" in report.recoveries else "server-parser"
