"""Which hosts `run` takes for model hosts."""

import json
import re
import subprocess
import sys

import pytest

from dsml_lift.proxy.addresses import Host
from dsml_lift.run.agent_settings import AgentCommand
from dsml_lift.run.hosts import known_hosts, own_hosts
from dsml_lift.run.routes import Routes
from dsml_lift.run.settings_files import Surroundings
from tests.support.proxy import ROOT
from tests.support.upstream import Answer

GPU = "http://gpu:8000/v1"
CODEX = f'[model_providers.p]\nbase_url = "{GPU}"\n[mcp_servers.m.env]\nWIKI_BASE_URL = "https://wiki"\n'
OPENCODE = json.dumps({"$schema": "https://schema", "provider": {"p": {"options": {"baseURL": GPU}}}})
COMMENTED = f"""\ufeff// "baseURL": "http://old"\r
{{"provider": {{"p": {{"name": "a \\" /* ,]", "api": "{GPU}", /* the\r\nbox */ }},}},}}\r\n"""
PI = json.dumps({"providers": {"p": {"api": "openai-completions", "models": [{"id": "m", "baseUrl": GPU}]}}})
CLAUDE = json.dumps({"env": {"ANTHROPIC_BASE_URL": GPU}})


@pytest.fixture
def find(tmp_path):
    def find(command, files=(), **variables):
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, "utf-8")
        variables = {name: value.replace("$ROOT", str(tmp_path)) for name, value in variables.items()}
        around = Surroundings(variables, tmp_path / "home", tmp_path / "project" / "src")
        hosts = own_hosts(AgentCommand.parse(command.split()), around)
        problems = [f"{file} ({cause})" for file, cause in around.problems.items()]
        return [f"{host.name}:{host.port}" for host in hosts] + problems

    return find


@pytest.mark.parametrize(
    ("program", "file", "text", "variables"),
    [
        ("codex", "home/.codex/config.toml", CODEX, {}),
        ("codex", "own/work.config.toml", CODEX, {"CODEX_HOME": "$ROOT/own"}),
        ("/bin/codex.cmd", "project/.codex/config.toml", CODEX, {}),
        ("opencode", "home/.config/opencode/opencode.json", OPENCODE, {}),
        ("opencode", "own/opencode/opencode.jsonc", COMMENTED, {"XDG_CONFIG_HOME": "$ROOT/own"}),
        ("opencode", "project/opencode.json", OPENCODE.replace(GPU, "{env:BOX}/v1"), {"BOX": "http://gpu:8000"}),
        ("opencode", "project/src/.opencode/opencode.json", OPENCODE, {}),
        ("opencode", "own.json", OPENCODE, {"OPENCODE_CONFIG": "$ROOT/own.json"}),
        ("opencode", "project/opencode.json", "", {"OPENCODE_CONFIG_CONTENT": OPENCODE}),
        ("pi", "home/.pi/agent/models.json", PI, {}),
        ("pi", "own/models.json", PI, {"PI_CODING_AGENT_DIR": "$ROOT/own"}),
        ("claude", "home/.claude/settings.json", CLAUDE, {}),
        ("claude", "project/.claude/settings.local.json", CLAUDE, {}),
        ("claude --settings gpu.json", "project/src/gpu.json", CLAUDE, {}),
        ("codex", "home/.codex/.env", 'BOX=gpu\nexport OPENAI_BASE_URL="http://${BOX}:8000" # ours', {}),
        ("./start.sh", "home/.pi/agent/models.json", PI, {}),
        ("npx pi", "home/.pi/agent/models.json", PI, {}),
    ],
)
def test_the_agents_settings_are_read(find, program, file, text, variables):
    assert find(program, {file: text}, **variables) == ["gpu:8000"]


def test_an_agent_does_not_get_anothers_hosts(find):
    assert find("codex", {"home/.pi/agent/models.json": PI}) == []


def test_a_broken_file_is_named_and_hides_no_other(find):
    host, problem = find(
        "claude", {"home/.claude/settings.json": '{\n"a": secret', "project/.claude/settings.json": CLAUDE}
    )
    assert host == "gpu:8000"
    assert re.search(r"home/\.claude/settings\.json \(Expecting value: line 2", problem)


