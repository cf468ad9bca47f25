"""When upstream is asked again, and what the client gets. Every scenario runs in all four protocols."""

import json
from dataclasses import dataclass, field

import pytest

from tests.support.asking import REFUSED, chunks_for, native, play, runs
from tests.support.cases import BASH, CASES, LEAK, block, dsml, tool, turn
from tests.support.effort import spread
from tests.support.reading import assert_deepseek_accepts, events_in
from tests.support.replies import DONE, chat_chunk, events_for, sse, stream_for
from tests.support.wire import PROTOCOLS, start

PI = "pi/1.10.0"
LS = block("bash", command="ls")
RM = block("bash", command="rm -r a")
DEAD = turn('Listing.\n\n<§tool_calls>\n<§invoke name="bash">\n<§parameter name="command" string="true">ls')
LOST_CP = block("bash", command="cp -r a b").replace("parameter>", "parameter> then")
HALF = turn(f"{LOST_CP}\n{RM}")
EXAMPLE = turn(f"A call looks like this:\n\n{RM}\n\nEach invoke names a tool.")
RUN_ON = runs(f"ls\nNo, wait.</think>\n\n{LS[:60]}")
UNCLOSED = runs(dsml('ls">\n<§parameter name="timeout" string="false">20'))
SWALLOWED = turn("Listing.", reasoning="Hm.", tokens=90)
SUMMARY = turn(f"So far:\n\n{LS}", tools=None)
JSON_TEXT = ("chat", "responses")
# The first reply's text, whole.
FIRST = object()


@dataclass
class Scenario:
    replies: list
    requests: int
    commands: list = field(default_factory=list)
    text: object = ""
    # For each later request, whether it has a note.
    notes: list | None = None
    protocols: tuple = PROTOCOLS
    keywords: dict = field(default_factory=dict)


