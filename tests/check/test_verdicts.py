"""What the command makes of each kind of reply."""

import itertools
import json

import pytest

from dsml_lift.commands.check.probes import LONG_VALUE, PROBES
from dsml_lift.commands.check.requests import body_of
from tests.check.server import CALL, REQUESTS, REQUESTS_FOR_CALLS, TEXT, check, checked, model, native, refusal, results
from tests.support.cases import LEAK, LS, MODEL, block, dsml, turn
from tests.support.dialects import WRITTEN
from tests.support.proxy import ROOT
from tests.support.reading import assert_deepseek_accepts

FOR_CALLS = [probe.name for probe in PROBES if probe.wants_call]
FOR_TEXT = [probe.name for probe in PROBES if not probe.wants_call]
LOST = turn('<§tool_calls>\n<§invoke name="bash">\n<§parameter name="command" string="true">rm -rf /tm')
QWEN = turn('<tool_call>\n{"name": "bash", "arguments": {"command": "ls"}}\n</tool_call>')


@pytest.fixture
def serving(upstream):
    upstream.received.clear()
    return lambda *replies, **named: upstream.url + upstream.serve(model(*replies, **named))


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("probe", PROBES, ids=lambda probe: probe.name)
def test_deepseek_accepts_each_probe(probe, protocol, streamed):
    assert_deepseek_accepts(body_of(probe, protocol, MODEL, streamed, 8192), protocol)


def test_a_healthy_server_gets_as_many_requests_as_were_announced(serving, upstream, any_protocol):
    found = checked(serving(), "--protocol", any_protocol)
    count = REQUESTS - 2 if any_protocol == "ollama" else REQUESTS
    assert (found.status, found.verdict, len(upstream.received)) == (0, "healthy", count)
    assert found.err.startswith(f"Sending {count} requests")
    assert f"\n{count}/{count} " in found.err
    assert [each.json["stream"] for each in upstream.received] == [True, False] * (count // 2)
    assert results(found) == {("native-call", "not-needed"), ("text", "not-needed")}


@pytest.mark.parametrize(
    ("reply", "came_back", "saved", "cause"),
    [
        (LEAK, "lifted-leak", "yes", "server-parser"),
        (turn(block("write_file", path="job.xml", content=LONG_VALUE)), "lifted-leak", "yes", "server-parser"),
        (turn(reasoning="Hm.\n\n" + block("bash", command="ls")), "lifted-leak", "yes", "call-in-reasoning"),
        (LOST, "leak", "would-ask-again", "model-damage"),
        (turn(block("deploy", target="x")), "leak", "no", "unoffered-tool"),
        (native(arguments=dsml('{"command": "ls</§parameter>"}')), "spoiled-call", "yes", "partial-parse"),
        (native(name=dsml('bash">\n<§parameter')), "spoiled-call", "would-ask-again", "spoiled-call"),
        (native(arguments="{}"), "spoiled-call", "no", "spoiled-call"),
        (
            native("write_file", json.dumps({"path": "job.xml", "content": LONG_VALUE.partition("</param")[0]})),
            "spoiled-call",
            "no",
            "spoiled-call",
        ),
        (turn(reasoning="I will list them."), "nothing", "would-ask-again", "empty-turn"),
    ],
)
def test_a_broken_reply_is_named_and_never_asked_for_again(
    serving, upstream, any_protocol, reply, came_back, saved, cause
):
    found = checked(serving(reply), "--protocol", any_protocol)
    assert results(found, FOR_CALLS) == {(came_back, saved)}
    assert (found.status, found.verdict, found.cause, found.broken) == (1, "broken", cause, REQUESTS_FOR_CALLS)
    assert len(upstream.received) == found.planned


def test_the_long_value_in_a_native_call_or_in_prose_is_no_leak(serving):
    whole = native("write_file", json.dumps({"path": "job.xml", "content": LONG_VALUE}))
    assert checked(serving(whole)).status == 0
    for text in (f"Save this:\n\n```xml\n{LONG_VALUE}\n```", f"Save this:\n\n{LONG_VALUE}"):
        assert results(checked(serving(turn(text))), ["long value"]) == {("prose", "not-needed")}


def test_a_leak_where_text_was_wanted_gets_no_parser_flag(serving, any_protocol):
    found = checked(serving(for_text=LEAK), "--protocol", any_protocol)
    assert (found.status, results(found, FOR_TEXT)) == (1, {("leak", "would-ask-again")})
    assert "--tool-call-parser" not in "".join(found.cures)


def test_a_server_that_ignores_tool_choice_does_not_leak(serving):
    found = checked(serving(for_text=lambda request: CALL if "tools" in request.json else TEXT))
    assert (found.status, results(found, ["tool_choice none"])) == (0, {("unwanted-call", "would-ask-again")})


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (TEXT, "prose"),
        (lambda request: TEXT if request.json["stream"] else CALL, "prose"),
        (turn(reasoning="Let me think about", finish_reason="length"), "cut-off"),
    ],
)
def test_replies_with_no_call_prove_nothing(serving, any_protocol, reply, cause):
    found = checked(serving(reply), "--protocol", any_protocol)
    assert (found.status, found.verdict, found.cause, found.broken) == (2, "unchecked", cause, 0)


