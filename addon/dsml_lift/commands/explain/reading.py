"""Runs a paste as if it had just come, and says what had to be assumed for that."""

import re
from collections.abc import Iterator

from dsml_lift.commands.explain.paste import GIVE_INSTEAD, Paste
from dsml_lift.commands.explain.screens import has_several_turns
from dsml_lift.common.jsontext import Json, as_object, read_value
from dsml_lift.common.report_names import Reason
from dsml_lift.common.settings import Settings
from dsml_lift.exchange.at_once import read_reply, read_text
from dsml_lift.exchange.exchange import Exchange
from dsml_lift.turn.report import Report
from dsml_lift.wire.any_request import body_for, request_of
from dsml_lift.wire.protocols import PROTOCOLS

_WORD = re.compile(
    r"""
    (?<![\w-])          # the start of a word
    (?<!<) (?<!</)      # not a tag's own word: as a tool, that would make a call of every wrapper
    [A-Za-z_][\w-]*
    """,
    re.VERBOSE,
)
_JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"')


def run(paste: Paste, request: Json, finish_reason: str, settings: Settings) -> Exchange:
    """Raises ValueError if the paste holds no turn."""
    if not paste.protocol:
        return read_text(request_of(request, settings), paste.text, "", finish_reason or "stop")
    protocol = PROTOCOLS[paste.protocol]
    exchange = Exchange(protocol, protocol.request(body_for(protocol.name, request), settings))
    read_reply(exchange, paste.text.encode())
    report = exchange.report()
    if not (report.turns or report.fault):
        raise ValueError(f"these {protocol.name} events hold no turn. Copy the reply from its first event on")
    return exchange


def guessed_tools(paste: Paste, request: Json, finish_reason: str, settings: Settings) -> list[Json]:
    """With no word of what was offered, the likeliest is what the model called."""
    report = run(paste, request, finish_reason, settings).report()
    if not report.calls:
        # Markup with no marker counts only if tools are offered, and any word may be a tool's name.
        any_tool = _a_tool_for_each_word(report)
        with_any_tool = run(paste, request | {"tools": any_tool}, finish_reason, settings).report()
        if with_any_tool.calls:
            report = with_any_tool
        elif with_any_tool.unrecovered and report.outcome == "clean":
            return any_tool
    # Some tool was offered, or the lack of one would be named as the cause.
    return tools_called(report) or [{"name": "?"}]


def refuse_misreading(paste: Paste, report: Report) -> None:
    """Raises ValueError if the report shows that the paste is not one whole reply."""
    if not paste.protocol and any(has_several_turns(paste.text, turn.markup) for turn in report.turns):
        raise ValueError(f"it looks like a screen that holds several turns. {GIVE_INSTEAD}")
    if report.outcome != "clean":
        return
    if not paste.protocol and _JSON_START.match(paste.text):
        raise ValueError(f"it is JSON, but no whole reply or session in a format that we know. {GIVE_INSTEAD}")
    if any(turn.ending == "dropped" for turn in report.turns):
        raise ValueError("the stream has no last event, and shows no leak as far as it goes. Give all of it")


def assumptions(paste: Paste, report: Report, has_tools: bool, finish_reason: str) -> Iterator[str]:
    if paste.was_fenced:
        yield "The code fence around the whole text was taken off. In a reply it would keep a call from running."
    if report.leaked and not has_tools:
        yield "No tools were given, so each name was taken as offered and no argument was checked. Use --tools."
    is_ending_assumed = not (paste.protocol or finish_reason)
    if is_ending_assumed and Reason.INCOMPLETE in report.reasons:
        yield (
            "Text does not show how its turn ended. If the token limit ended it, add --finish-reason length. "
            "If you copied only a part, copy the rest."
        )
    if not paste.protocol and report.unrecovered and len(report.turns[0].markup) > 1:
        yield f"The text was read as one turn, which it may not be. {GIVE_INSTEAD}."
    if any(turn.ending == "dropped" for turn in report.turns):
        yield "The stream has no last event. If you copied only a part of it, copy the rest."


def _a_tool_for_each_word(report: Report) -> list[Json]:
    words = {word for turn in report.turns for word in _WORD.findall(f"{turn.text} {turn.reasoning}")}
    return [{"name": word} for word in sorted(words)]


def tools_called(report: Report) -> list[Json]:
    """Each takes the keys that it was called with."""
    keys: dict[str, Json] = {}
    for call in report.calls:
        arguments = as_object(read_value(call.arguments))
        keys.setdefault(call.name, {}).update({key: {} for key in arguments})
    return [{"name": name, "parameters": {"type": "object", "properties": each}} for name, each in keys.items()]
