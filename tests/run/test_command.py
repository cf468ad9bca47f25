import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from dsml_lift.commands.launch.addresses import Host
from dsml_lift.commands.launch.outer_proxy import OuterProxy
from dsml_lift.commands.run.environment import certificate_variables, proxy_variables
from dsml_lift.commands.run.handover import Routes
from dsml_lift.commands.run.hosts import known_hosts
from dsml_lift.explain.advice import CAUSES, STOPPED
from tests.support.cases import LEAK, LS, PATHS, PROTOCOLS, request_for, turn
from tests.support.effort import rounds
from tests.support.proxy import BIN, ROOT, dsml_lift, free_port, is_listening, mitmdump, saved_flows, wait_until
from tests.support.reading import read
from tests.support.upstream import Answer, Upstream, answer_for, tls_context

# Prints the name of the authority that signed the server's certificate, as seen through the proxy.
ISSUER = """
import os, socket, ssl, sys
host, port = os.environ["HTTPS_PROXY"].removeprefix("http://").split(":")
tunnel = socket.create_connection((host, port))
tunnel.sendall(f"CONNECT {sys.argv[1]} HTTP/1.1\\r\\n\\r\\n".encode()); tunnel.recv(999)
print(ssl.create_default_context().wrap_socket(tunnel, server_hostname="localhost").getpeercert()["issuer"])
"""
# Posts to each URL with curl, and prints each status and reply. A URL may have curl's options in front.
CURLS = """
import json, subprocess, sys
command = ["curl", "-s", "-H", "content-type: application/json", "-d", sys.argv[1]]
results = [subprocess.run(command + each.split(), capture_output=True, text=True) for each in sys.argv[2:]]
print(json.dumps([(result.returncode, result.stdout) for result in results]))
"""


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return tls_context(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def secure(tls):
    with Upstream(tls[0]) as server:
        yield server


@pytest.fixture
def run(tmp_path, tls):
    """As a user with an empty home and no proxy."""

    def run(*arguments, input=None, **variables):
        own = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "SSL_CERT_FILE": str(tls[1])}
        own["PYTHONPATH"] = os.pathsep.join([str(ROOT / "addon"), str(ROOT)])
        return dsml_lift("run", *arguments, env=own | variables, cwd=tmp_path, input=input)

    return run


@pytest.fixture
def outer():
    with mitmdump(
        None, scripts=[ROOT / "tests" / "support" / "outer_proxy.py"], proxyauth="me:p@ss", ignore_hosts="."
    ) as proxy:
        yield proxy, proxy.url.replace("//", "//me:p%40ss@")


def curls(*urls):
    return ["--", sys.executable, "-c", CURLS, json.dumps(request_for(LEAK, "chat")), *urls]


def leak_at(server, name=None, case=LEAK):
    origin = f"{server.url.partition(':')[0]}://{name}:{server.port}" if name else server.url
    return origin + server.serve(answer_for(case, "chat")) + PATHS["chat"]


def calls_in(result):
    replies = json.loads(result.stdout)
    assert all(status == 0 for status, _ in replies), result
    return [read(body.encode(), "chat").calls for _, body in replies]


@pytest.mark.parametrize("protocol", rounds(["chat", "messages"], PROTOCOLS))
def test_the_sdks_need_no_host_when_their_variable_names_it(run, secure, protocol):
    url = secure.url + secure.serve(answer_for(LEAK, protocol))
    variable = "ANTHROPIC_BASE_URL" if protocol == "messages" else "OPENAI_BASE_URL"
    result = run(
        "--", sys.executable, "-m", "tests.support.sdk", url, protocol, NO_PROXY="localhost", **{variable: url}
    )
    assert (json.loads(result.stdout), result.stderr) == ([LS], "dsml-lift: 1 turn: 1 lifted\n")


def test_ollamas_client_needs_no_host_either(run, upstream):
    program = "import ollama; print(ollama.chat('deepseek', [{'role': 'user'}]).message.tool_calls[0].function.name)"
    address = f"localhost:{upstream.port}{upstream.serve(answer_for(LEAK, 'ollama', 0))}"
    result = run("--set", "dsml_no_tools=call", "--", sys.executable, "-c", program, OLLAMA_HOST=address)
    assert (result.stdout, result.stderr) == ("bash\n", "dsml-lift: 1 turn: 1 unresolved\n")


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1:{}", "http://[::1]:{}/v1"])
def test_the_names_of_this_machine_are_one_host(run, upstream, secure, host):
    urls = [leak_at(upstream, "localhost"), leak_at(upstream, "127.0.0.1"), leak_at(secure)]
    result = run("--host", host.format(upstream.port), "--host", host.format(secure.port), *curls(*urls))
    assert (calls_in(result), result.stderr) == ([[LS]] * 3, "dsml-lift: 3 turns: 3 lifted\n")


