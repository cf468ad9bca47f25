"""Why a turn was not clean, as far as it and its request show, and what to change.

A reason is what was found in the reply. A cause is our guess at what led to it.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from dsml_lift.common.report_names import Reason
from dsml_lift.common.settings import LimitExceeded
from dsml_lift.turn.history import holds_leak
from dsml_lift.turn.report import Report
from dsml_lift.turn.request import Request


class Cause(NamedTuple):
    why: str
    step: str


CAUSES = {
    "limit": Cause(
        "The request or the reply is larger than one of dsml-lift's limits.",
        "Raise the option that is named, if traffic of this size is normal for you.",
    ),
    "unreadable-reply": Cause(
        "Upstream sent something that its protocol does not allow.",
        "Retry the turn. If it happens again, check the server and any gateway in front of it.",
    ),
    "internal-error": Cause("This is a bug in dsml-lift.", "Save the flow and report it."),
    "token-limit": Cause(
        "The reply reached the token limit before the model had finished.",
        "Raise the limit on output tokens or the context size, or ask for the work in smaller parts.",
    ),
    "repetition": Cause(
        "The model went on repeating itself, and the server stopped it.",
        "Retry the turn. If it happens again, raise the temperature or start a new conversation.",
    ),
    "content-filter": Cause(
        "The provider's content filter stopped the reply.",
        "Reword the request, or leave out what set the filter off.",
    ),
    "dropped-connection": Cause(
        "The reply broke off before its last event: a connection dropped, or the client hung up.",
        "Retry the turn. If it happens again, raise the timeouts of the agent and of any gateway.",
    ),
    "upstream-error": Cause(
        "Upstream reported an error in the middle of the reply.",
        "Retry the turn. The error is at the end of upstream's reply, and in the server's log.",
    ),
    "unclear-finish": Cause(
        "Upstream ended the reply at a stop sequence or gave no reason, so it may be cut short.",
        "Check the request's stop sequences, and that any gateway passes the finish reason on.",
    ),
    "dialect-off": Cause(
        "The server left another model's tool call in the text, and dsml-lift is not set to read it.",
        "Set dsml_dialects=auto, or add that dialect's name to it.",
    ),
    "other-model": Cause(
        "The server left a call with no DSML marker in the text, and the model's name does not match dsml_models.",
        "If this is a DeepSeek model under another name, add that name to dsml_models, as in 'deepseek|my-alias'.",
    ),
    "bad-request": Cause("The client sent a body that is not a JSON object.", "Check what the client sends."),
    "tool-choice-none": Cause(
        "tool_choice is none, so the server parses no calls.", "Allow calls, or leave the tools out."
    ),
    "tool-choice-other": Cause(
        "The model called another tool than tool_choice names.", "Set tool_choice to auto, or offer only that tool."
    ),
    "one-call-only": Cause(
        "The model made several calls, and the request allows one.",
        "Allow parallel calls, or let the model make the others in its next turns.",
    ),
    "text-only-request": Cause(
        "The agent asked for text alone, such as a summary or a title, and the model went on calling tools.",
        "Nothing, if the agent went on. If it did not, ask again. dsml_no_tools says what becomes of such markup.",
    ),
    "history-without-tools": Cause(
        "The history has tool calls but the request has no tools.", "Send the tools with it."
    ),
    "no-tools": Cause(
        "The request offers no tools, so the server parses no calls.",
        "Send the tools if calls are wanted. If not, dsml_no_tools says what becomes of the markup.",
    ),
    "flattened-tool": Cause(
        "The tool has no parameters, as when a gateway flattens a freeform tool.",
        "Give it a string parameter named input.",
    ),
    "unoffered-tool": Cause(
        "The model called a tool that the request does not offer.",
        "Offer it, or take its name out of the prompt. If it means the shell, add it to dsml_shell_names.",
    ),
    "echoed-input": Cause(
        "A user message or a tool's result holds this markup, and running it would let a page or file run tools.",
        "Check where that text came from. If you want the call, ask for it in words.",
    ),
    "history-imitation": Cause(
        "An earlier assistant message holds markup, which the model imitates.",
        "Set dsml_history=clean, or start a new conversation.",
    ),
    "run-on": Cause(
        "The model did not close a value, and the server's parser took all that followed for a part of it.",
        "If the call ran, check what it wrote or did, and undo that. Then retry the turn.",
    ),
    "spoiled-call": Cause(
        "The model wrote its markup wrongly, and the server's parser made a broken call of it.",
        "If this is frequent, update the server, start a new conversation, or try a less quantised model.",
    ),
    "empty-turn": Cause(
        "The model ended its turn with nothing to show, or the server's parser dropped all that it wrote.",
        "If this is frequent, update the server, start a new conversation, or turn thinking off.",
    ),
    "announced-call": Cause(
        "The model announced its next step and stopped, or the server's parser dropped the call that followed.",
        "If this is frequent, update the server, or start a new conversation.",
    ),
    "swallowed-call": Cause(
        "The server's parser met a call, and could not read it.",
        "If this is frequent, update the server, or turn its tool-call parser off so that the markup can be lifted.",
    ),
    "possible-example": Cause(
        "The model wrote a whole call with no code fence around it, and went on in prose.",
        "Check whether the call was meant. To avoid the doubt, have the prompt ask for examples in code fences.",
    ),
    "model-damage": Cause(
        "The model wrote its markup wrongly, so the server's parser did not take it for a call.",
        "If damage is frequent, start a new conversation, or try another provider or a less quantised model.",
    ),
    "partial-parse": Cause(
        "The server's parser took a call out of the markup, but not cleanly.",
        "Update the server, or tell the provider.",
    ),
    "misfit-arguments": Cause(
        "The model's arguments did not fit the tool's schema, and the server passed them on as they were.",
        "Nothing. If the server can constrain calls to their schemas, turning that on saves the repair.",
    ),
    "call-in-reasoning": Cause(
        "The model called a tool without ending its thought, and the server looks for calls only after that.",
        "Update the server, or turn thinking off.",
    ),
    "server-parser": Cause(
        "The markup is well formed, so the server has no parser for this model version.",
        "Update the server, or turn on its tool-call parser for this model.",
    ),
}

_ENDINGS = {
    "length": "token-limit",
    "looped": "repetition",
    "filtered": "content-filter",
    "dropped": "dropped-connection",
    "failed": "upstream-error",
}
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
# The most of the history that is read, because the proxy's other streams wait meanwhile.
_HISTORY_TAGS = 1000
_HISTORY_CHARACTERS = 100_000
# An exception that nobody planned for is reported as its repr.
_EXCEPTION_REPR = re.compile(r"\w+\(")


def diagnosed(report: Report, request: Request) -> Report:
    """The report, with its likely causes."""
    report.causes = likely_causes(request, report)
    return report


def likely_causes(request: Request, report: Report) -> list[str]:
    """The likeliest first. Every report that is not clean has one. Diagnosis never raises."""
    if report.outcome == "clean":
        return []
    if report.fault:
        return [_fault_cause(report.fault)]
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


def _fault_cause(fault: str) -> str:
    if _EXCEPTION_REPR.match(fault):
        return "internal-error"
    return "limit" if "dsml_max_" in fault else "unreadable-reply"


def _early_ends(report: Report) -> Iterator[str]:
    for turn in report.turns:
        reasons = {left.reason for left in turn.left}
        if Reason.SWALLOWED in reasons:  # The parser's error is no early end.
            continue
        if turn.ending in _ENDINGS:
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
    try:
        return any(holds_leak(text, request) for text in _recent_texts(request))
    except LimitExceeded:  # Only markup nests that deep.
        return True


def _recent_texts(request: Request) -> Iterator[str]:
    """The last assistant texts that have tags. A leak ends its message, so of a long one the end is given."""
    tags_left, characters_left = _HISTORY_TAGS, _HISTORY_CHARACTERS
    for holder, key in reversed(list(request.assistant_texts())):
        if "<" not in holder[key]:
            continue
        pieces = holder[key][-characters_left:].split("<")
        text = "<".join(pieces[-tags_left - 1 :])
        yield text
        tags_left -= text.count("<")
        characters_left -= len(text)
        if tags_left <= 0 or characters_left <= 0:
            return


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
