"""How each agent is set up and run headless. docs/agents.md gives users the same settings."""

import json
import os
import subprocess
from contextlib import contextmanager, nullcontext
from pathlib import Path

from tests.agents.python_agents import AIDER, ENVIRONMENT, HERMES, PYTHON
from tests.support.cases import MODEL, PROTOCOLS
from tests.support.proxy import KEY, free_port, is_listening, wait_until

INSTALLED = Path(__file__).parent / "node_modules" / ".bin"
# Each agent compacts its history when a reply says that it took FULL tokens.
WINDOW, FULL = 180_000, 175_000


def _write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content if isinstance(content, str) else json.dumps(content))


def codex(home, url, protocol, idle_ms=300_000, websockets=False):
    # Codex offers apply_patch as a tool only for models that its catalog says can use it.
    model = {
        "slug": MODEL,
        "display_name": MODEL,
        "base_instructions": "You are a coding agent.",
        "apply_patch_tool_type": "freeform",
        "shell_type": "unified_exec",
        "supported_reasoning_levels": [],
        "visibility": "list",
        "supported_in_api": True,
        "priority": 1,
        "support_verbosity": False,
        "truncation_policy": {"mode": "tokens", "limit": 10000},
        "experimental_supported_tools": [],
    }
    _write(home / "catalog.json", {"models": [model]})
    _write(
        home / ".codex" / "config.toml",
        f"""
        model = "{MODEL}"
        model_provider = "lift"
        model_catalog_json = "{home / "catalog.json"}"
        model_auto_compact_token_limit = {WINDOW - 20_000}
        check_for_update_on_startup = false
        analytics.enabled = false
        features = {{ plugins = false, apps = false, daemon_auto_start = false, daemon_updates = false }}
        [model_providers.lift]
        name = "DeepSeek"
        base_url = "{url}/v1"
        env_key = "DEEPSEEK_API_KEY"
        wire_api = "responses"
        stream_idle_timeout_ms = {idle_ms}
        supports_websockets = {json.dumps(websockets)}
        [projects."{home.parent / "work"}"]
        trust_level = "trusted"
        """,
    )
    return ["codex", "exec", "--skip-git-repo-check", "-s", "workspace-write", "go"], {"DEEPSEEK_API_KEY": KEY}


def codex_with_daemon(home, url, protocol):
    """As it is by default."""
    started = codex(home, url, protocol)
    file = home / ".codex" / "config.toml"
    file.write_text(file.read_text().replace("daemon_auto_start = false, ", ""))
    return started


def _opencode_or_fork(name, home, url, protocol):
    """Writes its settings, and returns its variables."""
    package = {"chat": "openai-compatible", "responses": "openai", "messages": "anthropic"}[protocol]
    provider = {"npm": f"@ai-sdk/{package}", "options": {"baseURL": f"{url}/v1", "apiKey": KEY}}
    provider["models"] = {MODEL: {"limit": {"context": WINDOW, "output": 20_000}}}
    _write(
        home / ".config" / name / f"{name}.json",
        {"autoupdate": False, "model": f"lift/{MODEL}", "provider": {"lift": provider}},
    )
    switches = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    return {f"{name.upper()}_DISABLE_{switch}": "1" for switch in switches} | {"npm_config_offline": "true"}


def opencode(home, url, protocol, title=("--title", "t")):
    return ["opencode", "run", "--pure", *title, "go"], _opencode_or_fork("opencode", home, url, protocol)


def kilo(home, url, protocol):
    variables = _opencode_or_fork("kilo", home, url, protocol)
    variables |= dict.fromkeys(("KILO_NO_DAEMON", "KILO_DISABLE_PRESENCE", "KILO_DISABLE_SESSION_INGEST"), "1")
    return ["kilo", "run", "--pure", "--auto", "--title", "t", "go"], variables | {"KILO_TELEMETRY_LEVEL": "off"}


