"""How `serve` reaches its upstream: through the user's proxy, and with the user's authorities."""

import os
from contextlib import contextmanager

import pytest

from dsml_lift.commands.launch.outer_proxy import proxy_for
from tests.support.cases import LEAK, LS, PATHS, request_for, turn
from tests.support.proxy import BIN, CONFDIR, ROOT, dsml_lift, free_port, mitmdump, post, running
from tests.support.reading import read
from tests.support.upstream import Upstream, answer_for, tls_context


@contextmanager
def serving(url, *arguments, **variables):
    port = free_port()
    command = [BIN / "dsml-lift", "serve", url, "--port", str(port), *CONFDIR, *arguments]
    with running(command, port, env=variables) as proxy:
        yield proxy


def calls_after_an_empty_turn(proxy, server):
    answers = iter([answer_for(turn(), "chat"), answer_for(LEAK, "chat")])
    url = proxy.url + server.serve(lambda _: next(answers)) + PATHS["chat"]
    return read(post(url, request_for(LEAK, "chat")), "chat").calls


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_every_attempt_goes_through_the_users_proxy(tmp_path, scheme):
    script = ROOT / "tests" / "support" / "outer_proxy.py"
    with (
        Upstream(tls_context(tmp_path)[0] if scheme == "https" else None) as server,
        mitmdump(None, scripts=[script], proxyauth="me:s3cret", ignore_hosts=".") as outer,
    ):
        theirs = {f"{scheme}_proxy": outer.url.replace("//", "//me:s3cret@")}
        # The server's certificate is for localhost.
        arguments = ["--ssl-insecure", "-w", tmp_path / "saved"]
        with serving(f"{scheme}://model.test:{server.port}", *arguments, **theirs) as proxy:
            assert calls_after_an_empty_turn(proxy, server) == [LS]
        assert outer.log.count("outer got model.test") == 2
    assert not any("proxy-authorization" in request.headers for request in server.received)
    assert b"s3cret" not in (tmp_path / "saved").read_bytes()


def test_the_users_authorities_are_trusted(tmp_path):
    with Upstream(tls_context(tmp_path)[0]) as server, serving(server.url, SSL_CERT_DIR=str(tmp_path)) as proxy:
        assert calls_after_an_empty_turn(proxy, server) == [LS]


@pytest.mark.parametrize("url", ["https://localhost:8000", "https://gpu.corp", "http://model.test"])
def test_a_proxy_that_is_not_on_the_way_is_no_obstacle(url):
    assert proxy_for(url, {"HTTPS_PROXY": "socks5://outer:1", "NO_PROXY": ".corp"}) is None


def test_a_proxy_that_cannot_be_chained_is_not_gone_around():
    result = dsml_lift("serve", "https://model.test", env=os.environ | {"https_proxy": "socks5://127.0.0.1:1"})
    assert (result.returncode, result.stdout) == (1, "")
    assert "HTTPS_PROXY is a SOCKS proxy" in result.stderr


def test_a_second_url_is_refused_and_not_repeated():
    result = dsml_lift("serve", "http://localhost:1", "-q", "http://localhost:2/?key=secret")
    assert (result.returncode, result.stdout) == (2, "")
    assert "serve takes one URL" in result.stderr
    assert "secret" not in result.stderr
