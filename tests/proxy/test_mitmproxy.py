"""The details of mitmproxy that we rely on and that it does not promise. A failure here names what an upgrade broke."""

from pathlib import Path

from mitmproxy.test import tflow

from dsml_lift.proxy import tap
from tests.support.cases import LEAK, LS, PROTOCOLS, turn
from tests.support.proxy import KEY, SCRIPT, ask, mitmdump
from tests.support.reading import read
from tests.support.upstream import Script, answer_for

DEAD = turn(LEAK["content"].partition("s</")[0])


def test_its_http_layer_has_the_names_that_a_tap_uses():
    assert tap.missing_names() == [], "see proxy/tap.py"


def test_a_tap_can_take_the_place_of_its_stream(proxy, upstream):
    sent = ask(proxy, upstream, LEAK, "chat", Script(answer_for(DEAD, "chat"), answer_for(LEAK, "chat")))
    assert proxy.said("lacks") + proxy.said("fault") == [], "see proxy/tap.py"
    assert read(sent, "chat").calls == [LS], f"see proxy/tap.py\n{proxy.log}"


def test_without_those_names_we_say_so_once_and_still_lift(upstream):
    with mitmdump(upstream.url, scripts=[Path(__file__).parent / "addons" / "upgraded.py", SCRIPT]) as proxy:
        for protocol in PROTOCOLS:
            for size in (0, 4):
                seen = read(ask(proxy, upstream, LEAK, protocol, answer_for(LEAK, protocol, size)), protocol)
                assert seen.calls == [LS], "a stream that is set in the `update` hook is no longer used"
                script = Script(dead := answer_for(DEAD, protocol, size))
                assert ask(proxy, upstream, LEAK, protocol, script) == b"".join(dead.parts)
                assert len(script.requests) == 1
        assert len(proxy.said("RenamedInAnUpgrade")) == 1
        assert len(proxy.said("lifted bash")) == 6


def test_a_flows_backup_is_its_state_in_a_private_attribute_and_is_saved_from_there():
    flow, why = tflow.tflow(), "see masked in proxy/credentials.py"
    flow.request.headers["authorization"] = KEY
    assert flow._backup is None, why
    flow.backup()
    assert (b"authorization", KEY.encode()) in flow._backup["request"]["headers"], why
    assert flow._backup["request"]["path"] == flow.request.data.path, why
    flow._backup = flow._backup | {"comment": "replaced"}
    assert flow.get_state()["backup"]["comment"] == "replaced", why
