"""The public API, and the examples in its manual."""

import itertools
import json
import subprocess
import sys
import threading
from pathlib import Path

import openai
import pytest
from anthropic.types import TextBlock
from openai.types.chat import ChatCompletionMessage

import dsml_lift
from dsml_lift import lift
from tests.support.cases import (
    BASH,
    CASES,
    LEAK,
    LS,
    MODEL,
    PROTOCOLS,
    block,
    dsml,
    options_of,
    protocols_of,
    request_for,
)
from tests.support.effort import spread
from tests.support.inprocess import run
from tests.support.manual import examples_in, page
from tests.support.proxy import free_port, post, running, wait_until
from tests.support.reading import events_in, read
from tests.support.replies import stream_for
from tests.support.upstream import Answer, answer_for

# The transport's recipes come before this, and need a server.
*EXAMPLES, GATEWAY = examples_in(page("library.md").partition("## A finished text")[2])
DEAD = CASES["value-never-closed-on-stop"]
RENAMED = block("shell", cmd="ls")


def calls(result):
    return [{"name": call.name, "arguments": call.arguments} for call in result.calls]


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_holds_and_loads_no_mitmproxy(example):
    assert "\nassert " in example
    subprocess.run([sys.executable, "-c", example + "import sys; assert 'mitmproxy' not in sys.modules"], check=True)


def test_the_gateway_streams_prose_lifts_the_call_and_passes_errors_on(upstream, tmp_path):
    (tmp_path / "gateway.py").write_text(GATEWAY, "utf-8")
    port, prose_arrived = free_port(), threading.Event()
    events = stream_for(LEAK, "chat")
    stream = Answer([*events[:2], lambda: prose_arrived.wait(60) or 1 / 0, *events[2:]])

    def ask(answer, **fields):
        client = openai.OpenAI(base_url=f"{gateway.url}{upstream.serve(answer)}/v1", api_key="k", max_retries=0)
        return client.chat.completions.create(**request_for(LEAK, "chat") | fields)

    with running([sys.executable, tmp_path / "gateway.py", upstream.url, str(port)], port) as gateway:
        lifted = []
        for chunk in ask(stream):
            if chunk.choices[0].delta.content:
                prose_arrived.set()
            lifted += chunk.choices[0].delta.tool_calls or []
        lifted += ask(answer_for(LEAK, "chat", 0), stream=False).choices[0].message.tool_calls
        assert [{"name": c.function.name, "arguments": json.loads(c.function.arguments)} for c in lifted] == [LS, LS]
        with pytest.raises(openai.RateLimitError):
            ask(Answer([b"{}"], "application/json", 429))
        wait_until(lambda: "Likely cause: server-parser" in gateway.log)


def test_the_gateway_asks_again_and_falls_back(upstream, tmp_path):
    (tmp_path / "gateway.py").write_text(GATEWAY, "utf-8")
    port, busy = free_port(), Answer([b"{}"], "application/json", 429, {"retry-after": "0"})

    def ask(*answers):
        script = iter(answers)
        url = f"{gateway.url}{upstream.serve(lambda _: next(script))}/v1/chat/completions"
        return read(post(url, request_for(LEAK, "chat")), "chat")

    with running([sys.executable, tmp_path / "gateway.py", upstream.url, str(port)], port) as gateway:
        for size in (0, 4):
            dead = answer_for(DEAD, "chat", size)
            assert ask(dead, dead, answer_for(LEAK, "chat", size)).calls == [LS]
            assert ask(dead, busy, answer_for(LEAK, "chat", size)).calls == [LS]
            assert ask(dead, busy, busy, busy).text == DEAD["content"]


@pytest.mark.parametrize("user_agent", ["", "pi/1.10.0"])
def test_a_pump_asks_nothing_unless_it_is_told_to(user_agent):
    pump, events = dsml_lift.Pump("chat", request_for(DEAD, "chat"), user_agent=user_agent), stream_for(DEAD, "chat")
    assert b"".join(map(pump.feed, events)) + pump.close() == b"".join(events)
    assert (pump.asks_again, pump.outcome) == (False, "unrecovered")


def test_a_pump_gives_signs_of_life_while_it_holds_text(protocol, monkeypatch):
    monkeypatch.setattr("dsml_lift.library.pump.monotonic", itertools.count(1).__next__)
    pump = dsml_lift.Pump(protocol, request_for(LEAK, protocol))
    for event in stream_for(LEAK, protocol)[:15]:
        pump.feed(event)
    assert list(events_in(b"".join(pump.feed(b": keep-alive\n\n") for _ in range(4))))
    clean = dsml_lift.Pump(protocol, request_for(LEAK, protocol))
    events = stream_for(LEAK | {"content": "Plain words. " * 9}, protocol)
    assert b"".join(map(clean.feed, events)) == b"".join(events)


def test_an_empty_text_is_clean_because_the_turn_may_have_had_calls():
    assert lift(None, [BASH], reasoning="Hm.").outcome == "clean"


