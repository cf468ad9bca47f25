"""Which hosts `run` takes for model hosts."""

import json
import re
import subprocess
import sys

import pytest

from dsml_lift.commands.launch.addresses import Host, url_pattern
from dsml_lift.commands.run.agent_settings import AgentCommand
from dsml_lift.commands.run.handover import Routes
from dsml_lift.commands.run.hosts import known_hosts, own_hosts
from dsml_lift.commands.run.settings_files import Surroundings
from tests.support.proxy import ROOT
from tests.support.upstream import Answer

GPU = "http://gpu:8000/v1"
CODEX = f'[model_providers.p]\nbase_url = "{GPU}"\n[mcp_servers.m.env]\nWIKI_BASE_URL = "https://wiki"\n'
OPENCODE = json.dumps({"$schema": "https://schema", "provider": {"p": {"options": {"baseURL": GPU}}}})
COMMENTED = f"""\ufeff// "baseURL": "http://old"\r
{{"provider": {{"p": {{"name": "a \\" /* ,]", "api": "{GPU}", /* the\r\nbox */ }},}},}}\r\n"""
PI = json.dumps({"providers": {"p": {"api": "openai-completions", "models": [{"id": "m", "baseUrl": GPU}]}}})
CLAUDE = json.dumps({"env": {"ANTHROPIC_BASE_URL": GPU}})
QWEN = json.dumps({"modelProviders": {"openai": [{"baseUrl": GPU}]}, "omni": {"upload": {"baseUrl": "https://files"}}})
CLINE = json.dumps({"providers": {"openai-compatible": {"settings": {"baseUrl": GPU}}}})
HERMES = f"""\ufeff# base_url: http://old\r
model:\r\n  base_url: http://replaced\r\nmodel:\r\n  base_url: {GPU}  # the box\r
tts: {{openai: {{base_url: "https://speech"}}}}\r\nmcp_servers: {{wiki: {{url: "https://wiki"}}}}\r\n"""
DOTENV = f"OPENAI_BASE_URL={GPU}\r\nVITE_API_BASE=http://localhost:3000\r\nLANGFUSE_BASE_URL=https://traces\r\n"
AIDER = f"openai-api-base: {GPU}\nanalytics-posthog-host: https://counts\n1: 2026-01-01\n"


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
        ("qwen", "home/.qwen/settings.json", QWEN, {}),
        ("qwen", "own/settings.json", QWEN.replace("gpu", "$BOX"), {"QWEN_HOME": "$ROOT/own", "BOX": "gpu"}),
        ("qwen", "project/src/.qwen/settings.json", json.dumps({"security": {"auth": {"baseUrl": GPU}}}), {}),
        ("qwen", "home/.qwen/settings.json", CLAUDE, {}),
        ("npx @qwen-code/qwen-code@latest", "project/.env", DOTENV, {}),
        ("kilo", "home/.config/kilo/kilo.jsonc", COMMENTED, {}),
        ("npx @kilocode/cli@7", "project/.kilocode/opencode.json", OPENCODE, {}),
        ("kilo", "project/kilo.json", "", {"KILO_CONFIG_CONTENT": OPENCODE}),
        ("cline", "home/.cline/data/settings/providers.json", CLINE, {}),
        ("cline", "own/data/settings/providers.json", CLINE, {"CLINE_DIR": "$ROOT/own"}),
        ("cline --data-dir own", "project/src/own/settings/providers.json", CLINE, {"CLINE_DIR": "$ROOT"}),
        ("cline --config=own", "project/src/own/data/globalState.json", json.dumps({"openAiBaseUrl": GPU}), {}),
        ("hermes", "home/.hermes/config.yaml", HERMES, {}),
        ("hermes", "own/config.yaml", f"providers:\n  box:\n    url: {GPU}", {"HERMES_HOME": "$ROOT/own"}),
        ("hermes -p work", "home/.hermes/profiles/work/config.yaml", f"custom_providers:\n- url: {GPU}", {}),
        ("hermes -p work", "home/.hermes/profiles/work/.env", DOTENV, {}),
        ("aider", "home/.aider.conf.yml", AIDER, {}),
        ("aider -c own.yml", "project/src/own.yml", AIDER, {}),
        ("aider", "project/src/.aider.conf.yml", f"set-env:\n- HOSTED_VLLM_API_BASE={GPU}", {}),
        ("aider", "home/.aider.model.settings.yml", f"- name: m\n  extra_params:\n    api_base: {GPU}", {}),
        ("aider --env-file keys", "project/src/keys", DOTENV, {}),
        ("aider", "home/.env", "AIDER_OPENAI_API_BASE=http://${BOX:-gpu}:8000", {}),
    ],
)
def test_the_agents_settings_are_read(find, program, file, text, variables):
    assert find(program, {file: text}, **variables) == ["gpu:8000"]


def test_aider_looks_at_the_top_of_the_repository(find):
    assert find("aider", {"project/.aider.conf.yml": AIDER}) == []
    assert find("aider", {"project/.git": ""}) == ["gpu:8000"]


def test_an_address_may_refer_to_the_agents_dotenv(find):
    files = {"home/.hermes/config.yaml": "model:\n  base_url: ${BOX}", "home/.hermes/.env": f"BOX={GPU}"}
    assert find("hermes", files) == ["gpu:8000"]


def test_a_python_environment_is_no_dotenv(find):
    assert find("aider", {"project/src/.env/pyvenv.cfg": ""}) == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [("model:\n\tapi_key: secret", "not YAML: line 2 column 1"), ("model: &a [*a]", "Circular reference detected")],
)
def test_broken_yaml_is_named_and_not_quoted(find, tmp_path, text, cause):
    assert find("hermes", {"home/.hermes/config.yaml": text}) == [f"{tmp_path}/home/.hermes/config.yaml ({cause})"]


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


@pytest.mark.parametrize(
    ("program", "file", "text", "port"),
    [
        ("codex", ".codex/config.toml", 'model_provider = "ollama"', 11434),
        ("aider", ".aider.conf.yml", "weak-model: ollama_chat/deepseek", 11434),
        ("hermes", ".hermes/config.yaml", "model:\n  provider: lmstudio", 1234),
        ("cline", ".cline/data/settings/providers.json", '{"providers": {"o": {"provider": "ollama"}}}', 11434),
    ],
)
def test_a_local_server_may_be_given_by_name(find, program, file, text, port):
    assert find(program, {f"home/{file}": text}) == [f"localhost:{port}"]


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
        ("http://api.deepseek.com:81/", True),
        ("http://gpu:8000/", True),
        ("http://gpu:11434/", False),
        ("http://gpu:81/", False),
        ("http://gpu/", False),
        ("https://llm.corp/", True),
        ("https://llm.corp:443/", True),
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
    assert bool(re.search(url_pattern(routes.hosts), url)) == is_model_host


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
    unlisted = [
        "inference-api.nousresearch.com",
        "token-plan.maas.qianwenaiapi.com",
        "token-plan.maas.qwencloudapi.com",
    ]
    assert hosts == sorted(["api.deepinfra.com", "api.plain.example", "earlier.example", "llm.*.a.example", *unlisted])
    assert [line.split()[0] for line in result.stderr.splitlines()] == ["local", "anywhere"]
    for wrong in ("<html>", "{}", '{"a": 1}'):
        (tmp_path / "wrong").write_text(wrong)
        result = update_hosts(tmp_path / "wrong", tmp_path / "hosts")
        assert (result.returncode, (tmp_path / "hosts").read_text()) == (1, written)
        assert "Traceback" not in result.stderr
