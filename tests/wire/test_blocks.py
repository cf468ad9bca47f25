"""Responses and Messages."""

import json

import pytest

from tests.support.cases import CASES, LEAK, LS, block, turn
from tests.support.inprocess import pump, run, start
from tests.support.reading import events_in, read
from tests.support.replies import events_for, sse, stream_for

ONLY_MARKUP = turn(block("bash", command="ls"), reasoning="Hm.")


def through(protocol, events, case=LEAK):
    numbered = (each | {"sequence_number": n} if protocol == "responses" else each for n, each in enumerate(events))
    return pump(start(case, protocol), map(sse, numbered))


@pytest.mark.parametrize("size", [0, 4])
def test_a_text_block_with_nothing_left_is_left_out(size):
    assert [item["type"] for item in run(ONLY_MARKUP, "responses", size)[0].history[:-1]] == [
        "reasoning",
        "function_call",
    ]
    thinking, call = run(ONLY_MARKUP, "messages", size)[0].history[0]["content"]
    assert (thinking, call["type"]) == ({"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}, "tool_use")


def test_thinking_events_keep_their_bytes():
    events = stream_for(ONLY_MARKUP, "messages")
    assert pump(start(ONLY_MARKUP, "messages"), events).startswith(b"".join(events[:5]))


def test_a_server_that_sends_no_deltas():
    events = [each for each in events_for(LEAK, "responses") if not each["type"].endswith("delta")]
    output = list(events_in(through("responses", events)))[-1]["response"]["output"]
    assert (output[0]["content"][0]["text"], output[1]["arguments"]) == ("Listing.\n\n", '{"command": "ls"}')


def test_a_last_event_with_empty_output_stays_so():
    *events, last = events_for(LEAK, "responses")
    *_, done, completed = events_in(
        through("responses", [*events, last | {"response": last["response"] | {"output": []}}])
    )
    assert (done["item"]["name"], completed["response"]["output"]) == ("bash", [])


def test_a_message_that_calls_follow_is_commentary():
    events = json.loads(
        json.dumps(events_for(LEAK, "responses")).replace('"role":', '"phase": "final_answer", "role":')
    )
    assert read(through("responses", events), "responses").history[0]["phase"] == "commentary"


def test_a_freeform_twin_is_sent_once():
    case = CASES["codex-custom-tool"]
    *events, last = events_for(case, "responses")
    item = case["expect"]["calls"][0] | {"id": "c", "call_id": "native", "status": "completed"}
    events += [
        {"type": "response.output_item.added", "output_index": 1, "item": item | {"input": ""}},
        {"type": "response.custom_tool_call_input.delta", "output_index": 1, "delta": item["input"]},
        {"type": "response.output_item.done", "output_index": 1, "item": item},
    ]
    last["response"]["output"].append(item)
    assert read(through("responses", [*events, last], case), "responses").ids == ["native"]


def test_markup_that_runs_over_two_text_blocks():
    first, second = (events_for(turn(text), "messages") for text in (LEAK["content"][:40], LEAK["content"][40:]))
    events = first[:-2] + [each | {"index": 1} if "index" in each else each for each in second[1:]]
    seen = read(through("messages", events), "messages")
    assert (seen.text, seen.calls, len(seen.history[0]["content"])) == ("Listing.\n\n", [LS], 2)


@pytest.mark.parametrize("protocol", ["responses", "messages"])
def test_a_filtered_turn_is_unchanged(protocol):
    events = stream_for(LEAK | {"finish_reason": "content_filter"}, protocol)
    assert pump(start(LEAK, protocol), events) == b"".join(events)
