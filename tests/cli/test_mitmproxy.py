"""`dsml-lift mitmdump`, and the scripts in a mitmproxy that can't import us. check_install.py has the real installs."""

import os

import pytest

from dsml_lift.commands.launch.start import SCRIPT as INSTALLED_SCRIPT
from tests.support.proxy import BIN, CONFDIR, FLOWS, SCRIPT, dsml_lift, run_to_end, saved_flows


def test_mitmdump_has_the_addon_and_takes_its_own_arguments(tmp_path):
    # The name of a command of ours is only an argument here.
    ran = dsml_lift("mitmdump", *CONFDIR, "-nr", FLOWS / "garbled-wrapper.flow", "-w", "report", cwd=tmp_path)
    assert ran.returncode == 0, ran.stderr
    assert saved_flows(tmp_path / "report")[0].metadata["dsml_outcome"] == "lifted"


@pytest.mark.parametrize("script", [SCRIPT, INSTALLED_SCRIPT], ids=["clone", "installed"])
def test_a_mitmproxy_that_lacks_a_dependency_stops_and_says_what_to_do(tmp_path, script):
    (tmp_path / "pydantic.py").write_text("raise ImportError('No module named pydantic')")
    command = [BIN / "mitmdump", *CONFDIR, "-q", "-n", "-s", script]
    ran = run_to_end(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, fresh=True)
    said = ran.stdout + ran.stderr
    assert ran.returncode == 1
    assert "can't run in this mitmproxy: No module named pydantic" in said
    assert "`dsml-lift mitmdump`" in said
    assert "Traceback" not in said
