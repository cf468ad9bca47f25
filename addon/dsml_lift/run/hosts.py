"""Finds the model hosts for `dsml-lift run`: the known providers, and those in the agent's own settings."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dsml_lift.proxy.addresses import Host, bracketed
from dsml_lift.run.agent_settings import AgentCommand
from dsml_lift.run.own_proxy import given_settings
from dsml_lift.run.settings_files import Surroundings, read_jsonc

_URL_KEY = re.compile(r"base[-_]?url$|api[-_]base$|^api$", re.IGNORECASE)
_URL_VARIABLE = re.compile(r"(?:^|_)(?:BASE_URL|API_BASE)$")
_URL_ARGUMENT = re.compile(r"""(?:base[-_]?url|api[-_]base)["' =:]+(https?://[^\s"',}]+)""", re.IGNORECASE)
_NOT_MODELS = frozenset({"mcp", "mcp_servers", "mcpServers", "otel", "shell_environment_policy"})
_VARIABLE = re.compile(r"\{env:(\w+)\}")
_OLLAMA_PORT = 11434
# Agents know where these servers listen, so their settings give only the name.
_LOCAL_PORTS = {"ollama": _OLLAMA_PORT, "lmstudio": 1234}
_PROVIDER_KEYS = frozenset({"model", "model_provider"})


def known_hosts() -> list[Host]:
    lines = Path(__file__).with_name("model_hosts.txt").read_text("utf-8").splitlines()
    return [Host(line) for line in lines if not line.startswith("#")]


def own_hosts(command: AgentCommand, around: Surroundings) -> list[Host]:
    environ = around.environ
    urls = [*_variable_urls(environ), *_argument_urls(command.words)]
    urls += _setting_urls(given_settings(around, command.words))
    for program in command.possible_programs:
        for file in around.find(program.files):
            urls += _setting_urls(around.read(file))
        for name in program.settings_variables:
            with suppress(ValueError):
                urls += _setting_urls(read_jsonc(environ.get(name, "")))
    hosts = []
    for url in (_VARIABLE.sub(lambda match: environ.get(match[1], ""), url).strip() for url in urls):
        if url.lower().startswith(("http://", "https://")):
            with suppress(ValueError):
                hosts.append(Host.serving(url))
    return list(dict.fromkeys(hosts))


def _variable_urls(environ: Mapping[str, str]) -> Iterator[str]:
    yield from (value for name, value in environ.items() if _URL_VARIABLE.search(name))
    if ollama := environ.get("OLLAMA_HOST", "").strip("\"' "):
        with suppress(ValueError):
            name, port, _ = Host.parse(f"localhost{ollama}" if re.fullmatch(r":\d+", ollama) else ollama)
            yield ollama if "://" in ollama else _plain_url(name, port or _OLLAMA_PORT)
    if (port_text := environ.get("CODEX_OSS_PORT", "")).isdecimal():
        yield _plain_url("localhost", int(port_text))


def _argument_urls(agent: list[str]) -> Iterator[str]:
    yield from _URL_ARGUMENT.findall(" ".join(agent))
    for word in agent:
        for name, port in _LOCAL_PORTS.items():
            if word == "--oss" or word.rpartition("=")[2].partition("/")[0] == name:
                yield _plain_url("localhost", port)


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
    elif isinstance(node, str) and key in _PROVIDER_KEYS and (port := _LOCAL_PORTS.get(node.partition("/")[0])):
        yield _plain_url("localhost", port)


def _plain_url(name: str, port: int) -> str:
    return f"http://{bracketed(name)}:{port}"
