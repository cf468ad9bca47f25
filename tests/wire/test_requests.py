"""What a request asks of the reply: which tools, one call at most, the legacy form of calls, or a prefix."""

import json

import pytest

from tests.support.asking import play
from tests.support.cases import BASH, LEAK, LS, READ, block, tool, turn
from tests.support.inprocess import run
from tests.support.reading import events_in, read
from tests.support.replies import DONE, body_for, chat_chunk, sse, stream_for
from tests.support.wire import sent_by, start

TWO = turn(block("bash", command="ls") + block("read_file", path="a"))
ONE_AT_MOST = {"parallel_tool_calls": False}
LEGACY = {"tools": None, "functions": [BASH, READ]}


def replies(case, protocol):
    return stream_for(case, protocol), [body_for(case, protocol)]


def test_one_call_at_most(any_protocol):
    choice = {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}
    fields = choice if any_protocol == "messages" else ONE_AT_MOST
    after_native = LEAK | {"native_calls": [{"name": "read_file", "arguments": '{"path": "b"}'}]}
    for case, sent, unless_asked in ((TWO, ["bash"], 2), (after_native, ["read_file"], 2)):
        for chunks in replies(case, any_protocol):
            pump = start(case, any_protocol, fields)
            assert [call["name"] for call in read(sent_by(pump, chunks), any_protocol).calls] == sent
            assert [call.name for call in pump.report().calls] == sent
            assert [left.reason for left in pump.report().unrecovered] == ["not-parallel"]
            assert len(read(sent_by(start(case, any_protocol), chunks), any_protocol).calls) == unless_asked


def legacy_answer(sent):
    events = [json.loads(sent)] if sent.startswith(b"{") else events_in(sent)
    choices = [choice for event in events for choice in event["choices"]]
    messages = [choice.get("message") or choice["delta"] for choice in choices]
    assert not any("tool_calls" in message for message in messages)
    calls = [message["function_call"] for message in messages if "function_call" in message]
    name, arguments = ("".join(call.get(key, "") for call in calls) for key in ("name", "arguments"))
    return {"name": name, "arguments": json.loads(arguments)}, choices[-1]["finish_reason"]


@pytest.mark.parametrize("case", [turn(block("shell", cmd="ls")), TWO], ids=["renamed", "two"])
@pytest.mark.parametrize("choice", [{}, {"function_call": "auto"}, {"function_call": {"name": "bash"}}])
def test_functions_get_a_function_call(case, choice):
    for chunks in (*replies(case, "chat"), [sse(chat_chunk({"content": case["content"]})), DONE]):
        assert legacy_answer(sent_by(start(case, "chat", LEGACY | choice), chunks)) == (LS, "function_call")


@pytest.mark.parametrize("choice", ["none", {"name": "read_file"}])
def test_function_call_forbids(choice):
    for chunks in replies(LEAK, "chat"):
        pump = start(LEAK, "chat", LEGACY | {"function_call": choice})
        assert sent_by(pump, chunks) == b"".join(chunks)
        assert pump.report().unrecovered[0].reason == "tool-choice"


def test_a_native_function_call_is_the_twin():
    deltas = [{"content": LEAK["content"]}, {"function_call": {"name": "bash", "arguments": ""}}]
    events = [*map(chat_chunk, deltas), chat_chunk({}, "function_call")]
    assert legacy_answer(sent_by(start(LEAK, "chat", LEGACY), map(sse, events))) == (LS, "function_call")


HOSTED = [
    ("messages", "web_search", {"type": "web_search_20250305", "name": "web_search"}),
    ("messages", "code_execution", {"type": "code_execution_20260120", "name": "code_execution"}),
    ("responses", "web_search", {"type": "web_search_preview"}),
    ("responses", "file_search", {"type": "file_search", "vector_store_ids": ["a"]}),
    ("responses", "tool_search", {"type": "tool_search"}),
    ("chat", "web_search", {"type": "openrouter:web_search"}),
]


@pytest.mark.parametrize(("protocol", "name", "hosted"), HOSTED)
def test_a_tool_that_the_server_runs_is_asked_for_again_and_never_lifted(protocol, name, hosted):
    leak = turn(block(name, query="dsml"), wire_tools=[hosted])
    played = play([leak], protocol)
    assert (played.seen.calls, len(played.requests)) == ([], 4)
    assert [left.reason for left in played.report.unrecovered] == ["hosted"]


def test_the_clients_own_tools_are_lifted_beside_the_servers():
    own = {"type": "function", **tool("web_search", query="string!")}
    for tools in ([own, {"type": "web_search"}], [{"type": "web_search"}, own]):
        seen, _ = run(turn(block("web_search", query="a"), wire_tools=tools), "responses")
        assert seen.calls == [{"name": "web_search", "arguments": {"query": "a"}}]
    assert run(LEAK | {"wire_tools": [{"type": "bash_20250124", "name": "bash"}]}, "messages")[0].calls == [LS]


ADDED = {
    "type": "tool_addition",
    "tool": {"type": "tool_definition", "definition": {"name": "bash", "input_schema": BASH["parameters"]}},
}
REMOVED = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "bash"}}
RESTORED = REMOVED | {"type": "tool_addition"}


@pytest.mark.parametrize(
    ("parts", "calls"),
    [
        ([], []),
        ([ADDED], [LS]),
        ([ADDED, REMOVED], []),
        ([ADDED, REMOVED, RESTORED], [LS]),
        ([{"type": "compaction", "content": "So far.", "tool_changes": [ADDED]}], [LS]),
    ],
)
def test_a_later_message_changes_the_offer(parts, calls):
    case = turn(block("shell", cmd="ls"), tools=[READ], history=[{"role": "system", "content": parts}])
    assert run(case, "messages", unoffered="text")[0].calls == calls


@pytest.mark.parametrize("size", [0, 3])
@pytest.mark.parametrize(("prefix", "calls"), [("Like so:\n```xml\n", []), ("```\na\n```\n", [LS])])
def test_a_prefix_can_open_a_quote(protocol, size, prefix, calls):
    case = turn(block("bash", command="ls") + "\n```", history=[{"role": "assistant", "content": prefix}])
    assert run(case, protocol, size)[0].calls == calls
