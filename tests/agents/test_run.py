"""`dsml-lift run` with no arguments: each real agent's own settings lead to its model, and its tools work as before."""

import json
import shutil
import socket
import subprocess

import psutil
import pytest

from tests.agents.model import Model, leaked, proof_in
from tests.agents.programs import claude, codex, codex_with_daemon, on_screen, opencode, pi, run_agent
from tests.support.cases import PATHS, block, turn
from tests.support.proxy import BIN, ROOT, mitmdump, wait_until
from tests.support.upstream import Answer, Silence, Upstream, answer_for

COULD_NOT_CONNECT = 7


def codex_with_network(*setup):
    (*command, prompt), variables = codex(*setup)
    return [*command, "-c", "sandbox_workspace_write.network_access=true", prompt], variables


every_agent = pytest.mark.parametrize(
    ("agent", "protocol"), [(codex_with_network, "responses"), (opencode, "chat"), (pi, "chat"), (claude, "messages")]
)


@pytest.fixture
def outer():
    with mitmdump(None, scripts=[ROOT / "tests" / "support" / "outer_proxy.py"], ignore_hosts=".") as proxy:
        yield proxy


def leak_through_run(agent, protocol, folder, upstream, name, command, **variables):
    """Returns what the leaked command printed."""
    turns = [turn(block("shell", command=f"({command}) > proof.txt"))]

    def answer(request):
        if not request.path.partition("?")[0].endswith(PATHS[protocol]):
            return Answer([b"{}"], "application/json", 404)
        return answer_for(turns.pop() if turns else turn("All done."), protocol)

    url = f"http://{name}:{upstream.port}{upstream.serve(answer)}"
    result = run_agent(agent, folder, url, protocol, [BIN / "dsml-lift", "run", "--"], **variables)
    assert result.stderr.splitlines()[-1] == "dsml-lift: 2 turns: 1 lifted, 1 clean", result.stdout
    return (folder / "work" / "proof.txt").read_text()


@every_agent
def test_a_local_server_is_found_and_other_ports_are_left_alone(upstream, outer, tmp_path, agent, protocol):
    with Upstream() as dev_server, socket.socket() as stopped:
        stopped.bind(("127.0.0.1", 0))
        page = dev_server.url + dev_server.serve(Answer([b"a page "], "text/plain"))
        command = f"curl -s {page}; curl -s http://localhost:{stopped.getsockname()[1]}; echo $?"
        theirs = {"HTTPS_PROXY": outer.url, "NO_PROXY": "localhost,127.0.0.1"}
        printed = leak_through_run(agent, protocol, tmp_path, upstream, "localhost", command, **theirs)
    assert printed == f"a page {COULD_NOT_CONNECT}\n"
    assert f":{upstream.port}" not in outer.log


@every_agent
def test_a_server_behind_a_lone_http_proxy_is_reached(upstream, outer, tmp_path, agent, protocol):
    printed = leak_through_run(agent, protocol, tmp_path, upstream, "model.test", "echo ran", HTTP_PROXY=outer.url)
    assert printed == "ran\n"
    assert f"outer got model.test:{upstream.port}" in outer.log


@pytest.mark.parametrize(
    ("agent", "protocol", "file", "text"),
    [
        (pi, "chat", ".pi/agent/settings.json", json.dumps({"httpProxy": "URL"})),
        (claude, "messages", ".claude/settings.json", json.dumps({"env": {"HTTP_PROXY": "URL"}})),
        (
            claude,
            "messages",
            "../work/.claude/settings.local.json",
            json.dumps({"env": {"https_proxy": "URL", "http_proxy": "URL"}}),
        ),
        (codex, "responses", ".codex/.env", "http_proxy=URL\nhttps_proxy=URL\n"),
    ],
    ids=["pi", "claude", "claude's project", "codex"],
)
def test_the_proxy_in_an_agents_settings_comes_after_ours(upstream, outer, tmp_path, agent, protocol, file, text):
    def with_proxy(home, *setup):
        started = agent(home, *setup)
        (home / file).parent.mkdir(exist_ok=True)
        (home / file).write_text(text.replace("URL", outer.url))
        return started

    assert leak_through_run(with_proxy, protocol, tmp_path, upstream, "model.test", "echo ran") == "ran\n"
    assert f"outer got model.test:{upstream.port}" in outer.log


