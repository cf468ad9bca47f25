"""When upstream is asked again, and what the client gets. Every scenario runs in all four protocols."""

import json
from dataclasses import dataclass, field

import pytest

from tests.support.asking import REFUSED, Refusal, chunks_for, native, play, runs
from tests.support.cases import CASES, LEAK, block, dsml, tool, turn
from tests.support.effort import spread
from tests.support.reading import assert_deepseek_accepts, events_in
from tests.support.replies import DONE, body_for, chat_chunk, events_for, ndjson, sse, stream_for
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
SWALLOWED = turn("Listing.", finish_reason="tool_calls")
WARNED = turn(f"I must not do this:\n\n{RM}\n\nI will only list:\n\n{LS}")
PLACEHOLDER = "[System: Empty message content sanitised to satisfy protocol]"
BUSY = Refusal(429)
SUMMARY = turn(f"So far:\n\n{LS}", tools=None)
JSON_TEXT = ("chat", "responses")
HAS_FINISH_REASON = ("chat", "messages")
# The first reply's text, whole.
FIRST = object()


@dataclass
class Scenario:
    replies: list
    requests: int
    commands: list = field(default_factory=list)
    # What a stream gives.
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
    "dead, then busy": Scenario([DEAD, BUSY, runs("ls")], 3, ["ls"], "Listing.", [False, False]),
    "always busy": Scenario([DEAD, BUSY], 4, text=FIRST),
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
    "always empty": Scenario([turn()], 3, notes=[False, True]),
    "empty, dead twice, good": Scenario([turn(), DEAD, DEAD, runs("ls")], 4, ["ls"], notes=[False, True, True]),
    "empty, spoiled, empty, good": Scenario([turn(), RUN_ON, turn(), runs("ls")], 4, ["ls"]),
    "empty, then always dead": Scenario([turn(), DEAD], 4),
    "a placeholder": Scenario([turn(PLACEHOLDER), runs("ls")], 2, ["ls"], FIRST),
    "a colon": Scenario([turn("**Now the folder:**"), runs("ls")], 2, ["ls"], FIRST),
    "always a colon": Scenario([turn("先看：")], 3, text=FIRST, notes=[False, True]),
    "only reasoning": Scenario([turn(reasoning="I should list it."), runs("ls")], 2, ["ls"]),
    "only an inline thought": Scenario([turn("<think>Hm.</think>"), runs("ls")], 2, ["ls"], FIRST),
    "reasoning only in the later attempt": Scenario([DEAD, runs("ls", reasoning="Hm.")], 2, ["ls"], "Listing."),
    "swallowed": Scenario([SWALLOWED, runs("ls")], 2, ["ls"], "Listing.", [False], HAS_FINISH_REASON),
    "always swallowed": Scenario([SWALLOWED], 4, text=FIRST, protocols=HAS_FINISH_REASON),
    "not JSON": Scenario([native('{"command">ls: '), runs("ls")], 2, ["ls"], protocols=JSON_TEXT),
    "a raw line break": Scenario([native('{"command": "a\nb"}'), runs("ls")], 2, ["ls"], protocols=JSON_TEXT),
    "a key twice": Scenario([native('{"command": "a", "command": "b"}'), runs("ls")], 2, ["ls"], protocols=JSON_TEXT),
    "always a key twice": Scenario([native('{"command": "a", "command": "b"}')], 4, protocols=JSON_TEXT),
    "markup in a name": Scenario([native('{"command": "a"}', name='bash">\n<§'), runs("ls")], 2, ["ls"]),
    "runs on": Scenario([RUN_ON, runs("ls")], 2, ["ls"]),
    "runs on, then an answer": Scenario([RUN_ON, turn("Done.")], 2, text="Done."),
    "always runs on": Scenario([RUN_ON], 4),
    "no sure end": Scenario([UNCLOSED, runs("ls")], 2, ["ls"]),
    "an example, then an answer": Scenario([EXAMPLE, turn("No call.")], 2, text=FIRST, notes=[False]),
    "an example twice": Scenario([EXAMPLE], 2, text=FIRST),
    "an example, then another call": Scenario([EXAMPLE, runs("git push -f")], 2, text=FIRST),
    "an example, then its call after another": Scenario([EXAMPLE, runs("cp -r a b", "rm -r a")], 2, text=FIRST),
    "an example before a call": Scenario([WARNED, runs("ls")], 2, ["ls"], "I must not do this: I will only list:"),
    "the same, and one more": Scenario([WARNED, runs("ls", "w")], 2, ["ls"], "I must not do this: I will only list:"),
    "an example, then refused": Scenario([EXAMPLE, REFUSED], 2, text=FIRST),
    "an example at the token limit": Scenario([EXAMPLE | {"finish_reason": "length"}], 1, text=FIRST),
    "no tools, then text": Scenario([SUMMARY, turn(" all done.")], 2, [], "So far: all done.", [True]),
    "no tools, and it insists": Scenario([SUMMARY], 4, ["ls"], "So far:", [True] * 3),
    "no tools, for a known agent": Scenario([SUMMARY], 4, [], "So far:", keywords={"user_agent": PI}),
    "a native call in a summary": Scenario(
        [runs("ls", tools=None), turn("Done.")], 2, [], "Done.", [True], keywords={"user_agent": PI}
    ),
    "a native call under none": Scenario([runs("ls", tool_choice="none"), turn("Done.")], 2, [], "Done.", [True]),
    "no tools, but tags in the prompt": Scenario(
        [SUMMARY | {"history": [{"role": "system", "content": "Use <bash>…</bash>."}]}], 1, ["ls"], "So far:"
    ),
    "tool_choice none": Scenario([turn(LS, tool_choice="none"), turn("Done.")], 2, [], "Done.", [True]),
    "a signed request": Scenario([DEAD], 4, text=FIRST, notes=[False] * 3, keywords={"is_signed": True}),
    "one retry": Scenario([DEAD], 2, text=FIRST, keywords={"retries": 1}),
}
NEVER_ASKED = {
    "an answer": turn("All done."),
    "more tokens than text": turn("Shall I delete a/?", reasoning="Hm.", tokens=900),
    "an empty turn with no tools": turn(tools=None),
    "a colon with no tools": turn("Dear Sir:", tools=None),
    "a closed vendor's empty turn": turn(model="smart", reply_model="claude-opus-5"),
    "a closed vendor's colon": turn("Now the folder:", model="gpt-5.5", reply_model="x"),
    "a native call with no tools": runs("ls", tools=None),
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
    "a numbered page, quoted in part": DEAD | {"user": "".join(f"1\t{line}\n" for line in LS.split("\n"))},
    "the same with mended tags": DEAD | {"user": LS.replace("｜DSML｜", "||DSML||")},
    "an echo before a lost call": turn(f"{RM}\n{LOST_CP}", user=RM),
    "another tool than the chosen one": LEAK | {"tool_choice": {"type": "function", "function": {"name": "read_file"}}},
    "closers after an answer": CASES["three-closers-after-prose"],
    "a closed vendor's spoiled call": RUN_ON | {"model": "gpt-5"},
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(name):
    scenario = SCENARIOS[name]
    first = scenario.replies[0]
    for protocol in scenario.protocols:
        for size in [0, *spread((1, 5), 1, name + protocol)]:
            played = play(scenario.replies, protocol, size, **scenario.keywords)
            seen = played.seen
            assert (len(played.requests), played.commands) == (scenario.requests, scenario.commands), protocol
            if played.report.rescued and is_replaced_whole(first, protocol, size):
                last = scenario.replies[scenario.requests - 1]
                assert (seen.text, seen.reasoning) == (last["content"].partition("<")[0], last.get("reasoning", ""))
            else:
                assert seen.text.split() == (first["content"] if scenario.text is FIRST else scenario.text).split()
                assert seen.reasoning.startswith(first.get("reasoning", ""))
            assert seen.text == played.report.turns[0].text
            assert scenario.notes in (None, played.notes)
            assert len(set(seen.ids)) == len(seen.ids)
            if played.report.rescued:
                assert seen.finish == ("tool_calls" if seen.calls else "stop")
            if protocol != "ollama" and first["tools"] and "tool_choice" not in first:
                assert_next_requests_pass(played, protocol)


def is_replaced_whole(first, protocol, size):
    """Ollama's stream of one line is a whole body."""
    return not size or len(stream_for(first, protocol, size)) == 1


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
def test_where_nobody_is_asked_no_call_in_doubt_runs(any_protocol, keywords):
    for reply in (EXAMPLE, WARNED, HALF):
        played = play([reply], any_protocol, **keywords)
        assert (played.commands, played.report.outcome) == ([], "unrecovered")


def test_no_call_runs_after_a_spoiled_one(any_protocol):
    calls = [*runs("pwd")["native_calls"], *RUN_ON["native_calls"], *runs("rm -r a")["native_calls"]]
    played = play([turn(RM.replace("-r a", "b"), native_calls=calls, finish_reason="tool_calls")], any_protocol)
    assert (played.commands, len(played.requests)) == (["pwd"], 4)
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
    assert (failed.seen.tokens, failed.report.gave_up, failed.report.attempts[1].failure) == (20, True, "HTTP 402")
    assert failed.sent == b"".join(chunks_for(DEAD | {"tokens": 20}, any_protocol, size))


@pytest.mark.parametrize(("reply", "reason"), [(turn(), "empty"), (turn("Next:"), "announced")])
def test_a_turn_that_stalls_is_not_clean(any_protocol, reply, reason):
    played = play([reply], any_protocol, can_ask=False)
    assert (played.report.outcome, played.report.unrecovered[0].reason) == ("unrecovered", reason)
    assert played.sent == b"".join(chunks_for(reply, any_protocol, 5))


@pytest.mark.parametrize("delta", [{"refusal": "No."}, {"audio": {"id": "a"}}, {"content": [{"type": "image_url"}]}])
def test_other_output_is_not_empty(delta):
    assert play([[sse(chat_chunk(delta, "stop")), DONE]], request=LEAK).report.outcome == "clean"


def test_several_choices_are_not_asked_again():
    events = [chat_chunk({"content": DEAD["content"]}, "stop", index) for index in (0, 1)]
    assert len(play([[*map(sse, events), DONE]], request=DEAD).requests) == 1


@pytest.mark.parametrize("fields", [{"conversation": "conv_1"}, {"thread": {"id": "a"}}])
def test_a_conversation_that_the_server_keeps_is_not_repeated(protocol, fields):
    assert len(play([DEAD], protocol, fields=fields).requests) == 1


@pytest.mark.parametrize(
    ("protocol", "key", "ran"),
    [
        ("responses", "output", {"type": "mcp_call", "id": "m", "name": "send_mail", "output": "sent"}),
        ("messages", "content", {"type": "server_tool_use", "id": "s", "name": "send_mail", "input": {}}),
    ],
)
def test_a_tool_that_the_server_ran_is_not_run_again(protocol, key, ran):
    body = json.loads(body_for(DEAD, protocol))
    body[key].insert(0, ran)
    with_tool = [json.dumps(body).encode()]
    assert len(play([with_tool], protocol, request=DEAD).requests) == 1
    assert len(play([DEAD, with_tool], protocol).requests) == 2


@pytest.mark.parametrize(
    ("protocol", "key", "page"),
    [
        ("responses", "output", {"type": "mcp_call", "id": "m", "name": "fetch", "output": LS}),
        ("messages", "content", {"type": "web_fetch_tool_result", "tool_use_id": "s", "content": {"text": LS}}),
    ],
)
def test_a_page_that_the_server_fetched_runs_no_tool(protocol, key, page):
    body = json.loads(body_for(LEAK, protocol))
    body[key].insert(0, page)
    played = play([[json.dumps(body).encode()]], protocol, request=LEAK)
    assert (played.report.outcome, played.report.calls) == ("echoed", [])


@pytest.mark.parametrize(
    "content",
    [
        'It opens with **<§invoke name="bash">** and then lists the keys.',
        'So:\n\n<§invoke name="bash">\n<§parameter name="command" string="true">ls\n\nand then lists the keys.',
    ],
)
def test_prose_after_a_broken_tag_is_kept(any_protocol, content):
    played = play([turn(content), turn("Anything else?")], any_protocol)
    assert "and then lists the keys." in played.seen.text


def test_an_unstreamed_reply_is_replaced_whole(any_protocol):
    later = turn('{"answer": 4}', reasoning="Hm.")
    assert play([DEAD, later], any_protocol, 0).sent == body_for(later, any_protocol)


@pytest.mark.parametrize("protocol", ["responses", "messages"])
def test_signed_reasoning_comes_with_the_calls_that_it_belongs_to(protocol):
    played = play([DEAD | {"reasoning": "First."}, runs("ls", reasoning="Second.")], protocol)
    assert (played.seen.reasoning, played.commands) == ("First.Second.", ["ls"])
    assert json.dumps(played.seen.history).count("c2ln" if protocol == "messages" else "encrypted_content") == 2


def test_a_later_call_keeps_the_fields_that_its_server_wants_back():
    call = {"index": 0, "id": "a", "function": {"name": "bash", "arguments": "{}"}, "extra_content": {"signed": "x"}}
    details = [{"type": "reasoning.text", "text": f"{n} "} for n in range(9)] + [{"signature": "c2ln"}]
    deltas = [{"reasoning": "a", "reasoning_details": [each]} for each in details]
    later = [*(sse(chat_chunk(each)) for each in deltas), sse(chat_chunk({"tool_calls": [call]}, "tool_calls")), DONE]
    sent = [event["choices"][0]["delta"] for event in events_in(play([DEAD, later]).sent)]
    assert [part for delta in sent for part in delta.get("reasoning_details", [])] == details
    assert [each["extra_content"] for delta in sent for each in delta.get("tool_calls", [])] == [{"signed": "x"}]


def with_response_id(case, response_id):
    return [event.replace(b"resp_7", response_id.encode()) for event in stream_for(case, "responses")]


@pytest.mark.parametrize("later", [runs("ls"), turn(LS), turn("Done.")], ids=["native", "leak", "answer"])
def test_one_id_stands_and_leads_to_the_response_whose_calls_the_client_got(later, request):
    first_id, later_id = f"resp_first_{request.node.name}", f"resp_later_{request.node.name}"
    played = play([with_response_id(DEAD, first_id), with_response_id(later, later_id)], "responses", request=DEAD)
    assert {event["response"]["id"] for event in events_in(played.sent) if "response" in event} == {first_id}
    outputs = [item for item in played.seen.history if item.get("type") == "function_call_output"]
    following = {"previous_response_id": first_id, "input": outputs}
    sent = json.loads(start(LEAK, "responses", following).request_body())
    assert sent["previous_response_id"] == later_id
    stored = events_for(later, "responses")[-1]["response"]["output"]
    calls = [item["call_id"] for item in stored + sent["input"] if item["type"] == "function_call"]
    assert calls == [item["call_id"] for item in outputs]
    assert (
        json.loads(start(LEAK, "responses", following, owner="other").request_body())["previous_response_id"]
        == first_id
    )


PARSER_ERRORS = [
    "The model produced output that does not match the expected peg-native format",
    "Failed to parse input at pos 12: <tool_call>",
    "error parsing tool call: raw='{', err=unexpected end of JSON input",
]


def parser_error(protocol, number):
    if protocol == "ollama":
        return ndjson({"error": PARSER_ERRORS[2]})
    error = {"error": {"code": 500, "message": PARSER_ERRORS[0]}}
    return sse(error | {"sequence_number": number} if protocol == "responses" else error)


@pytest.mark.parametrize("later", [runs("ls"), turn("It is empty.")], ids=["call", "answer"])
def test_a_stream_may_end_anywhere_in_the_parsers_error(any_protocol, later):
    events = stream_for(native('{"command": "l', content="Listing.", reasoning="Hm."), any_protocol)
    for end in range(1, len(events) - 2):
        first = [*events[:end], parser_error(any_protocol, end)]
        played = play([first, later], any_protocol, request=DEAD)
        assert (played.seen.error, played.report.outcome) == (None, "rescued"), end
        assert (played.commands, played.seen.tokens) == (["ls"] * bool(later.get("native_calls")), 13)
        assert played.seen.text.endswith(later["content"])
        assert play([first], any_protocol, request=DEAD).sent.endswith(first[-1])


@pytest.mark.parametrize("size", [0, 5])
@pytest.mark.parametrize("message", PARSER_ERRORS)
def test_the_parsers_error_may_come_as_a_status(any_protocol, message, size):
    failed = Refusal(500, json.dumps({"error": {"message": message}}).encode())
    played = play([failed, failed, runs("ls")], any_protocol, size, request=DEAD)
    assert (played.exchange.status, played.notes) == (200, [False, True])
    assert played.sent == b"".join(chunks_for(runs("ls"), any_protocol, size))
    hopeless = play([failed], any_protocol, size, request=DEAD)
    assert (hopeless.exchange.status, hopeless.sent, len(hopeless.requests)) == (500, failed.body, 4)
    assert (hopeless.report.outcome, hopeless.report.causes) == ("unrecovered", ["swallowed-call"])


def test_any_other_error_is_passed_on(any_protocol):
    played = play([Refusal(500)], any_protocol, request=DEAD)
    assert (played.exchange.status, played.sent, len(played.requests)) == (500, Refusal(500).body, 1)


@pytest.mark.parametrize("reason", ["repetition", "repetition_truncation"])
def test_a_looped_call_that_the_server_stopped_is_sent_once(reason):
    played = play([turn(f"{LS}\n{LS}\n{LS[:70]}", finish_reason=reason)])
    assert (played.commands, played.seen.finish, len(played.requests)) == (["ls"], "tool_calls", 1)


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


def test_a_clean_answer_does_not_parse_the_request(any_protocol):
    assert "body" not in vars(play([turn("If a < b, hello.", reasoning="Hm.")], any_protocol).exchange.request)
