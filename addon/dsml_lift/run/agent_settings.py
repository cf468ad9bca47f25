"""Finds the model hosts for `dsml-lift run`: the known providers, and those in the agent's own settings."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from dsml_lift.proxy.addresses import Host, bracketed

Environ = Mapping[str, str]

_URL_KEY = re.compile(r"base[-_]?url$|api[-_]base$|^api$", re.IGNORECASE)
_URL_VARIABLE = re.compile(r"(?:^|_)(?:BASE_URL|API_BASE)$")
_URL_ARGUMENT = re.compile(r"""(?:base[-_]?url|api[-_]base)["' =:]+(https?://[^\s"',}]+)""", re.IGNORECASE)
_NOT_MODELS = frozenset({"mcp", "mcp_servers", "mcpServers", "otel", "shell_environment_policy"})
_JSON_STRING = r'("(?:[^"\\]|\\.)*")'
_COMMENT = re.compile(rf"{_JSON_STRING}|//[^\n]*|/\*[\s\S]*?\*/")
_LAST_COMMA = re.compile(rf"{_JSON_STRING}|,(?=\s*[\]}}])")
_VARIABLE = re.compile(r"\{env:(\w+)\}")
_OLLAMA_PORT = 11434
# Agents know where these servers listen, so their settings give only the name.
_LOCAL_PORTS = {"ollama": _OLLAMA_PORT, "lmstudio": 1234}
_PROVIDER_KEYS = frozenset({"model", "model_provider"})


def known_hosts() -> list[Host]:
    lines = Path(__file__).with_name("model_hosts.txt").read_text("utf-8").splitlines()
    return [Host(line) for line in lines if not line.startswith("#")]


def _codex(environ: Environ, home: Path, project: list[Path]) -> list[Path]:
    own = Path(environ.get("CODEX_HOME") or home / ".codex")
    folders = [own, Path("/etc/codex"), *(folder / ".codex" for folder in project)]
    return [file for folder in folders for file in sorted(folder.glob("*config.toml"))]


def _opencode(environ: Environ, home: Path, project: list[Path]) -> list[Path]:
    own = Path(environ.get("XDG_CONFIG_HOME") or home / ".config", "opencode")
    folders = [own, Path("/etc/opencode"), *project, *(folder / ".opencode" for folder in [home, *project])]
    folders += _named(environ, "OPENCODE_CONFIG_DIR")
    files = [folder / name for folder in folders for name in ("opencode.json", "opencode.jsonc")]
    return [own / "config.json", *files, *_named(environ, "OPENCODE_CONFIG")]


def _pi(environ: Environ, home: Path, project: list[Path]) -> list[Path]:
    return [folder / "models.json" for folder in _named(environ, "PI_CODING_AGENT_DIR") or [home / ".pi" / "agent"]]


def _claude(environ: Environ, home: Path, project: list[Path]) -> list[Path]:
    folders = [*(_named(environ, "CLAUDE_CONFIG_DIR") or [home / ".claude"]), *(each / ".claude" for each in project)]
    files = [folder / name for folder in folders for name in ("settings.json", "settings.local.json")]
    managed = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")
    return files + [Path(folder, "managed-settings.json") for folder in managed]


def _named(environ: Environ, variable: str) -> list[Path]:
    return [Path(environ[variable]).expanduser()] if environ.get(variable) else []


SETTINGS_FILES: dict[str, Callable[[Environ, Path, list[Path]], list[Path]]] = {
    "codex": _codex,
    "opencode": _opencode,
    "pi": _pi,
    "claude": _claude,
}


def program_name(agent: list[str]) -> str:
    return Path(agent[0]).stem.lower()


@dataclass
class Found:
    hosts: list[Host] = field(default_factory=list)
    # Settings that could not be read, each with its cause. They may hold keys, so none of their text is kept.
    problems: list[str] = field(default_factory=list)


def own_hosts(agent: list[str], environ: Environ, home: Path, folder: Path) -> Found:
    """A program that is not one of the agents may start any of them, so it gets the hosts of all."""
    found, program = Found(), program_name(agent)
    urls = [*_variable_urls(environ), *_argument_urls(agent)]
    finders = [SETTINGS_FILES[program]] if program in SETTINGS_FILES else SETTINGS_FILES.values()
    files = [file for find in finders for file in find(environ, home, [folder, *folder.parents])]
    files += [folder / name for flag, name in pairwise(agent) if flag == "--settings" and name.endswith(".json")]
    for file in dict.fromkeys(files):
        try:
            text = file.read_text("utf-8-sig")
            urls += _setting_urls(tomllib.loads(text) if file.suffix == ".toml" else _read_jsonc(text))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (OSError, ValueError, RecursionError) as error:
            found.problems.append(f"{file} ({getattr(error, 'strerror', None) or error})")
    with suppress(ValueError):
        urls += _setting_urls(_read_jsonc(environ.get("OPENCODE_CONFIG_CONTENT", "")))
    for url in (_VARIABLE.sub(lambda match: environ.get(match[1], ""), url).strip() for url in urls):
        if url.lower().startswith(("http://", "https://")):
            with suppress(ValueError):
                found.hosts.append(Host.serving(url))
    found.hosts = list(dict.fromkeys(found.hosts))
    return found


def _variable_urls(environ: Environ) -> Iterator[str]:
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


def _read_jsonc(text: str) -> Any:
    """opencode and pi allow comments and trailing commas. Line breaks stay, for an error's line number."""
    text = _COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
    return json.loads(_LAST_COMMA.sub(r"\1", text).rstrip() or "{}")