def test_upper_case_names_in_codexs_file_do_outrank_ours(upstream, outer, tmp_path):
    """That is why `run` refuses them. Inside a script it can't tell that Codex is meant."""

    def with_proxy(home, *setup):
        started = codex(home, *setup)
        (home / ".codex" / ".env").write_text(f"HTTP_PROXY={outer.url}\n")
        return started

    url = f"http://model.test:{upstream.port}{Model(upstream, 'responses').prefix}"
    script = [BIN / "dsml-lift", "run", "--", "sh", "-c", '"$0" "$@"']
    result = run_agent(with_proxy, tmp_path, url, "responses", script)
    assert "All done." in result.stdout
    assert "no model turns seen" in result.stderr


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_interactive_codex_starts_no_daemon_even_inside_a_script(upstream, tmp_path):
    model = Model(upstream, "responses", turn(leaked(codex, "echo ran > proof.txt")))
    script = [BIN / "dsml-lift", "run", "--", "sh", "-c", '"$0" -s danger-full-access "$@"']
    with on_screen(codex_with_daemon, tmp_path, upstream.url + model.prefix, "responses", script) as tmux:
        wait_until(lambda: "All done." in tmux("capture-pane", "-p"), 120)
    assert proof_in(tmp_path) == "ran\n"
    assert not list((tmp_path / "home" / ".codex").glob("app-server-*/*"))


def test_an_agents_broken_turn_ends_in_its_cause_and_next_step(upstream, tmp_path):
    model = Model(upstream, "chat", turn(leaked(pi, "echo ran > proof.txt").partition(".txt")[0]))
    wrapper = [BIN / "dsml-lift", "run", "--set", "dsml_retries=0", "--"]
    result = run_agent(pi, tmp_path, upstream.url + model.prefix, "chat", wrapper)
    *_, cause, step = result.stderr.splitlines()
    assert "The model wrote its markup wrongly" in cause, result
    assert step.startswith("dsml-lift: Next step: Tell the agent to try again")


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_a_launcher_of_chromium_is_waited_for_though_chromium_blanks_its_variables(tmp_path):
    """VS Code is built on it. The launcher returns once the browser is up."""
    browser = "chromium --headless --no-sandbox --disable-gpu --remote-debugging-port=0 --user-data-dir=. about:blank"
    script = f"{browser} >/dev/null 2>&1 & echo $!; until [ -e DevToolsActivePort ]; do sleep 0.1; done"
    command = [BIN / "dsml-lift", "run", "--", "sh", "-c", script]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        window = psutil.Process(int(process.stdout.readline()))
        try:
            line = process.stderr.readline()
        finally:
            window.terminate()
        assert "Still serving" in line
        assert "chromium" in line
        assert process.wait(60) == 0


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
@pytest.mark.parametrize(("agent", "protocol"), [(codex, "responses"), (claude, "messages"), (pi, "chat")])
def test_the_users_own_esc_is_not_unrecovered(upstream, tmp_path, agent, protocol):
    silence = Silence()
    answer = answer_for(turn("Halfway.\n\n" + leaked(agent, "x\n" * 200)), protocol, 5)
    answer.parts[60:] = [silence]
    model, said = Model(upstream, protocol, answer), tmp_path / "said"
    # The agent's front end is ended by its id, since each has its own way to quit.
    front_end = ["sh", "-c", f'echo $$ > {tmp_path}/pid; exec "$0" "$@"']
    wrapper = ["sh", "-c", f'exec "$0" "$@" 2> {said}', BIN / "dsml-lift", "run", "--host", upstream.url, "--"]
    with on_screen(agent, tmp_path, upstream.url + model.prefix, protocol, wrapper + front_end) as tmux:
        assert silence.has_begun.wait(120)
        wait_until(lambda: tmux("send-keys", "Escape") or silence.was_cancelled.wait(2), 60)
        psutil.Process(int((tmp_path / "pid").read_text())).terminate()
        wait_until(lambda: "1 interrupted" in said.read_text(), 60)
    assert "unrecovered" not in said.read_text()
