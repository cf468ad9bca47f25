"""Says in a sentence or two what reached the agent: text, calls or an error."""

from collections.abc import Iterator

from dsml_lift.common.printable import counted
from dsml_lift.common.report_names import Reason
from dsml_lift.turn.report import Report, TurnReport

_OFFLINE = "None of this: it was worked out afterwards, from a saved reply."
# These are about a call that the server made itself.
IN_NATIVE_CALL = (Reason.SPOILED, Reason.RUN_ON, Reason.STRAY_MARKER)
_ENDINGS = {
    "length": "The token limit cut it short.",
    "looped": "The server cut it short, as it repeated itself.",
    "filtered": "The content filter cut it short.",
    "failed": "It ended in upstream's error.",
    "dropped": "It had no last event.",
}


def agent_got(report: Report, received: list[TurnReport] | None = None) -> str:
    """`received` is read back from the bytes that the client got, where those are known."""
    if not report.delivery:
        return ""
    if report.delivery == "offline":
        return _OFFLINE
    if report.delivery == "broken" and received is None:
        return "Not all of it: the connection broke."
    if report.fault and report.delivery == "sent":
        return "Upstream's reply as it came, with any markup as text."
    if report.ended_with_error and received is None:
        return f"No call, and this error: {_our_error(report)}"
    turns = report.turns if received is None else received
    return " ".join([_text_and_calls(report, turns), *_troubles(report, turns)])


def early_ends(report: Report) -> list[str]:
    return list(dict.fromkeys(_ENDINGS[turn.ending] for turn in report.turns if turn.ending in _ENDINGS))


def _text_and_calls(report: Report, turns: list[TurnReport]) -> str:
    text = _text(report, "".join(turn.text for turn in turns))
    calls = report.calls[: sum(len(turn.calls) for turn in turns)]
    withheld = sum(call.withheld for call in calls)
    others = counted(len(calls) - withheld, "call") if len(calls) > withheld else "no call"
    if withheld:
        return f"{text}, {others} that can run and {withheld} that can't."
    return f"{text} and {others}."


def _text(report: Report, got: str) -> str:
    if not got.strip():
        return "No text"
    has_markup = any(markup in got for turn in report.turns for markup in turn.markup)
    is_whole = got.strip() == "".join(turn.text for turn in report.turns).strip()
    amount = "The text" if is_whole else f"{counted(len(got), 'character')} of the text"
    return f"{amount}, with its markup," if has_markup else amount


def _troubles(report: Report, turns: list[TurnReport]) -> Iterator[str]:
    has_calls = any(turn.calls for turn in turns)
    is_spoiled = any(left.reason in IN_NATIVE_CALL for left in report.unrecovered)
    is_withheld = any(call.withheld for call in report.calls)
    if has_calls and is_spoiled and not is_withheld:
        yield "The broken call went out as it was."
    if report.delivery == "broken":
        yield "Then the connection broke."
    elif error := _our_error(report):
        yield f"It ended in this error: {error}"
    else:
        yield from early_ends(report)
    was_cut_short = any(turn.calls and turn.ending in _ENDINGS for turn in turns)
    ends_in_native_call = bool(report.calls) and report.calls[-1].origin == "native"
    if was_cut_short and ends_in_native_call:
        yield "Its last call may be incomplete."


def _our_error(report: Report) -> str:
    return next((turn.error for turn in report.turns if turn.error), "")