def pi(home, url, protocol):
    api = {"chat": "openai-completions", "responses": "openai-responses", "messages": "anthropic-messages"}[protocol]
    provider = {"baseUrl": url if protocol == "messages" else f"{url}/v1", "apiKey": KEY, "api": api}
    provider |= {"models": [{"id": MODEL, "reasoning": True, "contextWindow": WINDOW}]}
    provider["compat"] = {"supportsDeveloperRole": False}
    _write(home / ".pi" / "agent" / "models.json", {"providers": {"lift": provider}})
    settings = {"compaction": {"keepRecentTokens": 1}, "retry": {"baseDelayMs": 10}}
    _write(home / ".pi" / "agent" / "settings.json", settings)
    return ["pi", "--provider", "lift", "--model", MODEL, "-p", "go"], {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}


def claude(home, url, protocol):
    variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": KEY, "ANTHROPIC_MODEL": MODEL}
    return ["claude", "-p", "go", "--allowedTools", "Bash,Write", "--autocompact", str(WINDOW)], variables | {
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"
    }


def qwen(home, url, protocol):
    settings = {
        "general": {"enableAutoUpdate": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "security": {"auth": {"selectedType": "openai"}},
        "model": {"generationConfig": {"contextWindowSize": WINDOW}},
        # These would send requests of their own after the task.
        "memory": {"enableManagedAutoMemory": False, "enableManagedAutoDream": False, "enableAutoSkill": False},
    }
    _write(home / ".qwen" / "settings.json", settings)
    return ["qwen", "--yolo", "go"], {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": KEY, "OPENAI_MODEL": MODEL}


def qwen_with_provider(home, url, protocol):
    """The server is named in its settings alone."""
    command, _ = qwen(home, url, protocol)
    file = home / ".qwen" / "settings.json"
    settings = json.loads(file.read_text())
    settings["modelProviders"] = {"openai": [{"id": MODEL, "baseUrl": f"{url}/v1", "envKey": "LIFT_KEY"}]}
    settings["model"] = {"name": MODEL}
    _write(file, settings)
    return command, {"LIFT_KEY": KEY}


def cline(home, url, protocol):
    provider = {"provider": "openai-compatible", "apiKey": KEY, "model": MODEL, "baseUrl": f"{url}/v1"}
    entry = {"settings": provider, "updatedAt": "2026-01-01T00:00:00.000Z", "tokenSource": "manual"}
    settings = home / ".cline" / "data" / "settings"
    providers = {"version": 1, "lastUsedProvider": "openai-compatible", "providers": {"openai-compatible": entry}}
    _write(settings / "providers.json", providers)
    _write(settings / "global-settings.json", {"telemetryOptOut": True, "autoUpdateEnabled": False})
    # npm may leave no link to it in .bin.
    program = INSTALLED.parent / "cline" / "bin" / "cline"
    # Without --act a run ends only with a call of a tool of its own.
    return [program, "--act", "--auto-approve", "true", "go on"], {"CLINE_NO_AUTO_UPDATE": "1"}


def hermes(home, url, protocol):
    _write(
        home / ".hermes" / "config.yaml",
        f"""
        model: {{provider: custom, default: {MODEL}, base_url: "{url}/v1", api_key: {KEY}, context_length: {WINDOW}}}
        # These would fetch a scanner, packages and a catalogue, and ask for a title.
        security: {{tirith_enabled: false, allow_lazy_installs: false}}
        model_catalog: {{enabled: false}}
        auxiliary: {{title_generation: {{enabled: false}}}}
        """,
    )
    return [HERMES / "bin" / "hermes", "--toolsets", "terminal", "--oneshot", "go"], {}


def aider(home, url, protocol):
    settings = {"model": f"openai/{MODEL}", "openai-api-base": f"{url}/v1", "openai-api-key": KEY}
    settings |= dict.fromkeys(("git", "analytics", "check-update", "show-model-warnings", "show-release-notes"), False)
    _write(home / ".aider.conf.yml", settings)
    # Without this it fetches a catalogue.
    _write(home / ".aider" / "caches" / "model_prices_and_context_window.json", {f"openai/{MODEL}": {"mode": "chat"}})
    return [AIDER / "bin" / "aider", "--message", "go"], {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}


def openai_agents(home, url, protocol):
    api = {"chat": "chat_completions", "responses": "responses"}[protocol]
    command = [PYTHON, Path(__file__).with_name("openai_agents_program.py"), MODEL, api, str(FULL)]
    return command, {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": KEY}


def pi_behind_litellm(home, url, protocol):
    """`run_agent` starts the gateway between it and the URL."""
    return pi(home, url, protocol)


@contextmanager
def _litellm(folder, url):
    """Yields the URL of a LiteLLM proxy that takes `url` for DeepSeek."""
    route = {"model": f"deepseek/{MODEL}", "api_base": f"{url}/v1", "api_key": KEY}
    settings = {"model_list": [{"model_name": MODEL, "litellm_params": route}], "general_settings": {"master_key": KEY}}
    _write(folder / "litellm.yaml", settings)
    port = free_port()
    command = [ENVIRONMENT / "bin" / "litellm", "--config", folder / "litellm.yaml", "--telemetry", "False"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    variables = {"HOME": str(folder), "PATH": os.environ["PATH"], "LITELLM_LOG": "ERROR"}
    variables["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    with subprocess.Popen(command, cwd=folder, env=variables, stdout=subprocess.DEVNULL) as gateway:
        try:
            # Its imports alone can take a minute on a busy machine.
            wait_until(lambda: gateway.poll() is not None or is_listening(port), 300)
            assert gateway.poll() is None, "LiteLLM did not start"
            yield f"http://127.0.0.1:{port}"
        finally:
            gateway.kill()


SETUPS = [
    (codex, "responses"),
    *((agent, each) for agent in (opencode, pi) for each in PROTOCOLS),
    (claude, "messages"),
]
ONE_EACH = [(codex, "responses"), (opencode, "chat"), (pi, "chat"), (claude, "messages")]
# These stop at an error in the stream, or can't be told by their User-Agent.
OTHERS = [(agent, "chat") for agent in (qwen, kilo, openai_agents, pi_behind_litellm)]
# Each agent's shell tool, and the key of its command.
SHELLS = dict.fromkeys((opencode, kilo, pi, pi_behind_litellm, openai_agents), ("bash", "command"))
SHELLS |= {codex: ("exec_command", "cmd"), claude: ("Bash", "command"), qwen: ("run_shell_command", "command")}
_INTERACTIVE = {
    codex: ["go"],
    codex_with_daemon: ["go"],
    opencode: ["--pure", "--prompt", "go"],
    pi: ["--provider", "lift", "--model", MODEL, "go"],
    claude: ["go"],
    cline: ["--tui", "--auto-approve", "true", "go on"],
}


def _set_up(agent, folder, url, protocol):
    """In an empty home, with `folder / "work"` as its project."""
    home, work = folder / "home", folder / "work"
    home.mkdir(parents=True)
    work.mkdir()
    (program, *arguments), own = agent(home, url, protocol)
    environment = {"HOME": str(home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"} | own
    return [INSTALLED / program, *arguments], work, environment


def run_agent(agent, folder, url, protocol, wrapper=(), **variables):
    with _litellm(folder, url) if agent is pi_behind_litellm else nullcontext(url) as nearest:
        command, work, environment = _set_up(agent, folder, nearest, protocol)
        return subprocess.run(
            [*wrapper, *command],
            cwd=work,
            env=environment | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )


@contextmanager
def on_screen(agent, folder, url, protocol, wrapper=()):
    """Runs the interactive front end in a terminal of its own. Yields a function that takes a tmux command."""
    (program, *_), work, environment = _set_up(agent, folder, url, protocol)
    answers = {"hasCompletedOnboarding": True, "projects": {str(work): {"hasTrustDialogAccepted": True}}}
    _write(folder / "home" / ".claude.json", answers)

    def tmux(*words):
        command = ["tmux", "-S", folder / "tmux", *words]
        return subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True).stdout

    tmux("new-session", "-d", "-x", "150", "-y", "50", *wrapper, program, *_INTERACTIVE[agent])
    try:
        yield tmux
    finally:
        tmux("kill-server")
