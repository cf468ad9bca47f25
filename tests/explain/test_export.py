"""An exported case gives the calls and text that its turn gave, whatever the request and the options."""

import json
import random

import pytest

from dsml_lift.explain.case import NoCase, as_case
from tests.support.cases import CASES, LEAK, block, protocols_of, request_for, turn
from tests.support.effort import spread
from tests.support.inprocess import pump, start
from tests.support.reading import assert_as_expected, read
from tests.support.replies import body_for, stream_for

SECRET = "my private notes"
TWO = turn(block("bash", command="ls") + "\n" + block("read_file", path="a"))
BOTH = [{"type": "function", "function": {"name": name}} for name in ("write_file", "read_file")]
COMPACTION = "CRITICAL: Respond with TEXT ONLY. Do NOT call any tools."
VARIATIONS = [
    {"options": {"dialects": "off"}},
    {"options": {"unoffered": "text", "substring": False}},
    {"options": {"shell_names": "deploy,run"}},
    {"options": {"models": "alias"}, "model": "alias"},
    {"options": {"native_calls": "live"}},
    {"options": {"max_nesting": 2}},
    {"options": {"no_tools": "strip"}, "tools": None},
    {"options": {"no_tools": "text"}, "tools": None},
    {"model": "claude-x"},
    {"user_agent": "opencode/1.19", "tools": None},
    {"user_agent": "claude-cli/2", "user": COMPACTION},
    {"tool_choice": "none"},
    {"tool_choice": {"type": "function", "function": {"name": "bash"}}},
    {"request": {"parallel_tool_calls": False}},
    {"history": [{"role": "assistant", "content": "For example:\n```\n"}]},
    {"finish_reason": "length"},
]


def assert_reproduced(case, protocol):
    body = b"".join(stream_for(case, protocol, 50))
    happened = read(pump(reply := start(case, protocol), [body]), protocol)
    exported = json.loads(json.dumps(as_case("exported", reply._exchange, body)))
    (target,) = exported["protocols"]
    replies = [stream_for(exported, target, 50)] + [[body_for(exported, target)]] * ("streamed_only" not in exported)
    for chunks in replies:
        seen = read(pump(start(exported, target), chunks), target)
        assert (seen.calls, seen.text.strip()) == (happened.calls, happened.text.strip()), case
        assert_as_expected(exported, target, request_for(exported, target), seen)
    return exported


def test_every_case_as_it_is_and_with_something_changed():
    for case in spread(CASES.values(), 80, "export"):
        rng = random.Random(case["id"])
        for variation in ({}, rng.choice(VARIATIONS)):
            assert_reproduced(case | variation, rng.choice(protocols_of(case)))


@pytest.mark.parametrize("variation", VARIATIONS, ids=str)
def test_two_calls_with_each_change(variation, protocol):
    assert_reproduced(TWO | variation, protocol)


@pytest.mark.parametrize(
    ("variation", "protocol"),
    [
        ({"finish_reason": "stop_sequence"}, "chat"),
        ({"request": {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"tools": BOTH}}}}, "chat"),
        ({"request": {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}}, "messages"),
        ({}, "ollama"),
    ],
)
def test_what_only_one_protocol_can_say(variation, protocol):
    assert_reproduced(TWO | variation, protocol)


@pytest.mark.parametrize(
    ("protocol", "hosted"),
    [("responses", {"type": "web_search"}), ("messages", {"type": "web_search_20250305", "name": "web_search"})],
)
def test_a_call_to_a_tool_of_the_server(protocol, hosted):
    exported = assert_reproduced(turn(block("web_search", query="tides"), wire_tools=[hosted]), protocol)
    assert exported["expect"]["calls"] == []


def test_an_echo_is_reproduced_without_the_users_text():
    exported = assert_reproduced(LEAK | {"user": f"{SECRET}\n{LEAK['content']}"}, "chat")
    assert (exported["expect"]["calls"], SECRET in str(exported)) == ([], False)


def test_a_turn_that_a_case_would_not_reproduce_is_refused():
    case = turn(TWO["content"] + block("bash", command="pwd"), user=TWO["content"])
    pump(reply := start(case), [body := body_for(case, "chat")])
    with pytest.raises(NoCase, match="depends on the request's history"):
        as_case("exported", reply._exchange, body)
