"""`lift` reads the tools and messages of other libraries, or refuses them by name."""

import pytest

from dsml_lift import Pump, lift
from tests.support.cases import BASH, LEAK, block, request_for

PAGE = block("shell", cmd="ls")
SCHEMA = BASH["parameters"]
OTHERS = {
    "chat": [],
    "responses": [{"type": "function_call", "name": "bash", "arguments": "{}"}],
    "messages": [{"role": "assistant", "content": [{"type": "tool_use", "name": "bash", "input": {}}]}],
}


@pytest.mark.parametrize("others", OTHERS.values(), ids=OTHERS)
@pytest.mark.parametrize(
    "message",
    [
        {"role": "tool", "content": PAGE},
        {"type": "tool", "content": PAGE},
        {"type": "human", "content": [{"type": "text", "text": PAGE}]},
        {"type": "ToolMessageChunk", "content": PAGE},
        {"type": "chat", "role": "user", "content": PAGE},
        {"type": "tool", "data": {"type": "tool", "content": PAGE}},
        ("human", PAGE),
        {"kind": "request", "parts": [{"part_kind": "tool-return", "content": {"page": PAGE}}]},
        {"kind": "response", "parts": [{"part_kind": "builtin-tool-return", "content": PAGE}]},
        {"kind": "request", "parts": [{"part_kind": "of-a-later-version", "text": PAGE}]},
    ],
)
def test_text_from_outside_is_checked_for_an_echo(message, others):
    assert lift(PAGE, [BASH], messages=[*others, message]).outcome == "echoed"


def test_a_result_of_the_servers_own_tool_is_from_outside():
    fetched = {"role": "assistant", "content": [{"type": "web_fetch_tool_result", "content": PAGE}]}
    assert lift(PAGE, [BASH], messages=[fetched, {"role": "user", "content": "Go on."}]).outcome == "echoed"


@pytest.mark.parametrize(
    "message",
    [{"type": "ai", "content": PAGE}, {"kind": "response", "parts": [{"part_kind": "text", "content": PAGE}]}],
)
def test_the_models_own_earlier_text_is_no_echo(message):
    assert lift(PAGE, [BASH], messages=[message, ("human", "Again.")]).outcome == "lifted"


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ({"role": "user", "parts": [{"text": PAGE}]}, "keys are role, parts"),
        ({"role": "observation", "content": PAGE}, "role is 'observation'"),
        ({"text": PAGE}, "keys are text"),
    ],
)
def test_an_unknown_message_is_refused_by_name(message, words):
    with pytest.raises(ValueError, match=f"message 2 .*{words}"):
        lift(PAGE, [BASH], messages=[{"role": "user", "content": "Hi."}, message])


@pytest.mark.parametrize("key", ["args_schema", "parameters_json_schema", "params_json_schema"])
def test_a_frameworks_schema_is_read(key):
    assert lift(PAGE, [{"name": "bash", key: SCHEMA}]).calls[0].arguments == {"command": "ls"}


@pytest.mark.parametrize("key", ["parameters", "args_schema", "inputs", "parameter_definitions"])
def test_an_unknown_schema_is_refused_by_name(key):
    with pytest.raises(ValueError, match=f"tool 1 has '{key}'"):
        lift(PAGE, [{"name": "bash", key: "command: str"}])


@pytest.mark.parametrize("others", OTHERS.values(), ids=OTHERS)
@pytest.mark.parametrize("hosted", [{"type": "web_search"}, {"type": "web_search_20250305", "name": "web_search"}])
def test_a_tool_that_only_the_server_runs_is_not_called(hosted, others):
    result = lift(block("web_search", query="tides"), [BASH, hosted], messages=others)
    assert (result.outcome, result.calls) == ("unrecovered", [])


def test_lift_obeys_max_held():
    result = lift(PAGE, [BASH], max_held=20)
    assert (result.outcome, result.text, result.calls) == ("fault", PAGE, [])
    assert "dsml_max_held=20" in result.explanation


def test_a_pump_refuses_text_and_loses_nothing():
    pump = Pump("chat", request_for(LEAK, "chat"))
    with pytest.raises(TypeError, match=r"bytes.*not str"):
        pump.feed("data: [DONE]\n\n")
    assert pump.feed(bytearray(b"data: [DONE]\n\n")) + pump.close() == b"data: [DONE]\n\n"
