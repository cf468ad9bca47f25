"""The variables that Qwen Code, hermes-agent and aider load from their own files, and where those files are."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dsml_lift.commands.run.agent_arguments import option_value, split_option
from dsml_lift.commands.run.settings_files import Surroundings
from dsml_lift.common.jsontext import Json, as_object, as_text

# Each wins over those before it.
QWEN_SETTINGS = (
    "$QWEN_CODE_SYSTEM_DEFAULTS_PATH|/etc/qwen-code/system-defaults.json",
    "/Library/Application Support/QwenCode/system-defaults.json",
    "$QWEN_HOME/settings.json|~/.qwen/settings.json",
    "./.qwen/settings.json",
    "$QWEN_CODE_SYSTEM_SETTINGS_PATH|/etc/qwen-code/settings.json",
    "/Library/Application Support/QwenCode/settings.json",
)
AIDER_SETTINGS = ("--config|-c|~/.aider.conf.yml", "--config|-c|GIT/.aider.conf.yml", "--config|-c|./.aider.conf.yml")


def of_qwen(around: Surroundings, arguments: list[str]) -> dict[str, str]:
    """Of the project's `.env` files only the nearest counts. The environment wins over all of these."""
    variables: dict[str, str] = {}
    for file in around.find(QWEN_SETTINGS):
        variables |= {name: as_text(value) for name, value in as_object(around.read(file).get("env")).items()}
    project = [folder / name for folder in _below_home(around) for name in (".qwen/.env", ".env")]
    nearest = [file for file in project if file.is_file()][:1]
    return variables | _loaded(around, [*around.find(["~/.env", "~/.qwen/.env", "$QWEN_HOME/.env"]), *nearest])


def of_hermes(around: Surroundings, arguments: list[str]) -> dict[str, str]:
    """These win over the environment."""
    return _loaded(around, hermes_dotenvs(around, arguments))


def hermes_dotenvs(around: Surroundings, arguments: list[str]) -> list[Path]:
    home = Path(around.environ.get("HERMES_HOME") or around.home / ".hermes")
    profile = option_value(arguments, "--profile", "-p")
    if not profile:
        with suppress(OSError, ValueError):
            profile = (home / "active_profile").read_text("utf-8").strip()
    if profile not in ("", "default"):
        home = home / "profiles" / profile
    files = [home / ".env", *around.find(["$HERMES_MANAGED_DIR/.env|/etc/hermes/.env"])]
    return [file for file in files if file.is_file()]


def of_aider(around: Surroundings, arguments: list[str]) -> dict[str, str]:
    """These win over the environment."""
    settings = aider_settings(around, arguments)
    files = around.find(["~/.env", "./.env", "GIT/.env"])
    named = option_value(arguments, "--env-file") or around.environ.get("AIDER_ENV_FILE") or settings.get("env-file")
    if as_text(named):
        files = [*around.find(["~/.env", "GIT/.env", "./.env"]), around.folder / as_text(named)]
    given = split_option(arguments, "--set-env")[0] or settings.get("set-env") or []
    if not isinstance(given, list):
        given = [given]
    assignments = [as_text(each).partition("=") for each in given]
    return _loaded(around, files) | {name.strip(): value.strip() for name, _, value in assignments}


def aider_settings(around: Surroundings, arguments: list[str]) -> Json:
    files = around.find(AIDER_SETTINGS, arguments)
    return {key: value for file in files for key, value in around.read(file).items()}


def _below_home(around: Surroundings) -> list[Path]:
    """The current folder and those above it, as far as the home."""
    folders = around.project_folders
    return folders[: folders.index(around.home)] if around.home in folders else folders


def _loaded(around: Surroundings, dotenvs: Iterable[Path]) -> dict[str, str]:
    """Each file wins over those before it."""
    return {name: value for file in dotenvs for name, value in around.read_dotenv(file).items()}
