"""Going on from a response that the server stored with its leak."""

import json

import pytest

from dsml_lift import Pump
from dsml_lift.exchange import preparing
from dsml_lift.wire import responses
from dsml_lift.wire.memory import CallMemory
from tests.support.cases import CASES, LEAK, block, turn
from tests.support.reading import assert_deepseek_accepts, read
from tests.support.replies import body_for, stream_for
from tests.support.wire import request_for, sent_by, start

TWO = turn(block("bash", command="ls") + block("read_file", path="a"))
GOES_ON = {"previous_response_id": "resp_7"}


@pytest.fixture(autouse=True)
def small_memory(monkeypatch):
    def forget_all():
        memory = CallMemory(max_calls=3, max_bytes=2000)
        for module in (preparing, responses):
            monkeypatch.setattr(module, "LIFTED", memory)

    forget_all()
    return forget_all


def lifted(case, chunks=None, **fields):
    """The calls that the client got, and its outputs for them."""
    sent = sent_by(start(case, "responses", fields), chunks or stream_for(case, "responses"))
    items = [item for item in read(sent, "responses").history if "call_id" in item]
    return items[: len(items) // 2], items[len(items) // 2 :]


def forwarded(items, fields=GOES_ON):
    return json.loads(start(LEAK, "responses", fields | {"input": items}).request_body())["input"]


@pytest.mark.parametrize("case", [LEAK, TWO, CASES["codex-custom-tool"]], ids=["one", "two", "freeform"])
@pytest.mark.parametrize("streamed", [True, False])
def test_calls_come_back_before_their_outputs_also_on_a_retry(case, streamed):
    calls, outputs = lifted(case, None if streamed else [body_for(case, "responses")])
    note = {"role": "user", "content": "And then?"}
    for _ in range(2):
        assert forwarded([*outputs[::-1], note]) == [*calls, *outputs[::-1], note]
    request = request_for(case, "responses")
    assert_deepseek_accepts(request | {"input": request["input"] + forwarded(outputs)}, "responses")


def test_a_request_that_needs_nothing_keeps_its_bytes():
    calls, outputs = lifted(LEAK)
    unknown = outputs[0] | {"call_id": "call_other"}
    for fields in (
        GOES_ON | {"input": calls + outputs},
        GOES_ON | {"input": [unknown, None, "odd"]},
        GOES_ON | {"input": "Go on."},
        {"previous_response_id": "resp_other", "input": outputs},
        {"previous_response_id": None, "input": outputs},
    ):
        raw = json.dumps(fields, indent=1).encode()
        assert Pump("responses", raw).request_body() is raw


def test_a_native_call_is_the_servers_to_remember():
    case = LEAK | {"native_calls": [{"name": "read_file", "arguments": '{"path": "a"}'}]}
    (_, ours), outputs = lifted(case)
    assert forwarded(outputs) == [outputs[0], ours, outputs[1]]


def test_a_conversation_and_a_reference_to_our_item():
    calls, outputs = lifted(LEAK, conversation="conv_1")
    assert forwarded(outputs, {"conversation": {"id": "conv_1"}}) == calls + outputs
    assert forwarded([{"type": "item_reference", "id": calls[0]["id"]}, *outputs], {}) == calls + outputs


def test_nothing_is_kept_if_the_server_keeps_nothing():
    _, outputs = lifted(LEAK, store=False)
    assert forwarded(outputs) == outputs


def test_a_replayed_reply_is_remembered_as_it_was_when_live(small_memory):
    saved = sent_by(start(LEAK, "responses"), stream_for(LEAK, "responses"))
    small_memory()
    calls, outputs = lifted(LEAK, [saved])
    assert forwarded(outputs) == calls + outputs


def test_the_memory_is_bounded_in_calls_and_bytes():
    def is_remembered(outputs):
        return len(forwarded(outputs)) == 2

    turns = [lifted(turn(block("bash", command=f"echo {n}")))[1] for n in range(4)]
    assert [*map(is_remembered, turns)] == [False, True, True, True]
    too_large, large = (lifted(turn(block("bash", command="x" * size)))[1] for size in (2000, 1500))
    assert [*map(is_remembered, [*turns, too_large, large])] == [False, False, False, True, False, True]


@pytest.mark.parametrize("fields", [GOES_ON, {"conversation": "conv_1"}, {}], ids=["response", "conversation", "item"])
def test_a_call_goes_back_only_to_its_owner(fields):
    request = request_for(LEAK, "responses") | fields
    sent = sent_by(Pump("responses", request, owner="a"), stream_for(LEAK, "responses"))
    call, output = [item for item in read(sent, "responses").history if "call_id" in item]
    items = [output] if fields else [{"type": "item_reference", "id": call["id"]}, output]

    def forwarded_for(owner):
        return json.loads(Pump("responses", fields | {"input": items}, owner=owner).request_body())["input"]

    assert [*map(forwarded_for, ["b", "", "a"])] == [items, items, [call, output]]
