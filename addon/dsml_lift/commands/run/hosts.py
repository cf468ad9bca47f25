"""Finds the model hosts for `dsml-lift run`: the known providers, and those in the agent's own settings."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dsml_lift.commands.launch.addresses import Host, bracketed
from dsml_lift.commands.run.agent_settings import AgentCommand, Program
from dsml_lift.commands.run.own_proxy import given_settings
from dsml_lift.commands.run.settings_files import Surroundings, read_jsonc, with_variables
from dsml_lift.common.jsontext import as_object, as_text

_URL_KEY = re.compile(r"base[-_]?url$|api[-_]base$|^api$", re.IGNORECASE)
_URL_VARIABLE = re.compile(r"(?:^|_)(?:BASE_URL|API_BASE)$")
_URL_ARGUMENT = re.compile(r"""(?:base[-_]?url|api[-_]base)["' =:]+(https?://[^\s"',}]+)""", re.IGNORECASE)
_NOT_MODELS = frozenset({"mcp", "mcp_servers", "mcpServers", "otel", "shell_environment_policy"})
# A `.env` file also holds the addresses of the project's own servers and of telemetry, so only these count there.
_PROVIDERS = r"""
    OPENAI OPENAI_LIKE CUSTOM AUXILIARY_\w+ ANTHROPIC DEEPSEEK OPENROUTER LITELLM_PROXY HOSTED_VLLM LLAMAFILE LM
    LM_STUDIO OLLAMA XINFERENCE AZURE AZURE_AI AZURE_FOUNDRY BEDROCK DASHSCOPE ALIBABA_CODING_PLAN DEEPINFRA
    FIREWORKS GMI HF KILOCODE NOUS_INFERENCE NOVITA NVIDIA NVIDIA_NIM OPENCODE_GO OPENCODE_ZEN TOGETHER_AI TOKENHUB
"""
_PROVIDER_VARIABLE = re.compile(rf"(?:AIDER_)?(?:{'|'.join(_PROVIDERS.split())})_(?:BASE_URL|API_BASE)")
_OLLAMA_PORT = 11434
# Agents know where these servers listen, so their settings give only the name.
_LOCAL_PORTS = {"ollama": _OLLAMA_PORT, "ollama_chat": _OLLAMA_PORT, "lmstudio": 1234}
_PROVIDER_KEY = re.compile(r"(?:^|[-_])(?:model|provider)$")


def known_hosts() -> list[Host]:
    lines = Path(__file__).with_name("model_hosts.txt").read_text("utf-8").splitlines()
    return [Host(line) for line in lines if not line.startswith("#")]


def own_hosts(command: AgentCommand, around: Surroundings) -> list[Host]:
    urls = [*_variable_urls(around.environ), *_argument_urls(command.words)]
    urls += _setting_urls(given_settings(around, command.words))
    for program in command.possible_programs:
        urls += _program_urls(program, around, command.arguments if command.program else [])
    hosts = []
    for url in map(str.strip, urls):
        if url.lower().startswith(("http://", "https://")):
            with suppress(ValueError):
                hosts.append(Host.serving(url))
    return list(dict.fromkeys(hosts))


def _program_urls(program: Program, around: Surroundings, arguments: list[str]) -> list[str]:
    loaded = program.read_variables(around, arguments)
    urls = [value for name, value in loaded.items() if _PROVIDER_VARIABLE.fullmatch(name)]
    documents = [around.read(file) for file in around.find(program.files, arguments)]
    for name in program.settings_variables:
        with suppress(ValueError):
            documents.append(as_object(read_jsonc(around.environ.get(name, ""))))
    for settings in documents:
        sections = program.sections or settings.keys()
        urls += _setting_urls({key: settings.get(key) for key in sections})
        # hermes-agent takes a plain `url` for a provider's, while elsewhere that is an MCP server's or a page's.
        for provider in _entries(settings.get("providers")) + _entries(settings.get("custom_providers")):
            urls.append(as_text(as_object(provider).get("url")))
    return [with_variables(url, {**loaded, **around.environ}) for url in urls]


def _entries(node: Any) -> list[Any]:
    return node if isinstance(node, list) else list(as_object(node).values())


def _variable_urls(environ: Mapping[str, str]) -> Iterator[str]:
    yield from (value for name, value in environ.items() if _URL_VARIABLE.search(name))
    if ollama := environ.get("OLLAMA_HOST", "").strip("\"' "):
        with suppress(ValueError):
            yield _ollama_url(ollama)
    codex_port = environ.get("CODEX_OSS_PORT", "")
    if codex_port.isdecimal():
        yield _plain_url("localhost", int(codex_port))


def _ollama_url(address: str) -> str:
    """From a URL, NAME, NAME:PORT or :PORT. Raises ValueError."""
    if re.fullmatch(r":\d+", address):
        address = f"localhost{address}"
    name, port, _ = Host.parse(address)
    if "://" in address:
        return address
    return _plain_url(name, port or _OLLAMA_PORT)


def _argument_urls(agent: list[str]) -> Iterator[str]:
    yield from _URL_ARGUMENT.findall(" ".join(agent))
    for word in agent:
        if word == "--oss":  # Codex then takes any of them.
            yield from (_plain_url("localhost", port) for port in _LOCAL_PORTS.values())
        else:
            yield from _local_server_urls(word.rpartition("=")[2])


def _setting_urls(node: Any, key: str = "") -> Iterator[str]:
    if isinstance(node, dict):
        for name, child in node.items():
            if name not in _NOT_MODELS:
                yield from _setting_urls(child, name)
    elif isinstance(node, list):
        for child in node:
            yield from _setting_urls(child, key)
    elif isinstance(node, str) and _URL_KEY.search(key):
        yield node
    elif isinstance(node, str) and _PROVIDER_KEY.search(key):
        yield from _local_server_urls(node)


def _local_server_urls(provider_or_model: str) -> Iterator[str]:
    """From `ollama`, or `ollama/NAME`."""
    provider = provider_or_model.partition("/")[0]
    if provider in _LOCAL_PORTS:
        yield _plain_url("localhost", _LOCAL_PORTS[provider])


def _plain_url(name: str, port: int) -> str:
    return f"http://{bracketed(name)}:{port}"