@pytest.mark.parametrize(("is_model_host", "issuer"), [(True, "mitmproxy"), (False, "upstream")])
def test_only_model_hosts_are_intercepted(run, secure, is_model_host, issuer):
    host = f"localhost:{secure.port if is_model_host else 1}"
    result = run("--host", host, "--", sys.executable, "-c", ISSUER, f"localhost:{secure.port}")
    assert issuer in result.stdout, result.stderr


def test_other_local_ports_are_left_alone(run, upstream, tmp_path):
    with Upstream() as dev_server, socket.socket() as stopped:
        stopped.bind(("127.0.0.1", 0))
        page = dev_server.url + dev_server.serve(Answer([b"a page"], "text/plain"))
        down = f"127.0.0.1:{stopped.getsockname()[1]}"
        urls = [leak_at(upstream), page, leak_at(dev_server), f"http://{down}/", f"https://{down}/"]
        result = run("--host", upstream.url, "-w", "saved", *curls(*urls))
    _, (_, body), (_, leak), *failures = json.loads(result.stdout)
    assert (body, read(leak.encode(), "chat").calls) == ("a page", [])
    assert [(status != 0, body) for status, body in failures] == [(True, "")] * 2
    assert set(dev_server.received[0].headers) == {"host", "user-agent", "accept", "content-type", "content-length"}
    assert [flow.request.port for flow in saved_flows(tmp_path / "saved")] == [upstream.port]
    assert f"1 turn: 1 lifted. Model requests to 127.0.0.1:{dev_server.port} were passed on unread" in result.stderr


@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "http_proxy", "ALL_PROXY"])
def test_the_users_own_proxy_is_chained(run, upstream, secure, outer, variable):
    proxy, url = outer
    urls = [leak_at(upstream, "model.test"), "--proxytunnel " + leak_at(upstream, "model.test")]
    urls = [] if variable == "HTTPS_PROXY" else urls
    # The server's certificate is for localhost.
    urls += [leak_at(secure, "model.test"), "--insecure " + leak_at(secure, "other.test")]
    result = run("--host", "model.test", "--ssl-insecure", *curls(*urls), **{variable: url})
    assert calls_in(result) == [[LS]] * (len(urls) - 1) + [[]]
    assert proxy.log.count("outer got") == len(urls)
    assert not any("proxy-authorization" in request.headers for request in upstream.received + secure.received)


def test_local_and_exempt_hosts_do_not_go_to_the_users_own_proxy(run, upstream, secure, outer):
    proxy, url = outer
    # 127.1 reaches this machine, but only NO_PROXY says so.
    plain = [leak_at(upstream, "localhost"), leak_at(upstream, "127.1")]
    urls = [*plain, *(f"--proxytunnel {each}" for each in plain), leak_at(secure)]
    with Upstream() as other:
        urls += [leak_at(other, "127.1"), "--proxytunnel " + leak_at(other)]
        hosts = [f"--host={each}" for each in (upstream.url, f"127.1:{upstream.port}", secure.url)]
        result = run(*hosts, *curls(*urls), HTTPS_PROXY=url, HTTP_PROXY=url, NO_PROXY="127.1")
    assert calls_in(result) == [[LS]] * 5 + [[]] * 2
    assert "outer got" not in proxy.log
    assert not any("proxy-authorization" in each.headers for each in upstream.received + other.received)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"ALL_PROXY": "socks5h://me:secret@127.0.0.1:1"}, "ALL_PROXY is a SOCKS proxy"),
        ({"https_proxy": "http://me:secret@127.0.0.1:port"}, "HTTPS_PROXY is not a URL"),
    ],
)
def test_a_proxy_that_cannot_be_chained_is_named_and_not_gone_around(run, variables, cause):
    result = run("--", "echo", "ran", **variables)
    assert (result.returncode, result.stdout) == (125, "")
    assert cause in result.stderr
    assert "secret" not in result.stderr


