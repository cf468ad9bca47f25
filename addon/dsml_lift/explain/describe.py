"""An explanation as text: in full for the view, `explain` and the library, and in one line for the log."""

from collections.abc import Iterable, Iterator, Mapping
from textwrap import fill
from unicodedata import east_asian_width

from dsml_lift.common.printable import one_line, printable
from dsml_lift.common.report_names import Reason
from dsml_lift.explain.attempts import in_brief, in_full
from dsml_lift.explain.call_layout import laid_out
from dsml_lift.explain.cost import cost_of
from dsml_lift.explain.delivery import agent_got
from dsml_lift.explain.explanation import (
    diagnosis,
    happened,
    is_suspect,
    meaning_of,
    problems,
    repaired_tag,
    start_of_markup,
)
from dsml_lift.explain.glossary import REASONS
from dsml_lift.markup.pieces import Place
from dsml_lift.request.request import Request
from dsml_lift.turn.report import CallReport, Report, TurnReport

# What the right half of mitmweb shows in a window of 1280 pixels.
_WIDTH = 72
_MARGIN = " " * 14
# A model in a loop can leave thousands.
_PROBLEMS_SHOWN = 10
_TROUBLES = {
    Reason.SPOILED: "a call is broken:",
    Reason.EMPTY: "the turn has no call:",
    Reason.SWALLOWED: "the turn has no call:",
    Reason.ANNOUNCED: "the turn has no call:",
}


def describe(
    report: Report,
    request: Request,
    notes: Iterable[str] = (),
    facts: Mapping[str, str] = {},
    received: list[TurnReport] | None = None,
) -> str:
    """What matters most comes first, since long output is cut off. `facts` are further lines, by label.

    `received` is what the client's own bytes hold.
    """
    lines = [*_overview(report, notes, received), *_findings(report)]
    for label, text in {**_about(request), **facts}.items():
        lines += _labelled(label, text)
    is_sent = report.delivery == "sent" and not report.fault
    for number, turn in enumerate(report.turns):
        if len(report.turns) > 1:
            lines.append(f"\n== Choice {number} ==")
        # A rescued turn's markup is of several attempts, and is shown with each.
        lines += _turn(turn.model_copy(update={"markup": []}) if report.rescued else turn, is_sent)
    lines += _attempts_turns(report)
    return printable("\n".join(lines))


def headline(report: Report) -> str:
    """What was done. For a record with no comment stored in it, this must stay the comment that 0.1.0 wrote."""
    said = "; ".join(_what_was_done(report))
    otherwise = "did not run markup echoed from the request" if report.outcome == "echoed" else "dropped stray tags"
    return one_line(f"dsml: {said or otherwise}", 300)


def summary(report: Report) -> str:
    """The flow's comment and log line. Where the user has to act, it says why and how."""
    line = headline(report)
    if report.ended_with_error:
        line += ", to be retried"
    if report.extra_requests:
        result = "gave up after" if report.gave_up else "it took"
        line += f"; {result} {cost_of(report)}"
        for number, attempt in enumerate(report.attempts, 1):
            line += f"; attempt {number}{' with a note' if attempt.has_note else ''}: {in_brief(attempt)}"
    if report.delivery == "broken":
        line += "; the connection broke"
    if report.causes and report.outcome not in ("rescued", "lifted", "mended", "cleaned"):
        line += f". Likely cause: {report.causes[0]}. {diagnosis(report.causes[0], report).step}"
    return line


def _what_was_done(report: Report) -> Iterator[str]:
    if report.fault:
        yield f"passed on unchanged: {report.fault}"
    if report.rescued:
        calls = ", ".join(map(_name, report.calls))
        yield f"asked again and got {calls or 'an answer with no call'}"
    else:
        for origin in ("lifted", "mended"):
            if names := [_name(call) for call in report.calls if call.origin == origin]:
                yield f"{origin} {', '.join(names)}"
    if report.unrecovered:
        left = report.unrecovered[0]
        usual = "a call holds markup:" if is_suspect(report) else "markup yielded no call:"
        trouble = "the turn was ended:" if "deadline" in report.causes else _TROUBLES.get(left.reason, usual)
        yield f"{trouble} {left.reason} ({left.detail})"
    if report.stripped:
        yield "stripped markup, as the request wants only text"
    if report.ended_with_error:
        yield "ended the turn with an error"


def _name(call: CallReport) -> str:
    return call.name if call.offered else f"{call.name} (not offered)"


def _about(request: Request) -> dict[str, str]:
    if len(request.raw) > request.settings.max_request:  # It must not be parsed for this.
        return {}
    tools = ", ".join(tool.full_name for tool in request.offer.tools)
    return {"Model": one_line(request.model), "Offered": tools or "no tools"}


