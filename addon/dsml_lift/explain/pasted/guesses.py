"""Guesses what a paste does not show: which model wrote it, and which tools were offered."""

import re

from dsml_lift.common.jsontext import Json, as_object, read_value
from dsml_lift.common.report_names import Reason, Recovery
from dsml_lift.common.settings import Settings
from dsml_lift.explain.explanation import dialect_of, reasons_of
from dsml_lift.explain.pasted.rerun import Rerun
from dsml_lift.markup.dialects import DIALECTS
from dsml_lift.turn.report import Report
from dsml_lift.wire.any_request import DEFAULT_MODEL

_WORD = re.compile(
    r"""
    (?<![\w-])          # the start of a word
    (?<!<) (?<!</)      # not a tag's own word: as a tool, that would make a call of every wrapper
    [A-Za-z_][\w-]*
    """,
    re.VERBOSE,
)


def guess_model(rerun: Rerun, settings: Settings, has_tools: bool) -> str:
    """DeepSeek, or no name if the markup reads at least as well as another model's."""
    other = completed(rerun, "", settings, has_tools).report(_with_every_dialect(settings))
    if dialect_of(other) not in DIALECTS or Recovery.LOST_MARKER in other.recoveries:
        return DEFAULT_MODEL
    if other.calls:
        return ""
    as_deepseek = completed(rerun, DEFAULT_MODEL, settings, has_tools).report(settings)
    return DEFAULT_MODEL if as_deepseek.calls else ""


def completed(rerun: Rerun, model: str, settings: Settings, has_tools: bool) -> Rerun:
    """As written by this model, and with guessed tools if the user gave none."""
    rerun = rerun.written_by(model)
    return rerun if has_tools else _with_guessed_tools(rerun, settings)


def _with_guessed_tools(rerun: Rerun, settings: Settings) -> Rerun:
    """With no word of what was offered, the likeliest is what the model called."""
    if not settings.models.search(rerun.request["model"]):
        settings = _with_every_dialect(settings)
    report = rerun.report(settings)
    if not report.calls:
        # Markup with no marker counts only if it calls an offered tool, and any word may be that tool's name.
        generous = rerun.offering(_a_tool_for_each_word(report))
        wider = generous.report(settings)
        if dialect_of(wider) in DIALECTS or Reason.OTHER_MODEL in reasons_of(wider):
            return generous
        if report.outcome == "clean":
            report = wider
    # Some tool was offered, or the lack of one would be named as the cause.
    return rerun.offering(_tools_called(report) or [{"name": "?"}])


def _with_every_dialect(settings: Settings) -> Settings:
    return settings.model_copy(update={"dialects": ",".join(DIALECTS)})


def _a_tool_for_each_word(report: Report) -> list[Json]:
    words = {word for turn in report.turns for word in _WORD.findall(f"{turn.text} {turn.reasoning}")}
    return [{"name": word} for word in sorted(words)]


def _tools_called(report: Report) -> list[Json]:
    """Each takes the keys that it was called with."""
    keys: dict[str, Json] = {}
    for call in report.calls:
        arguments = as_object(read_value(call.arguments))
        keys.setdefault(call.name, {}).update({key: {} for key in arguments})
    return [{"name": name, "parameters": {"type": "object", "properties": each}} for name, each in keys.items()]
