"""`dsml-lift run` finds the server of Qwen Code, Kilo, Cline, hermes-agent and aider in their own settings alone."""

import json
import shutil

import pytest

from tests.agents.model import Model, proof_in
from tests.agents.programs import aider, cline, hermes, kilo, on_screen, qwen_with_provider, run_agent
from tests.support.cases import block, turn
from tests.support.proxy import BIN, ROOT, mitmdump, wait_until
from tests.support.upstream import Upstream, tls_context

RUN = [BIN / "dsml-lift", "run", "--"]
COMMAND = "echo made-$((6 * 7)) > proof.txt"
LEAKS = {
    qwen_with_provider: block("run_shell_command", command=COMMAND),
    kilo: block("bash", command=COMMAND),
    cline: block("run_commands", commands=[COMMAND]),
    hermes: block("terminal", command=COMMAND),
}


def assert_is_served(agent, folder, upstream, origin, files=(), run=RUN, **variables):
    """aider has no tools, so its one turn is only read."""

    def with_files(home, *setup):
        started = agent(home, *setup)
        for name, change in dict(files).items():
            file = home / name
            file.write_text(change(file.read_text() if file.exists() else ""))
        return started

    model = Model(upstream, "chat", *([] if agent is aider else [turn(LEAKS[agent])]))
    result = run_agent(with_files, folder, origin + model.prefix, "chat", run, **variables)
    counted, proof = ("1 turn: 1 clean", None) if agent is aider else ("2 turns: 1 lifted, 1 clean", "made-42\n")
    said = result.stdout + result.stderr
    assert result.stderr.splitlines()[-1] == f"dsml-lift: {counted}", said
    assert (result.returncode, proof_in(folder)) == (0, proof), said
    assert "All done." in result.stdout


def origin_for(agent, upstream):
    return f"http://0.0.0.0:{upstream.port}" if agent is cline else upstream.url


@pytest.mark.parametrize("agent", [*LEAKS, aider])
def test_a_local_server_is_found(upstream, tmp_path, agent):
    assert_is_served(agent, tmp_path, upstream, origin_for(agent, upstream))


def test_cline_goes_to_loopback_directly_and_the_user_is_told(upstream, tmp_path):
    model = Model(upstream, "chat")
    result = run_agent(cline, tmp_path, upstream.url + model.prefix, "chat", RUN)
    assert len(model.requests) == 1
    assert "no model turns seen. Cline takes no proxy to localhost" in result.stderr


def test_cline_trusts_our_authority(tmp_path):
    """The upstream's certificate is for localhost, which Cline can't be given."""
    with Upstream(tls_context(tmp_path)[0]) as upstream:
        run = [*RUN[:-1], "--ssl-insecure", "--"]
        assert_is_served(cline, tmp_path, upstream, f"https://0.0.0.0:{upstream.port}", run=run)


@pytest.mark.parametrize("agent", [qwen_with_provider, kilo, hermes, aider])
def test_a_server_with_its_own_authority_is_found(tmp_path, agent):
    tls, authority = tls_context(tmp_path)
    with Upstream(tls) as upstream:
        assert_is_served(agent, tmp_path, upstream, upstream.url, SSL_CERT_FILE=str(authority))


def test_qwens_dotenv_does_not_hide_a_local_server(upstream, tmp_path):
    files = {".qwen/.env": lambda _: "no_proxy=localhost,127.0.0.1\n"}
    assert_is_served(qwen_with_provider, tmp_path, upstream, upstream.url, files)


def test_hermess_dotenv_does_not_hide_a_local_server(upstream, tmp_path):
    files = {".hermes/.env": lambda _: "NO_PROXY=localhost,127.0.0.1\n"}
    assert_is_served(hermes, tmp_path, upstream, upstream.url, files)


@pytest.mark.parametrize(
    ("agent", "file", "change"),
    [
        (qwen_with_provider, ".qwen/settings.json", lambda old, url: json.dumps(json.loads(old) | {"proxy": url})),
        (aider, "../work/.env", lambda _, url: f"http_proxy={url}\nHTTP_PROXY={url}\n"),
    ],
    ids=["qwen", "aider"],
)
def test_the_proxy_in_an_agents_settings_comes_after_ours(upstream, tmp_path, agent, file, change):
    with mitmdump(None, scripts=[ROOT / "tests" / "support" / "outer_proxy.py"], ignore_hosts=".") as outer:
        files = {file: lambda old: change(old, outer.url)}
        assert_is_served(agent, tmp_path, upstream, f"http://model.test:{upstream.port}", files)
        assert f"outer got model.test:{upstream.port}" in outer.log


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_interactive_cline_starts_no_hub(upstream, tmp_path):
    model = Model(upstream, "chat", turn(LEAKS[cline]))
    with on_screen(cline, tmp_path, origin_for(cline, upstream) + model.prefix, "chat", RUN) as tmux:
        wait_until(lambda: "All done." in tmux("capture-pane", "-p"), 120)
    assert proof_in(tmp_path) == "made-42\n"
    assert not list((tmp_path / "home" / ".cline").rglob("hub*"))
