"""llama.cpp, Ollama and DeepSeek's validator take a request with a note, and the next one after a spliced turn."""

import json
from contextlib import ExitStack
from functools import cache

import pytest

from tests.agents.model import DONE, Model
from tests.servers.clients import ask, followed_by
from tests.servers.programs import SERVERS, UNFINISHED
from tests.servers.reciter import ANSWER
from tests.servers.scripts import CASE, ROUTES
from tests.support.cases import LEAK, LS, turn
from tests.support.proxy import mitmdump
from tests.support.reading import assert_deepseek_accepts
from tests.support.wire import request_for

every_route = pytest.mark.parametrize(("server", "protocol"), ROUTES)
streamed_or_not = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])

DEAD = turn(LEAK["content"].partition(">ls<")[0] + ">ls")
NATIVE = turn(native_calls=[LS | {"arguments": json.dumps(LS["arguments"])}], finish_reason="tool_calls")
# What the model says, and what it says after a note. Its call can only have come from a request with a note.
SCRIPTS = {
    "leaked": ("<think>Let me look.</think>" + DEAD["content"], LEAK["content"]),
    "native": (DEAD["content"], f"<tool_call>{json.dumps(LS)}</tool_call>"),
    "text": (LEAK["content"], "Two files."),
}


@pytest.fixture(scope="module")
def proxy_for(tmp_path_factory):
    """Gives the URL of a proxy in front of a server that follows a script."""
    with ExitStack() as stack:

        @cache
        def start(server, script):
            url = stack.enter_context(SERVERS[server](tmp_path_factory.mktemp(server), *SCRIPTS[script]))
            return stack.enter_context(mitmdump(url)).url

        yield start


def with_unfinished_results(history):
    return json.loads(json.dumps(history).replace('"done"', f'"{UNFINISHED}"'))


@every_route
@streamed_or_not
@pytest.mark.parametrize("script", ["leaked", "native"])
def test_a_server_takes_a_note_and_the_request_after_a_spliced_turn(proxy_for, server, protocol, stream, script):
    url, request = proxy_for(server, script), request_for(CASE, protocol, stream)
    # A whole reply is the later attempt's alone.
    prose = "Listing." if stream or script == "leaked" else ""
    first = ask(url, protocol, request)
    assert (first.calls, first.text.strip(), first.finish) == ([LS], prose, "tool_calls")

    # This time the note follows a tool's result, as it does in an agent's work.
    request = followed_by(request, with_unfinished_results(first.history))
    second = ask(url, protocol, request)
    assert (second.calls, second.text.strip(), second.finish) == ([LS], prose, "tool_calls")

    answer = ask(url, protocol, followed_by(request, second.history))
    assert (answer.text, answer.calls) == (ANSWER, [])


@every_route
@streamed_or_not
def test_a_server_takes_the_note_that_asks_for_text(proxy_for, server, protocol, stream):
    seen = ask(proxy_for(server, "text"), protocol, request_for(turn(tools=None), protocol, stream))
    first_prose = ["Listing."] if stream else []
    assert (seen.calls, seen.text.split()) == ([], [*first_prose, "Two", "files."])


@streamed_or_not
@pytest.mark.parametrize("good", [LEAK, NATIVE], ids=["leaked", "native"])
@pytest.mark.parametrize("first_thought", ["", "Let me look."])
@pytest.mark.parametrize("last_thought", ["", "Once more."])
def test_deepseek_takes_every_request(proxy, upstream, protocol, stream, good, first_thought, last_thought):
    attempts = [DEAD | {"reasoning": first_thought}, DEAD, good | {"reasoning": last_thought}]
    model = Model(upstream, protocol, *attempts, *attempts, summaries=[LEAK, DONE])
    url, request = proxy.url + model.prefix, request_for(CASE, protocol, stream)
    for _ in range(2):
        seen = ask(url, protocol, request)
        assert seen.calls == [LS]
        request = followed_by(request, seen.history)
    assert ask(url, protocol, request).text == DONE["content"]
    without_tools = {key: value for key, value in request.items() if key != "tools"}
    assert ask(url, protocol, without_tools).calls == []

    received = model.requests + model.asked["summary"]
    assert (len(received), len({each.body for each in received})) == (9, 7), "three of them have a note"
    for each in received:
        assert_deepseek_accepts(each.json, protocol)
