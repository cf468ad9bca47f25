"""A finished reply as a test case, in the form of tests/cases/. It takes from the request only what the turn needs."""

import re
from copy import copy

from dsml_lift.common.jsontext import INVALID, Json, read_value, strings_in
from dsml_lift.common.report_names import Reason
from dsml_lift.common.settings import Settings
from dsml_lift.exchange.at_once import read_reply
from dsml_lift.exchange.exchange import Exchange
from dsml_lift.request.agents import agent_of
from dsml_lift.request.request import Request
from dsml_lift.resolve.offer import Offer
from dsml_lift.resolve.tools import Tool
from dsml_lift.turn.report import AttemptReport, Report
from dsml_lift.turn.turn import Ending, Turn
from dsml_lift.turn.verdict import Verdict

# A case has no way to say that the reply broke off or failed.
_FINISH_REASONS: dict[Ending | None, str] = {
    Ending.STOP: "stop",
    Ending.LENGTH: "length",
    Ending.LOOPED: "repetition",
    Ending.UNSURE: "stop_sequence",
    Ending.FILTERED: "content_filter",
}
# The options that decide what a turn becomes.
_OPTIONS = (
    *("models", "shell_names", "substring", "unoffered", "no_tools"),
    *("native_calls", "dialects", "max_nesting", "retries"),
)
_BEFORE_CALL = re.compile(r"(?=<[^<>/]*invoke)")
_MOST_TRIES = 20
_NEEDS_HISTORY = "its result depends on the request's history, which a case does not hold"
_CHOICE_KEYS = (
    "model",
    "response_format",
    "text",
    "output_config",
    "format",
    "tool_choice",
    "function_call",
    "parallel_tool_calls",
    "functions",
    "tools",
)


class NoCase(Exception):
    pass


def as_case(case_id: str, reply: Exchange, body: bytes) -> Json:
    """`reply` has read `body`. What is expected is what comes out today, so whoever exports a bug must correct it."""
    request = reply.request
    turn = next(iter(reply.turns.values()), None)
    if reply.fault or not turn:
        raise NoCase(f"its reply can't be read: {reply.fault or 'it holds no turn'}")
    if turn.ending not in _FINISH_REASONS:
        raise NoCase("upstream did not finish the turn, which a case can't express")
    if not all(_is_plain(native.tool) for native in turn.natives):
        raise NoCase("it has a native call to a freeform tool or one in a namespace, which a case can't express")
    protocol = _protocol(reply, turn)
    case: Json = {"id": case_id, "kind": "exported", "source": "exported", "model": _deciding_model(request)}
    case |= {"protocols": [protocol], "next_request_unchecked": True}
    case |= _tools(request, protocol) | _choice(request) | _options_and_agent(request) | _history(reply, body)
    expect = _expect(reply.verdicts[0], request.offer)
    if protocol == "messages":  # There a call with no arguments has an empty object.
        expect["calls"] = [call | {"arguments": call["arguments"] or {}} for call in expect["calls"]]
    return case | _turn(turn, protocol) | {"expect": expect}


def later_attempts(report: Report, delivered: Exchange) -> Json:
    """The field that a case gains if upstream was asked again. `delivered` has read what the client got."""
    turn = next(iter(delivered.turns.values()), None)
    calls = _expect(Verdict.unchanged(turn), delivered.request.offer)["calls"] if turn else []
    replies = [_later_reply(attempt, delivered.request.offer) for attempt in report.attempts[1:]]
    expect = {"calls": calls, "requests": len(report.attempts)}
    return {"asked_again": {"replies": replies, "expect": expect}}


def _later_reply(attempt: AttemptReport, offer: Offer) -> Json:
    if status := re.fullmatch(r"HTTP (\d+)", attempt.failure):
        return {"status": int(status[1])}
    turn = attempt.turn
    if not turn or attempt.written is None:
        raise NoCase("it was asked again, and its record does not hold each later reply")
    finish = _FINISH_REASONS.get(Ending.__members__.get(turn.ending.upper()))
    if not finish:
        raise NoCase("upstream did not finish a later reply, which a case can't express")
    if any(left.reason in (Reason.ECHOED, Reason.REPEATED) for left in turn.left):
        raise NoCase(_NEEDS_HISTORY)
    plain_names = {tool.name for tool in offer.tools if _is_plain(tool)}
    if any(name not in plain_names for name, _ in attempt.native_calls):
        raise NoCase("a later reply has a native call that is not to a plain function, which a case can't express")
    return _reply(turn.reasoning, attempt.written, attempt.native_calls, finish)


def _is_plain(tool: Tool) -> bool:
    return tool.kind == "function" and not tool.namespace


def _deciding_model(request: Request) -> str:
    """A case has one name for its model, so it gets all that the turn had."""
    return " ".join(dict.fromkeys(filter(None, request.model_names)))


def _protocol(reply: Exchange, turn: Turn) -> str:
    """The turn's own, if a case can say all of it there."""
    name = reply.protocol.name
    if name == "responses":
        return name
    is_plain = turn.ending not in (Ending.UNSURE, Ending.LOOPED) and reply.request.allows_parallel()
    if name == "messages" and is_plain:
        return name
    return "chat"


def _text_request(request: Request) -> Json:
    """What shows that an agent wants only a summary or a title, if it does."""
    agent = agent_of(request.user_agent)
    if agent and agent.text_request and agent.wants_text(request.body):
        return agent.text_request
    return {}


