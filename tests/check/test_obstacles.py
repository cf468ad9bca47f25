"""Where requests go, what is named when they fail, and what becomes of the key."""

import gzip
import json
import os
import signal
import subprocess
import sys
import time
from base64 import b64encode
from functools import partial

import pytest

from dsml_lift.commands.check.endpoint import endpoint_at
from dsml_lift.commands.check.posting import Answer as Received
from dsml_lift.commands.check.servers import cures_for, server_shown_by
from dsml_lift.wire.protocols import protocol_at
from tests.check.server import CALL, REQUESTS, REQUESTS_FOR_CALLS, check, checked, model, refusal, results
from tests.support.cases import LEAK, MODEL, block, turn
from tests.support.proxy import dsml_lift, free_port, offline, saved_flows
from tests.support.replies import stream_for
from tests.support.upstream import DROP, Answer, Script, Silence, Upstream, answer_for, tls_context

KEY = "Zq8/private+KEY-0123456789abcdefghij"


@pytest.fixture
def serving(upstream, monkeypatch):
    upstream.received.clear()
    monkeypatch.setenv("MY_KEY", KEY)
    return lambda answer: upstream.url + upstream.serve(answer)


@pytest.mark.parametrize(
    ("typed", "protocol", "url"),
    [
        ("localhost:8000", None, "http://localhost:8000/v1/chat/completions"),
        ("[::1]:8000/v1/", None, "http://[::1]:8000/v1/chat/completions"),
        ("gpu.invalid:8000", "responses", "http://gpu.invalid:8000/v1/responses"),
        (" api.invalid ", None, "https://api.invalid/v1/chat/completions"),
        ("https://a.invalid/api", None, "https://a.invalid/api/v1/chat/completions"),
        ("https://a.invalid/api/paas/v4", None, "https://a.invalid/api/paas/v4/chat/completions"),
        ("https://a.invalid/v1/openai", None, "https://a.invalid/v1/openai/chat/completions"),
        ("https://a.invalid/chat/completions/?v=1", None, "https://a.invalid/chat/completions?v=1"),
        ("https://a.invalid/responses", None, "https://a.invalid/responses"),
        ("https://a.invalid/anthropic/", None, "https://a.invalid/anthropic/v1/messages"),
        ("https://a.invalid/v1", "messages", "https://a.invalid/v1/messages"),
        ("127.0.0.1:1/v1", "ollama", "http://127.0.0.1:1/api/chat"),
        ("127.0.0.1:1/api", "ollama", "http://127.0.0.1:1/api/chat"),
        ("HTTP://127.0.0.1:1/a b/é", None, "http://127.0.0.1:1/a%20b/%C3%A9/v1/chat/completions"),
    ],
)
def test_a_url_as_people_type_it(typed, protocol, url):
    endpoint = endpoint_at(typed, protocol, "")
    assert endpoint.url == url
    assert url.partition("?")[0].endswith(endpoint.protocol.path)


def test_a_guessed_scheme_never_sends_a_key_in_the_clear():
    assert endpoint_at("gpu.invalid:8000", None, KEY).url.startswith("https://")


@pytest.mark.parametrize(
    ("url", "arguments", "words"),
    [
        ("ftp://127.0.0.1", [], "the URL should look like"),
        ("http://", [], "the URL should look like"),
        (f"http://me:{KEY}@127.0.0.1", [], "the URL should look like"),
        ("{}/v1/messages", ["--protocol", "chat"], "not --protocol chat"),
        ("{}", ["--key-env", KEY], "is not set"),
        ("{}", ["--key-env", "TWO_LINES"], "line break"),
        ("{}", ["--set", "dsml_retries=x"], "dsml_retries"),
        ("{}", ["-w", "/dev/null/file"], "can't be written"),
    ],
)
def test_bad_input_is_named_and_nothing_is_sent(serving, upstream, monkeypatch, url, arguments, words):
    monkeypatch.setenv("TWO_LINES", f"{KEY}\n{KEY}")
    result = check(url.format(serving(model())), *arguments)
    assert (result.status, result.out, upstream.received) == (2, "", [])
    assert words in result.err
    assert "Zq8" not in result.err


