import http.client
import json
import re
import shlex
import signal
import subprocess
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from dsml_lift.commands.serve.metrics import MOST_MODELS
from tests.support.cases import LEAK, LS, MODEL, PATHS, request_for, turn
from tests.support.proxy import (
    BIN,
    CONFDIR,
    FLOWS,
    KEY,
    ROOT,
    ask,
    dsml_lift,
    free_port,
    is_listening,
    post,
    read_until,
    run_to_end,
    running,
    saved_flows,
    sending,
    wait_until,
)
from tests.support.reading import read
from tests.support.upstream import DROP, Answer, Silence, answer_for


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
    assert "lifted exec_command" in run_to_end(command).stdout


@contextmanager
def serving(upstream, *arguments):
    port = free_port()
    command = [BIN / "dsml-lift", "serve", upstream.url, "--port", str(port), *CONFDIR, *map(str, arguments)]
    with running(command, port, env={"PYTHONUNBUFFERED": ""}, umask=0o022) as proxy:
        yield proxy


def last_line(proxy, how=signal.SIGTERM):
    proxy.process.send_signal(how)
    assert proxy.process.wait(30) == 0
    return proxy.log.splitlines()[-1]


def samples(port):
    with sending(f"http://127.0.0.1:{port}/metrics", None, {"accept-encoding": "identity"}, "GET") as response:
        families = text_string_to_metric_families(response.read().decode())
        return [sample for family in families for sample in family.samples]


def listening_at(pid):
    return {tuple(each.laddr) for each in psutil.Process(pid).net_connections("tcp") if each.status == "LISTEN"}


def test_the_counters_and_the_totals_agree(upstream):
    port, dead = free_port(), turn(LEAK["content"].partition(">ls")[0])
    with serving(upstream, "--metrics-port", port, "--set", "dsml_dead_turn=error") as proxy:
        for protocol, size in (("chat", 4), ("responses", 4), ("messages", 0)):
            ask(proxy, upstream, LEAK, protocol, answer_for(LEAK, protocol, size))
        ask(proxy, upstream, dead, "chat", answer_for(dead, "chat"))
        ask(proxy, upstream, LEAK | {"model": "another"}, "chat", answer_for(turn("Hello."), "chat"))
        ask(proxy, upstream, LEAK, "chat", Answer([b"{}"], "application/json", 401))
        assert wait_until(lambda: proxy.said("lifted")), "the log does not wait for the exit"
        assert {(each.name, *each.labels.values()): each.value for each in samples(port)} == {
            ("dsml_turns_total", "server-parser", MODEL, "lifted"): 3,
            ("dsml_turns_total", "model-damage", MODEL, "unrecovered"): 1,
            ("dsml_turns_total", "none", "another", "clean"): 1,
            ("dsml_actions_total", "retried", MODEL): 1,
        }
        assert listening_at(proxy.process.pid) == {("127.0.0.1", port), ("127.0.0.1", proxy.port)}
        assert "Try --metrics-port" in dsml_lift("serve", upstream.url, "-p", 0, "--metrics-port", port).stderr
        assert last_line(proxy, signal.SIGINT) == (
            "dsml-lift: 5 turns: 3 lifted, 1 unrecovered, 1 clean; 1 retried. "
            "Likeliest causes: 3 server-parser, 1 model-damage"
        )


def test_extra_requests_and_their_tokens_are_counted_by_problem(upstream):
    port, dead = free_port(), turn(LEAK["content"].partition(">ls")[0])
    refused = Answer([b"{}"], "application/json", 402, with_length=True)
    answers = iter([*(answer_for(each, "chat") for each in (dead, dead, LEAK, turn())), refused])
    with serving(upstream, "--metrics-port", port) as proxy:
        for _ in range(2):
            ask(proxy, upstream, LEAK, "chat", lambda _: next(answers))
        assert wait_until(lambda: proxy.said("gave up"))
        assert {(each.name, *each.labels.values()): each.value for each in samples(port) if each.value} == {
            ("dsml_turns_total", "model-damage", MODEL, "rescued"): 1,
            ("dsml_turns_total", "empty-turn", MODEL, "unrecovered"): 1,
            ("dsml_actions_total", "retried", MODEL): 2,
            ("dsml_extra_requests_total", MODEL, "lost-call", "broken"): 1,
            ("dsml_extra_requests_total", MODEL, "lost-call", "delivered"): 1,
            ("dsml_extra_requests_total", MODEL, "empty-turn", "failed"): 1,
            ("dsml_extra_tokens_total", "input", MODEL, "lost-call"): 22,
            ("dsml_extra_tokens_total", "output", MODEL, "lost-call"): 26,
        }
        assert last_line(proxy).startswith(
            "dsml-lift: 2 turns: 1 rescued, 1 unrecovered; 2 retried; "
            "3 extra requests (22 tokens in, 26 out; 1 request not counted). Likeliest causes:"
        )


