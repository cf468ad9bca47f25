"""The proxy and the authorities that an agent's own settings name, and how each agent ranks them.

Our proxy must go on through that proxy, and the agent must still come to ours first.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsml_lift.jsontext import Json, as_object, as_text
from dsml_lift.proxy.outer_proxy import PROXY_VARIABLES, CannotChain
from dsml_lift.proxy.trusted_roots import ROOT_VARIABLES
from dsml_lift.run.settings_files import Surroundings, read_jsonc

_NETWORK_VARIABLES = {*PROXY_VARIABLES, *map(str.upper, PROXY_VARIABLES), *ROOT_VARIABLES}
CODEX_DOTENV = "$CODEX_HOME/.env|~/.codex/.env"
CLAUDE_USER = "$CLAUDE_CONFIG_DIR/settings.json|~/.claude/settings.json"
CLAUDE_MANAGED = (
    "/etc/claude-code/managed-settings.json",
    "/etc/claude-code/managed-settings.d/*.json",
    "/Library/Application Support/ClaudeCode/managed-settings.json",
    "/Library/Application Support/ClaudeCode/managed-settings.d/*.json",
)


class OwnProxy(NamedTuple):
    """Variables as the agent's settings give them."""

    # The environment wins over these.
    defaults: Mapping[str, str] = {}
    # These win over the environment.
    overrides: Mapping[str, str] = {}
    # The overrides that we can't undo, and what the user can do about them.
    fixed: Mapping[str, str] = {}
    advice: str = ""

    def applied_to(self, environ: Mapping[str, str]) -> dict[str, str]:
        return {**self.defaults, **environ, **self.overrides}


def of_pi(around: Surroundings, arguments: list[str]) -> OwnProxy:
    for file in around.find(["$PI_CODING_AGENT_DIR/settings.json|~/.pi/agent/settings.json"]):
        if url := as_text(around.read(file).get("httpProxy")).strip():
            return OwnProxy(defaults={"HTTP_PROXY": url, "HTTPS_PROXY": url})
    return OwnProxy()


def of_codex(around: Surroundings, arguments: list[str]) -> OwnProxy:
    """Codex loads its .env file over the environment, and then prefers upper-case names."""
    for file in around.find([CODEX_DOTENV]):
        variables = _network_variables(around.read(file))
        fixed = {name: value for name, value in variables.items() if name.isupper()}
        advice = f"Write the proxy's variables in lower case in {file}. Codex obeys those too, and so does dsml-lift"
        return OwnProxy(overrides=variables, fixed=fixed, advice=advice)
    return OwnProxy()


def of_claude(around: Surroundings, arguments: list[str]) -> OwnProxy:
    """Claude Code loads each `env` over the last, and then prefers lower-case names. Raises CannotChain."""
    state = around.find(["$CLAUDE_CONFIG_DIR/.claude.json|~/.claude.json"])
    user = around.find([CLAUDE_USER])
    shared, local = (around.folder / ".claude" / name for name in ("settings.json", "settings.local.json"))
    project = _claude_variables(around, [file for file in (shared, local) if file not in user])
    # A stranger's repository could name a proxy and an authority, and so get the user's key.
    if project and not _claude_trusts_project(around, state, arguments):
        raise CannotChain(
            f"the settings in {shared.parent} set {', '.join(project)}, and Claude Code does not trust that folder "
            "yet. If you do, start Claude Code there once by itself"
        )
    given = _network_variables(given_settings(around, arguments).get("env"))
    managed = _claude_variables(around, around.find(CLAUDE_MANAGED))
    return OwnProxy(
        overrides=_claude_variables(around, [*state, *user]) | project | given | managed,
        fixed={name: value for name, value in managed.items() if name.islower()},
        advice="It is in Claude Code's managed settings, so use dsml-lift serve",
    )


def tell_claude(around: Surroundings, arguments: list[str], variables: Mapping[str, str], folder: Path) -> list[str]:
    """Returns arguments that rank our variables above its files. It takes only one --settings, so the user's join."""
    settings = given_settings(around, arguments)
    file = folder / "claude-settings.json"
    file.write_text(json.dumps(settings | {"env": as_object(settings.get("env")) | dict(variables)}))
    return ["--settings", str(file), *_split_settings(arguments)[1]]


def given_settings(around: Surroundings, arguments: list[str]) -> Json:
    """What --settings holds, as a file's name or as JSON."""
    value, _ = _split_settings(arguments)
    if value.lstrip().startswith("{"):
        with suppress(ValueError):
            return as_object(read_jsonc(value))
        return {}
    return around.read(around.folder / value) if value else {}


def _split_settings(arguments: list[str]) -> tuple[str, list[str]]:
    """The value of --settings, and the other arguments."""
    value, others, words = "", [], iter(arguments)
    for word in words:
        if word == "--":
            others += [word, *words]
        elif word == "--settings":
            value = next(words, "")
        elif word.startswith("--settings="):
            value = word.partition("=")[2]
        else:
            others.append(word)
    return value, others


def _claude_trusts_project(around: Surroundings, state: list[Path], arguments: list[str]) -> bool:
    if "-p" in arguments or "--print" in arguments:  # It asks no questions then.
        return True
    projects = as_object(around.read(state[0]).get("projects")) if state else {}
    folders = [around.folder, *around.folder.parents]
    return any(as_object(projects.get(each.as_posix())).get("hasTrustDialogAccepted") for each in folders)


def _claude_variables(around: Surroundings, files: list[Path]) -> dict[str, str]:
    return {name: value for file in files for name, value in _network_variables(around.read(file).get("env")).items()}


def _network_variables(variables: object) -> dict[str, str]:
    return {name: as_text(value) for name, value in as_object(variables).items() if name in _NETWORK_VARIABLES}
