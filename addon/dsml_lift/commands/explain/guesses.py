"""Guesses which tools were offered, where a paste does not show it."""

import re

from dsml_lift.commands.explain.rerun import Rerun
from dsml_lift.common.jsontext import Json, as_object, read_value
from dsml_lift.common.settings import Settings
from dsml_lift.turn.report import Report

_WORD = re.compile(
    r"""
    (?<![\w-])          # the start of a word
    (?<!<) (?<!</)      # not a tag's own word: as a tool, that would make a call of every wrapper
    [A-Za-z_][\w-]*
    """,
    re.VERBOSE,
)


def with_guessed_tools(rerun: Rerun, settings: Settings) -> Rerun:
    """With no word of what was offered, the likeliest is what the model called."""
    report = rerun.report(settings)
    if not report.calls:
        # Markup with no marker counts only if tools are offered, and any word may be a tool's name.
        generous = rerun.offering(_a_tool_for_each_word(report))
        with_any_tool = generous.report(settings)
        if with_any_tool.calls:
            report = with_any_tool
        elif with_any_tool.unrecovered and report.outcome == "clean":
            return generous
    # Some tool was offered, or the lack of one would be named as the cause.
    return rerun.offering(_tools_called(report) or [{"name": "?"}])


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
