import pytest

from tests.agents.long_run import COMPACTS_AFTER, STEPS, long_run
from tests.agents.programs import ONE_EACH


@pytest.mark.parametrize(("agent", "protocol"), ONE_EACH)
def test_every_intended_command_runs_once_and_no_other(proxy, upstream, tmp_path, agent, protocol):
    found = long_run(proxy, upstream, tmp_path, agent, protocol)
    assert (found["exit status"], found["commands run"], found["other calls"]) == (0, STEPS, []), found
    assert found["each once, in order"]
    assert found["summaries"] >= len(COMPACTS_AFTER)
    assert found["damaged"] >= 5
