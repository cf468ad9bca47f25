"""How real agents fare with broken turns, with no option set."""

import json
import shutil
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from dsml_lift import Pump
from dsml_lift.request.agents import agent_of
from tests.agents.model import Model, leaked, native, proof_in, turns_seen_by
from tests.agents.programs import (
    ONE_EACH,
    SETUPS,
    SHELLS,
    codex,
    kilo,
    on_screen,
    openai_agents,
    opencode,
    qwen,
    run_agent,
)
from tests.support.cases import block, dsml, turn
from tests.support.proxy import BIN, KEY, mitmdump, wait_until
from tests.support.replies import stream_for
from tests.support.upstream import Answer

# LiteLLM takes long to start, so only the long run and the test of keep-alive events use it.
UNGATED = [(qwen, "chat"), (kilo, "chat"), (openai_agents, "chat"), (openai_agents, "responses")]
every_program = pytest.mark.parametrize(("agent", "protocol"), SETUPS + UNGATED)

GIST = "<summary>\nThe gist so far.\n</summary>\n\n"


def runs_on(tool):
    return dsml(f'echo spoiled >> proof.txt\n</think>Next I look.\n\n<§tool_calls>\n<§invoke name="{tool}">')


def spoiled(agent, *later_commands):
    return native(agent, runs_on(SHELLS[agent][0]), *later_commands)


def step(agent, word):
    return turn("Running.\n\n" + leaked(agent, f"echo {word} >> proof.txt"))


def dead(agent):
    return turn(step(agent, "dead")["content"].partition(".txt")[0])


def unwanted(agent, prose=""):
    return turn(prose + leaked(agent, "echo unwanted >> proof.txt"))


def opencodes_title(folder):
    with closing(sqlite3.connect(folder / "home/.local/share/opencode/opencode.db")) as database:
        return database.execute("select title from session").fetchone()[0]


@pytest.fixture
def run(proxy, upstream, tmp_path, protocol):
    """Runs an agent to its end, which must be a success. Returns the model and the words that commands wrote."""

    def run(agent, *turns, **others):
        model = Model(upstream, protocol, *turns, **others)
        model.result = run_agent(agent, tmp_path, proxy.url + model.prefix, protocol)
        assert model.result.returncode == 0, model.result.stdout + model.result.stderr
        model.turns = turns_seen_by(proxy, model)
        return model, (proof_in(tmp_path) or "").split()

    return run


@every_program
def test_a_broken_turn_is_one_slow_turn_and_an_explanation_is_not_asked_for_again(run, agent):
    explanation = turn(f"DSML looks like this:\n\n```\n{leaked(agent, 'ls')}\n```\n\nIt opens with `<§tool_calls>`.")
    first = dead(agent), turn(), step(agent, "one")
    second = spoiled(agent, "echo after >> proof.txt"), native(agent, "echo two >> proof.txt")
    model, words = run(agent, *first, *second, explanation)
    assert (words, model.turns, len(model.requests)) == (["one", "two"], 3, 6)
    assert "DSML looks like this" in model.result.stdout
    assert not any(b"DSML" in request.body for request in model.requests), "a failed attempt stays in the history"


@every_program
def test_after_four_dead_attempts_the_first_goes_out(run, agent):
    model, words = run(agent, dead(agent), *[turn("Later. " + dead(agent)["content"])] * 8)
    assert (words, model.turns, len(model.requests)) == ([], 1, 4)
    assert "DSML" in model.result.stdout
    assert "Later." not in model.result.stdout


@every_program
def test_a_call_that_is_spoiled_four_times_cannot_run_and_the_agent_goes_on(run, agent):
    model, words = run(agent, *[spoiled(agent, "echo after >> proof.txt")] * 4, step(agent, "two"))
    assert (words, model.turns, len(model.requests)) == (["two"], 3, 6)


@pytest.mark.parametrize(("agent", "protocol"), [*SETUPS, (qwen, "chat"), (kilo, "chat")])
def test_a_call_that_is_spoiled_behind_one_that_has_gone_out_cannot_run(run, agent):
    both = native(agent, "echo one >> proof.txt", runs_on(SHELLS[agent][0]))
    model, words = run(agent, both, step(agent, "two"))
    assert (words, model.turns, len(model.requests)) == (["one", "two"], 3, 3)


def compacting(agent):
    return step(agent, "one"), step(agent, "two") | {"fills_context": True}, step(agent, "three")


def assert_went_on_from_the_gist(model, words):
    assert words == ["one", "two", "three"]
    assert b"The gist so far." in model.requests[-1].body
    assert b"DSML" not in model.requests[-1].body


@every_program
def test_a_call_in_place_of_a_summary_is_asked_for_again_as_text(run, agent):
    model, words = run(agent, *compacting(agent), summaries=[unwanted(agent), turn(GIST)])
    assert_went_on_from_the_gist(model, words)
    first, second = model.asked["summary"]
    assert len(second.body) > len(first.body), "there is no note"


