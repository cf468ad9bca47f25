"""Real agents, through a real mitmdump, against a loopback upstream that leaks."""

import time
from functools import partial

import pytest
from deepseek_recipe import ConversionError

from tests.agents.model import Model, leaked, native, proof_in
from tests.agents.programs import ONE_EACH, OTHERS, SETUPS, codex, openai_agents, opencode, run_agent
from tests.support.cases import CASES, block, turn
from tests.support.proxy import BIN, mitmdump
from tests.support.reading import assert_deepseek_accepts
from tests.support.upstream import Upstream, answer_for, tls_context

every_agent = pytest.mark.parametrize(("agent", "protocol"), ONE_EACH)

GARBLED = CASES["live-garbled-wrapper"]
# The result, 42, stands nowhere in the command.
COMMAND = "echo made-$((6 * 7)) | tee proof.txt"
LEAK = turn("Running.\n\n" + GARBLED["content"].replace(GARBLED["expect"]["calls"][0]["arguments"]["cmd"], COMMAND))
DEAD = turn(LEAK["content"].partition("tee")[0])


def assert_call_ran(result, model, folder, protocol, came_back=b"made-42"):
    assert result.returncode == 0, result.stderr
    assert proof_in(folder) == "made-42\n", result.stdout + result.stderr
    assert came_back in model.requests[-1].body
    assert b"DSML" not in model.requests[-1].body
    assert_deepseek_accepts(model.requests[-1].json, protocol)


@every_agent
def test_without_the_addon_nothing_runs(upstream, tmp_path, agent, protocol):
    model = Model(upstream, protocol, LEAK)
    with mitmdump(upstream.url, scripts=()) as bare:
        result = run_agent(agent, tmp_path, bare.url + model.prefix, protocol)
    assert (result.returncode, proof_in(tmp_path), len(model.requests)) == (0, None, 1), result.stderr
    assert "DSML" in result.stdout


@pytest.mark.parametrize(("agent", "protocol"), [*SETUPS, (openai_agents, "responses")])
def test_with_the_addon_the_command_runs(proxy, upstream, tmp_path, agent, protocol):
    model = Model(upstream, protocol, LEAK)
    assert_call_ran(run_agent(agent, tmp_path, proxy.url + model.prefix, protocol), model, tmp_path, protocol)


@pytest.mark.parametrize(("agent", "protocol"), [setup for setup in SETUPS if setup != (opencode, "responses")])
def test_after_reasoning_too(proxy, upstream, tmp_path, agent, protocol):
    model = Model(upstream, protocol, LEAK | {"reasoning": "They want a file."})
    assert_call_ran(run_agent(agent, tmp_path, proxy.url + model.prefix, protocol), model, tmp_path, protocol)


def test_opencode_on_responses_drops_reasoning_even_with_no_proxy(upstream, tmp_path):
    model = Model(upstream, "responses", native(opencode, "true") | {"reasoning": "Hm."})
    run_agent(opencode, tmp_path, upstream.url + model.prefix, "responses")
    with pytest.raises(ConversionError, match="must be passed back"):
        assert_deepseek_accepts(model.requests[-1].json, "responses")


def test_codex_applies_a_patch(proxy, upstream, tmp_path):
    patch = "*** Begin Patch\n*** Add File: proof.txt\n+made-42\n*** End Patch\n"
    model = Model(upstream, "responses", turn(block("apply_patch", input=patch)))
    result = run_agent(codex, tmp_path, proxy.url + model.prefix, "responses")
    assert_call_ran(result, model, tmp_path, "responses", came_back=b"custom_tool_call_output")


@pytest.mark.parametrize(("agent", "protocol"), [setup for setup in SETUPS if setup[0] is not opencode])
def test_an_explicit_error_is_retried(upstream, tmp_path, agent, protocol):
    model = Model(upstream, protocol, DEAD, LEAK)
    with mitmdump(upstream.url, dsml_dead_turn="error", dsml_history="clean") as proxy:
        assert_call_ran(run_agent(agent, tmp_path, proxy.url + model.prefix, protocol), model, tmp_path, protocol)


def with_silences(case, protocol, seconds):
    """Upstream is silent before its first event and before its last three."""
    answer, silence = answer_for(case, protocol, 5), partial(time.sleep, seconds)
    answer.parts = [silence, *answer.parts[:-3], silence, *answer.parts[-3:]]
    return answer


@pytest.mark.parametrize(("keepalive", "runs"), [("0.2", True), ("0", False)])
def test_codex_waits_for_held_text(upstream, tmp_path, keepalive, runs):
    slow = answer_for(LEAK, "responses", 5)
    slow.parts = [each for part in slow.parts for each in (part, lambda: time.sleep(0.05))]
    model = Model(upstream, "responses", slow)
    with mitmdump(upstream.url, dsml_keepalive=keepalive) as proxy:
        run_agent(partial(codex, idle_ms=2000), tmp_path, proxy.url + model.prefix, "responses")
    assert bool(proof_in(tmp_path)) == runs


@pytest.mark.parametrize(("keepalive", "runs"), [("0.2", True), ("0", False)])
def test_codex_waits_for_a_later_attempt_that_is_silent(upstream, tmp_path, keepalive, runs):
    model = Model(upstream, "responses", DEAD, with_silences(LEAK, "responses", 2))
    with mitmdump(upstream.url, dsml_keepalive=keepalive) as proxy:
        run_agent(partial(codex, idle_ms=1500), tmp_path, proxy.url + model.prefix, "responses")
    assert bool(proof_in(tmp_path)) == runs


@pytest.fixture(scope="module")
def eager_proxy(upstream):
    with mitmdump(upstream.url, dsml_keepalive="0.1") as proxy:
        yield proxy


@pytest.mark.parametrize(("agent", "protocol"), [setup for setup in SETUPS + OTHERS if setup[0] is not openai_agents])
def test_keep_alive_events_are_accepted_wherever_they_fall(eager_proxy, upstream, tmp_path, agent, protocol):
    lift = turn("Running.\n\n" + leaked(agent, COMMAND))
    model = Model(upstream, protocol, *(with_silences(each, protocol, 0.5) for each in (DEAD, lift)))
    result = run_agent(agent, tmp_path, eager_proxy.url + model.prefix, protocol)
    assert (result.returncode, proof_in(tmp_path), len(model.requests)) == (0, "made-42\n", 3), result.stderr
    assert result.stdout.strip().endswith("All done.")


@every_agent
def test_dsml_lift_run_needs_no_change_of_settings(tmp_path, agent, protocol):
    tls, authority = tls_context(tmp_path)
    with Upstream(tls) as upstream:
        model = Model(upstream, protocol, LEAK)
        wrapper = [BIN / "dsml-lift", "run", "--"]
        result = run_agent(
            agent, tmp_path, upstream.url + model.prefix, protocol, wrapper, SSL_CERT_FILE=str(authority)
        )
    assert_call_ran(result, model, tmp_path, protocol)
    assert result.stderr.splitlines()[-1] == "dsml-lift: 2 turns: 1 lifted, 1 clean"