def test_clients_cannot_make_labels_without_bound(upstream):
    port, names = free_port(), ['a"\n\ud800' * 999, None, *(f"model-{n}" for n in range(MOST_MODELS + 10))]
    with serving(upstream, "--metrics-port", port) as proxy:
        for name in names:
            ask(proxy, upstream, LEAK | {"model": name}, "chat", answer_for(turn("Hello."), "chat", 0))
        counts = {each.labels["model"]: each.value for each in samples(port)}
    assert (len(counts), sum(counts.values()), counts["unknown"]) == (MOST_MODELS + 1, len(names), 1)
    assert max(map(len, counts)) == 80


def test_no_counters_by_default_and_a_turn_under_way_is_in_the_totals(upstream, tmp_path):
    answer, ended = answer_for(LEAK, "chat"), threading.Event()
    answer.parts.append(lambda: ended.wait(60))
    with serving(upstream, "-w", tmp_path / "out", "--drain", 0) as proxy:
        assert listening_at(proxy.process.pid) == {("127.0.0.1", proxy.port)}
        with sending(f"{proxy.url}/v1/models?key={KEY}", None, method="GET") as response:
            response.read()
        url = f"{proxy.url}{upstream.serve(answer)}{PATHS['chat']}?key={KEY}"
        with sending(url, request_for(LEAK, "chat")) as response:
            read_until(response, b"[DONE]")
            assert last_line(proxy).startswith("dsml-lift: 1 turn: 1 lifted")
    ended.set()
    assert len(saved_flows(tmp_path / "out")) == 2
    assert KEY.encode() not in (tmp_path / "out").read_bytes()


