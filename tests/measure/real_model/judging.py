"""Says what a reply did for its turn."""

import json
import re

RIGHT, WRONG, REPEAT, STALL, ANSWER = "right calls", "wrong calls", "repeats", "stalls", "answers"
_LEAK = re.compile(r"<tool_call>(.*?)(?:</tool_call>|$)", re.DOTALL)


def _parsed(text):
    """The JSON object in this text, or an empty one."""
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _text(message):
    return message.get("content") or ""


def calls(message):
    """Those that an agent could run."""
    functions = [call["function"] for call in message.get("tool_calls") or []]
    found = [{"name": function["name"], "arguments": _parsed(function["arguments"])} for function in functions]
    return [call for call in found if call["arguments"]]


def leaks(message):
    """The calls in the text. One that is not valid JSON is an empty object."""
    return [_parsed(body) for body in _LEAK.findall(_text(message))]


def repeated_steps(turn, message):
    return [step for step in turn.done if step.call in calls(message)]


def holds(message, step):
    """Whether the model wrote this step's call, however badly."""
    return step.call in calls(message) or json.dumps(step.value) in _text(message)


def verdict(turn, message):
    made = calls(message)
    if repeated_steps(turn, message):
        return REPEAT
    if made:
        owed = [step.call for step in turn.due[: len(made)]]
        return RIGHT if made == owed else WRONG
    if turn.due or leaks(message):
        return STALL
    return ANSWER if _text(message).strip() else STALL
