"""The proxy in an agent's own settings. tests/agents/test_run.py proves the rules on the real programs."""

import json
from pathlib import Path

import pytest

from dsml_lift.commands.launch.outer_proxy import CannotChain, OuterProxy
from dsml_lift.commands.run.agent_settings import AgentCommand
from dsml_lift.commands.run.environment import check_agent_can_be_led
from dsml_lift.commands.run.handover import Routes
from dsml_lift.commands.run.hosts import known_hosts
from dsml_lift.commands.run.own_proxy import tell_aider, tell_claude, tell_qwen
from dsml_lift.commands.run.settings_files import Surroundings

OWN, SHELL = "http://own:1", "http://shell:1"
IN_ENV = json.dumps({"env": {"HTTPS_PROXY": OWN}})
PI = {"home/.pi/agent/settings.json": json.dumps({"httpProxy": OWN})}
CLAUDE = {"home/.claude/settings.json": IN_ENV}
PROJECT = {"work/.claude/settings.json": IN_ENV}
QWEN = {"home/.qwen/settings.json": json.dumps({"proxy": OWN})}
DOTENV = {"work/.env": f"HTTPS_PROXY={OWN}"}


@pytest.fixture
def outer_of(tmp_path):
    def outer_of(words, files, **variables):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        around = Surroundings(variables, tmp_path / "home", tmp_path / "work")
        own = AgentCommand.parse(words.split()).read_proxy(around)
        routes = Routes(hosts=known_hosts(), outer=OuterProxy.from_variables(own.applied_to(variables)))
        check_agent_can_be_led(own, routes)
        return routes.outer.urls.get("https")

    return outer_of


@pytest.mark.parametrize(
    ("words", "files", "variables", "outer"),
    [
        ("pi", PI, {}, OWN),
        ("pi", PI, {"HTTPS_PROXY": SHELL}, SHELL),
        ("claude", CLAUDE, {"HTTPS_PROXY": SHELL}, OWN),
        ("env A=1 npx -y @anthropic-ai/claude-code@2.1", CLAUDE, {"HTTPS_PROXY": SHELL}, OWN),
        ("claude --settings=own.json", {"work/own.json": IN_ENV}, {}, OWN),
        ("claude --settings " + IN_ENV.replace(" ", ""), {}, {}, OWN),
        ("claude -p go", PROJECT, {}, OWN),
        ("codex", {"home/.codex/.env": f"https_proxy='{OWN}'\nNO_PROXY=wiki.corp"}, {}, OWN),
        ("opencode", PI | CLAUDE, {}, None),
        ("./start.sh", CLAUDE, {}, OWN),
        ("./start.sh", CLAUDE, {"ALL_PROXY": SHELL}, SHELL),
        ("./start.sh -p", PROJECT, {}, None),
        ("qwen", QWEN, {"https_proxy": SHELL}, OWN),
        (f"qwen --proxy {SHELL}", QWEN, {}, SHELL),
        ("qwen", DOTENV, {}, OWN),
        ("qwen", DOTENV, {"HTTPS_PROXY": SHELL}, SHELL),
        ("aider", DOTENV, {"HTTPS_PROXY": SHELL}, OWN),
        (f"aider --set-env HTTPS_PROXY={SHELL}", DOTENV, {}, SHELL),
        ("hermes", {"home/.hermes/.env": "NO_PROXY=deepseek.com"}, {"HTTPS_PROXY": SHELL}, SHELL),
        ("./start.sh", QWEN, {}, OWN),
        ("./start.sh", DOTENV | {"work/.qwen/settings.json": json.dumps({"proxy": OWN})}, {}, None),
    ],
)
def test_the_proxy_that_the_agent_would_take_is_chained(outer_of, words, files, variables, outer):
    assert outer_of(words, files, **variables) == outer


def test_a_projects_proxy_counts_only_once_the_project_is_trusted(outer_of, tmp_path):
    with pytest.raises(CannotChain, match="does not trust that folder"):
        outer_of("claude", PROJECT)
    state = {"projects": {str(tmp_path / "work"): {"hasTrustDialogAccepted": True}}}
    assert outer_of("claude", {"home/.claude.json": json.dumps(state)}) == OWN


@pytest.mark.parametrize("line", ["HTTPS_PROXY=http://me:secret@own:1", "NO_PROXY=deepseek.com"])
def test_a_variable_that_leads_codex_past_us_is_named(outer_of, line):
    with pytest.raises(CannotChain, match=rf"own {line.partition('=')[0]} would .* lower case in .*\.env") as error:
        outer_of("codex", {"home/.codex/.env": line})
    assert "secret" not in str(error.value)


def test_with_qwens_check_on_a_projects_proxy_counts_only_once_it_is_trusted(outer_of, tmp_path):
    assert outer_of("qwen", {"home/.qwen/settings.json": '{"security": {"folderTrust": {"enabled": true}}}'}) is None
    with pytest.raises(CannotChain, match="does not trust"):
        outer_of("qwen", DOTENV)
    assert outer_of("qwen", {"home/.qwen/trustedFolders.json": json.dumps({str(tmp_path): "TRUST_FOLDER"})}) == OWN


@pytest.mark.parametrize("line", [f"HTTPS_PROXY={OWN}", "no_proxy=deepseek.com"])
def test_a_variable_that_leads_hermes_past_us_is_named(outer_of, line):
    with pytest.raises(CannotChain, match=rf"own {line.partition('=')[0]} would .*\.hermes/\.env to your shell"):
        outer_of("hermes", {"home/.hermes/.env": line})


@pytest.mark.parametrize("agent", ["qwen", "hermes"])
def test_plain_http_takes_a_lone_https_proxy_if_the_agent_would(tmp_path, agent):
    variables = {"HTTPS_PROXY": SHELL}
    own = AgentCommand.parse([agent]).read_proxy(Surroundings(variables, tmp_path, tmp_path))
    assert OuterProxy.from_variables(own.applied_to(variables)).urls == {"https": SHELL, "http": SHELL}


def test_aiders_list_of_variables_is_never_lost(outer_of, tmp_path):
    with pytest.raises(CannotChain, match="own HTTPS_PROXY would"):
        outer_of("aider", DOTENV | {"work/.aider.conf.yml": "set-env: [KEY=secret]"})
    assert tell_aider(Surroundings({}, tmp_path, tmp_path / "work"), ["a.py"], {"A": "1"}, tmp_path) == ["a.py"]


def test_our_options_outrank_the_users_and_stay_options(tmp_path):
    around, ours = Surroundings({}, tmp_path, tmp_path), {"HTTPS_PROXY": "ours"}
    assert tell_qwen(around, ["--proxy", OWN, "-y", "--", "go"], ours, tmp_path) == ["-y", "--proxy=ours", "--", "go"]
    assert tell_aider(around, ["--set-env=A=1"], ours, tmp_path) == ["--set-env=A=1", "--set-env=HTTPS_PROXY=ours"]


def test_claude_keeps_the_settings_and_arguments_that_it_was_given(tmp_path):
    given = json.dumps({"model": "m", "env": {"A": "1", "https_proxy": OWN}})
    arguments = ["-p", "--settings", given, "--", "--settings"]
    flag, file, *rest = tell_claude(Surroundings({}, tmp_path, tmp_path), arguments, {"https_proxy": "ours"}, tmp_path)
    assert (flag, rest) == ("--settings", ["-p", "--", "--settings"])
    assert json.loads(Path(file).read_text()) == {"model": "m", "env": {"A": "1", "https_proxy": "ours"}}
