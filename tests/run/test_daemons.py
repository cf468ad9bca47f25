"""No agent starts or joins a daemon under `run`."""

from pathlib import Path

import pytest

from dsml_lift.commands.launch.outer_proxy import CannotChain
from dsml_lift.commands.run.agent_settings import AgentCommand
from dsml_lift.commands.run.settings_files import Surroundings


def needed(words, **variables):
    return AgentCommand.parse(words.split()).needed_variables(Surroundings(variables, Path("/home"), Path("/work")))


@pytest.mark.parametrize(
    ("words", "starts_daemon"),
    [
        ("npx @kilocode/cli daemon start", True),
        ("kilo run daemon", False),
        ("cline hub start", True),
        ("cline -P ollama --zen go", True),
        ("hermes gateway start", True),
        ("hermes gateway run", False),
        ("hermes -z go", False),
    ],
)
def test_commands_that_start_one(words, starts_daemon):
    assert AgentCommand.parse(words.split()).starts_daemon == starts_daemon


@pytest.mark.parametrize(
    ("words", "variables", "folder"),
    [
        ("cline", {}, "/home/.cline/data"),
        ("cline --config own", {"CLINE_DIR": "/other"}, "/work/own/data"),
        ("cline", {"CLINE_DIR": "/other", "CLINE_DATA_DIR": "/data"}, "/data"),
        ("cline --data-dir own", {}, None),
        ("./start.sh", {}, None),
    ],
)
def test_cline_keeps_its_data_where_it_was(words, variables, folder):
    assert needed(words, **variables).get("CLINE_SANDBOX_DATA_DIR") == folder


def test_cline_is_not_led_away_from_its_providers():
    with pytest.raises(CannotChain, match="CLINE_PROVIDER_SETTINGS_PATH"):
        needed("cline", CLINE_PROVIDER_SETTINGS_PATH="/own.json")