def test_a_socks_proxy_beside_an_http_proxy_is_no_obstacle():
    outer = OuterProxy.from_variables({"https_proxy": "proxy:1", "all_proxy": "socks5://proxy:1"})
    assert outer.urls == {"https": "http://proxy:1", "http": "http://proxy:1"}


def test_each_scheme_keeps_its_own_proxy():
    for name in ("ALL_PROXY", "HTTP_PROXY"):
        assert OuterProxy.from_variables({"https_proxy": "a:1", name: "b:2"}).urls == {
            "https": "http://a:1",
            "http": "http://b:2",
        }


def test_the_last_line_says_why_no_turn_was_seen(run, upstream, secure, tmp_path):
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex" / "config.toml").write_text('key = "secret')
    refused = upstream.serve(Answer([b"{}"], "application/json", 401)) + PATHS["chat"]
    other = f"127.0.0.1:{free_port()}"
    urls = [f"{upstream.url}/v1/completions?key=secret", upstream.url + refused, f"https://{other}/"]
    result = run("--host", upstream.url, *curls(*urls))
    (line,) = result.stderr.splitlines()
    assert line.startswith("dsml-lift: no model turns seen. ")
    assert f"a path that dsml-lift does not read: 127.0.0.1:{upstream.port}/v1/completions. " in line
    assert f"Model requests failed: 127.0.0.1:{upstream.port}{refused} (HTTP 401)" in line
    assert f"Tunnelled unread: {other}. " in line
    assert "No hosts could be read from " + str(tmp_path / ".codex" / "config.toml") in line
    assert "secret" not in line


def test_the_last_line_names_a_client_that_ignores_the_proxy_or_its_certificate(run, upstream, secure, tls):
    assert "it ignores the proxy" in run("--host", upstream.url, *curls(f"--noproxy * {leak_at(upstream)}")).stderr
    result = run("--host", secure.url, *curls(f"--cacert {tls[1]} {leak_at(secure)}"))
    assert "A client refused the proxy's certificate for localhost" in result.stderr


def test_the_users_filter_is_obeyed_and_its_turns_are_not_called_clean(run, upstream):
    result = run("--host", upstream.url, "--set", "dsml_filter=~d elsewhere", *curls(leak_at(upstream)))
    assert calls_in(result) == [[]]
    assert "no model turns seen. dsml_filter left out" in result.stderr


def test_clean_turns_do_not_hide_a_tunnel_and_no_key_is_saved(run, upstream, secure, tmp_path):
    urls = [leak_at(upstream, case=turn("Hello.")), leak_at(secure)]
    urls += [f"-H x-api-key:secret {upstream.url}/v1/messages/count_tokens?key=secret"]
    result = run("--host", upstream.url, "-w", "saved", *curls(*urls))
    assert result.stderr.startswith(f"dsml-lift: 1 turn: 1 clean. Tunnelled unread: localhost:{secure.port}. If ")
    assert len(saved_flows(tmp_path / "saved")) == 2
    assert b"secret" not in (tmp_path / "saved").read_bytes()


def test_the_last_line_counts_retried_turns(run, upstream):
    dead = leak_at(upstream, case=turn(LEAK["content"].partition(">ls")[0]))
    result = run("--host", upstream.url, "--set", "dsml_dead_turn=error", *curls(dead, dead, leak_at(upstream)))
    assert result.stderr.splitlines()[0] == "dsml-lift: 3 turns: 2 unrecovered, 1 lifted; 2 retried"


def test_the_last_lines_give_the_cost_the_cause_and_the_next_step(run, upstream):
    dead = leak_at(upstream, case=turn(LEAK["content"].partition(">ls")[0]))
    result = run("--host", upstream.url, *curls(dead))
    assert result.stderr.splitlines() == [
        "dsml-lift: 1 turn: 1 unrecovered; 1 retried; 3 extra requests (33 tokens in, 39 out)",
        f"dsml-lift: Likely cause of the last unrecovered turn: {CAUSES['model-damage'].why}",
        f"dsml-lift: Next step: {STOPPED['used-up']} {CAUSES['model-damage'].step}",
    ]


def test_the_next_step_fits_the_turn(run, upstream):
    dead = leak_at(upstream, case=turn(LEAK["content"].partition(">ls")[0]))
    result = run("--host", upstream.url, "--set", "dsml_retries=0", *curls(dead))
    assert "Next step: Tell the agent to try again" in result.stderr


