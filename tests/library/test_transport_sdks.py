"""The transports under the official SDKs."""

import pytest

import dsml_lift
from tests.support.asking import runs
from tests.support.cases import LEAK, LS, request_for, turn
from tests.support.sdk import ask_sdk, client_for
from tests.support.upstream import Script, answer_for

DEAD = turn(LEAK["content"].partition("s</")[0])
streamed_or_not = pytest.mark.parametrize("size", [0, 8], ids=["unstreamed", "streamed"])


@streamed_or_not
@pytest.mark.parametrize("cases", [[LEAK], [DEAD, DEAD, runs("ls")]], ids=["leak", "dead"])
def test_the_sdks_get_one_turn_with_its_call(upstream, protocol, size, cases):
    script = Script(*(answer_for(case, protocol, size) for case in cases))
    with client_for(protocol, upstream.url, transport=dsml_lift.Transport()) as client:
        seen = ask_sdk(client, upstream.serve(script), protocol, request_for(LEAK, protocol, size > 0))
    assert (seen.calls, seen.text.strip(), seen.finish) == ([LS], "Listing.", "tool_calls")
    assert len(script.requests) == len(cases)
