"""How each agent is set up and run headless. docs/agents.md gives users the same settings."""

import json
import os
import subprocess
from pathlib import Path

from tests.support.cases import MODEL
from tests.support.proxy import KEY

INSTALLED = Path(__file__).parent / "node_modules" / ".bin"


def _write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content if isinstance(content, str) else json.dumps(content))


def codex(home, url, protocol, idle_ms=300_000):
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
        check_for_update_on_startup = false
        analytics.enabled = false
        features = {{ plugins = false, apps = false, daemon_auto_start = false, daemon_updates = false }}
        [model_providers.lift]
        name = "DeepSeek"
        base_url = "{url}/v1"
        env_key = "DEEPSEEK_API_KEY"
        wire_api = "responses"
        stream_idle_timeout_ms = {idle_ms}
        """,
    )
    return ["codex", "exec", "--skip-git-repo-check", "-s", "workspace-write", "go"], {"DEEPSEEK_API_KEY": KEY}


def opencode(home, url, protocol):
    package = {"chat": "openai-compatible", "responses": "openai", "messages": "anthropic"}[protocol]
    provider = {"npm": f"@ai-sdk/{package}", "options": {"baseURL": f"{url}/v1", "apiKey": KEY}, "models": {MODEL: {}}}
    _write(
        home / ".config" / "opencode" / "opencode.json",
        {"autoupdate": False, "model": f"lift/{MODEL}", "provider": {"lift": provider}},
    )
    switches = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    variables = {f"OPENCODE_DISABLE_{name}": "1" for name in switches} | {"npm_config_offline": "true"}
    return ["opencode", "run", "--pure", "--title", "t", "go"], variables


def pi(home, url, protocol):
    api = {"chat": "openai-completions", "responses": "openai-responses", "messages": "anthropic-messages"}[protocol]
    provider = {"baseUrl": url if protocol == "messages" else f"{url}/v1", "apiKey": KEY, "api": api}
    provider |= {"models": [{"id": MODEL, "reasoning": True}], "compat": {"supportsDeveloperRole": False}}
    _write(home / ".pi" / "agent" / "models.json", {"providers": {"lift": provider}})
    return ["pi", "--provider", "lift", "--model", MODEL, "-p", "go"], {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}


def claude(home, url, protocol):
    variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": KEY, "ANTHROPIC_MODEL": MODEL}
    return ["claude", "-p", "go", "--allowedTools", "Bash"], variables | {
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"
    }


def run_agent(agent, folder, url, protocol, wrapper=(), **variables):
    """In an empty home, with `folder / "work"` as its project."""
    home, work = folder / "home", folder / "work"
    home.mkdir(parents=True)
    work.mkdir()
    (program, *arguments), own = agent(home, url, protocol)
    environment = {"HOME": str(home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"} | own | variables
    command = [*wrapper, INSTALLED / program, *arguments]
    return subprocess.run(
        command, cwd=work, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
    )
