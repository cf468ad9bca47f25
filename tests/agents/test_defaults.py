"""What the table of known agents says of each, with no option set."""

import json
import shutil
import sqlite3
import time
from contextlib import closing
from functools import partial

import pytest

from dsml_lift.turn.agents import agent_of, no_tools_mode
from dsml_lift.wire.pump import Pump
from tests.agents.model import Model, leaked, native, proof_in
from tests.agents.programs import ONE_EACH, SETUPS, claude, codex, on_screen, opencode, pi, run_agent
from tests.support.cases import block, dsml, turn
from tests.support.proxy import BIN, KEY, mitmdump, wait_until
from tests.support.replies import sse, stream_for
from tests.support.upstream import Answer

every_setup = pytest.mark.parametrize(("agent", "protocol"), SETUPS)

RUNS_ON = dsml('echo spoiled >> proof.txt\n</think>Next I look.\n\n<§tool_calls>\n<§invoke name="bash">')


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
        return model, (proof_in(tmp_path) or "").split()

    return run


@every_setup
def test_bad_turns_are_retried_and_an_explanation_is_not(run, agent):
    explanation = turn(f"DSML looks like this:\n\n```\n{leaked(agent, 'ls')}\n```\n\nIt opens with `<§tool_calls>`.")
    turns = [dead(agent), step(agent, "one"), native(agent, RUNS_ON), native(agent, "echo two >> proof.txt")]
    model, words = run(agent, *turns, explanation)
    assert (words, len(model.requests)) == (["one", "two"], 5)
    assert "DSML looks like this" in model.result.stdout
    assert not any(b"DSML" in request.body for request in model.requests), "a failed attempt stays in the history"


@every_setup
def test_endless_dead_turns_stop_after_four_requests(run, proxy, agent):
    model, words = run(agent, *[dead(agent)] * 9)
    assert (words, len(model.requests)) == ([], 4)
    assert "DSML" in model.result.stdout
    wait_until(lambda: [line for line in proxy.said("after 3 retries") if f"{model.prefix}/" in line])
    if agent is claude:
        assert [bool(request.json.get("stream")) for request in model.requests] == [True, False, False, False]


@pytest.mark.parametrize(("agent", "protocol"), [(codex, "responses"), (claude, "messages")])
def test_they_stop_too_where_each_retry_differs(run, agent):
    model, _ = run(agent, step(agent, "one"), *[dead(agent) | {"reasoning": "Hm."}] * 9)
    assert len({request.body for request in model.requests}) == len(model.requests) == 5


@every_setup
def test_compaction_and_titles_survive_markup(run, tmp_path, agent):
    summary = "<summary>\nThe gist so far.\n</summary>\n\n"
    model, words = run(
        partial(agent, title=()) if agent is opencode else agent,
        step(agent, "one"),
        step(agent, "two") | {"fills_context": True},
        step(agent, "three"),
        summaries=[unwanted(agent), *[unwanted(agent, summary)] * 3],
        titles=[unwanted(agent)],
    )
    assert words == ["one", "two", "three"]
    assert b"The gist so far." in model.requests[-1].body
    assert b"DSML" not in model.requests[-1].body
    assert len(model.asked["summary"]) == 2
    assert len(model.asked["title"]) == (agent is opencode)
    if agent is opencode:  # It asks for a title only once.
        assert opencodes_title(tmp_path).startswith("New session")


def test_opencode_gets_its_title_without_the_call(run, tmp_path):
    titles = [unwanted(opencode, "A fine title\n\n")]
    _, words = run(partial(opencode, title=()), step(opencode, "one"), titles=titles)
    assert (words, opencodes_title(tmp_path)) == (["one"], "A fine title")


@pytest.mark.parametrize(("agent", "protocol"), [setup for setup in SETUPS if setup[0] is not pi])
def test_a_good_call_before_one_that_runs_on_is_not_repeated(run, agent):
    model, words = run(agent, native(agent, "echo one >> proof.txt", RUNS_ON))
    assert (words, len(model.requests)) == (["one"], 2)
    assert b"echo one" in model.requests[-1].body


def test_codex_does_not_apply_a_patch_that_runs_on(proxy, upstream, tmp_path):
    def patch(text):
        """Codex's tool is freeform, so the native call is made by lifting one."""
        whole = f"*** Begin Patch\n*** Add File: proof.txt\n+{text}\n*** End Patch\n"
        request = {"model": "deepseek", "tools": [{"type": "custom", "name": "apply_patch"}]}
        pump = Pump("responses", request)
        sent = b"".join(map(pump.feed, stream_for(turn(block("apply_patch", input=whole)), "responses")))
        return Answer([sent.replace(b"RUNS-ON", json.dumps(RUNS_ON.replace("\n", "\n+"))[1:-1].encode())])

    model = Model(upstream, "responses", patch("RUNS-ON"), patch("whole"))
    run_agent(codex, tmp_path, proxy.url + model.prefix, "responses")
    assert (proof_in(tmp_path), len(model.requests)) == ("whole\n", 3)
    assert b"spoiled" not in model.requests[-1].body


def test_an_error_after_a_whole_call_would_come_too_late(upstream, tmp_path):
    failed = {"status": "failed", "error": {"code": "server_error", "message": "server error"}}
    call = stream_for(native(codex, "echo ran > proof.txt"), "responses")[:-1]
    answer = Answer([*call, lambda: time.sleep(1), sse({"type": "response.failed", "response": failed})])
    run_agent(codex, tmp_path, upstream.url + Model(upstream, "responses", answer).prefix, "responses")
    assert proof_in(tmp_path) == "ran\n"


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


def test_runs_last_line_counts_retried_and_stripped_turns(upstream, tmp_path):
    turns = dead(codex), step(codex, "one") | {"fills_context": True}
    model = Model(upstream, "responses", *turns, summaries=[unwanted(codex, "The gist.\n\n")])
    result = run_agent(codex, tmp_path, upstream.url + model.prefix, "responses", [BIN / "dsml-lift", "run", "--"])
    assert all(words in result.stderr.splitlines()[-1] for words in ("1 retried", "1 stripped")), result.stderr


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
@pytest.mark.parametrize(("agent", "protocol"), ONE_EACH)
def test_the_interactive_front_end_is_known_and_retries(proxy, upstream, tmp_path, agent, protocol):
    titles = [unwanted(agent), unwanted(agent, '{"title": "A fine title"}\n\n')]
    model = Model(upstream, protocol, dead(agent), turn("Second attempt."), titles=titles)
    has_title = agent in (codex, opencode)
    with on_screen(agent, tmp_path, proxy.url + model.prefix, protocol) as tmux:
        wait_until(lambda: len(model.requests) == 2 and (model.asked["title"] or not has_title), 300)
        wait_until(lambda: agent is not codex or "A fine title" in tmux("capture-pane", "-p"))
    assert agent.__name__ in agent_of(model.requests[0].headers["user-agent"]).name.lower()
    for purpose, mode in ("work", "call"), ("title", "strip"):
        for request in model.asked[purpose]:
            assert no_tools_mode(Pump(protocol, request.body, user_agent=request.headers["user-agent"]).request) == mode
