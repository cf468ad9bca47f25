"""What a later request says, and that it never brings back what has run."""

import json

import pytest

from dsml_lift.turn.asking import AFTER_CALLS, FIRST_STEP, TEXT_ONLY
from tests.support.asking import native, play, runs
from tests.support.cases import LEAK, block, turn
from tests.support.wire import start

DEAD = turn(LEAK["content"].partition("s</")[0])


def history_after(protocol, *commands, **more):
    """An assistant turn for each command, and its result."""
    history = []
    for number, command in enumerate(commands):
        call_id, arguments = f"call_{number}", {"command": command, **more}
        function = {"name": "bash", "arguments": arguments if protocol == "ollama" else json.dumps(arguments)}
        if protocol == "responses":
            history.append({"type": "function_call", "call_id": call_id, **function})
            history.append({"type": "function_call_output", "call_id": call_id, "output": "ok"})
        elif protocol == "messages":
            use = {"type": "tool_use", "id": call_id, "name": "bash", "input": arguments}
            history.append({"role": "assistant", "content": [use]})
            history.append({"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id}]})
        else:
            history.append({"role": "assistant", "tool_calls": [{"id": call_id, "function": function}]})
            history.append({"role": "tool", "tool_call_id": call_id, "content": "ok"})
    return history


def last_history(played):
    body = json.loads(played.requests[-1])
    return body.get("input") or body["messages"]


def test_the_note_is_true_of_the_history(any_protocol):
    after_call = DEAD | {"history": history_after(any_protocol, "pay 100")}
    for reply, note in ((DEAD, FIRST_STEP), (after_call, AFTER_CALLS), (LEAK | {"tools": None}, TEXT_ONLY)):
        played = play([reply], any_protocol)
        first = json.loads(played.requests[0])
        key = "input" if any_protocol == "responses" else "messages"
        assert json.loads(played.requests[-1]) == first | {key: [*first[key], {"role": "user", "content": note}]}


@pytest.mark.parametrize("last", [{"role": "system", "content": "Be brief."}, {"type": "compaction_trigger"}])
def test_the_note_stands_before_what_must_be_last(last):
    *_, note, after = last_history(play([DEAD | {"history": [last]}], "responses"))
    assert (note["content"], after) == (FIRST_STEP, last)


def test_a_note_follows_an_input_that_is_one_string():
    assert last_history(play([DEAD], "responses", fields={"input": "Go on."}))[0]["content"] == "Go on."


def test_a_prefix_gets_no_note(any_protocol):
    assert play([DEAD | {"history": [{"role": "assistant", "content": "So, "}]}], any_protocol).notes == [False] * 3


def test_there_is_no_note_where_only_the_server_knows_what_has_run():
    fields = {"previous_response_id": "resp_1", "input": history_after("responses", "pay 100")[1:]}
    assert play([DEAD], "responses", fields=fields).notes == [False] * 3


def sampling(protocol, **values):
    return {"options": values} if protocol == "ollama" else values


def test_at_temperature_0_the_note_comes_at_once(any_protocol):
    fields = sampling(any_protocol, temperature=0)
    assert play([DEAD], any_protocol, fields=fields).notes == [True] * 3
    assert play([turn()], any_protocol, fields=fields).notes == [True]


@pytest.mark.parametrize(
    ("seed", "is_signed", "seeds"), [(7, False, [7, 8, 9, 10]), (7, True, [7] * 4), (-1, False, [-1] * 4)]
)
def test_a_pinned_seed_is_changed(any_protocol, seed, is_signed, seeds):
    played = play([DEAD], any_protocol, fields=sampling(any_protocol, seed=seed), is_signed=is_signed)
    assert [body.get("options", body)["seed"] for body in map(json.loads, played.requests)] == seeds


@pytest.mark.parametrize("cache", [{}, {"X-OpenRouter-Cache": "true"}])
def test_a_later_request_gets_past_caches(cache):
    pump, given = start(turn(), "chat", can_ask=True), {"Idempotency-Key": "a", **cache}
    first = pump.request_headers(given)
    pump.feed(b'{"choices": [{"message": {"content": ""}, "finish_reason": "stop"}]}')
    pump.close()
    later = pump.request_headers(given)
    assert first.items() - later.items() == {("idempotency-key", "a")}
    cleared = {"x-openrouter-cache-clear": "true"} if cache else {}
    assert dict(later.items() - first.items()) == {"cache-control": "no-cache"} | cleared


@pytest.mark.parametrize("size", [0, 5])
@pytest.mark.parametrize(
    "repeat",
    [
        runs("pay 100"),
        runs("ls", "pay 100"),
        turn(block("shell", cmd="pay 100")),
        native('{"timeout": 9, "command": "pay 100\\n"}'),
    ],
)
def test_what_has_just_run_does_not_come_back(any_protocol, repeat, size):
    first = DEAD | {"history": history_after(any_protocol, "pay 100", description="Pays")}
    played = play([first, repeat], any_protocol, size)
    assert (played.commands, played.notes) == ([], [False, True, True])
    assert [attempt.problem for attempt in played.report.attempts[1:]] == ["repeated-call"] * 3


@pytest.mark.parametrize(
    ("shown", "commands"),
    [
        (block("bash", command="make").partition("</")[0], ["make"]),
        (block("bash", command="make test").partition("</")[0], []),
        ('I ran "make". Next:', []),
    ],
)
def test_a_repeat_counts_if_the_first_reply_showed_the_same_values(any_protocol, shown, commands):
    first = turn(shown, history=history_after(any_protocol, "make"))
    assert play([first, first, runs("make")], any_protocol).commands == commands


def test_a_call_of_an_earlier_turn_may_come_again(any_protocol):
    first = DEAD | {"history": history_after(any_protocol, "make", "edit")}
    assert play([first, first, runs("make")], any_protocol).commands == ["make"]
