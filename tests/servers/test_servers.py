"""llama.cpp and Ollama, behind a real mitmdump, with the official clients."""

import os
from contextlib import ExitStack
from functools import cache

import pytest

from tests.agents.programs import pi, run_agent
from tests.servers.clients import ask, followed_by
from tests.servers.programs import SERVERS, llama_server
from tests.servers.reciter import ANSWER
from tests.servers.scripts import CASE, PROSE, RECORDED, ROUTES, SCRIPTS, recording
from tests.support.cases import LS, PROTOCOLS, block, dsml
from tests.support.proxy import mitmdump, post, sending, wait_until
from tests.support.upstream import Answer
from tests.support.wire import PATHS, request_for

every_route = pytest.mark.parametrize(("server", "protocol"), ROUTES)
streamed_or_not = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


@pytest.fixture(scope="module")
def reciting(tmp_path_factory):
    """Gives the URL of a server that recites a script, and a proxy in front of it."""
    with ExitStack() as stack:

        @cache
        def start(server, script):
            url = stack.enter_context(SERVERS[server](tmp_path_factory.mktemp(server), SCRIPTS[script]))
            return url, stack.enter_context(mitmdump(url))

        yield start


@every_route
@streamed_or_not
def test_a_leak_is_lifted_and_the_server_takes_the_next_request(reciting, server, protocol, stream):
    (url, proxy), request = reciting(server, "leak"), request_for(CASE, protocol, stream)
    leaked = ask(url, protocol, request)
    assert ("DSML" in leaked.text, leaked.calls) == (True, [])
    said = len(proxy.said("lifted bash"))
    seen = ask(proxy.url, protocol, request)
    assert (seen.calls, seen.text.strip(), seen.finish) == ([LS], "Listing.", "tool_calls")
    wait_until(lambda: len(proxy.said("lifted bash")) > said)
    answer = ask(proxy.url, protocol, followed_by(request, seen.history))
    assert (answer.text, answer.calls) == (ANSWER, [])


@every_route
@streamed_or_not
def test_a_call_that_the_token_limit_cut_off_is_not_lifted(reciting, server, protocol, stream):
    """The cuts fall around the call's closer, which is repaired if the model stopped by itself."""
    (url, proxy), request = reciting(server, "leak"), request_for(CASE, protocol, stream)
    whole = ask(url, protocol, request | {"stream": False}).tokens
    for limit in range(whole - 10, whole - 5):
        key = "max_output_tokens" if protocol == "responses" else "max_tokens"
        limited = request | ({"options": {"num_predict": limit}} if protocol == "ollama" else {key: limit})
        is_closed = dsml("</§invoke>") in ask(url, protocol, limited).text
        assert ask(proxy.url, protocol, limited).calls == [LS] * is_closed


@every_route
@streamed_or_not
def test_an_empty_native_twin_gets_the_leaked_arguments(reciting, server, protocol, stream):
    if (server, protocol, stream) == ("ollama", "responses", False):
        pytest.skip("Ollama leaves the text out of such a reply, so there is nothing to lift")
    (url, proxy), request = reciting(server, "twin"), request_for(CASE, protocol, stream)
    assert ask(url, protocol, request).calls == [{"name": "bash", "arguments": {}}]
    seen = ask(proxy.url, protocol, request)
    assert (seen.calls, seen.text.strip()) == ([LS], "Listing.")


@every_route
@streamed_or_not
def test_a_clean_reply_keeps_its_bytes(reciting, proxy, upstream, server, protocol, stream):
    """No two of a server's replies are alike, so one reply is taken down and then sent through the proxy."""
    (url, in_front), request = reciting(server, "clean"), request_for(CASE, protocol, stream)
    with sending(url + PATHS[protocol], request) as response:
        answer = Answer(list(iter(response.read1, b"")), response.headers["content-type"])
    assert post(proxy.url + upstream.serve(answer) + PATHS[protocol], request) == b"".join(answer.parts)
    direct, proxied = ask(url, protocol, request), ask(in_front.url, protocol, request)
    assert (proxied.text, proxied.reasoning, proxied.calls) == (direct.text, direct.reasoning, [LS])
    assert direct.text.strip() in (PROSE.strip(), "")
    assert not proxy.said() + in_front.said()


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_agent_runs_the_command_that_llama_server_leaked(tmp_path, protocol):
    with llama_server(tmp_path, block("bash", command="echo ran >> log")) as url, mitmdump(url) as proxy:
        stalled = run_agent(pi, tmp_path / "direct", url, protocol)
        result = run_agent(pi, tmp_path / "proxied", proxy.url, protocol)
    assert "DSML" in stalled.stdout, stalled.stderr
    assert not (tmp_path / "direct" / "work" / "log").exists()
    assert (result.returncode, result.stdout.strip()) == (0, ANSWER), result.stderr
    assert (tmp_path / "proxied" / "work" / "log").read_text() == "ran\n"


@pytest.mark.skipif("RECORD" not in os.environ, reason="RECORD=1 renews tests/servers/recorded")
@every_route
@pytest.mark.parametrize("script", SCRIPTS)
def test_record(reciting, server, protocol, script):
    reply = post(reciting(server, script)[0] + PATHS[protocol], request_for(CASE, protocol))
    assert reply.endswith(b"\n")
    RECORDED.mkdir(exist_ok=True)
    recording(server, protocol, script).write_bytes(reply)