@pytest.mark.parametrize(
    ("name", "value", "hosts"),
    [
        ("OPENAI_BASE_URL", "https://me:secret@LLM.corp/v1?key=1", ["llm.corp:443"]),
        ("OPENAI_API_BASE", " http://[::1]:8000 ", ["::1:8000"]),
        ("OLLAMA_HOST", "gpu", ["gpu:11434"]),
        ("OLLAMA_HOST", "0.0.0.0:9000", ["0.0.0.0:9000"]),
        ("OLLAMA_HOST", ":9000", ["localhost:9000"]),
        ("OLLAMA_HOST", "https://gpu", ["gpu:443"]),
        ("CODEX_OSS_PORT", "9000", ["localhost:9000"]),
        *(("APP_BASE_URL", junk, []) for junk in ("", "/api", "postgres://db", "http://", "http://a:b", "http://[")),
        *(("APP_BASE_URL", placeholder, []) for placeholder in ("https://<your-host>/v1", 'http://${HOST}"')),
        ("DATABASE_URL", "https://db", []),
    ],
)
def test_variables(find, name, value, hosts):
    assert find("agent", **{name: value}) == hosts


@pytest.mark.parametrize(
    ("command", "hosts"),
    [
        (f'codex -c model_providers.p.base_url="{GPU}"', ["gpu:8000"]),
        (f"aider --openai-api-base {GPU}", ["gpu:8000"]),
        ("codex --oss", ["localhost:11434", "localhost:1234"]),
        ("opencode --model=lmstudio/deepseek", ["localhost:1234"]),
        ("codex exec read https://example.org", []),
    ],
)
def test_arguments(find, command, hosts):
    assert find(command) == hosts


def test_a_local_server_may_be_given_by_name(find):
    assert find("codex", {"home/.codex/config.toml": 'model_provider = "ollama"'}) == ["localhost:11434"]


@pytest.mark.parametrize(
    ("url", "is_model_host"),
    [
        ("https://api.deepseek.com/", True),
        ("https://token-plan.maas.qwencloudapi.com/", True),
        ("https://token-plan.maas.qianwenaiapi.com/", True),
        ("https://eu.openrouter.ai/", True),
        ("https://bedrock-mantle.us-east-1.api.aws/", True),
        ("https://us-central1-aiplatform.googleapis.com/", True),
        ("https://storage.googleapis.com/", False),
        ("https://notopenrouter.ai/", False),
        ("https://openrouter.ai.example.org/", False),
        ("http://gpu:8000/", True),
        ("http://gpu:81/", False),
        ("http://gpu/", False),
        ("https://llm.corp/", True),
        ("http://llm.corp/", False),
        ("https://wiki.llm.corp/", False),
        ("http://[::1]:11434/", True),
        ("http://localhost:3000/", False),
    ],
)
def test_which_hosts_are_model_hosts(url, is_model_host):
    own = [Host.parse("gpu:8000"), Host.serving("https://llm.corp/v1"), Host.serving("http://0.0.0.0:11434")]
    routes = Routes(hosts=own + known_hosts())
    assert routes.is_model_host(*Host.serving(url)[:2]) == is_model_host
    assert any(re.search(host.url_pattern, url) for host in routes.hosts) == is_model_host


def update_hosts(source, output):
    command = [sys.executable, ROOT / "addon" / "update_hosts.py", source, "--output", output]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, env={})


def test_the_list_is_built_from_a_catalogue(upstream, tmp_path):
    new = {"m": {"id": "m", "name": "DeepSeek V4"}}
    catalogue = {
        "plain": {"api": "https://api.plain.example/v1", "models": new},
        "templated": {"models": {"m": new["m"] | {"provider": {"api": "https://${ACCOUNT}.llm.${REGION}.a.example"}}}},
        "deepinfra": {"models": new},
        "local": {"api": "http://127.0.0.1:1234/v1", "models": new},
        "anywhere": {"api": "https://${ENDPOINT}/v1", "models": new},
        "old": {"api": "https://old.example", "models": {"m": {"id": "deepseek-r1-distill"}}},
        "other": {"api": "https://other.example", "models": {"m": {"id": "qwen"}}},
    }
    url = upstream.url + upstream.serve(Answer([json.dumps(catalogue).encode()], "application/json"))
    (tmp_path / "hosts").write_text("# An earlier list\nearlier.example\n")
    result = update_hosts(url, tmp_path / "hosts")
    written = (tmp_path / "hosts").read_text()
    hosts = [line for line in written.splitlines() if not line.startswith("#")]
    unlisted = ["token-plan.maas.qianwenaiapi.com", "token-plan.maas.qwencloudapi.com"]
    assert hosts == ["api.deepinfra.com", "api.plain.example", "earlier.example", "llm.*.a.example", *unlisted]
    assert [line.split()[0] for line in result.stderr.splitlines()] == ["local", "anywhere"]
    for wrong in ("<html>", "{}", '{"a": 1}'):
        (tmp_path / "wrong").write_text(wrong)
        result = update_hosts(tmp_path / "wrong", tmp_path / "hosts")
        assert (result.returncode, (tmp_path / "hosts").read_text()) == (1, written)
        assert "Traceback" not in result.stderr