def _tools(request: Request, protocol: str) -> Json:
    tools = request.offer.tools
    if protocol == "messages" and any(tool.is_hosted for tool in tools):
        return {"wire_tools": request.body.get("tools")}
    if any(tool.is_hosted or not _is_plain(tool) for tool in tools):
        return {"wire_tools": [_wire_tool(tool) for tool in tools]}
    return {"tools": [{"name": tool.name, "parameters": tool.parameters or {"type": "object"}} for tool in tools]}


def _choice(request: Request) -> Json:
    """Which calls the request allows. What a case has no field for goes under "request", as it is sent."""
    fields: Json = {}
    as_sent: Json = {}
    if not request.allows_parallel():
        as_sent["parallel_tool_calls"] = False
    if request.wants_json:
        as_sent["response_format"] = {"type": "json_object"}
    if request.has_temperature_0():
        as_sent["temperature"] = 0
    as_sent |= _text_request(request)
    allowed = request.allowed_names()
    if allowed == set():
        fields["tool_choice"] = "none"
    elif allowed and len(allowed) == 1:
        [name] = allowed
        fields["tool_choice"] = {"type": "function", "function": {"name": name}}
    elif allowed:
        as_sent["tool_choice"] = request.body["tool_choice"]
    if as_sent:
        fields["request"] = as_sent
    return fields


def _options_and_agent(request: Request) -> Json:
    usual, given = _options(Settings()), _options(request.settings)
    setting: Json = {}
    if options := {name: value for name, value in given.items() if value != usual[name]}:
        setting["options"] = options
    if agent_of(request.user_agent):
        setting["user_agent"] = request.user_agent
    return setting


def _options(settings: Settings) -> Json:
    options = {name: getattr(settings, name) for name in _OPTIONS}
    return options | {"models": settings.models.pattern, "shell_names": ",".join(sorted(settings.shell_names))}


def _history(reply: Exchange, body: bytes) -> Json:
    """A history may be private. Where the turn repeats a part of it, the turn's own words stand in for that part."""
    request, verdict = reply.request, reply.verdicts[0]
    prefix = [{"role": "assistant", "content": request.prefix}] if request.ends_in_prefix() else []
    values = [value for native in verdict.turn.natives for value in strings_in(read_value(native.read()))]
    calls = [call for markup in verdict.markup for call in _BEFORE_CALL.split(markup)]
    for user in ("", "\n".join(verdict.markup + values), *calls[:_MOST_TRIES]):
        again = Exchange(reply.protocol, _with_history(request, [{"role": "user", "content": user}, *prefix]))
        read_reply(again, body)
        if _expect(again.verdicts[0], request.offer) == _expect(verdict, request.offer):
            fields = {"user": user, "history": prefix}
            return {key: value for key, value in fields.items() if value}
    raise NoCase(_NEEDS_HISTORY)


def _with_history(request: Request, history: list[Json]) -> Request:
    bare = copy(request)
    bare.offer = request.offer  # Some tools are offered in the history.
    bare.body = {key: request.body[key] for key in _CHOICE_KEYS if key in request.body}
    bare.body |= {request.history_key: history} | _text_request(request)
    return bare


def _turn(turn: Turn, protocol: str) -> Json:
    natives = [(native.tool.name, native.read()) for native in turn.natives]
    fields = _reply(turn.reasoning.read(), turn.gate.read(), natives, _FINISH_REASONS[turn.ending])
    if natives and protocol == "messages":  # Unstreamed, its arguments are an object, and can't be broken.
        fields["streamed_only"] = True
    return fields


def _reply(reasoning: str, text: str, natives: list[tuple[str, str]], finish: str) -> Json:
    fields: Json = {"reasoning": reasoning} if reasoning else {}
    if natives:
        fields["native_calls"] = [{"name": name, "arguments": arguments} for name, arguments in natives]
        finish = "tool_calls" if finish == "stop" else finish
    return fields | {"content": text, "finish_reason": finish}


def _expect(verdict: Verdict, offer: Offer) -> Json:
    by_name = {tool.full_name: tool for tool in offer.tools}
    calls = []
    for call in verdict.calls:
        tool = call.tool
        if call.origin == "lifted":
            tool = by_name.get(tool.full_name, tool)
        calls.append(_expected_call(tool, call.payload))
    expect: Json = {"calls": calls, "text": verdict.text}
    if verdict.turn.ending is Ending.UNSURE:
        expect["finish"] = "tool_calls" if calls and verdict.sets_finish else "stop_sequence"
    return expect


def _wire_tool(tool: Tool) -> Json:
    if tool.kind == "tool_search":
        return {"type": tool.kind, "execution": "server" if tool.is_hosted else "client", "parameters": tool.parameters}
    if tool.is_hosted:
        return {"type": tool.name}
    kind = "custom" if tool.kind == "freeform" else tool.kind
    flat: Json = {"type": kind, "name": tool.name}
    if tool.parameters:
        flat["parameters"] = tool.parameters
    if tool.namespace:
        return {"type": "namespace", "name": tool.namespace, "tools": [flat]}
    return flat


def _expected_call(tool: Tool, payload: str) -> Json:
    named = {"name": tool.name}
    if tool.namespace:
        named["namespace"] = tool.namespace
    if tool.kind == "freeform":
        return {"type": "custom_tool_call", **named, "input": payload}
    arguments = read_value(payload)
    head = {"type": "tool_search_call"} if tool.kind == "tool_search" else named
    return {**head, "arguments": payload if arguments is INVALID else arguments}
