"""Keeps Cline away from its hub, a daemon that would either outlive our proxy or go around it."""

from dsml_lift.commands.launch.outer_proxy import CannotChain
from dsml_lift.commands.run.agent_arguments import option_value
from dsml_lift.commands.run.settings_files import Surroundings

# Cline ignores these once it is given a folder for its data.
_PARTS_ELSEWHERE = (
    "CLINE_PROVIDER_SETTINGS_PATH",
    "CLINE_DB_DATA_DIR",
    "CLINE_SESSION_DATA_DIR",
    "CLINE_TEAM_DATA_DIR",
)


def without_hub(around: Surroundings, arguments: list[str]) -> dict[str, str]:
    """Its interactive front end does without the hub only when it is given a folder for its data, which it calls a
    sandbox. So it is given the folder that it would have used. Raises CannotChain."""
    environ = around.environ
    if option_value(arguments, "--data-dir") or environ.get("CLINE_SANDBOX") == "1":
        return {}
    if names := [name for name in _PARTS_ELSEWHERE if environ.get(name)]:
        raise CannotChain(
            f"with {' and '.join(names)} set, Cline can't be kept from its hub, which would outlive the proxy. "
            "Name one folder with CLINE_DATA_DIR instead, or use dsml-lift serve"
        )
    home = option_value(arguments, "--config") or environ.get("CLINE_DIR") or around.home / ".cline"
    data = environ.get("CLINE_DATA_DIR") or around.folder / home / "data"
    return {"CLINE_SANDBOX": "1", "CLINE_SANDBOX_DATA_DIR": str(around.folder / data)}