@pytest.mark.parametrize(
    "arguments", ["--listen-host 127.0.0.2 -p 0", "--set listen_host=127.0.0.2 --set=listen_port=0"]
)
def test_the_address_is_obeyed(upstream, arguments):
    command = [BIN / "dsml-lift", "serve", upstream.url, *CONFDIR, *arguments.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            base = process.stdout.readline().split()[-1]
            (address,) = wait_until(lambda: listening_at(process.pid))
            assert base == "http://{}:{}".format(*address)
            assert (address[0], address[1] == 8080) == ("127.0.0.2", False)
            url = base + upstream.serve(answer_for(LEAK, "chat")) + PATHS["chat"]
            assert read(post(url, request_for(LEAK, "chat")), "chat").calls == [LS]
        finally:
            process.terminate()


def test_a_bad_address_is_named(upstream):
    result = dsml_lift("serve", upstream.url, "--listen-host", "a..b")
    assert (result.returncode, result.stdout) == (1, "")
    assert "of a..b: that is no host name. Try --port or --listen-host" in result.stderr


def test_the_manuals_service_saves_only_turns_that_were_not_clean(upstream, tmp_path):
    manual, port = (ROOT / "docs" / "service.md").read_text("utf-8"), free_port()
    unit = re.search(r"ExecStart=\S+ serve \S+ (.*)", manual)[1].replace("8080", str(port)).replace("9464", "0")
    saving = re.search(r"serve \S+ (-w .*)", manual)[1]
    command = [BIN / "dsml-lift", "serve", upstream.url, *shlex.split(f"{unit} {saving}")]
    with running(command, port, env={"HOME": str(tmp_path)}) as proxy:
        for case in (turn("Hello."), LEAK):
            post(
                f"{proxy.url}{upstream.serve(answer_for(case, 'chat'))}{PATHS['chat']}?key={KEY}",
                request_for(LEAK, "chat"),
            )
        assert last_line(proxy).startswith("dsml-lift: 2 turns: 1 clean, 1 lifted")
        assert KEY not in proxy.log
    flows = [flow for file in tmp_path.glob("dsml/*.flow") for flow in saved_flows(file)]
    assert [flow.metadata["dsml_outcome"] for flow in flows] == ["lifted"]


def test_the_counters_listen_where_the_proxy_does(upstream):
    command = [BIN / "dsml-lift", "serve", upstream.url, *CONFDIR, "--listen-host", "127.0.0.2", "-p", "0"]
    with subprocess.Popen([*command, "--metrics-port", "0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            _, url = (process.stdout.readline().split()[-1] for _ in range(2))
            with sending(url, None, method="GET") as response:
                assert response.status == 200
            assert {host for host, _ in listening_at(process.pid)} == {"127.0.0.2"}
        finally:
            process.terminate()


def health(connection):
    connection.request("GET", "/healthz")
    with connection.getresponse() as response:
        response.read()
        return response.status


@contextmanager
def half_sent(proxy, upstream, pause):
    """Yields a reply that has stopped within its markup."""
    case = turn("I'll look.\n\n" + LEAK["content"])
    answer = answer_for(case, "chat")
    answer.parts.insert(len(answer.parts) * 2 // 3, pause)
    with sending(proxy.url + upstream.serve(answer) + PATHS["chat"], request_for(case, "chat")) as response:
        yield response


def test_sigterm_fails_the_health_check_takes_no_request_and_lets_a_stream_end(upstream):
    goes_on = threading.Event()
    with serving(upstream, "--drain", 600) as proxy, half_sent(proxy, upstream, goes_on.wait) as response:
        asked = len(upstream.received)
        checker, client = (http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=30) for _ in range(2))
        assert (health(checker), health(client)) == (200, 200)
        proxy.process.terminate()
        wait_until(lambda: not is_listening(proxy.port))
        assert health(checker) == 503
        client.request("POST", PATHS["chat"], json.dumps(request_for(LEAK, "chat")))
        assert client.getresponse().status == 503
        goes_on.set()
        assert read(response.read(), "chat").calls == [LS]
        assert proxy.process.wait(30) == 0
        assert len(upstream.received) == asked
        assert proxy.log.splitlines()[-1].startswith("dsml-lift: 1 turn: 1 lifted")
        assert "WARNING" not in proxy.log


@pytest.mark.parametrize("drain", [1, 600], ids=["the time is up", "a second signal"])
def test_what_is_cut_at_the_end_is_not_blamed_on_upstream(upstream, drain):
    with serving(upstream, "--drain", drain) as proxy, half_sent(proxy, upstream, Silence()) as response:
        proxy.process.terminate()
        if drain == 600:
            wait_until(lambda: proxy.said("stopping"))
            proxy.process.terminate()
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            response.read()
        assert proxy.process.wait(30) == 0
        assert len(proxy.said("cut off, because dsml-lift is stopping")) == 1
        assert "dropped-connection" not in proxy.log


def with_id(answer, request_id, header="x-request-id"):
    answer.headers[header] = request_id
    return answer


def test_a_log_line_has_the_time_the_level_the_model_and_the_id(upstream):
    with serving(upstream) as proxy:
        ask(proxy, upstream, LEAK, "chat", answer_for(turn("Hello."), "chat"))
        ask(proxy, upstream, LEAK, "chat", with_id(answer_for(LEAK, "chat"), "one"))
        ask(proxy, upstream, LEAK, "messages", with_id(Answer([b"{}"], "application/json", 429), "two", "request-id"))
        ask(proxy, upstream, LEAK, "chat", DROP)
        last_line(proxy)
        _, _, lifted, refused, dropped, *ending = proxy.log.splitlines()
    assert len(ending) == 3
    assert re.match(rf'\d{{4}}-\S+T\S+\+00:00 INFO model="{MODEL}" request_id="one" dsml: lifted bash \[', lifted)
    assert f'WARNING model="{MODEL}" request_id="two" dsml: the request failed: HTTP 429' in refused
    assert f'WARNING model="{MODEL}" dsml: ' in dropped


@pytest.mark.parametrize("is_json", [True, False])
def test_no_value_forges_a_line_or_shows_a_key(upstream, is_json):
    key, model = "an-own-key-0123456789", 'x" request_id="forged\n2027 ERROR\r\x1b[2J\u2028\ud800 sk-0123456789abcdef '
    with serving(upstream, *["--log-json"] * is_json, "--metrics-port", 0) as proxy:
        url = proxy.url + upstream.serve(with_id(answer_for(LEAK, "chat"), f"id-{key}")) + PATHS["chat"]
        post(url, request_for(LEAK | {"model": model + key}, "chat"), {"x-api-key": key})
        last_line(proxy)
        lines = proxy.log.splitlines()
    assert len(lines) == 7
    assert all(line.isprintable() and "0123456789" not in line for line in lines)
    assert 'request_id="forged' not in lines[3]
    if is_json:
        entries = [json.loads(line) for line in lines]
        assert list(entries[3]) == ["time", "level", "model", "request_id", "message"]
        assert entries[3]["request_id"] == "id-masked-by-dsml-lift"


@pytest.mark.parametrize("verbosity", ["info", "debug"])
def test_connections_are_logged_only_on_request_and_their_errors_always(verbosity):
    stopped = SimpleNamespace(url=f"http://127.0.0.1:{free_port()}")
    with serving(stopped, "--set", f"termlog_verbosity={verbosity}") as proxy:
        post(proxy.url + PATHS["chat"], request_for(LEAK, "chat"))
        last_line(proxy)
        assert "error establishing server connection" in proxy.log
        assert proxy.said("the request failed")
        assert ("client connect" in proxy.log) == (verbosity == "debug")
