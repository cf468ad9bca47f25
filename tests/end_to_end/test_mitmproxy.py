"""The details of mitmproxy that we rely on and that it does not promise. A failure here names what an upgrade broke."""

import ssl
from pathlib import Path

import openai
from mitmproxy.test import tflow

from tests.support.proxy import AUTHORITY, KEY, mitmdump
from tests.support.upstream import Answer, Upstream, tls_context


def test_its_stack_frame_tells_the_end_of_a_body_from_an_empty_frame(tmp_path):
    tls, authority = tls_context(tmp_path, ["h2"])
    scripts = [Path(__file__).parent / "addons" / "probes.py"]
    with Upstream(tls) as upstream, mitmdump(None, scripts=scripts, ssl_verify_upstream_trusted_ca=authority) as proxy:
        trust = ssl.create_default_context(cafile=AUTHORITY)
        with openai.DefaultHttpxClient(proxy=proxy.url, verify=trust, http2=True) as client:
            body = client.get(upstream.url + upstream.serve(Answer([b"a", b"", b"b"])) + "/").text
    assert body != "ab", "a stream that is set in the `update` hook is no longer used: see DsmlLift.update"
    # The last DATA frame is empty too.
    assert body.startswith("A[empty]B") and body.endswith("[end]"), "see _body_has_ended in proxy/live.py"
    assert body.count("[end]") == 1, "see _body_has_ended in proxy/live.py"


def test_a_flows_backup_is_its_state_in_a_private_attribute_and_is_saved_from_there():
    flow, why = tflow.tflow(), "see mask in proxy/credentials.py"
    flow.request.headers["authorization"] = KEY
    assert flow._backup is None, why
    flow.backup()
    assert (b"authorization", KEY.encode()) in flow._backup["request"]["headers"], why
    assert flow._backup["request"]["path"] == flow.request.data.path, why
    flow._backup = flow._backup | {"comment": "replaced"}
    assert flow.get_state()["backup"]["comment"] == "replaced", why