@pytest.mark.parametrize("history", ["keep", "clean"])
@pytest.mark.parametrize("reply", [LEAK, turn(LEAK["content"].partition(">ls")[0])], ids=["lifted", "unrecovered"])
def test_markup_in_the_history_names_its_option_unless_that_is_set(run, upstream, history, reply):
    earlier = [{"role": "assistant", "content": LEAK["content"]}, {"role": "user", "content": "Go on."}]
    curl = ["curl", "-s", "-d", json.dumps(request_for(LEAK | {"history": earlier}, "chat"))]
    result = run("--host", upstream.url, "--set", f"dsml_history={history}", "--", *curl, leak_at(upstream, case=reply))
    assert result.stderr.count("dsml_history=clean") == (history == "keep")


def test_the_last_line_counts_stripped_turns(run, upstream):
    request = json.dumps(request_for(LEAK | {"tools": None}, "chat"))
    curl = ["curl", "-s", "-A", "opencode/1", "-d", request, leak_at(upstream)]
    result = run("--host", upstream.url, "--set", "dsml_retries=0", "--", *curl)
    assert result.stderr == "dsml-lift: 1 turn: 1 cleaned; 1 stripped\n"


def test_the_last_line_names_an_outer_proxy_that_refuses(run, secure, outer):
    result = run("--host", "model.test", *curls(leak_at(secure, "model.test")), HTTPS_PROXY=outer[0].url)
    assert "Model requests failed: model.test" in result.stderr
    assert "407" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--", "sh", "-c", "read x; exit $x"], 7, "no model turns seen"),
        (["--", "sh", "-c", "kill -TERM $$"], 143, "no model turns seen"),
        (["--", "no-such-agent"], 127, "can't run no-such-agent"),
        (["--", __file__], 126, "Permission denied"),
        (["--set", "dsml_history=x", "--", "true"], 125, "dsml_history"),
        (["--", "./codex", "app-server", "daemon", "start"], 125, "A daemon would outlive the proxy"),
        (["codex"], 2, "name the agent after --"),
    ],
)
def test_the_status(run, arguments, status, message):
    result = run(*arguments, input="7\n")
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr


def test_all_that_follows_the_first_dashes_is_the_agents(run):
    words = ["--host", "a", "-h", "", "--", "--version", "--"]
    result = run("--set", "dsml_retries=0", "--host", "b", "--", "printf", "%s\\n", *words)
    assert result.stdout.splitlines() == words


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_the_proxy_ends_with_the_command(how):
    command = [BIN / "dsml-lift", "run", "--", "sh", "-c", 'sleep 0.2; echo "${HTTPS_PROXY##*:}"; read x']
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        port = int(process.stdout.readline())
        assert is_listening(port)
        process.send_signal(how)
        assert wait_until(lambda: not is_listening(port))


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands over orphans")


@contextmanager
def launching(script, *arguments, **variables):
    """In the script, `later COMMAND` starts a daemon that runs the command when the test closes standard input."""
    later = """exec 3<&0; later() { setsid sh -c 'read x; exec "$@"' sh "$@" <&3 & }; """
    command = [BIN / "dsml-lift", "run", *arguments, "--", "sh", "-c", later + script]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, env=os.environ | variables, **pipes) as process:
        try:
            yield process
        finally:
            process.stdin.close()
            process.terminate()


@on_linux
def test_a_launchers_child_is_served_until_it_ends(secure, tls):
    variables = {"BODY": json.dumps(request_for(LEAK, "chat")), "URL": leak_at(secure), "SSL_CERT_FILE": tls[1]}
    with launching('later curl -s -d "$BODY" "$URL"', "--host", secure.url, **variables) as process:
        assert "Press Ctrl-C to stop" in process.stderr.readline()
        process.stdin.close()
        assert read(process.stdout.read().encode(), "chat").calls == [LS]
        assert (process.wait(60), process.stderr.read()) == (0, "dsml-lift: 1 turn: 1 lifted\n")


@on_linux
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_the_wait_for_a_launchers_child_can_be_stopped(how):
    with launching("later true") as process:
        assert "Press Ctrl-C to stop" in process.stderr.readline()
        process.send_signal(how)
        assert process.wait(60) == 0
        assert "no model turns seen" in process.stderr.readline()