@pytest.mark.parametrize(
    ("answer", "cause", "requests"),
    [
        (refusal(401, "Unauthorized"), "key-needed", 1),
        (refusal(402, "Insufficient Balance"), "no-credit", 1),
        (refusal(400, "Model Not Exist"), "unknown-model", 1),
        (refusal(404, "The model `my-tool-model` does not exist."), "unknown-model", 1),
        (refusal(400, "my-tool-model is not a valid model ID"), "unknown-model", 1),
        (Answer([b'{"detail":"Not Found"}'], "application/json", 404), "wrong-path", 1),
        (Answer([b"<html>Welcome</html>"], "text/html"), "not-a-reply", 1),
        (Answer([]), "not-a-reply", 1),
        (DROP, "no-connection", 1),
        (refusal(429, "Slow down"), "rate-limit", 3),
        (refusal(503, "Loading model"), "server-error", 3),
        (Answer([b'data: {"error": {"message": "Overloaded"}}\n\n']), "server-error", 3),
        (Answer([*stream_for(LEAK, "chat")[:4], DROP]), "broke-off", 3),
        (model(turn("I", finish_reason="content_filter")), "broke-off", 3),
    ],
)
def test_each_obstacle_is_named_and_ends_the_check(serving, upstream, answer, cause, requests):
    found = checked(serving(answer), model="my-tool-model")
    assert (found.status, found.verdict, found.cause) == (2, "unchecked", cause)
    assert len(upstream.received) == len(found.requests) == requests


def test_no_connection():
    result = check(f"127.0.0.1:{free_port()}")
    assert result.status == 2
    assert result.out.startswith("Not checked: There is no connection to the server. (Connection refused)")
    assert f"It stopped after 1 of {REQUESTS} requests." in result.out


def test_a_certificate_is_verified(tmp_path):
    context, authority = tls_context(tmp_path)
    with Upstream(context) as server:
        url = server.url + server.serve(model())
        assert (checked(url).cause, server.received) == ("tls", [])
        trusting = os.environ | {"SSL_CERT_FILE": str(authority)}
        assert dsml_lift("check", url, "--model", MODEL, env=trusting).returncode == 0


@pytest.mark.parametrize("answer", [Silence(), Answer([b": wait\n\n", lambda: time.sleep(0.1)] * 600)])
def test_silence_and_endless_keep_alives_time_out(serving, answer):
    assert checked(serving(answer), "--timeout", 1).cause == "timeout"


@pytest.mark.parametrize("limit", ["dsml_max_record", "dsml_max_event"])
def test_a_reply_has_a_size_limit(serving, limit):
    found = checked(serving(answer_for(turn("word " * 50_000), "chat", 0)), "--set", f"{limit}=10kB")
    assert found.cause == "too-large"
    assert limit in found.why


def test_one_failure_does_not_end_the_check_or_hide_a_leak(serving):
    replies = Script(LEAK, DROP, refusal(429, "Slow down"), CALL)
    found = checked(serving(model(replies)))
    assert (found.status, found.answered, found.broken) == (1, REQUESTS - 2, 1)


def test_a_parser_that_fails_on_a_call_has_spoiled_it(serving):
    found = checked(serving(model(Script(refusal(500, "Failed to parse input at pos 0: <tool_call>"), CALL))))
    assert (found.status, results(found) >= {("spoiled-call", "would-ask-again")}) == (1, True)


LLAMA_CPP = {"server": "llama.cpp"}
REFUSED_CALL = "The model produced output that does not match the expected peg-native format"


def refused_by_status(request):
    return refusal(500, REFUSED_CALL, headers=LLAMA_CPP)


def refused_in_the_stream(request, field="data"):
    if not request.json["stream"]:
        return CALL
    protocol, error = protocol_at(request.path).name, {"code": 500, "message": REFUSED_CALL, "type": "server_error"}
    last = f"{field}: {json.dumps({'error': error})}\n\n"
    if protocol == "messages":
        last = f"event: error\ndata: {json.dumps(error)}\n\n"
    return Answer([*stream_for(turn("I will list the files."), protocol)[:3], last.encode()], headers=LLAMA_CPP)