SCENARIOS = {
    "dead, then native": Scenario([DEAD, runs("ls", content="Again.")], 2, ["ls"], "Listing.", [False]),
    "dead, then a leak": Scenario([DEAD, turn(f"Again.\n\n{LS}")], 2, ["ls"], "Listing."),
    "dead twice": Scenario([DEAD, DEAD, runs("ls")], 3, ["ls"], "Listing.", [False, True]),
    "always dead": Scenario([DEAD], 4, text=FIRST, notes=[False, True, True]),
    "dead, then an answer": Scenario([DEAD, turn(" It is empty.")], 2, text="Listing. It is empty."),
    "dead, then refused": Scenario([DEAD, REFUSED], 2, text=FIRST),
    "dead, then cut off": Scenario([DEAD, turn(LS, finish_reason="length"), runs("ls")], 2, text=FIRST),
    "dead, then filtered": Scenario([DEAD, turn("No.", finish_reason="content_filter")], 2, text=FIRST),
    "dead, empty, spoiled, good": Scenario([DEAD, turn(), RUN_ON, runs("ls")], 4, ["ls"], "Listing."),
    "one of two is lost": Scenario([HALF, runs("cp -r a b", "rm -r a")], 2, ["cp -r a b", "rm -r a"]),
    "the first of two is always lost": Scenario([HALF], 4, text=FIRST),
    "the second of two is always lost": Scenario([turn(f"{LS}\n{LOST_CP}")], 4, ["ls"], LOST_CP),
    "a lost call beside a native one": Scenario([runs("pwd", content=LOST_CP), runs("a", "b")], 2, ["a", "b"]),
    "always lost beside a native one": Scenario([runs("pwd", content=LOST_CP)], 4, ["pwd"], FIRST),
    "an empty block": Scenario([turn("Listing.\n\n<§tool_calls>\n</§tool_calls>"), runs("ls")], 2, ["ls"], "Listing."),
    "empty": Scenario([turn(), runs("ls", content="Now.")], 2, ["ls"], "Now."),
    "empty, then an answer": Scenario([turn(), turn("Done.")], 2, text="Done."),
    "always empty": Scenario([turn()], 4),
    "only reasoning": Scenario([turn(reasoning="I should list it."), runs("ls")], 2, ["ls"]),
    "only an inline thought": Scenario([turn("<think>Hm.</think>"), runs("ls")], 2, ["ls"], FIRST),
    "reasoning only in the later attempt": Scenario([DEAD, runs("ls", reasoning="Hm.")], 2, ["ls"], "Listing."),
    "swallowed": Scenario([SWALLOWED, runs("ls")], 2, ["ls"], "Listing.", [False]),
    "swallowed, then an answer": Scenario([SWALLOWED, turn("Empty.")], 2, text="Listing. Empty."),
    "always swallowed": Scenario([SWALLOWED], 2, text=FIRST),
    "not JSON": Scenario([native('{"command">ls: '), runs("ls")], 2, ["ls"], protocols=JSON_TEXT),
    "a raw line break": Scenario([native('{"command": "a\nb"}'), runs("ls")], 2, ["ls"], protocols=JSON_TEXT),
    "a key twice": Scenario([native('{"command": "a", "command": "b"}'), runs("ls")], 2, ["ls"], protocols=JSON_TEXT),
    "always a key twice": Scenario([native('{"command": "a", "command": "b"}')], 4, protocols=JSON_TEXT),
    "markup in a name": Scenario([native('{"command": "a"}', name='bash">\n<§'), runs("ls")], 2, ["ls"]),
    "runs on": Scenario([RUN_ON, runs("ls")], 2, ["ls"]),
    "runs on, then an answer": Scenario([RUN_ON, turn("Done.")], 2, text="Done."),
    "always runs on": Scenario([RUN_ON], 4),
    "no sure end": Scenario([UNCLOSED, runs("ls")], 2, ["ls"]),
    "an example, not meant": Scenario([EXAMPLE, turn("No call.")], 2, text=FIRST, notes=[True]),
    "an example, meant": Scenario(
        [EXAMPLE, runs("rm -r a")], 2, ["rm -r a"], "A call looks like this: Each invoke names a tool."
    ),
    "an example, then refused": Scenario([EXAMPLE, REFUSED], 2, text=FIRST),
    "an example at the token limit": Scenario([EXAMPLE | {"finish_reason": "length"}], 1, text=FIRST),
    "no tools, then text": Scenario([SUMMARY, turn(" all done.")], 2, [], "So far: all done.", [True]),
    "no tools, and it insists": Scenario([SUMMARY], 4, ["ls"], "So far:", [True] * 3),
    "no tools, for a known agent": Scenario([SUMMARY], 4, [], "So far:", keywords={"user_agent": PI}),
    "no tools, and a native call": Scenario([runs("ls", tools=None), turn("Done.")], 2, [], "Done.", [True]),
    "no tools, but tags in the prompt": Scenario(
        [SUMMARY | {"history": [{"role": "system", "content": "Use <bash>…</bash>."}]}], 1, ["ls"], "So far:"
    ),
    "tool_choice none": Scenario([turn(LS, tool_choice="none"), turn("Done.")], 2, [], "Done.", [True]),
    "a signed request": Scenario([DEAD], 4, text=FIRST, notes=[False] * 3, keywords={"is_signed": True}),
    "one retry": Scenario([DEAD], 2, text=FIRST, keywords={"retries": 1}),
}
NEVER_ASKED = {
    "an answer": turn("All done."),
    "an answer with hidden reasoning": turn("Done.", tokens=900),
    "an answer after a summary of reasoning": SWALLOWED | {"model": "claude-opus-5"},
    "a short answer": turn("👍"),
    "a leak": LEAK,
    "a healthy call": runs("ls"),
    "a wrong key": native('{"cmd": "ls"}'),
    "a mended call": CASES["native-arguments-wrapper"],
    "the token limit": DEAD | {"finish_reason": "length"},
    "empty at the token limit": turn(finish_reason="length"),
    "a filter": DEAD | {"finish_reason": "content_filter"},
    "a closed quote": turn(f"See:\n```\n{LS}\n```"),
    "an echo": turn(LS, user=LS),
    "the echo of broken markup": DEAD | {"user": f"Why does this fail?\n{DEAD['content']}"},
    "another tool than the chosen one": LEAK | {"tool_choice": {"type": "function", "function": {"name": "read_file"}}},
    "closers after an answer": CASES["three-closers-after-prose"],
    "a spoiled call that streamed live": RUN_ON | {"model": "gpt-5"},
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(name):
    scenario = SCENARIOS[name]
    first = scenario.replies[0]
    text = first["content"] if scenario.text is FIRST else scenario.text
    for protocol in scenario.protocols:
        for size in [0, *spread((1, 5), 1, name + protocol)]:
            played = play(scenario.replies, protocol, size, **scenario.keywords)
            seen = played.seen
            assert (len(played.requests), played.commands) == (scenario.requests, scenario.commands), protocol
            assert seen.text.split() == text.split()
            assert seen.text == played.report.turns[0].text
            assert scenario.notes in (None, played.notes)
            assert seen.reasoning == first.get("reasoning", "")
            assert len(set(seen.ids)) == len(seen.ids)
            if first["finish_reason"] != "length":
                assert seen.finish == ("tool_calls" if seen.calls else "stop")
            if protocol != "ollama" and first["tools"] and "tool_choice" not in first:
                assert_next_requests_pass(played, protocol)


def assert_next_requests_pass(played, protocol):
    bodies = [json.loads(body) for body in played.requests]
    key = "input" if protocol == "responses" else "messages"
    if played.seen.calls:
        bodies.append(bodies[0] | {key: bodies[0][key] + played.seen.history})
    for body in bodies:
        assert_deepseek_accepts(body, protocol)


@pytest.mark.parametrize("name", NEVER_ASKED)
def test_what_is_never_asked_again(any_protocol, name):
    for size in (0, 5):
        played = play([NEVER_ASKED[name], runs("pwd")], any_protocol, size)
        assert len(played.requests) == 1
        assert played.sent == play([NEVER_ASKED[name]], any_protocol, size, can_ask=False).sent


@pytest.mark.parametrize(
    ("reply", "options"),
    [
        (DEAD, {"retries": 0}),
        (DEAD, {"dead_turn": "pass"}),
        (DEAD, {"dead_turn": "error"}),
        (turn(), {"dead_turn": "pass"}),
        (SUMMARY, {"no_tools": "call"}),
        (SUMMARY, {"no_tools": "text"}),
        (SUMMARY | {"content": LS}, {"no_tools": "strip"}),
        (RUN_ON, {"native_calls": "live"}),
    ],
)
def test_options_that_ask_nothing(any_protocol, reply, options):
    assert len(play([reply], any_protocol, **options).requests) == 1


@pytest.mark.parametrize("keywords", [{"can_ask": False}, {"retries": 0}, {"dead_turn": "pass"}])
def test_where_nobody_is_asked_an_example_is_lifted_and_half_a_turn_is_not(any_protocol, keywords):
    assert play([EXAMPLE], any_protocol, **keywords).commands == ["rm -r a"]
    assert play([HALF], any_protocol, **keywords).commands == []


def test_no_call_runs_after_a_spoiled_one(any_protocol):
    calls = [*runs("pwd")["native_calls"], *RUN_ON["native_calls"], *runs("rm -r a")["native_calls"]]
    played = play([turn(RM.replace("-r a", "b"), native_calls=calls, finish_reason="tool_calls")], any_protocol)
    assert played.commands == ["pwd"]
    assert [call.withheld for call in played.report.calls] == [False, True, True]


def test_a_spoiled_call_of_a_tool_that_needs_no_key_loses_its_name(any_protocol):
    played = play([RUN_ON | {"tools": [tool("bash", command="string")]}], any_protocol)
    assert [call["name"] for call in played.seen.calls] == ["damaged_call"]


def test_a_spoiled_call_is_left_out_of_a_reply_that_broke_off(any_protocol):
    exchange = start(RUN_ON, any_protocol, can_ask=True)
    sent = b"".join(map(exchange.feed, stream_for(RUN_ON, any_protocol, 50)[:-1])) + exchange.close(broken=True)
    assert (b"No, wait" in sent, exchange.asks_again, exchange.outcome) == (False, False, "unrecovered")


@pytest.mark.parametrize("size", [0, 5])
def test_usage_is_that_of_the_attempt_delivered_and_each_is_on_the_record(any_protocol, size):
    played = play([DEAD | {"tokens": 20}, turn(tokens=1), runs("ls", tokens=7)], any_protocol, size)
    report = played.report
    assert (played.seen.tokens, report.outcome, report.extra_requests) == (7, "rescued", 2)
    assert [(a.problem, a.has_note, a.delivered, a.input_tokens, a.output_tokens) for a in report.attempts] == [
        ("lost-call", False, False, 11, 20),
        ("empty-turn", False, False, 11, 1),
        (None, True, True, 11, 7),
    ]
    assert "<" in report.attempts[0].turn.markup[0]
    failed = play([DEAD | {"tokens": 20}, REFUSED], any_protocol, size)
    assert (failed.seen.tokens, failed.report.gave_up, failed.report.attempts[1].failure) == (20, True, "HTTP 503")
    assert failed.sent == b"".join(chunks_for(DEAD | {"tokens": 20}, any_protocol, size))


@pytest.mark.parametrize(("reply", "reason"), [(turn(), "empty"), (SWALLOWED, "swallowed")])
def test_an_empty_or_swallowed_turn_is_not_clean(any_protocol, reply, reason):
    played = play([reply], any_protocol, can_ask=False)
    assert (played.report.outcome, played.report.unrecovered[0].reason) == ("unrecovered", reason)
    assert played.sent == b"".join(chunks_for(reply, any_protocol, 5))


@pytest.mark.parametrize(("reasoning_tokens", "requests"), [(80, 1), (10, 2)])
def test_reasoning_that_is_counted_apart(reasoning_tokens, requests):
    usage = {"completion_tokens": 90, "completion_tokens_details": {"reasoning_tokens": reasoning_tokens}}
    events = [chat_chunk({"content": "Listing."}), chat_chunk({}, "stop"), {"choices": [], "usage": usage}]
    assert len(play([[*map(sse, events), DONE], runs("ls")], request=LEAK).requests) == requests


@pytest.mark.parametrize("delta", [{"refusal": "No."}, {"audio": {"id": "a"}}, {"content": [{"type": "image_url"}]}])
def test_other_output_is_not_empty(delta):
    assert play([[sse(chat_chunk(delta, "stop")), DONE]], request=LEAK).report.outcome == "clean"


def test_several_choices_are_not_asked_again():
    events = [chat_chunk({"content": DEAD["content"]}, "stop", index) for index in (0, 1)]
    assert len(play([[*map(sse, events), DONE]], request=DEAD).requests) == 1


def test_a_note_holds_no_markup_or_model_text_and_a_prefix_gets_none(any_protocol):
    key = "input" if any_protocol == "responses" else "messages"
    for reply in (DEAD, RUN_ON, turn(), EXAMPLE, SUMMARY):
        first, *_, last = map(json.loads, play([reply], any_protocol).requests)
        *history, note = last.pop(key)
        assert (history, note["role"], last) == (first.pop(key), "user", first)
        assert not any(word in note["content"] for word in ("<", "DSML", "Listing", "bash"))
    prefixed = DEAD | {"history": [{"role": "assistant", "content": "So, "}]}
    assert play([prefixed], any_protocol).notes == [False] * 3


def test_a_note_follows_an_input_that_is_one_string():
    *_, last = play([DEAD], "responses", fields={"input": "Go on."}).requests
    assert json.loads(last)["input"][0] == {"role": "user", "content": "Go on."}


def test_a_conversation_that_the_server_keeps_is_not_repeated():
    assert len(play([DEAD], "responses", fields={"conversation": "conv_1"}).requests) == 1


def with_response_id(case, response_id):
    return [event.replace(b"resp_7", response_id.encode()) for event in stream_for(case, "responses")]


@pytest.mark.parametrize("later", [runs("ls"), runs("ls", reasoning="Hm."), turn(LS)], ids=["native", "new id", "leak"])
def test_the_client_can_go_on_from_the_response_whose_calls_it_got(later, request):
    response_id = f"resp_{request.node.name}"
    played = play([DEAD, with_response_id(later, response_id)], "responses")
    assert list(events_in(played.sent))[-1]["response"]["id"] == response_id
    following = {"previous_response_id": response_id, "input": played.seen.history[-1:]}
    *put_back, output = json.loads(start(LEAK, "responses", following).request_body())["input"]
    stored = events_for(later, "responses")[-1]["response"]["output"]
    assert [item["call_id"] for item in stored + put_back if "call_id" in item] == [output["call_id"]]


def test_a_later_call_keeps_the_fields_that_its_server_wants_back():
    call = {"index": 0, "id": "a", "function": {"name": "bash", "arguments": "{}"}, "extra_content": {"signed": "x"}}
    later = [sse(chat_chunk({"tool_calls": [call]}, "tool_calls")), DONE]
    assert b'"extra_content":{"signed":"x"}' in play([turn(model="gemini-3"), later]).sent


@pytest.mark.parametrize("later", [[], [b"<html>Busy</html>"], [sse({"error": {"message": "busy"}})]])
def test_a_later_reply_with_no_turn_gives_the_first(protocol, later):
    played = play([DEAD, later], protocol)
    assert played.sent == b"".join(chunks_for(DEAD, protocol, 5))
    assert played.report.attempts[1].failure


def test_a_later_reply_that_breaks_off_anywhere_gives_the_first(any_protocol):
    later = stream_for(runs("ls", content="Now."), any_protocol)
    for end in range(len(later)):
        exchange = start(DEAD, any_protocol, can_ask=True)
        sent = b"".join(map(exchange.feed, stream_for(DEAD, any_protocol))) + exchange.close()
        exchange.request_body()
        sent += b"".join(map(exchange.feed, later[:end])) + exchange.close(broken=True)
        assert (sent, exchange.asks_again) == (b"".join(stream_for(DEAD, any_protocol)), False)


@pytest.mark.parametrize(
    ("model", "options", "is_live"),
    [
        ("deepseek-flash", {}, False),
        ("my-alias", {}, False),
        ("deepseek-r1-distill-qwen-32b", {}, False),
        ("qwen3-coder", {"dialects": "auto"}, False),
        ("qwen3-coder", {}, True),
        ("anthropic/claude-opus-5", {}, True),
        ("gpt-5.5", {}, True),
        ("models/gemini-3-pro", {}, True),
        ("deepseek-flash", {"native_calls": "live"}, True),
    ],
)
def test_which_native_calls_stream_live(any_protocol, model, options, is_live):
    case = runs("x" * 400, tools=[BASH], model=model)
    exchange, events = start(case, any_protocol, can_ask=True, **options), stream_for(case, any_protocol)
    early = b"".join(map(exchange.feed, events[:-1]))
    assert (b"xxxx" in early) == is_live
    assert early + exchange.feed(events[-1]) + exchange.close() == b"".join(events)


def test_a_clean_answer_does_not_parse_the_request(any_protocol):
    assert "body" not in vars(play([turn("If a < b, hello.", reasoning="Hm.")], any_protocol).exchange.request)


@pytest.mark.parametrize(
    "content", ['END = "</think>"\nOPEN = "<§tool_calls>"', "After `</think>` comes `<§invoke>`.", "a</think>b"]
)
def test_quoted_tokens_in_a_native_value_are_harmless(any_protocol, content):
    played = play([case := runs(dsml(content))], any_protocol)
    assert (played.sent, played.report.outcome) == (b"".join(chunks_for(case, any_protocol, 5)), "clean")


@pytest.mark.parametrize("token", ["</think>", "<｜end▁of▁sentence｜>"])
@pytest.mark.parametrize("finish", ["tool_calls", "length"])
def test_a_value_that_runs_on_never_runs(any_protocol, token, finish):
    played = play([runs(f"ls\n{token}Now the tests.\n\n{LS[:45]}") | {"finish_reason": finish}], any_protocol)
    assert (played.commands, played.report.unrecovered[0].reason) == ([], "run-on")
