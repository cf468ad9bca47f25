import pytest

from dsml_lift.request.agents import agent_of


@pytest.mark.parametrize(
    "front_end",
    ["codex_exec", "codex-tui", "codex_cli_rs", "codex_vscode", "codex_sdk_ts", "codex_atlas", "Codex Desktop"],
)
def test_every_front_end_of_codex_is_codex(front_end):
    assert agent_of(f"{front_end}/0.177.3 (Linux; x86_64)").name == "Codex"
