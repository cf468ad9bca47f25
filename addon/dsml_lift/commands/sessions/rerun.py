"""Runs a session's turns as if they had just come, and says what had to be assumed for that."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from dsml_lift.commands.explain.paste import Paste
from dsml_lift.commands.explain.reading import guessed_tools, run, tools_called
from dsml_lift.commands.sessions.transcript import SessionTurn, Transcript
from dsml_lift.common.jsontext import Json, as_text, strings_in, write_bytes, write_value
from dsml_lift.common.report_names import Reason
from dsml_lift.common.settings import Settings
from dsml_lift.markup.whole_text.named_objects import may_end_in_object
from dsml_lift.request.request import Request
from dsml_lift.turn.echo_search import may_hold_call
from dsml_lift.turn.report import Report

# Every form of markup but a bare object has one of these.
_SIGN_OF_MARKUP = re.compile(r"[<>｜▁]|DSML|\[/?[A-Z_]{4}")
# The further keys of any agent's shell tool.
_SHELL_OPTIONS = (
    *("description", "timeout", "workdir", "run_in_background", "yield_time_ms", "max_output_tokens"),
    *("shell", "tty", "login", "justification", "sandbox_permissions", "prefix_rule"),
)
_CLEAN = Report()
_NO_TOOLS = (
    "The session does not store the tools that were offered. "
    "Each name that the model called was taken as offered, and only the shell tool's arguments were checked."
)
_NO_ENDING = "The session does not store how a turn ended, so one that the token limit cut off reads as damaged."


@dataclass
class JudgedTurn:
    turn: SessionTurn
    report: Report
    # A clean turn has none.
    request: Request | None = None
    notes: list[str] = field(default_factory=list)


def judged_turns(session: Transcript, given: Json, settings: Settings) -> Iterator[JudgedTurn]:
    """All that the model finished. `given` is what the user knows of the requests. Adds to the session's problems."""
    called = {name for turn in session.turns for name, _ in turn.calls if name}
    for turn in session.turns:
        if turn.is_unfinished:
            continue
        try:
            yield _judged(turn, session, called, given, settings) if _may_be_broken(turn) else JudgedTurn(turn, _CLEAN)
        except (ValueError, RecursionError) as error:
            session.problems.append(f"the turn at {turn.place} was not read: {error}")


def _may_be_broken(turn: SessionTurn) -> bool:
    """A quick test, since nearly all turns are clean."""
    texts = [turn.text, turn.reasoning, *(name for name, _ in turn.calls)]
    if any(_SIGN_OF_MARKUP.search(text) or may_end_in_object(text) for text in texts):
        return True
    if turn.calls:
        return any("DSML" in text for _, arguments in turn.calls for text in strings_in(arguments))
    ends_in_colon = turn.text.rstrip().rstrip("*_").endswith((":", "："))
    return ends_in_colon or not turn.text.strip() or "tool" in turn.finish


def _judged(turn: SessionTurn, session: Transcript, called: set[str], given: Json, settings: Settings) -> JudgedTurn:
    stored = given.get("tools", turn.tools)
    known = [_shell_tool(*session.shell)] if stored is None else stored
    names = {as_text(tool.get("name")) for tool in known}
    # What the server called was offered, even if it was loaded later.
    others = set() if given.get("tools") or stored == [] else called - names
    tools = [{"name": name} for name in sorted(others)] + known
    reply = _as_reply(turn)
    request = {"model": given.get("model") or turn.model, "tools": tools}
    report = run(reply, request, "", settings).report()
    if report.outcome == "clean" and stored is None and may_hold_call(turn.text):
        # Markup with no marker counts only if it names a tool, and this one may never have been called.
        tools = request["tools"] = guessed_tools(reply, {"model": request["model"]}, "", settings) + tools
        report = run(reply, request, "", settings).report()
    if report.outcome == "clean":
        return JudgedTurn(turn, _CLEAN)
    guessed = [tool for tool in tools_called(report) if stored is None or tool["name"] in others]
    request["tools"] = tools + [tool for tool in guessed if tool["name"] not in names]
    # The history is long, so only now is it added. A last message of the model's would read as a prefix.
    request["messages"] = [*turn.history[: turn.known], {"role": "user", "content": ""}]
    exchange = run(reply, request, "", settings)
    judged = JudgedTurn(turn, exchange.report(), exchange.request)
    if judged.report.outcome == "clean":
        return JudgedTurn(turn, _CLEAN)
    if judged.report.leaked and stored is None:
        judged.notes.append(_NO_TOOLS)
    if Reason.INCOMPLETE in judged.report.reasons and not turn.finish:
        judged.notes.append(_NO_ENDING)
    return judged


def _shell_tool(name: str, key: str) -> Json:
    properties: Json = {each: {} for each in _SHELL_OPTIONS} | {key: {"type": "string"}}
    return {"name": name, "parameters": {"type": "object", "properties": properties, "required": [key]}}


def _as_reply(turn: SessionTurn) -> Paste:
    calls = [
        {"id": f"call_{number}", "function": {"name": name, "arguments": as_text(given) or write_value(given or {})}}
        for number, (name, given) in enumerate(turn.calls)
    ]
    message = {"content": turn.text, "reasoning_content": turn.reasoning, "tool_calls": calls}
    body = {"choices": [{"message": message, "finish_reason": turn.finish or "stop"}]}
    return Paste(write_bytes(body).decode(), "chat")
