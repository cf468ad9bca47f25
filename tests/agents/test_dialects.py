"""Other models' markup, through real agents."""

import re

import pytest

from tests.agents.model import Model, proof_in
from tests.agents.programs import ONE_EACH, SHELLS, claude, codex, opencode, pi, run_agent
from tests.support.cases import turn
from tests.support.dialects import WRITTEN
from tests.support.proxy import mitmdump

RUNS = [
    ("qwen", opencode, "chat"),
    ("hermes", pi, "chat"),
    ("glm", claude, "messages"),
    ("minimax", codex, "responses"),
    ("minimax-m3", opencode, "chat"),
    ("kimi-k3", claude, "messages"),
    ("gemma", codex, "responses"),
    # Its ids have a form of their own, which each agent must take.
    *(("kimi", agent, protocol) for agent, protocol in ONE_EACH),
]


@pytest.mark.parametrize(("dialect", "agent", "protocol"), RUNS)
def test_a_damaged_turn_is_asked_for_again_and_each_good_one_runs_once(upstream, tmp_path, dialect, agent, protocol):
    def step(word):
        name, key = SHELLS[agent]
        return "Running.\n\n" + WRITTEN[dialect].write(
            [{"name": name, "arguments": {key: f"echo {word} >> proof.txt"}}]
        )

    model = Model(upstream, protocol, turn(step("dead").partition(".txt")[0]), turn(step("one")), turn(step("two")))
    with mitmdump(upstream.url) as proxy:
        result = run_agent(agent, tmp_path, proxy.url + model.prefix, protocol)
    assert result.returncode == 0, result.stdout + result.stderr
    assert (proof_in(tmp_path), len(model.requests)) == ("one\ntwo\n", 4)
    ids = re.findall(rb'"(functions\.\w+:\d+)"', model.requests[-1].body)
    assert (len(ids), len(set(ids))) == ((4, 2) if dialect == "kimi" else (0, 0))
