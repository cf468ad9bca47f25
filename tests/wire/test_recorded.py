"""Streams that llama.cpp and Ollama sent, and the ways in which other servers address Responses items."""

import pytest

from tests.servers.scripts import CASE, ROUTES, SCRIPTS, recorded_events
from tests.support.cases import LEAK, LS, block, turn
from tests.support.reading import events_in, from_response_events
from tests.support.replies import cut, events_for, sse
from tests.support.wire import sent_by, start

every_route = pytest.mark.parametrize(("server", "protocol"), ROUTES)
TWIN = {"native_calls": [{"name": "bash", "arguments": "{}"}], "finish_reason": "tool_calls"}
OTHER = {"native_calls": [{"name": "read_file", "arguments": '{"path": "a"}'}], "finish_reason": "tool_calls"}


@every_route
def test_a_clean_stream_keeps_its_bytes(server, protocol):
    events = recorded_events(server, protocol, "clean")
    assert sent_by(pump := start(CASE, protocol), events) == b"".join(events)
    assert (pump.outcome, pump.report().turns[0].ending) == ("clean", "stop")


@every_route
@pytest.mark.parametrize(("script", "outcome"), [("leak", "lifted"), ("twin", "mended")])
def test_the_client_gets_what_the_report_says(server, protocol, script, outcome):
    sent = sent_by(pump := start(CASE, protocol), recorded_events(server, protocol, script))
    (call,) = pump.report().calls
    assert (pump.outcome, call.arguments) == (outcome, '{"command": "ls"}')
    # Read again, it is a clean reply with that call.
    again = start(CASE, protocol)
    assert sent_by(again, [sent]) == sent
    (got,) = again.report().turns
    assert (again.outcome, got.text.strip()) == ("clean", "Listing.")
    assert [(each.id, each.name, each.arguments) for each in got.calls] == [(call.id, "bash", call.arguments)]
    if protocol == "responses":
        assert from_response_events(list(events_in(sent))).calls == [LS]


@every_route
@pytest.mark.parametrize("script", SCRIPTS)
def test_either_path_and_any_cut_give_the_same_bytes(server, protocol, script):
    events = recorded_events(server, protocol, script)
    slow = sent_by(start(CASE, protocol, shortcuts=False), events)
    for chunks in (events, cut(b"".join(events), 7), cut(b"".join(events), 900)):
        assert sent_by(start(CASE, protocol), chunks) == slow


def without(*keys):
    return lambda event: {key: value for key, value in event.items() if key not in keys}


ADDRESSES = {
    "no indexes": without("output_index", "content_index", "sequence_number"),
    "one index": lambda event: event | {"output_index": 0} if "output_index" in event else event,
}


@pytest.mark.parametrize("address", ADDRESSES)
@pytest.mark.parametrize("prose", ["", "Listing.\n\n"])
@pytest.mark.parametrize("natives", [{}, TWIN, OTHER], ids=["alone", "twin", "other"])
def test_items_are_known_by_id(address, prose, natives):
    case = turn(prose + block("bash", command="ls"), reasoning="Hm.") | natives
    sent = sent_by(start(case, "responses"), (sse(ADDRESSES[address](each)) for each in events_for(case, "responses")))
    seen = from_response_events(list(events_in(sent)))
    assert (seen.text, seen.calls[-1], len(seen.calls)) == (prose, LS, 1 + (natives is OTHER))


@pytest.mark.parametrize("item_id", [lambda number: f"id_{number}", lambda number: "same"], ids=["changing", "same"])
def test_items_are_known_by_index_where_ids_are_of_no_use(item_id):
    events = events_for(case := LEAK | TWIN | {"reasoning": "Hm."}, "responses")
    for number, event in enumerate(events):
        event.update({"item_id": item_id(number)} if "item_id" in event else {})
        event.update({"item": event["item"] | {"id": item_id(number)}} if "item" in event else {})
    sent = sent_by(start(case, "responses"), map(sse, events))
    assert b"DSML" not in sent
    assert [item.get("arguments") for item in list(events_in(sent))[-1]["response"]["output"]][2:] == [
        '{"command": "ls"}'
    ]


def test_text_whose_item_was_never_announced():
    events = [each for each in events_for(LEAK, "responses") if "_item." not in each["type"]]
    sent = list(events_in(sent_by(start(LEAK, "responses"), map(sse, events))))
    assert "".join(each["delta"] for each in sent if each["type"] == "response.output_text.delta") == "Listing.\n\n"
    assert [item["type"] for item in sent[-1]["response"]["output"]] == ["message", "function_call"]
