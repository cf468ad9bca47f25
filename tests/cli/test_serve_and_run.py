import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from dsml_lift.cli.environment import Host, agent_environment, proxy_settings
from tests.support.cases import LEAK, LS, request_for
from tests.support.proxy import (
    BIN,
    CONFDIR,
    FLOWS,
    ROOT,
    dsml_lift,
    free_port,
    is_listening,
    mitmdump,
    post,
    running,
    saved_flows,
    wait_until,
)
from tests.support.reading import read
from tests.support.upstream import Upstream, answer_for, tls_context

# Prints the name of the authority that signed the server's certificate, as seen through the proxy.
ISSUER = """
import os, socket, ssl, sys
host, port = os.environ["HTTPS_PROXY"].removeprefix("http://").split(":")
tunnel = socket.create_connection((host, port))
tunnel.sendall(f"CONNECT {sys.argv[1]} HTTP/1.1\\r\\n\\r\\n".encode()); tunnel.recv(999)
print(ssl.create_default_context().wrap_socket(tunnel, server_hostname="localhost").getpeercert()["issuer"])
"""


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    tls, authority = tls_context(tmp_path_factory.mktemp("tls"))
    with Upstream(tls) as server:
        yield server, os.environ | {"SSL_CERT_FILE": str(authority), "NO_PROXY": "localhost,.internal"}


def test_serve_prints_a_base_url_that_works(upstream, tmp_path):
    port, prefix = free_port(), upstream.serve(answer_for(LEAK, "chat"))
    command = [
        BIN / "dsml-lift",
        "serve",
        f"{upstream.url}{prefix}/v1/",
        "--port",
        str(port),
        *CONFDIR,
        "-w",
        tmp_path / "out",
    ]
    with running(command, port) as proxy:
        base = proxy.log.splitlines()[0].split()[-1]
        assert base == f"http://127.0.0.1:{port}{prefix}/v1"
        assert read(post(f"{base}/chat/completions", request_for(LEAK, "chat")), "chat").calls == [LS]
        assert "Try --port" in dsml_lift("serve", upstream.url, "--port", port).stderr
    assert saved_flows(tmp_path / "out")[0].metadata["dsml_outcome"] == "lifted"


@pytest.mark.parametrize(
    "url", ["localhost:1", "ftp://localhost", "http://u:secret@localhost", "http://localhost?key=secret"]
)
def test_serve_refuses_a_bad_url_without_repeating_it(url):
    result = dsml_lift("serve", url)
    assert result.returncode == 2
    assert "secret" not in result.stderr


def test_the_script_works_from_config_yaml_with_yamls_own_types(tmp_path):
    script = dsml_lift("script").stdout.strip()
    config = f"scripts: [{script}]\ndsml_substring: false\ndsml_max_nesting: 9\ndsml_shell_names: zsh\n"
    (tmp_path / "config.yaml").write_text(config)
    command = [BIN / "mitmdump", "--set", f"confdir={tmp_path}", "-nr", FLOWS / "garbled-wrapper.flow"]
    assert "lifted exec_command" in subprocess.run(command, capture_output=True, text=True, timeout=60).stdout


def test_run_with_the_sdks(secure, protocol):
    upstream, environment = secure
    agent = [
        sys.executable,
        "-m",
        "tests.support.sdk",
        upstream.url + upstream.serve(answer_for(LEAK, protocol)),
        protocol,
    ]
    result = dsml_lift("run", "--host", "localhost", "--", *agent, env=environment, cwd=ROOT)
    assert (json.loads(result.stdout), result.stderr) == ([LS], "dsml-lift: 1 turn: 1 lifted\n")


def test_run_with_a_plain_http_host(upstream):
    agent = [sys.executable, "-m", "tests.support.sdk", upstream.url + upstream.serve(answer_for(LEAK, "chat")), "chat"]
    assert json.loads(dsml_lift("run", "--host", upstream.url, "--", *agent, cwd=ROOT).stdout) == [LS]


@pytest.mark.parametrize(("is_model_host", "issuer"), [(True, "mitmproxy"), (False, "upstream")])
def test_run_intercepts_only_model_hosts(secure, is_model_host, issuer):
    upstream, environment = secure
    host = f"localhost:{upstream.port if is_model_host else 1}"
    result = dsml_lift(
        "run", "--host", host, "--", sys.executable, "-c", ISSUER, f"localhost:{upstream.port}", env=environment
    )
    assert issuer in result.stdout, result.stderr


def test_run_goes_through_the_users_own_proxy(secure):
    upstream, environment = secure
    agent = [sys.executable, "-m", "tests.support.sdk", upstream.url + upstream.serve(answer_for(LEAK, "chat")), "chat"]
    with mitmdump(None, scripts=(), ignore_hosts=".", proxyauth="me:p@ss") as outer:
        environment = environment | {"HTTPS_PROXY": outer.url.replace("//", "//me:p%40ss@")}
        assert json.loads(dsml_lift("run", "--host", "localhost", "--", *agent, env=environment, cwd=ROOT).stdout) == [
            LS
        ]
        assert f"server connect localhost:{upstream.port}" in outer.log


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--", "sh", "-c", "read x; exit $x"], 7, "no model turns seen"),
        (["--", "sh", "-c", "kill -TERM $$"], 143, "no model turns seen"),
        (["--", "no-such-agent"], 127, "can't run no-such-agent"),
        (["--set", "dsml_history=x", "--", "true"], 125, "dsml_history"),
        (["codex"], 2, "name the agent after --"),
    ],
)
def test_run_returns_the_status(arguments, status, message):
    result = dsml_lift("run", *arguments, input="7\n")
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_the_proxy_ends_with_the_command(how):
    command = [BIN / "dsml-lift", "run", "--", "sh", "-c", 'sleep 0.2; echo "${HTTPS_PROXY##*:}"; read x']
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        port = int(process.stdout.readline())
        assert is_listening(port)
        process.send_signal(how)
        assert wait_until(lambda: not is_listening(port))


def test_the_agents_variables_keep_what_the_user_had(tmp_path):
    (tmp_path / "mitmproxy-ca-cert.pem").write_text("ours")
    (tmp_path / "corporate.pem").write_text("theirs")
    had = {"NODE_EXTRA_CA_CERTS": str(tmp_path / "corporate.pem"), "no_proxy": ".corp, .deepseek.com"}
    variables = agent_environment([], had, tmp_path, 1)
    assert Path(variables["NODE_EXTRA_CA_CERTS"]).read_text() == "theirs\nours"
    assert Path(variables["SSL_CERT_FILE"]).read_text("utf-8").count("BEGIN CERTIFICATE") > 50
    assert (variables["NO_PROXY"], "HTTP_PROXY" in variables) == (".corp,localhost,127.0.0.1,::1", False)


@pytest.mark.parametrize(
    ("address", "intercepted"),
    [
        ("api.deepseek.com:443", True),
        ("eu.openrouter.ai:443", True),
        ("notopenrouter.ai:443", False),
        ("gpu:81", False),
    ],
)
def test_which_hosts_are_model_hosts(tmp_path, address, intercepted):
    patterns = proxy_settings([Host("gpu", 8000)], {}, tmp_path)["allow_hosts"]
    assert any(re.search(pattern, address) for pattern in patterns) == intercepted
