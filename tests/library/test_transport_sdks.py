"""The transports under the official SDKs."""

import asyncio
import json
import sys

import anthropic
import ollama
import openai
import pytest

import dsml_lift
from tests.support.asking import native
from tests.support.cases import CASES, LEAK, LS, PATHS, block, options_of, protocols_of, request_for, turn
from tests.support.effort import rounds
from tests.support.reading import from_body
from tests.support.recipes import RECIPES, TURNS, check
from tests.support.replies import stream_for
from tests.support.sdk import ask_sdk, client_for
from tests.support.transports import DEAD, NATIVE, PACKAGES, dead_then
from tests.support.upstream import DROP, Answer, Script, Silence, answer_for

streamed_or_not = pytest.mark.parametrize("size", [0, 8], ids=["unstreamed", "streamed"])


def sdk_of(protocol):
    return anthropic if protocol == "messages" else openai


def ask(upstream, script, protocol, size, options=None, **client_options):
    with client_for(protocol, upstream.url, transport=dsml_lift.Transport(**options or {})) as client:
        request = request_for(LEAK, protocol, size > 0)
        return ask_sdk(client.with_options(**client_options), upstream.serve(script), protocol, request)


async def ask_async(url, protocol, size):
    sdk = sdk_of(protocol)
    kind = anthropic.AsyncAnthropic if protocol == "messages" else openai.AsyncOpenAI
    http_client = sdk.DefaultAsyncHttpxClient(transport=dsml_lift.AsyncTransport())
    fields = {key: value for key, value in request_for(LEAK, protocol).items() if key != "stream"}
    async with kind(base_url=url, api_key="k", http_client=http_client) as client:
        api = client.chat.completions if protocol == "chat" else getattr(client, protocol)
        if not size:
            return await api.create(**fields)
        named = {key: fields[key] for key in fields.keys() - {"tools"}}
        async with api.stream(**named, extra_body=fields) as events:
            final = {"chat": "completion", "responses": "response", "messages": "message"}[protocol]
            return await getattr(events, f"get_final_{final}")()


@streamed_or_not
@pytest.mark.parametrize("is_async", [False, True], ids=["blocking", "async"])
@pytest.mark.parametrize("cases", [[LEAK], [DEAD, DEAD, NATIVE]], ids=["leak", "dead"])
def test_the_sdks_get_one_turn_with_its_call(upstream, protocol, size, is_async, cases):
    script = Script(*(answer_for(case, protocol, size) for case in cases))
    if is_async:
        reply = asyncio.run(ask_async(upstream.url + upstream.serve(script), protocol, size))
        seen = from_body(reply.to_dict(warnings=False, exclude_none=True), protocol)
    else:
        seen = ask(upstream, script, protocol, size)
    assert (seen.calls, seen.text.strip(), seen.finish) == (
        [LS],
        "Listing." if size or cases == [LEAK] else "",
        "tool_calls",
    )
    assert len(script.requests) == len(cases)


RUNS_ON = native(json.dumps({"command": f"ls\nNo, wait.</think>\n\n{block('bash', command='ls')[:60]}"}))
# The replies, the calls that the client gets, the outcome, and how many requests it takes.
TURNS_OF_EACH_KIND = {
    "dead, then a leak": ([DEAD, LEAK], [LS], "rescued", 2),
    "dead, then an answer": ([DEAD, turn(" It is empty.")], [], "rescued", 2),
    "empty": ([turn(), NATIVE], [LS], "rescued", 2),
    "only reasoning": ([turn(reasoning="I should list it."), NATIVE], [LS], "rescued", 2),
    "an empty block": ([turn("Listing.\n\n<§tool_calls>\n</§tool_calls>"), NATIVE], [LS], "rescued", 2),
    "a native value runs on": ([RUNS_ON, NATIVE], [LS], "rescued", 2),
    "a call with no tools": ([LEAK | {"tools": None}, turn("Done.")], [], "rescued", 2),
    "tool_choice none": ([LEAK | {"tool_choice": "none"}, turn("Done.")], [], "rescued", 2),
    "an example that was meant": ([turn(f"{LEAK['content']}\nThat lists them."), LEAK], [LS], "rescued", 2),
    "the token limit": ([DEAD | {"finish_reason": "length"}, NATIVE], [], "unrecovered", 1),
    "an echo": ([LEAK | {"user": LEAK["content"]}, NATIVE], [], "echoed", 1),
}