@pytest.mark.parametrize(
    ("reply", "count"),
    [
        (refused_by_status, REQUESTS_FOR_CALLS),
        (refused_in_the_stream, REQUESTS_FOR_CALLS // 2),
        (partial(refused_in_the_stream, field="error"), REQUESTS_FOR_CALLS // 2),
    ],
    ids=["status", "stream", "older stream"],
)
def test_llama_cpp_is_broken_if_its_parser_refuses_calls(serving, protocol, reply, count):
    found = checked(serving(model(reply)), "--protocol", protocol)
    assert (found.status, found.verdict, found.cause, found.broken) == (1, "broken", "swallowed-call", count)
    assert found.server == "llama.cpp"
    assert "turn it off with --skip-chat-parsing" in found.cures[1]
    assert ("spoiled-call", "would-ask-again") in results(found)


def test_with_retries_off_a_refused_call_is_not_saved(serving):
    found = checked(serving(model(refused_by_status)), "--set", "dsml_retries=0")
    assert results(found, ["one call"]) == {("spoiled-call", "no")}


def test_no_key_is_sent_unless_it_is_named(serving, upstream, monkeypatch, any_protocol):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "DEEPSEEK_API_KEY"):
        monkeypatch.setenv(name, "from-the-environment")
    url = serving(model())
    check(url, "--protocol", any_protocol)
    assert not any({"authorization", "x-api-key"} & each.headers.keys() for each in upstream.received)
    check(url, "--protocol", any_protocol, "--key-env", "MY_KEY")
    assert upstream.received[-1].headers["authorization"] == f"Bearer {KEY}"
    assert upstream.received[-1].headers.get("x-api-key") == (KEY if any_protocol == "messages" else None)


@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_is_not_followed(serving, upstream, status):
    moved = Answer([], status=status, headers={"location": serving(model()) + "/v1/chat/completions"})
    assert checked(serving(moved), "--key-env", "MY_KEY").cause == "redirect"
    assert len(upstream.received) == 1


def test_this_machine_is_not_reached_through_a_proxy(serving):
    variables = os.environ | {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": "", "NO_PROXY": ""}
    assert dsml_lift("check", serving(model()), "--model", MODEL, env=variables).returncode == 0


@pytest.mark.parametrize("secret", ["0123456789abcdefghij0123", "hunter22"])
@pytest.mark.parametrize("place", ["variable", "query", "unnamed query", "path", "login"])
@pytest.mark.parametrize("status", [401, 200])
def test_a_key_is_neither_printed_nor_saved(serving, upstream, monkeypatch, tmp_path, secret, place, status):
    def quoting(request):
        quoted = f"Bad key {secret} ({secret[:14]}...) at {request.path} in {request.headers}"
        return refusal(status, quoted, headers={"x-echo": quoted}, with_length=True)

    monkeypatch.setenv("MY_KEY", secret)
    url = serving(quoting)
    arguments = {
        "variable": [url, "--key-env", "MY_KEY"],
        "query": [f"{url}?api_key={secret}"],
        "unnamed query": [f"{url}?k={secret}"],
        "path": [f"{url}/{secret}/v1"],
        "login": [url.replace("://", f"://me:{secret}@")],
    }[place]
    login = b64encode(f"me:{secret}".encode()).decode()
    for form in ([], ["--json"]):
        result = check(*arguments, *form, "-w", tmp_path / "check.flow")
        shown = result.out + result.err + (tmp_path / "check.flow").read_text("latin-1")
        assert "Bad key" in result.out
        assert secret[:14] not in shown
        assert login not in shown
    sent = f"{upstream.received[0].path} {upstream.received[0].headers}"
    assert secret in sent or login in sent


def test_a_key_is_hidden_in_any_spelling_and_in_a_compressed_refusal(serving, tmp_path):
    body = json.dumps({"error": {"message": f"Bad key {KEY}"}}).replace("/", r"\/").encode()
    plain = Answer([body], "application/json", 401)
    packed = Answer([gzip.compress(body, 0)], "application/json", 401, {"content-encoding": "gzip"})
    for answer in (plain, packed):
        found = checked(serving(answer), "--key-env", "MY_KEY", "-w", tmp_path / "check.flow")
        assert found.cause == "key-refused"
        assert "private" not in found.why + (tmp_path / "check.flow").read_text("latin-1")


def test_the_flow_file_is_private_and_report_reads_it(serving, upstream, tmp_path, any_protocol):
    file = tmp_path / "check.flow"
    file.write_text("older")
    file.chmod(0o644)
    found = checked(serving(model(LEAK)), "--protocol", any_protocol, "--key-env", "MY_KEY", "-w", file)
    assert file.stat().st_mode & 0o777 == 0o600
    assert [flow.request.content for flow in saved_flows(file)] == [each.body for each in upstream.received]
    assert KEY.encode() not in file.read_bytes()
    report = json.loads(dsml_lift("report", "--json", file).stdout)
    assert report["outcomes"] == {"lifted": REQUESTS_FOR_CALLS, "clean": found.planned - REQUESTS_FOR_CALLS}
    assert report["problems"] == []


def test_mitmproxy_opens_the_flows_and_lifts_their_leaks(serving, tmp_path):
    replies = Script(LEAK, DROP, refusal(429, "Slow down"), CALL)
    check(serving(model(replies)), "-w", tmp_path / "check.flow")
    offline("-r", tmp_path / "check.flow", "-w", tmp_path / "opened.flow")
    flows = saved_flows(tmp_path / "opened.flow")
    assert (len(flows), flows[0].metadata["dsml_lifted"]) == (REQUESTS, "bash")
    assert (flows[1].response, flows[2].response.status_code) == (None, 429)
    assert "closed connection" in flows[1].error.msg


def test_a_full_disk_does_not_cost_the_result(serving):
    found = checked(serving(model()), "-w", "/dev/full")
    assert found.verdict == "healthy"
    assert "/dev/full is incomplete: No space left on device" in found.err


def test_ctrl_c_prints_what_has_come_back(serving, tmp_path):
    silence = Silence()
    url, file = serving(model(Script(CALL, CALL, silence))), tmp_path / "check.flow"
    command = [sys.executable, "-m", "dsml_lift", "check", url, "--model", MODEL, "--json", "-w", file]

    def take_interrupts():  # A shell has its background jobs ignore them.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=take_interrupts) as process:
        assert silence.has_begun.wait(60)
        process.send_signal(signal.SIGINT)
        found = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, found["cause"], found["answered"]) == (130, "interrupted", 2)
    assert len(saved_flows(file)) == 2


@pytest.mark.parametrize(
    ("url", "headers", "body", "name"),
    [
        ("a.invalid", {}, b'{"choices":[{"matched_stop":1}],"prompt_token_ids":null}', "SGLang"),
        ("a.invalid", {"x-litellm-call-id": "1"}, b'{"kv_transfer_params":null}', "vLLM"),
        ("a.invalid", {"x-litellm-call-id": "1"}, b"{}", "LiteLLM"),
        ("a.invalid:11434", {}, b"{}", "Ollama"),
        ("openrouter.ai/api", {}, b'{"matched_stop":1}', "OpenRouter"),
        ("api.deepseek.com", {}, b"{}", "DeepSeek's API"),
    ],
)
def test_a_server_is_told_by_its_signs(url, headers, body, name):
    server = server_shown_by(Received(headers=headers, body=body), endpoint_at(url, None, ""))
    assert cures_for(server, MODEL, "")[0].startswith(f"{name}: ")


@pytest.mark.parametrize(
    ("name", "markup", "vllm", "sglang"),
    [
        ("deepseek-v3.2", block("bash"), "deepseek_v4.", "deepseekv4."),
        ("alias", "<｜DSML｜ calls>", "deepseek_v41.", "deepseekv41."),
        ("deepseek-ai/DeepSeek-V4.1-Flash", "", "deepseek_v41.", "deepseekv41."),
        ("DeepSeek-V3.1", "", "deepseek_v31.", "deepseekv31."),
        ("other-v4", "", "NAME", "NAME"),
    ],
)
def test_the_parser_is_chosen_by_the_markup_and_then_by_the_name(name, markup, vllm, sglang):
    for_vllm, for_sglang, *_ = cures_for(None, name, markup)
    assert f"--tool-call-parser {vllm}" in for_vllm
    assert f"--tool-call-parser {sglang}" in for_sglang


@pytest.mark.parametrize(
    ("name", "parser"),
    [("DeepSeek-V4.1", "deepseek_v41."), ("DeepSeek-V4", "deepseek_v4."), ("DeepSeek-V3.2", "deepseek_v3.")],
)
def test_the_cures_name_the_reasoning_parser_and_constrain_the_markup(name, parser):
    for_vllm, for_sglang, *_ = cures_for(None, name, "")
    assert f"--reasoning-parser {parser}" in for_vllm
    assert "--tool-strict-level function" in for_vllm
    assert "SGLANG_TOOL_STRICT_LEVEL=1" in for_sglang


def test_ollama_is_told_to_keep_the_template_of_a_model_that_writes_dsml(serving):
    found = checked(serving(model(LEAK)))
    (cure,) = [cure for cure in found.cures if cure.startswith("If it is Ollama")]
    assert "no parser of its own for DSML" in cure
    assert "with no TEMPLATE, RENDERER or PARSER line" in cure
