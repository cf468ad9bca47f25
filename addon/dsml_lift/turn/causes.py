"""Why a model leaked, as far as its request shows, and what to change."""

from dsml_lift.turn.history import holds_leak
from dsml_lift.turn.report import Report
from dsml_lift.turn.request import Request

ADVICE = {
    "tool-choice-none": "tool_choice is none, so the server parses no calls. Allow calls, or leave the tools out.",
    "history-without-tools": "The history has tool calls but the request has no tools. Send the tools with it.",
    "flattened-tool": "The tool has no parameters, as when a gateway flattens a freeform tool. "
    "Give it a string parameter named input.",
    "history-imitation": "An earlier assistant message holds markup, which the model imitates. "
    "Set dsml_history=clean, or start a new conversation.",
    "server-parser": "The markup is well formed, so the server has no parser for this model version. "
    "Update the server, or turn on its DeepSeek tool-call parser.",
}


def likely_causes(request: Request, report: Report) -> list[str]:
    if not report.leaked:
        return []
    lifted = [call for call in report.calls if call.origin == "lifted"]
    called = [tool for call in lifted if call.arguments != "{}" for tool in request.offer.named(call.name)]
    texts = (holder[key] for holder, key in request.assistant_texts())
    found = {
        "tool-choice-none": request.allowed_names() == set(),
        "history-without-tools": not request.offer.tools and request.has_earlier_calls(),
        "flattened-tool": any(tool.kind == "function" and not tool.shape.properties for tool in called),
        "history-imitation": any(holds_leak(text, request) for text in texts),
    }
    well_formed = any(call.offered and set(call.recoveries) <= {"legacy-tokens"} for call in lifted)
    return [cause for cause, holds in found.items() if holds] or ["server-parser"] * well_formed