@on_linux
@pytest.mark.parametrize(("ending", "status"), [('curl -s -d "$BODY" "$URL"', 0), ("exit 7", 7)])
def test_what_an_agent_or_a_failure_leaves_behind_is_named_and_not_waited_for(upstream, ending, status):
    variables = {"BODY": json.dumps(request_for(LEAK, "chat")), "URL": leak_at(upstream)}
    with launching(f"later true; {ending}", "--host", upstream.url, **variables) as process:
        assert process.wait(60) == status
        assert "The proxy ends with the agent" in process.stderr.readline()


@on_linux
def test_a_process_without_our_proxy_is_not_waited_for():
    with launching("exec env -i sh -c 'cat <&3 &'") as process:
        assert process.wait(60) == 0
        assert "no model turns seen" in process.stderr.readline()


@on_linux
def test_an_orphan_that_ends_leaves_no_zombie(run):
    assert run("--", "sh", "-c", "pid=$(true & echo $!); while kill -0 $pid; do sleep 0.1; done").returncode == 0


def test_a_system_that_hands_over_no_orphans_says_so():
    program = (
        "from dsml_lift.commands.run import orphans; orphans._adopt_orphans = lambda: False\n"
        "from dsml_lift.commands.main import main; main()"
    )
    result = subprocess.run([sys.executable, "-c", program, "run", "--", "true"], capture_output=True, text=True)
    assert "code --wait" in result.stderr


def test_the_agent_keeps_the_users_authorities(tmp_path):
    pem = "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n".format
    (tmp_path / "mitmproxy-ca-cert.pem").write_text(pem("ours"))
    (tmp_path / "corporate.pem").write_text(pem("theirs"))
    (tmp_path / "roots").mkdir()
    (tmp_path / "roots" / "a.0").write_text("a private key\n" + pem("listed"))
    theirs = {"NODE_EXTRA_CA_CERTS": str(tmp_path / "corporate.pem"), "SSL_CERT_DIR": str(tmp_path / "roots")}
    bundles = {name: Path(file).read_text() for name, file in certificate_variables(theirs, tmp_path).items()}
    assert bundles.pop("NODE_EXTRA_CA_CERTS") == pem("theirs") + pem("ours")
    for text in bundles.values():
        assert text.endswith(pem("listed") + pem("ours"))
        assert text.count("BEGIN CERTIFICATE") > 50
        assert "private key" not in text


def test_a_model_host_is_trusted_by_the_users_folder_of_authorities(run, secure, tls):
    folders = f"missing{os.pathsep}{tls[1].parent}"
    result = run("--host", secure.url, *curls(leak_at(secure)), SSL_CERT_FILE="", SSL_CERT_DIR=folders)
    assert calls_in(result) == [[LS]]


def test_a_script_goes_on_through_the_proxy_in_an_agents_settings(run, upstream, outer, tmp_path):
    (tmp_path / "settings.json").write_text(json.dumps({"httpProxy": outer[1]}))
    result = run("--host", "model.test", *curls(leak_at(upstream, "model.test")), PI_CODING_AGENT_DIR=str(tmp_path))
    assert calls_in(result) == [[LS]]


@pytest.mark.parametrize(
    ("host", "no_proxy", "left"),
    [
        (None, ".corp, .deepseek.com", ".corp,localhost,127.0.0.1,::1"),
        (None, "eu.openrouter.ai,*.amazonaws.com", "localhost,127.0.0.1,::1"),
        ("gpu.corp:8000", "GPU.corp:8000,wiki.corp", "wiki.corp,localhost,127.0.0.1,::1"),
        ("10.1.2.3", "10.0.0.0/8 192.168.0.0/16", "192.168.0.0/16,localhost,127.0.0.1,::1"),
        ("localhost:8000", "127.0.0.0/8,[::1],.corp", ".corp"),
        ("localhost:8000", "*", "none.invalid"),
    ],
)
def test_an_exemption_that_hides_a_model_host_moves_into_the_proxy(host, no_proxy, left):
    own = [Host.parse(host)] if host else []
    routes = Routes(
        hosts=own + known_hosts(), outer=OuterProxy.from_variables({"no_proxy": no_proxy, "https_proxy": "outer:1"})
    )
    variables = proxy_variables(routes, 1, bool(own), False)
    assert (variables["NO_PROXY"], "HTTP_PROXY" in variables) == (left, bool(own))
    assert all(routes.outer.url_for("https", each.name, 8000) is None for each in own)
    assert routes.outer.url_for("https", "example.org", 443) == (None if no_proxy == "*" else "http://outer:1")
