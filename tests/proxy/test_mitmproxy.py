"""The details of mitmproxy that we rely on and that it does not promise. A failure here names what an upgrade broke."""

import subprocess
import sys
from pathlib import Path

from mitmproxy.test import tflow

from dsml_lift.proxy import tap
from tests.support.cases import LEAK, LS, turn
from tests.support.proxy import KEY, SCRIPT, ask
from tests.support.reading import read
from tests.support.upstream import Script, answer_for

DEAD = turn(LEAK["content"].partition("s</")[0])


def test_its_http_layer_has_the_names_that_a_tap_uses():
    assert tap.missing_names() == [], "see proxy/tap.py"


def test_a_tap_can_take_the_place_of_its_stream(proxy, upstream):
    sent = ask(proxy, upstream, LEAK, "chat", Script(answer_for(DEAD, "chat"), answer_for(LEAK, "chat")))
    assert proxy.said("lacks") + proxy.said("fault") == [], "see proxy/tap.py"
    assert read(sent, "chat").calls == [LS], f"see proxy/tap.py\n{proxy.log}"


def test_without_those_names_the_start_fails_and_says_which(tmp_path):
    scripts = ["-s", Path(__file__).parent / "addons" / "upgraded.py", "-s", SCRIPT]
    command = [Path(sys.executable).with_name("mitmdump"), "-n", "--set", f"confdir={tmp_path}", *scripts]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert "lacks mitmproxy.proxy.layers.http:RenamedInAnUpgrade" in result.stdout + result.stderr


def test_a_flows_backup_is_its_state_in_a_private_attribute_and_is_saved_from_there():
    flow, why = tflow.tflow(), "see masked in proxy/masking.py"
    flow.request.headers["authorization"] = KEY
    assert flow._backup is None, why
    flow.backup()
    assert (b"authorization", KEY.encode()) in flow._backup["request"]["headers"], why
    assert flow._backup["request"]["path"] == flow.request.data.path, why
    flow._backup = flow._backup | {"comment": "replaced"}
    assert flow.get_state()["backup"]["comment"] == "replaced", why