def test_what_is_exported_is_small_and_typed():
    assert dsml_lift.__all__ == ["AsyncTransport", "Call", "Pump", "Result", "Transport", "lift"]
    assert Path(dsml_lift.__file__).with_name("py.typed").exists()


@pytest.mark.parametrize(
    "tools",
    [
        *(request_for(LEAK, protocol)["tools"] for protocol in PROTOCOLS),
        [BASH],
        (BASH,),
        [{"name": "bash", "inputSchema": BASH["parameters"]}],
        [{"type": "web_search"}, {"type": "custom", "name": "bash", "input_schema": BASH["parameters"]}],
    ],
)
def test_tools_in_any_form(tools):
    result = lift(RENAMED, tools)
    assert (result.outcome, result.text, calls(result)) == ("lifted", "", [LS])


def test_every_case_comes_out_as_in_the_proxy():
    cases = [each for each in CASES.values() if not each.keys() & {"native_calls", "input_items"}]
    for case in spread(cases, 80, "lift"):
        protocol = protocols_of(case)[0]
        request, report = request_for(case, protocol), run(case, protocol)[1]
        given = {key: request[key] for key in ("model", "tool_choice") if key in request}
        given |= {key: case[key] for key in ("reasoning", "finish_reason") if key in case}
        given |= options_of(case)
        result = lift(
            case["content"], request.get("tools"), messages=request.get("messages", request.get("input")), **given
        )
        is_empty = [left.reason for left in report.unrecovered] == ["empty"]
        assert result.outcome == report.outcome or is_empty, case["id"]
        assert result.text == report.turns[0].text, case["id"]
        assert all(f"Call: {call.name} " in result.explanation for call in report.calls)
        assert len(result.calls) == len(report.calls), case["id"]


def test_a_freeform_tool_and_a_namespace():
    tools = [{"type": "custom", "name": "patch"}, {"type": "namespace", "name": "mcp", "tools": [BASH]}]
    patch, bash = lift(block("patch", input="+a") + block("mcp::bash", command="ls"), tools).calls
    assert (patch.arguments, bash.namespace, bash.name) == ({"input": "+a"}, "mcp", "bash")


@pytest.mark.parametrize(
    "source",
    [
        {"role": "tool", "tool_call_id": "a", "content": RENAMED},
        {"type": "function_call_output", "call_id": "a", "output": RENAMED},
        {"role": "user", "content": [{"type": "tool_result", "content": [TextBlock(type="text", text=RENAMED)]}]},
    ],
)
def test_messages_in_any_form_guard_against_an_echo(source):
    result = lift(RENAMED, [BASH], messages=[ChatCompletionMessage(role="assistant", content="\ud83d"), source])
    assert (result.outcome, result.text, result.calls) == ("echoed", RENAMED, [])


def test_options_are_keywords():
    assert lift(RENAMED).outcome == "unresolved"
    assert lift(RENAMED, unoffered="text").outcome == "unrecovered"
    assert calls(lift(block("sh", command="ls"), [BASH], shell_names=["sh"], substring=False)) == [LS]
    assert lift(RENAMED, [BASH], finish_reason="content_filter").calls == []
    assert lift(None, [BASH], reasoning=RENAMED, model=MODEL).outcome == "lifted"


def test_the_same_call_in_two_turns_has_two_ids():
    assert len({lift(RENAMED, [BASH]).calls[0].id for _ in range(3)}) == 3


@pytest.mark.parametrize("text", ["", "Hello.\r\n\ud83d", dsml('<§invoke name="bash">\n') * 500, RENAMED[:70]])
def test_text_that_yields_no_call_comes_back_whole(text):
    result = lift(text, [BASH])
    assert (result.text, result.calls) == (text, [])


@pytest.mark.parametrize(
    ("arguments", "options", "error", "words"),
    [
        ((b"text", []), {}, TypeError, "text must be a string"),
        (("", BASH), {}, TypeError, "tools must be a list"),
        (("", "bash"), {}, TypeError, "tools must be a list"),
        (("", [print]), {}, TypeError, "tools must be a list"),
        (("", [{"parameters": {}}]), {}, ValueError, "tool 1 has no name"),
        (("", []), {"unofered": "text"}, ValueError, "unofered"),
        (("", []), {"unoffered": "maybe"}, ValueError, "unoffered"),
    ],
)
def test_a_bad_argument_is_named(arguments, options, error, words):
    with pytest.raises(error, match=words):
        lift(*arguments, **options)


@pytest.mark.parametrize("options", [{}, {"dialects": "off"}])
def test_pump_and_lift_give_one_outcome(options):
    text = '<tool_call>\n{"name": "bash", "arguments": {"command": "ls"}}\n</tool_call>'
    case = LEAK | {"content": text, "model": "qwen3"}
    pump = dsml_lift.Pump("chat", request_for(case, "chat"), **options)
    for event in stream_for(case, "chat"):
        pump.feed(event)
    pump.close()
    result = lift(case["content"], case["tools"], model="qwen3", **options)
    assert pump.outcome == result.outcome == ("unrecovered" if options else "lifted")
