import json
from itertools import chain, zip_longest

import pytest

from tests.support.cases import LEAK, LS, block, turn
from tests.support.inprocess import pump, start
from tests.support.reading import events_in, read
from tests.support.replies import DONE, body_for, chat_chunk, cut, events_for, sse

MARKUP = block("bash", command="ls")
NATIVE = {"index": 0, "id": "n", "type": "function", "function": {"name": "read_file", "arguments": '{"path": "a"}'}}


def through(*events, case=LEAK):
    return pump(start(case), [each if isinstance(each, bytes) else sse(each) for each in events])


def test_choices_are_lifted_apart():
    def choice(case, index):
        return [each | {"choices": [each["choices"][0] | {"index": index}]} for each in events_for(case, "chat")]

    streams = choice(LEAK, 0), choice(turn("a < b and so on"), 1), choice(turn(block("read_file", path="a")), 2)
    sent = through(*filter(None, chain(*zip_longest(*streams))), DONE)
    seen = [read(sent, "chat", index) for index in range(3)]
    assert [(each.text, len(each.calls), each.finish) for each in seen] == [
        ("Listing.\n\n", 1, "tool_calls"),
        ("a < b and so on", 0, "stop"),
        ("", 1, "tool_calls"),
    ]


def test_choices_in_one_body_or_chunk_get_their_own_ids():
    body = json.loads(body_for(LEAK, "chat"))
    body["choices"].append(body["choices"][0] | {"index": 1})
    chunk = chat_chunk({"content": MARKUP}, "stop")
    chunk["choices"].append(chunk["choices"][0] | {"index": 1})
    for sent in through(json.dumps(body).encode()), through(chunk):
        first, second = read(sent, "chat", 0), read(sent, "chat", 1)
        assert first.calls == second.calls == [LS]
        assert first.ids != second.ids


def test_unknown_fields_comments_and_event_ids_survive():
    held = chat_chunk({"content": MARKUP[20:], "mine": 1}, vendor={"a": float("nan")})
    sent = through(
        chat_chunk({"content": MARKUP[:20]}), b": keep-alive\n\n", b"id: 7\n" + sse(held), chat_chunk({}, "stop")
    )
    assert b': keep-alive\n\nid: 7\ndata: {"id"' in sent
    assert b'"delta":{"content":"","mine":1}' in sent
    assert b'"vendor":{"a":NaN}' in sent
    assert {event["system_fingerprint"] for event in events_in(sent)} == {"fp_0a1b2c3d4e"}


def test_text_on_the_finish_chunk_comes_before_the_call_and_usage_comes_once():
    events = list(events_in(through(chat_chunk({"content": LEAK["content"]}, "stop", usage={"completion_tokens": 3}))))
    assert [(list(e["choices"][0]["delta"]), e["choices"][0]["finish_reason"], "usage" in e) for e in events] == [
        (["content"], None, False),
        (["tool_calls"], None, False),
        ([], "tool_calls", True),
    ]


def test_a_repeated_finish_reason_is_rewritten_and_sends_no_second_call():
    seen = read(
        through(*events_for(LEAK, "chat"), chat_chunk({}, "stop", usage={"completion_tokens": 9}), DONE), "chat"
    )
    assert (seen.calls, seen.finish, seen.tokens) == ([LS], "tool_calls", 9)


def test_done_with_no_finish_reason_ends_the_turn():
    seen = read(through(chat_chunk({"content": MARKUP}), DONE), "chat")
    assert (seen.calls, seen.finish) == ([LS], "tool_calls")


@pytest.mark.parametrize("ending", ["content_filter", "insufficient_system_resource", "aborted", "error", None])
def test_a_failed_turn_lifts_nothing(ending):
    events = [sse(chat_chunk({"content": MARKUP})), sse(chat_chunk({}, ending) if ending else {"error": {}, "a": 1})]
    assert through(*events) == b"".join(events)


def test_markup_comes_back_when_the_turn_fails_after_a_native_call():
    sent = through(
        chat_chunk({"content": MARKUP}), chat_chunk({"tool_calls": [NATIVE]}), chat_chunk({}, "content_filter")
    )
    assert (read(sent, "chat").text, read(sent, "chat").ids) == (MARKUP, ["n"])


def test_reasoning_under_its_other_name():
    assert read(through(chat_chunk({"reasoning": MARKUP}), chat_chunk({}, "stop")), "chat").calls == [LS]


def test_a_freeform_tool_gets_a_custom_call():
    case = turn(block("patch", input="+x"), wire_tools=[{"type": "custom", "custom": {"name": "patch"}}])
    (call,) = json.loads(through(body_for(case, "chat"), case=case))["choices"][0]["message"]["tool_calls"]
    assert (call["type"], call["custom"]) == ("custom", {"name": "patch", "input": "+x"})


def test_a_call_with_no_arguments_is_healthy():
    for arguments in ("", "{}"):
        first = NATIVE | {"index": 0, "function": {"name": "finish", "arguments": arguments}}
        deltas = {"tool_calls": [first]}, {"tool_calls": [NATIVE | {"index": 1}]}
        events = [*map(sse, map(chat_chunk, deltas)), sse(chat_chunk({}, "tool_calls"))]
        assert through(*events) == b"".join(events)


def test_a_surrogate_pair_split_over_deltas_and_a_lone_one_survive():
    before, after = block("bash", command="@").split("@")
    pieces = [before + "\ud83d", "\ude42 \udc80" + after]
    sent = through(*(chat_chunk({"content": piece}) for piece in pieces), chat_chunk({}, "stop"))
    assert read(sent, "chat").calls[0]["arguments"] == {"command": "🙂 \udc80"}


def test_content_as_a_list_of_parts():
    image = {"type": "image_url", "image_url": {"url": "x"}}
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    parts = [thought, image, *({"type": "text", "text": piece} for piece in cut(LEAK["content"], 7))]
    body = json.loads(body_for(LEAK, "chat"))
    body["choices"][0]["message"]["content"] = parts
    whole = [json.loads(through(json.dumps(body).encode()))["choices"][0]["message"]]
    events = events_in(through(*(chat_chunk({"content": [part]}) for part in parts), chat_chunk({}, "stop")))
    for messages in whole, [event["choices"][0]["delta"] for event in events]:
        sent = [part for message in messages for part in message.get("content", [])]
        assert sent[:2] == [thought, image]
        assert "".join(part["text"] for part in sent[2:]) == "Listing.\n\n"
        (call,) = messages[-1].get("tool_calls") or messages[-2]["tool_calls"]
        assert call["function"]["name"] == "bash"
        assert "_ET_" not in call["id"]
