import pytest

from tests.agents.long_run import COMPACTS_AFTER, STEPS, SUMMARY_FATES, WORK_FATES, long_run
from tests.agents.programs import OTHERS, SETUPS


@pytest.mark.parametrize(("agent", "protocol"), SETUPS + OTHERS)
def test_every_intended_command_runs_once_and_no_other(proxy, upstream, tmp_path, agent, protocol):
    found = long_run(proxy, upstream, tmp_path, agent, protocol)
    assert (found["exit status"], found["commands run"], found["other calls"]) == (0, STEPS, []), found
    assert found["each once, in order"]
    fates = found["fates"]
    assert fates.keys() == WORK_FATES.keys() | SUMMARY_FATES.keys()
    assert fates["summary"] >= len(COMPACTS_AFTER)
    assert found["turns"] == STEPS + fates["summary"] + 1, "the agent itself had to ask again"
    # Damaged markup may be repaired or asked for again.
    surely_broken = fates["empty"] + fates["spoiled"] + fates["leaked summary"]
    assert surely_broken <= found["requests"] - found["turns"] <= surely_broken + fates["damaged"]