@pytest.mark.parametrize(("agent", "protocol"), [*SETUPS, (qwen, "chat"), (kilo, "chat")])
def test_an_agent_goes_on_from_a_summary_that_always_leaks(run, agent):
    """A known agent gets it without the call. Qwen Code gets the call, and ignores it."""
    model, words = run(agent, *compacting(agent), summaries=[unwanted(agent, GIST)] * 4)
    assert_went_on_from_the_gist(model, words)
    assert len(model.asked["summary"]) == 4


@pytest.mark.parametrize(
    "titles",
    [[unwanted(opencode), turn("A fine title")], [unwanted(opencode, "A fine title\n\n")] * 4],
    ids=["asked again", "stripped"],
)
def test_opencode_gets_its_title_without_the_call(proxy, upstream, tmp_path, titles):
    # It doesn't wait for its title, so the work must last until that has come.
    model = Model(upstream, "chat", native(opencode, "sleep 2"), titles=titles)
    run_agent(partial(opencode, title=()), tmp_path, proxy.url + model.prefix, "chat")
    assert (proof_in(tmp_path), opencodes_title(tmp_path)) == (None, "A fine title")


def test_codex_does_not_apply_a_patch_that_runs_on(proxy, upstream, tmp_path):
    def patch(text):
        """Codex's tool is freeform, so the native call is made by lifting one."""
        whole = f"*** Begin Patch\n*** Add File: proof.txt\n+{text}\n*** End Patch\n"
        request = {"model": "deepseek", "tools": [{"type": "custom", "name": "apply_patch"}]}
        pump = Pump("responses", request)
        sent = b"".join(map(pump.feed, stream_for(turn(block("apply_patch", input=whole)), "responses")))
        return Answer(
            [sent.replace(b"RUNS-ON", json.dumps(runs_on("apply_patch").replace("\n", "\n+"))[1:-1].encode())]
        )

    model = Model(upstream, "responses", patch("RUNS-ON"), patch("whole"))
    run_agent(codex, tmp_path, proxy.url + model.prefix, "responses")
    assert (proof_in(tmp_path), len(model.requests)) == ("whole\n", 3)
    assert b"spoiled" not in model.requests[-1].body


def codex_as_openai(home, url, protocol):
    (*command, prompt), _ = codex(home, url, protocol)
    return [*command, "-c", "model_provider=openai", "-c", f"openai_base_url={url}/v1", prompt], {"CODEX_API_KEY": KEY}


@pytest.mark.parametrize(
    ("agent", "options", "reach_upstream"),
    [
        (codex_as_openai, {}, False),
        (partial(codex, websockets=True), {}, False),
        (partial(codex, websockets=True), {"dsml_websocket": "allow"}, True),
    ],
)
def test_codex_falls_back_from_a_websocket(upstream, tmp_path, agent, options, reach_upstream):
    model = Model(upstream, "responses", step(codex, "one"))
    with mitmdump(upstream.url, **options) as proxy:
        result = run_agent(agent, tmp_path, proxy.url + model.prefix, "responses")
        assert proxy.said("is not lifted. To keep" if reach_upstream else "refused a WebSocket")
    upgrades = [each for each in upstream.received if f"{model.prefix}/" in each.path and "upgrade" in each.headers]
    assert (result.returncode, proof_in(tmp_path), bool(upgrades)) == (0, "one\n", reach_upstream), result.stderr


def test_runs_last_line_counts_the_requests_that_were_added(upstream, tmp_path):
    model = Model(upstream, "responses", dead(codex), dead(codex), step(codex, "one"))
    result = run_agent(codex, tmp_path, upstream.url + model.prefix, "responses", [BIN / "dsml-lift", "run", "--"])
    assert all(words in result.stderr.splitlines()[-1] for words in ("1 rescued", "2 extra requests")), result.stderr


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
@pytest.mark.parametrize(("agent", "protocol"), ONE_EACH)
def test_the_interactive_front_end_is_known_and_shows_a_later_attempt(proxy, upstream, tmp_path, agent, protocol):
    titles = [unwanted(agent), turn('{"title": "A fine title"}')]
    model = Model(upstream, protocol, dead(agent), turn("Second attempt."), titles=titles)
    with on_screen(agent, tmp_path, proxy.url + model.prefix, protocol) as tmux:
        wait_until(lambda: "Second attempt." in tmux("capture-pane", "-p"), 120)
        wait_until(lambda: agent is not codex or "A fine title" in tmux("capture-pane", "-p"))
        assert "DSML" not in tmux("capture-pane", "-p")
    assert agent.__name__ in agent_of(model.requests[0].headers["user-agent"]).name.lower()
