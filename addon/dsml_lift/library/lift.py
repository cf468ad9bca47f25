"""`lift`: one finished text in, its calls out. docs/library.md is its manual."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from dsml_lift.common.settings import settings_from
from dsml_lift.exchange.at_once import read_text
from dsml_lift.explain.describe import describe
from dsml_lift.library.shapes import read_messages, read_tools
from dsml_lift.turn.report import Outcome
from dsml_lift.wire.any_request import DEFAULT_MODEL, request_of


@dataclass(frozen=True)
class Call:
    """A tool call. A freeform tool's text is `arguments["input"]`."""

    id: str
    name: str
    arguments: dict[str, Any]
    # Only the Responses API has tools in namespaces.
    namespace: str = ""


@dataclass(frozen=True)
class Result:
    """`text` is the reply without the markup that became `calls`. `explanation` is for people, and may be reworded."""

    text: str
    calls: list[Call]
    outcome: Outcome
    explanation: str


def lift(
    text: str | None,
    tools: Iterable[object] | None = None,
    *,
    finish_reason: str | None = "stop",
    reasoning: str | None = None,
    model: str = DEFAULT_MODEL,
    messages: Iterable[object] = (),
    tool_choice: str | Mapping[str, Any] | None = None,
    **options: object,
) -> Result:
    """Take the tool calls out of a model's finished reply.

    `tools` are the request's, in the form of Chat Completions, Responses or Messages, or as bare
    `{"name": ..., "parameters": ...}`. Give the request's `messages` too, so that a call which only repeats
    one of them is not lifted. Both may hold the objects of an SDK, LangChain or pydantic-ai.
    `options` are the `dsml_` options without that prefix.

    Raises TypeError or ValueError for a bad argument, and never for what a model wrote.
    """
    for name, value in {"text": text, "reasoning": reasoning}.items():
        if not isinstance(value, str | None):
            raise TypeError(f"{name} must be a string, not {type(value).__name__}")
    body = {"model": model, "tools": read_tools(tools), "messages": read_messages(messages)}
    request = request_of(body | {"tool_choice": tool_choice}, settings_from(options))
    # The ids must differ from turn to turn, since DeepSeek refuses one that is used twice.
    exchange = read_text(request, text or "", reasoning or "", finish_reason, uuid4().hex)
    report = exchange.report()
    calls = [call for verdict in exchange.verdicts for call in verdict.calls]
    return Result(
        text=(text or "") if report.fault else report.turns[0].text,
        calls=[Call(call.id, call.tool.name, call.arguments, call.tool.namespace) for call in calls],
        outcome=report.outcome,
        explanation=describe(report, request),
    )
