"""A turn leaves no object behind on its client's connection, however often it was asked for."""

import ssl
from collections import Counter
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import openai
import pytest

from tests.support.cases import LEAK, PATHS, request_for, turn
from tests.support.proxy import AUTHORITY, SCRIPT, mitmdump, wait_until
from tests.support.upstream import DROP, Answer, Silence, Upstream, answer_for, tls_context

ADDONS = Path(__file__).parent / "addons"
SCRIPTS = [SCRIPT, ADDONS / "counts.py"]
DEAD = answer_for(turn(LEAK["content"].partition("s</")[0]), "chat", 40)
GOOD = answer_for(LEAK, "chat", 40)
# A later attempt ends, is cancelled, or breaks.
LATER = [GOOD, Answer([*GOOD.parts, Silence()]), DROP]
ROUNDS = 8


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    (old, authority), (new, _) = tls_context(folder), tls_context(folder, ["h2"])
    with Upstream(old) as http1, Upstream(new) as http2:
        yield {"http1": http1, "http2": http2}, {"ssl_verify_upstream_trusted_ca": authority}


def dead_then(later):
    answers = cycle([DEAD, later])
    return lambda _: next(answers)


def assert_nothing_grows(proxy, base_url, upstream, endings=LATER, /, **client_options):
    trust = ssl.create_default_context(cafile=AUTHORITY)
    # One address for each ending, since Python keeps the latest addresses that it has parsed.
    urls = [base_url + upstream.serve(dead_then(later)) + PATHS["chat"] for later in endings]
    with openai.DefaultHttpxClient(verify=trust, timeout=30, **client_options) as client:

        def take_turns(rounds):
            for url in urls * rounds:
                client.post(url, json=request_for(LEAK, "chat")).raise_for_status()

        def count():
            return Counter(client.get(base_url + "/objects").json())

        def grown():
            return {kind: more for kind, more in (count() - before).items() if more >= ROUNDS}

        take_turns(2)
        wait_until(lambda: count()["Tap"] == 0, 5)
        before = count()
        take_turns(ROUNDS)
        with suppress(AssertionError):
            wait_until(lambda: not grown(), 5)
        assert grown() == {}
    assert proxy.log.count("client connect") <= 2, "one is the test's look at the port"
    assert "crashed" not in proxy.log


def test_reverse(upstream):
    with mitmdump(upstream.url, scripts=SCRIPTS) as proxy:
        assert_nothing_grows(proxy, proxy.url, upstream)


def test_later_connections_that_fail(upstream):
    with mitmdump(upstream.url, scripts=[*SCRIPTS, ADDONS / "refuses.py"], connection_strategy="lazy") as proxy:
        assert_nothing_grows(proxy, proxy.url, upstream, [DEAD])


@pytest.mark.parametrize("http2", [False, True], ids=["http1 client", "http2 client"])
@pytest.mark.parametrize("server", ["http1", "http2"])
def test_in_a_tunnel(servers, server, http2):
    upstream = servers[0][server]
    with mitmdump(None, scripts=SCRIPTS, connection_strategy="lazy", **servers[1]) as proxy:
        assert_nothing_grows(proxy, upstream.url, upstream, proxy=proxy.url, http2=http2)


def test_through_an_outer_proxy(servers):
    upstream = servers[0]["http1"]
    with mitmdump(None, scripts=[ADDONS / "streams.py"], **servers[1]) as outer:  # Or it would gather a silence.
        options = {"mode": f"upstream:{outer.url}", "ssl_verify_upstream_trusted_ca": AUTHORITY}
        with mitmdump(None, scripts=SCRIPTS, **options) as proxy:
            assert_nothing_grows(proxy, upstream.url, upstream, proxy=proxy.url)
