"""A report as text for people."""

from collections.abc import Iterator
from textwrap import fill, indent

from dsml_lift.printable import one_line, printable
from dsml_lift.turn.causes import ADVICE
from dsml_lift.turn.report import Report, TurnReport
from dsml_lift.turn.request import Request

_WIDTH = 100


def describe(report: Report, request: Request, notice: str = "") -> str:
    """What matters most comes first, since long output is cut off."""
    tools = ", ".join(tool.full_name for tool in request.offer.tools) or "none"
    head = {
        "Outcome": report.outcome,
        "Note": notice or report.fault,
        "Model": request.model,
        "Offered": tools,
        "Recoveries": ", ".join(report.recoveries),
    }
    lines = [_labelled(label, text) for label, text in head.items() if text]
    lines += [_labelled("Likely cause", f"{cause}: {ADVICE.get(cause, '')}") for cause in report.causes]
    for number, turn in enumerate(report.turns):
        lines += [f"\n== Choice {number} =="] * (len(report.turns) > 1)
        lines += (f"\n{title}\n{_quoted(text)}" for title, text in _sections(turn) if text.strip())
    return printable("\n".join(lines))


def _sections(turn: TurnReport) -> Iterator[tuple[str, str]]:
    for call in turn.calls:
        details = [call.arguments or "{}", *map(one_line, call.steps), f"id {one_line(call.id)}"]
        yield f"Call sent: {one_line(call.name)} ({call.origin})", "\n".join(details)
    yield "Left alone", "\n".join(f"{left.reason}: {one_line(left.detail)}" for left in turn.left)
    yield "Ended with", "an error, because dsml_dead_turn is error" * turn.ended_with_error
    yield "Upstream's markup", "\n".join(turn.markup)
    yield "Text sent", turn.text
    yield "Reasoning", turn.reasoning


def _labelled(label: str, text: str) -> str:
    return fill(text, _WIDTH, initial_indent=f"{label}:".ljust(14), subsequent_indent=" " * 14, break_on_hyphens=False)


def _quoted(text: str) -> str:
    """Indented, so that nothing a model writes can pass for a heading."""
    return indent(printable(text).strip("\n"), "    ")