@streamed_or_not
@pytest.mark.parametrize("kind", TURNS_OF_EACH_KIND)
def test_each_kind_of_turn(upstream, protocol, size, kind):
    replies, calls, outcome, count = TURNS_OF_EACH_KIND[kind]
    script, told = Script(*(answer_for(each, protocol, size) for each in replies)), []
    transport = dsml_lift.Transport(on_turn=lambda outcome, _: told.append(outcome))
    with client_for(protocol, upstream.url, transport=transport) as client:
        seen = ask_sdk(client, upstream.serve(script), protocol, request_for(replies[0], protocol, size > 0))
    assert (seen.calls, told, len(script.requests)) == (calls, [outcome], count)


def test_ollamas_client_takes_the_transport(upstream):
    script = dead_then(answer_for(LEAK, "ollama", 0), protocol="ollama", size=0)
    client = ollama.Client(upstream.url + upstream.serve(script), transport=dsml_lift.Transport())
    (call,) = client.chat(**request_for(LEAK, "chat", False)).message.tool_calls
    assert call.function.model_dump() == LS


@streamed_or_not
@pytest.mark.parametrize("protocol", ["chat", "messages"])
@pytest.mark.parametrize("place", ["headers", "body"])
def test_a_timeout_is_the_error_that_it_is_with_no_transport(upstream, protocol, size, place):
    def error_with(**http):
        dead, silence = answer_for(DEAD, protocol, size), Silence()
        half = Answer([b"".join(dead.parts)[:-300], silence], dead.content_type)
        answers = {"headers": [silence], "body": [half]}[place]
        request = request_for(LEAK, protocol, size > 0)
        with (
            client_for(protocol, upstream.url, **http) as client,
            pytest.raises(Exception, match=r"timed out") as raised,
        ):
            ask_sdk(client.with_options(timeout=0.3), upstream.serve(Script(*answers)), protocol, request)
        assert silence.was_cancelled.wait(30)
        return raised.type

    assert error_with(transport=dsml_lift.Transport()) is error_with()


@streamed_or_not
def test_a_timeout_in_a_later_attempt_gives_the_first_reply(upstream, protocol, size):
    script = Script(answer_for(DEAD, protocol, size), Silence())
    assert ask(upstream, script, protocol, size, timeout=0.5).text == DEAD["content"]


@pytest.mark.parametrize("failure", ["429", "drop", "timeout", "our 502"])
def test_the_sdks_own_retry_gets_a_lifted_turn(upstream, protocol, failure):
    first = {
        "429": Answer([b"{}"], "application/json", 429, {"retry-after-ms": "1"}),
        "drop": Answer([b"{", DROP], "application/json"),
        "timeout": Silence(),
        "our 502": answer_for(DEAD, protocol, 0),
    }[failure]
    script = Script(first, answer_for(LEAK, protocol, 0))
    assert ask(upstream, script, protocol, 0, {"dead_turn": "error"}, max_retries=1, timeout=0.5).calls == [LS]
    assert [each.headers["x-stainless-retry-count"] for each in script.requests] == ["0", "1"]


def test_closing_a_stream_closes_upstreams_connection(upstream):
    silence = Silence()
    script = Script(Answer([*stream_for(DEAD, "chat")[:-3], silence]))
    with client_for("chat", upstream.url + upstream.serve(script), transport=dsml_lift.Transport()) as client:
        with client.chat.completions.create(**request_for(LEAK, "chat")) as stream:
            next(stream)
        assert silence.was_cancelled.wait(30)
    assert len(script.requests) == 1


@streamed_or_not
def test_a_sample_of_the_cases_comes_out_as_from_a_pump(protocol, size):
    httpx = PACKAGES[-1]
    cases = [case for case in CASES.values() if protocol in protocols_of(case)][:: rounds(40, 10)]
    for case in cases:
        answer, request = answer_for(case, protocol, size), request_for(case, protocol, size > 0)
        options = options_of(case) | {"retries": 0, "keepalive": 0}
        reply = httpx.Response(200, headers={"content-type": answer.content_type}, content=iter(answer.parts))
        transport = dsml_lift.Transport(httpx.MockTransport(lambda _, reply=reply: reply), **options)
        got = httpx.Client(transport=transport).post(f"http://model.test{PATHS[protocol]}", json=request)
        pump = dsml_lift.Pump(protocol, got.request.content, ask_again=True, **options)
        assert got.content == b"".join(map(pump.feed, answer.parts)) + pump.close(), case["id"]
    assert cases


@pytest.mark.parametrize("turns", rounds(["dead"], TURNS))
@pytest.mark.parametrize(("name", "protocol"), [("openai", "chat"), ("anthropic", "messages")])
def test_a_recipe_runs_its_tool_once(upstream, name, protocol, turns):
    check(sys.executable, RECIPES[name], upstream, TURNS[turns], protocol)
