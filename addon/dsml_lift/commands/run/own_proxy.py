"""The proxy and the authorities that an agent's own settings name, and how each agent ranks them.

Our proxy must go on through that proxy, and the agent must still come to ours first.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsml_lift.commands.launch.outer_proxy import PROXY_VARIABLES, CannotChain
from dsml_lift.commands.launch.trusted_roots import ROOT_VARIABLES
from dsml_lift.commands.run import own_variables
from dsml_lift.commands.run.agent_arguments import option_value, split_option, with_options
from dsml_lift.commands.run.settings_files import Surroundings, each_in, read_jsonc, with_variables
from dsml_lift.common.jsontext import Json, as_object, as_text

_NETWORK_VARIABLES = {*PROXY_VARIABLES, *map(str.upper, PROXY_VARIABLES), *ROOT_VARIABLES}
_QWEN_TRUST = "$QWEN_CODE_TRUSTED_FOLDERS_PATH|$QWEN_HOME/trustedFolders.json|~/.qwen/trustedFolders.json"
CODEX_DOTENV = "$CODEX_HOME/.env|~/.codex/.env"
_CLAUDE_SYSTEM = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")
CLAUDE_MANAGED = each_in(_CLAUDE_SYSTEM, "managed-settings.json", "managed-settings.d/*.json")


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
    user = around.find(["$CLAUDE_CONFIG_DIR/settings.json|~/.claude/settings.json"])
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
    return ["--settings", str(file), *split_option(arguments, "--settings")[1]]


def given_settings(around: Surroundings, arguments: list[str]) -> Json:
    """What --settings holds, as a file's name or as JSON."""
    value = option_value(arguments, "--settings")
    if value.lstrip().startswith("{"):
        with suppress(ValueError):
            return as_object(read_jsonc(value))
        return {}
    return around.read(around.folder / value) if value else {}


def of_qwen(around: Surroundings, arguments: list[str]) -> OwnProxy:
    """Its `proxy` wins over the environment, and its `.env` files yield to it. Raises CannotChain."""
    own = _as_qwen_ranks_it(around, arguments)
    if not _qwen_trusts_project(around) and own != _as_qwen_ranks_it(around.outside_project(), arguments):
        raise CannotChain(
            f"the project's settings name a proxy, and Qwen Code does not trust {around.folder}. "
            "If you do, start Qwen Code there once by itself"
        )
    return own


def tell_qwen(around: Surroundings, arguments: list[str], variables: Mapping[str, str], folder: Path) -> list[str]:
    return with_options(split_option(arguments, "--proxy")[1], [f"--proxy={variables['HTTPS_PROXY']}"])


def of_hermes(around: Surroundings, arguments: list[str]) -> OwnProxy:
    """hermes-agent loads its .env file over the environment. Its clients differ in which case they prefer."""
    variables = _network_variables(own_variables.of_hermes(around, arguments))
    files = " or ".join(map(str, own_variables.hermes_dotenvs(around, arguments)))
    return OwnProxy(
        defaults=_for_plain_http_too({**around.environ, **variables}),
        overrides=variables,
        # All of them prefer no_proxy, which is then ours.
        fixed={name: value for name, value in variables.items() if name != "NO_PROXY"},
        advice=f"Move that from {files} to your shell's variables",
    )


def of_aider(around: Surroundings, arguments: list[str]) -> OwnProxy:
    """aider loads its .env files over the environment, and --set-env over those."""
    variables = _network_variables(own_variables.of_aider(around, arguments))
    if _aider_would_lose_variables(around, arguments):
        advice = "Move that to your shell's variables, or move what aider's set-env holds to its .env file"
        return OwnProxy(overrides=variables, fixed=variables, advice=advice)
    return OwnProxy(overrides=variables)


def tell_aider(around: Surroundings, arguments: list[str], variables: Mapping[str, str], folder: Path) -> list[str]:
    if _aider_would_lose_variables(around, arguments):
        return arguments
    return with_options(arguments, [f"--set-env={name}={value}" for name, value in variables.items()])


def _aider_would_lose_variables(around: Surroundings, arguments: list[str]) -> bool:
    """With a --set-env it drops the list in its settings. Keys may be in that, so it can't become arguments."""
    listed = around.environ.get("AIDER_SET_ENV") or own_variables.aider_settings(around, arguments).get("set-env")
    return bool(listed) and not option_value(arguments, "--set-env")


def _as_qwen_ranks_it(around: Surroundings, arguments: list[str]) -> OwnProxy:
    loaded = own_variables.of_qwen(around, arguments)
    # It takes no authority from a project's files, and Node has read the user's variable before it loads any.
    defaults = {name: value for name, value in _network_variables(loaded).items() if name not in ROOT_VARIABLES}
    urls = [as_text(around.read(file).get("proxy")) for file in around.find(own_variables.QWEN_SETTINGS)]
    urls.append(option_value(arguments, "--proxy"))
    if stated := [url for url in urls if url]:
        url = with_variables(stated[-1], {**loaded, **around.environ})
        return OwnProxy(defaults=defaults, overrides={"https_proxy": url, "http_proxy": url})
    return OwnProxy(defaults=defaults | _for_plain_http_too({**defaults, **around.environ}))


def _qwen_trusts_project(around: Surroundings) -> bool:
    """It trusts every folder unless the user turns its check on. Then the nearest rule counts."""
    outside = around.outside_project()
    security = [as_object(around.read(file).get("security")) for file in outside.find(own_variables.QWEN_SETTINGS)]
    if not any(as_object(each.get("folderTrust")).get("enabled") for each in security):
        return True
    is_trusted = _qwen_trust_rules(around)
    for folder in around.project_folders:
        if folder in is_trusted:
            return is_trusted[folder]
    return False


def _qwen_trust_rules(around: Surroundings) -> dict[Path, bool]:
    is_trusted = {}
    for file in around.find([_QWEN_TRUST]):
        for path, level in around.read(file).items():
            if level == "TRUST_PARENT":
                is_trusted[Path(path).parent] = True
            else:
                is_trusted[Path(path)] = level == "TRUST_FOLDER"
    return is_trusted


def _for_plain_http_too(variables: Mapping[str, str]) -> dict[str, str]:
    """Qwen Code and hermes-agent send both kinds of request through a lone HTTPS_PROXY."""
    url = variables.get("HTTPS_PROXY") or variables.get("https_proxy")
    if url and "HTTP_PROXY" not in variables:
        return {"HTTP_PROXY": url}
    return {}


def _claude_trusts_project(around: Surroundings, state: list[Path], arguments: list[str]) -> bool:
    if "-p" in arguments or "--print" in arguments:  # It asks no questions then.
        return True
    projects = as_object(around.read(state[0]).get("projects")) if state else {}
    return any(
        as_object(projects.get(each.as_posix())).get("hasTrustDialogAccepted") for each in around.project_folders
    )


def _claude_variables(around: Surroundings, files: list[Path]) -> dict[str, str]:
    return {name: value for file in files for name, value in _network_variables(around.read(file).get("env")).items()}


def _network_variables(variables: object) -> dict[str, str]:
    return {name: as_text(value) for name, value in as_object(variables).items() if name in _NETWORK_VARIABLES}