@pytest.mark.parametrize("status", [400, 404, 500])
def test_a_refused_probe_is_reported_on_its_own(serving, status):
    refused = refusal(status, "tool_choice is not supported")
    result = check(serving(for_text=lambda request: refused if "tool_choice" in request.json else TEXT))
    assert result.status == 0
    assert f"tool_choice none: refused: HTTP {status}: tool_choice is not supported" in result.out
    assert f"2 of the {REQUESTS} requests showed nothing either way" in result.out


def test_a_server_that_refuses_tools_is_not_checked_and_gets_its_flags(serving):
    message = '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'
    found = checked(serving(refusal(400, message)), model="deepseek-ai/DeepSeek-V3.2")
    assert (found.status, found.cause, found.server, len(found.requests)) == (2, "refused", "vLLM", REQUESTS)
    assert "--tool-call-parser deepseek_v32." in found.cures[-1]


@pytest.mark.parametrize(
    "text",
    [
        *(form.write([LS]) for form in WRITTEN.values()),
        'bash{"command": "ls"}',
        '{"name": "bash", "parameters": {"command": "ls"}}',
        '[TOOL_CALLS]bash[ARGS]{"command": "ls"}',
    ],
)
def test_a_leak_of_any_form_is_broken_with_no_options(serving, text):
    found = checked(serving(turn(text)), model="house-model")
    assert (found.verdict, found.cause) == ("broken", "server-parser")
    assert results(found, FOR_CALLS) == {("lifted-leak", "yes")}


def test_a_leak_of_an_unknown_form_is_broken(serving):
    found = checked(serving(turn("<use_tool>bash ls</tool_use>")), model="house-model")
    assert (found.verdict, results(found, FOR_CALLS)) == ("broken", {("leak", "would-ask-again")})


def test_a_dialect_that_is_turned_off_names_its_option(serving):
    found = checked(serving(QWEN), "--set", "dsml_dialects=off", model="qwen3")
    assert (found.cause, results(found, FOR_CALLS)) == ("dialect-off", {("leak", "no")})
    assert "dsml_dialects=" in found.cures[-1]


def test_with_retries_off_a_lost_call_is_not_saved(serving):
    assert results(checked(serving(LOST), "--set", "dsml_retries=0"), FOR_CALLS) == {("leak", "no")}


def test_repeat_gives_a_rate(serving, upstream):
    replies = itertools.chain([LEAK], itertools.repeat(CALL))
    result = check(serving(lambda request: next(replies)), "--repeat", 4)
    assert (result.status, len(upstream.received)) == (1, 4 * REQUESTS)
    assert result.err.startswith(f"Sending {4 * REQUESTS} requests")
    row = " ".join(result.out.splitlines()[1].split())
    assert row == "one call streamed a native call (3); a leak that we lift (1) yes (1) 1 of 4 (25%)"
    assert f"1 of {4 * REQUESTS} ({1 / (4 * REQUESTS):.0%})" in result.out


def test_model_text_reaches_the_terminal_escaped(serving):
    result = check(serving(turn("\x1b[2Jno\rcall"), refusal(400, "\x1b]0;title\x07")))
    assert not {"\x1b", "\x07", "\r"} & set(result.out + result.err)
    assert r"\x1b[2Jno" in result.out


def test_the_manual_says_how_many_requests_are_sent():
    assert f"up to {REQUESTS} short requests" in (ROOT / "docs" / "check.md").read_text("utf-8")