def _overview(report: Report, notes: Iterable[str], received: list[TurnReport] | None) -> Iterator[str]:
    yield from _labelled("Outcome", f"{report.outcome}: {' '.join(happened(report))}")
    yield from _labelled("Agent got", agent_got(report, received))
    for note in notes:
        yield from _labelled("Note", note)
    # One attempt that was never going to be repeated says nothing new.
    if report.delivery in ("sent", "broken") or report.extra_requests:
        for number, attempt in enumerate(report.attempts, 1):
            yield from _labelled(f"Attempt {number}", " ".join(in_full(attempt, report)))


def _findings(report: Report) -> Iterator[str]:
    found, start = problems(report), start_of_markup(report)
    repairs = {name: repaired_tag(name, report) for name in report.recoveries}
    is_marked = any(place for _, place in found) or any(repairs.values())
    if start and report.outcome != "clean" and not is_marked:
        yield from _labelled("Where", "The markup starts here.")
        yield from _marked(start)
    for left, place in found[:_PROBLEMS_SHOWN]:
        label = "Problem" if left.reason.meant_as_call else "Left as text"
        yield from _labelled(label, f"{left.reason}: {one_line(left.detail)}. {REASONS[left.reason]}")
        yield from _marked(place)
    if more := found[_PROBLEMS_SHOWN:]:
        yield from _labelled("Not shown", f"{len(more)} more")
    for name, place in repairs.items():
        yield from _labelled("Recovery", f"{name}: {meaning_of(name)}")
        yield from _marked(place)
    for cause in report.causes:
        why, step = diagnosis(cause, report)
        yield from _labelled("Likely cause", f"{cause}: {why}")
        yield from _labelled("Next step", step)
    yield from _labelled("Dialect", report.dialect)


def _marked(where: Place | None) -> Iterator[str]:
    """The line, and carets under the offending tag."""
    if where:
        line = where.line.replace("\t", " ").replace("\n", " ")
        parts = line[: where.start], line[where.start : where.end], line[where.end :]
        before, tag, after = map(printable, parts)
        room = _WIDTH - len(_MARGIN)
        tag = _start_of(tag, room)
        before = _start_of(before[::-1], room - _columns(tag))[::-1]
        yield _MARGIN + _start_of(before + tag + after, room)
        yield _MARGIN + " " * _columns(before) + "^" * max(1, _columns(tag))


def _start_of(text: str, columns: int) -> str:
    while _columns(text) > columns:
        text = text[:-1]
    return text


def _columns(text: str) -> int:
    return sum(2 if east_asian_width(character) in "WF" else 1 for character in text)


def _attempts_turns(report: Report) -> Iterator[str]:
    """What each attempt held. Unless the turn was rescued, the first is the one that has been shown."""
    for number, attempt in enumerate(report.attempts, 1):
        was_shown = number == 1 and not report.rescued
        if was_shown or not (attempt.turn or attempt.note or attempt.written):
            continue
        yield f"\n== Attempt {number} =="
        yield from _labelled("Our note", attempt.note)
        turn = attempt.turn or TurnReport(text=attempt.written or "")
        for left in turn.left[:_PROBLEMS_SHOWN]:
            yield from _labelled("Reason", f"{left.reason}: {one_line(left.detail)}")
        yield from _turn(turn, is_sent=False)


def _turn(turn: TurnReport, is_sent: bool) -> Iterator[str]:
    for title, text in _sections(turn, is_sent):
        if text.strip():
            yield f"\n{title}\n{_quoted(text)}"


def _sections(turn: TurnReport, is_sent: bool) -> Iterator[tuple[str, str]]:
    for call in turn.calls:
        details = [laid_out(call.arguments or "{}"), *map(one_line, call.steps), f"id {one_line(call.id)}"]
        yield f"{_call_title(call, is_sent)}: {one_line(call.name)} ({call.origin})", "\n".join(details)
        yield "Upstream's arguments for it", laid_out(call.replaced_arguments)
    yield "Upstream's markup", "\n".join(turn.markup)
    is_text_sent = is_sent and not turn.ended_with_error
    yield "Text sent" if is_text_sent else "Text", turn.text
    yield "Reasoning", turn.reasoning


def _call_title(call: CallReport, is_sent: bool) -> str:
    if call.withheld:
        return "Call withheld"
    return "Call sent" if is_sent else "Call"


def _labelled(label: str, text: str) -> Iterator[str]:
    if text:
        first = f"{label}:".ljust(len(_MARGIN))
        yield fill(text, _WIDTH, initial_indent=first, subsequent_indent=_MARGIN, break_on_hyphens=False)


def _quoted(text: str) -> str:
    """Indented, so that nothing a model writes can pass for a heading."""
    return "    " + text.strip("\n").replace("\n", "\n    ")
