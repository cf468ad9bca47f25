"""Works out the report of a paste, and tells the user what had to be assumed for it."""

from collections.abc import Iterator
from dataclasses import dataclass

from dsml_lift.commands.explain.body import Body
from dsml_lift.commands.explain.guesses import with_guessed_tools
from dsml_lift.commands.explain.paste import Paste
from dsml_lift.commands.explain.rerun import Rerun
from dsml_lift.common.jsontext import Json, as_text
from dsml_lift.common.report_names import Reason
from dsml_lift.common.settings import Settings
from dsml_lift.explain.explanation import reasons_of
from dsml_lift.turn.report import Report
from dsml_lift.turn.request import Request

_NO_TOOLS = "No tools were given, so each name was taken as offered and no argument was checked. Use --tools."
_NO_ENDING = (
    "Text does not show how its turn ended. If the token limit ended it, add --finish-reason length. "
    "If you copied only a part, copy the rest."
)
_NO_LAST_EVENT = "The stream has no last event. If you copied only a part of it, copy the rest."


@dataclass(frozen=True)
class Given:
    """What the user said about a paste. Each is empty if they did not."""

    request: Json
    model: str
    finish_reason: str


@dataclass(frozen=True)
class PasteReading:
    report: Report
    request: Request
    notes: list[str]


def reading_of(paste: Paste, given: Given, settings: Settings) -> PasteReading:
    """Raises ValueError if the paste holds no turn."""
    rerun = Rerun(paste.content, given.request, given.finish_reason or "stop")
    rerun = rerun.written_by(_named_model(paste, given))
    report, request = (rerun if given.request else with_guessed_tools(rerun, settings)).run(settings)
    return PasteReading(report, request, [*paste.notes, *_doubts(paste, given, report)])


def _named_model(paste: Paste, given: Given) -> str:
    if model := given.model or as_text(given.request.get("model")):
        return model
    return paste.content.model if isinstance(paste.content, Body) else ""


def _doubts(paste: Paste, given: Given, report: Report) -> Iterator[str]:
    if report.leaked and not given.request:
        yield _NO_TOOLS
    is_ending_assumed = isinstance(paste.content, str) and not given.finish_reason
    if is_ending_assumed and Reason.INCOMPLETE in reasons_of(report):
        yield _NO_ENDING
    if any(turn.ending == "dropped" for turn in report.turns):
        yield _NO_LAST_EVENT
