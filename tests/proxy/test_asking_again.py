"""Asking upstream again through a real mitmdump, and everything that can go wrong on the way."""

import gzip
import http.client
import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dsml_lift.proxy import record
from tests.support.cases import LEAK, LS, PATHS, PROTOCOLS, block, request_for, turn
from tests.support.proxy import KEY, SCRIPT, ask, mitmdump, post, read_until, saved_flows, sending, wait_until
from tests.support.reading import read
from tests.support.replies import body_for, stream_for
from tests.support.sdk import ask_sdk, client_for
from tests.support.upstream import DROP, Answer, Script, Silence, Upstream, answer_for

ADDONS = Path(__file__).parent / "addons"
DEAD = turn(LEAK["content"].partition("s</")[0])
NATIVE = turn(native_calls=[{"name": "bash", "arguments": '{"command": "ls"}'}], finish_reason="tool_calls")
streamed_or_not = pytest.mark.parametrize("size", [0, 8], ids=["unstreamed", "streamed"])


@pytest.fixture(scope="module")
def hasty(upstream):
    """Every clock is short: mitmproxy's idle timeout is 1 s, and ours are these."""
    scripts = [SCRIPT, ADDONS / "impatient.py", ADDONS / "meddles.py"]
    with mitmdump(upstream.url, scripts=scripts, dsml_keepalive=0.1, dsml_deadline=2.5) as running:
        yield running


def opened(proxy, upstream, script, protocol="chat", size=8, headers=None, case=LEAK):
    url = proxy.url + upstream.serve(script) + PATHS[protocol]
    return sending(url, request_for(case, protocol, size > 0), headers)


def received(*arguments, **keywords):
    with opened(*arguments, **keywords) as response:
        return response.read()


def dead_then(*answers, protocol="chat", size=8):
    return Script(answer_for(DEAD, protocol, size), *answers)


def packed(answer):
    body = gzip.compress(b"".join(answer.parts))
    return Answer([body[:20], body[20:]], answer.content_type, headers={"content-encoding": "gzip"})


@streamed_or_not
@pytest.mark.parametrize("with_length", [False, True])
def test_the_sdks_get_one_turn_from_three_attempts(proxy, upstream, protocol, size, with_length):
    answers = [answer_for(case, protocol, size) for case in (DEAD, DEAD, NATIVE)]
    for answer in answers:
        answer.with_length = with_length
    script = Script(*answers)
    request = request_for(LEAK, protocol, size > 0)
    seen = ask_sdk(client_for(protocol, proxy.url), upstream.serve(script), protocol, request)
    assert (seen.calls, seen.text.strip(), seen.finish) == ([LS], "Listing." if size else "", "tool_calls")
    first, second, third = script.requests
    assert (second.body, second.headers) == (first.body, first.headers | {"cache-control": "no-cache"})
    assert len(third.body) > len(first.body)


@streamed_or_not
@pytest.mark.parametrize("case", [turn("All done."), NATIVE], ids=["prose", "native"])
def test_a_healthy_reply_is_asked_for_once_and_keeps_its_bytes(proxy, upstream, protocol, size, case):
    script = Script(answer := answer_for(case, protocol, size))
    with opened(proxy, upstream, script, protocol, size) as response:
        assert response.read() == b"".join(answer.parts)
        assert size or dict(response.headers) == answer.all_headers()
    assert len(script.requests) == 1


@streamed_or_not
@pytest.mark.parametrize("which", [0, 1], ids=["first", "later"])
def test_a_compressed_attempt(proxy, upstream, protocol, size, which):
    answers = [answer_for(case, protocol, size) for case in (DEAD, NATIVE)]
    answers[which] = packed(answers[which])
    sent = received(proxy, upstream, Script(*answers), protocol, size)
    assert read(sent, protocol).calls == [LS]


@streamed_or_not
@pytest.mark.parametrize("failure", ["402", "500", "no reply", "drop", "empty", "not gzip"])
def test_after_a_failed_later_attempt_the_client_gets_the_first_reply(proxy, upstream, protocol, size, failure):
    good = answer_for(NATIVE, protocol, size)
    later = {
        "402": Answer([b'{"error": {"message": "no credit"}}'], "application/json", 402),
        "500": Answer([b"oops", Silence()], "text/plain", 500),
        "no reply": DROP,
        "drop": Answer([b"".join(good.parts)[:200], DROP], good.content_type),
        "empty": Answer([], good.content_type, with_length=True),
        "not gzip": Answer(good.parts, good.content_type, headers={"content-encoding": "gzip"}),
    }[failure]
    script = dead_then(later, good, protocol=protocol, size=size)
    path, body = upstream.serve(script) + PATHS[protocol], json.dumps(request_for(LEAK, protocol, size > 0))
    client = http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=30)
    replies = []
    for _ in range(2):  # The second shows that the connection is still good.
        client.request("POST", path, body)
        replies.append(client.getresponse().read())
    client.close()
    assert replies == [b"".join(script.answers[0].parts), b"".join(good.parts)]
    assert len(script.requests) == 3


@streamed_or_not
def test_a_server_that_ends_each_body_by_closing(proxy, upstream, size):
    answers = [answer_for(case, "chat", size) for case in (DEAD, DEAD, NATIVE)]
    script = Script(*(Answer(each.parts, each.content_type, ends_by_closing=True) for each in answers))
    assert read(received(proxy, upstream, script, size=size), "chat").calls == [LS]
    assert "crashed" not in proxy.log


@streamed_or_not
def test_a_busy_upstream_is_waited_for(proxy, upstream, size):
    busy = Answer([b"{}"], "application/json", 429, {"retry-after": "0.1"})
    script = dead_then(busy, answer_for(NATIVE, "chat", size), size=size)
    assert read(received(proxy, upstream, script, size=size), "chat").calls == [LS]


@streamed_or_not
def test_a_parsers_error_is_replaced_by_a_later_attempt(proxy, upstream, protocol, size):
    error = b'{"error": {"message": "Failed to parse input at pos 3: <tool_call>"}}'
    failed, good = Answer([error], "application/json", 500, with_length=True), answer_for(NATIVE, protocol, size)
    with opened(proxy, upstream, Script(failed, good), protocol, size) as response:
        assert (response.status, response.headers["content-type"]) == (200, good.content_type)
        assert response.read() == b"".join(good.parts)


def test_a_server_that_has_gone_fails_only_the_later_attempt():
    with Upstream() as upstream, mitmdump(upstream.url) as proxy:
        events = stream_for(DEAD, "chat")
        answer = Answer([upstream.shutdown, upstream.socket.close, *events])
        assert received(proxy, upstream, answer) == b"".join(events)
        assert len(wait_until(proxy.said)) == 1
        assert "crashed" not in proxy.log


@streamed_or_not
@pytest.mark.parametrize("has_headers", [False, True])
@pytest.mark.parametrize("attempt", [1, 2, 3, 4])
def test_a_hang_up_cancels_the_request_in_flight_and_none_follows(proxy, upstream, size, attempt, has_headers):
    dead, silence = answer_for(DEAD, "chat", size), Silence()
    stalled = Answer([b"".join(dead.parts)[:-30], silence], dead.content_type) if has_headers else silence
    script = Script(*[dead] * (attempt - 1), stalled, dead)
    client = http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=30)
    client.request("POST", upstream.serve(script) + PATHS["chat"], json.dumps(request_for(LEAK, "chat", size > 0)))
    assert silence.has_begun.wait(30)
    client.close()
    assert silence.was_cancelled.wait(30)
    assert read(ask(proxy, upstream, LEAK, "chat", answer_for(LEAK, "chat")), "chat").calls == [LS]
    assert len(script.requests) == attempt
    assert "crashed" not in proxy.log


def test_no_request_follows_a_hang_up_while_a_connection_opens(hasty, upstream):
    script = dead_then(answer_for(NATIVE, "chat"))
    with opened(hasty, upstream, script, headers={"x-meddle": "slow connections"}) as response:
        read_until(response, b"Listing")
        time.sleep(0.2)
    time.sleep(1)
    assert len(script.requests) == 1


def test_200_broken_turns_at_once_each_get_their_own_calls(proxy, upstream):
    count = 200
    all_are_waiting = threading.Barrier(count, timeout=60)

    def gets_own_call(number):
        protocol, size = PROTOCOLS[number % 3], number % 2 * 40
        later = answer_for(turn(block("bash", command=f"echo {number}")), protocol, size)
        later.parts.insert(0, all_are_waiting.wait)
        script = dead_then(later, protocol=protocol, size=size)
        seen = read(received(proxy, upstream, script, protocol, size), protocol)
        return [call["arguments"]["command"] for call in seen.calls], len(script.requests)

    with ThreadPoolExecutor(count) as pool:
        assert list(pool.map(gets_own_call, range(count))) == [([f"echo {n}"], 2) for n in range(count)]


@pytest.mark.parametrize(
    ("headers", "query", "is_signed"),
    [
        ({}, "", False),
        ({"authorization": "AWS4-HMAC-SHA256 Credential=a, SignedHeaders=host, Signature=b"}, "", True),
        ({"Signature-Input": 'a=("@method")'}, "", True),
        ({"Content-Digest": "sha-256=:a:"}, "", True),
        ({}, "?X-Amz-Signature=b", True),
    ],
)
def test_only_a_signed_request_is_always_sent_again_unchanged(proxy, upstream, headers, query, is_signed):
    script = dead_then()
    url = proxy.url + upstream.serve(script) + PATHS["chat"] + query
    post(url, request_for(LEAK, "chat"), headers | {"Idempotency-Key": "once"})
    first, *later = script.requests
    assert first.headers["idempotency-key"] == "once"
    assert [each == first for each in later] == [is_signed] * 3
    assert ["idempotency-key" in each.headers for each in later] == [is_signed] * 3
    assert {(each.path, each.headers["authorization"]) for each in later} == {
        (first.path, first.headers["authorization"])
    }


@pytest.mark.parametrize("case", [DEAD, LEAK], ids=["dead", "leak"])
def test_a_body_that_never_ends_after_its_last_event(proxy, upstream, case):
    silence = Silence()
    script = Script(Answer([*stream_for(case, "chat"), silence]), answer_for(NATIVE, "chat"))
    assert read(received(proxy, upstream, script), "chat").calls == [LS]
    assert silence.was_cancelled.wait(30)


def test_a_drop_after_the_last_event_of_a_broken_turn_is_still_asked_again(proxy, upstream):
    script = Script(Answer([*stream_for(DEAD, "chat"), DROP]), Answer([*stream_for(NATIVE, "chat"), DROP]))
    assert read(received(proxy, upstream, script), "chat").calls == [LS]


def test_held_text_reaches_the_client_when_upstream_drops(proxy, upstream, protocol):
    events = stream_for(LEAK, protocol)[:25]
    script = Script(Answer([*events, DROP]))
    with pytest.raises(http.client.IncompleteRead) as broken:
        received(proxy, upstream, script, protocol)
    assert broken.value.partial == b"".join(events)
    assert len(script.requests) == 1


def test_blank_lines_before_an_unstreamed_reply_pass_at_once(proxy, upstream):
    has_arrived = threading.Event()
    first = Answer([b"\n", has_arrived.wait, body_for(DEAD, "chat")], "application/json")
    with opened(proxy, upstream, Script(first, answer_for(NATIVE, "chat", 0)), size=0) as response:
        assert response.read(1) == b"\n"
        has_arrived.set()
        assert read(response.read(), "chat").calls == [LS]


@streamed_or_not
@pytest.mark.parametrize("compress", [False, True])
def test_keep_alives_flow_while_a_later_attempt_is_silent(hasty, upstream, protocol, size, compress):
    has_arrived = threading.Event()
    # Long deltas make few events, and the client waits for a keep-alive for each.
    first, later = (answer_for(case, protocol, size * 10) for case in (DEAD, NATIVE))
    later.parts.insert(0, has_arrived.wait)
    script = Script(packed(first) if compress else first, later)
    with opened(hasty, upstream, script, protocol, size) as response:
        wait_until(lambda: script.requests[1:])
        sent = b"".join(response.read1() for _ in range(len(first.parts) + 2 if size else 3))
        has_arrived.set()
        assert read(sent + response.read(), protocol).calls == [LS]


def test_keep_alives_flow_while_a_connection_opens(hasty, upstream):
    script = dead_then(answer_for(NATIVE, "chat", 0), size=0)
    with opened(hasty, upstream, script, size=0, headers={"x-meddle": "slow connections"}) as response:
        assert response.read(1).isspace()
        assert len(script.requests) == 1
        assert read(response.read(), "chat").calls == [LS]


def test_a_slow_model_outlasts_the_idle_timeout_and_other_traffic_does_not(upstream):
    answer = answer_for(LEAK, "chat")

    def slow(_):
        time.sleep(2)
        return answer

    with mitmdump(upstream.url, scripts=[SCRIPT, ADDONS / "impatient.py"], dsml_keepalive=0) as proxy:
        assert read(received(proxy, upstream, slow), "chat").calls == [LS]
        with pytest.raises((ConnectionError, http.client.HTTPException)):
            post(proxy.url + upstream.serve(slow) + "/v1/embeddings", {})


def test_the_deadline(hasty, upstream):
    def after_silence(protocol, place):
        events, silence = stream_for(LEAK, protocol), Silence()
        script, size = {
            "no headers": (Script(silence), 8),
            "no event": (Script(Answer([silence])), 8),
            "held text": (Script(Answer([*events[:25], silence])), 8),
            "half a body": (Script(Answer([b"{", silence, b"}"], "application/json", with_length=True)), 0),
            "later": (dead_then(silence, protocol=protocol), 8),
        }[place]
        with opened(hasty, upstream, script, protocol, size) as response:
            sent = response.read()
        assert silence.was_cancelled.wait(30)
        assert response.status == (504 if place in ("no headers", "half a body") else 200)
        if place == "later":
            assert (read(sent, protocol).text, len(script.requests)) == (DEAD["content"], 2)
        else:
            assert "dsml_deadline=2.5" in read(sent, protocol).error
            assert len(script.requests) == 1
        assert place != "held text" or "DSML" in read(sent, protocol).text

    places = ("no headers", "no event", "held text", "half a body", "later")
    with ThreadPoolExecutor(15) as pool:
        for run in [pool.submit(after_silence, protocol, place) for protocol in PROTOCOLS for place in places]:
            run.result()


def test_later_requests_have_the_changes_of_a_later_addon(hasty, upstream):
    script = dead_then()
    received(hasty, upstream, script, headers={"x-meddle": "redact"}, case=LEAK | {"user": "My secret."})
    assert [b"secret" in request.body for request in script.requests] == [False] * 4


def test_an_addon_that_waits_kills_or_raises(hasty, upstream):
    script = dead_then(answer_for(NATIVE, "chat"))
    assert read(received(hasty, upstream, script, headers={"x-meddle": "wait"}), "chat").calls == [LS]
    for way, error in (("kill", ConnectionError), ("raise", http.client.IncompleteRead)):
        with pytest.raises(error):
            received(hasty, upstream, script := dead_then(), headers={"x-meddle": way})
        assert len(script.requests) == 1
    assert "crashed" not in hasty.log


@pytest.mark.parametrize("order", [1, -1])
def test_another_addons_stream_sees_every_attempt(upstream, order):
    later = turn(block("bash", command="ls").replace("ls<", '"List"<'))
    with mitmdump(upstream.url, scripts=[ADDONS / "streams.py", SCRIPT][::order], stream_large_bodies=100) as proxy:
        for size in (0, 1000):
            seen = read(
                received(proxy, upstream, dead_then(answer_for(later, "chat", size), size=size), size=size), "chat"
            )
            assert (seen.text.strip(), seen.calls[0]["arguments"]) == (
                "LISTing." if size else "",
                {"command": '"LIST"'},
            )


def test_a_reload_of_the_script_loses_no_turn(upstream, tmp_path):
    copy, has_reloaded = Path(shutil.copy(SCRIPT, tmp_path)), threading.Event()
    first = answer_for(DEAD, "chat")
    script = Script(Answer([*first.parts[:5], has_reloaded.wait, *first.parts[5:]]), answer_for(NATIVE, "chat"))
    with mitmdump(
        upstream.url, scripts=[copy], popen={"env": {"PYTHONPATH": str(SCRIPT.parent)}, "fresh": True}
    ) as proxy:
        with opened(proxy, upstream, script) as response:
            copy.write_text(copy.read_text() + "\n")
            wait_until(lambda: proxy.log.count("Loading script") == 2)
            has_reloaded.set()
            assert read(response.read(), "chat").calls == [LS]
        assert read(received(proxy, upstream, dead_then(answer_for(NATIVE, "chat"))), "chat").calls == [LS]


def test_the_flow_holds_what_the_client_got_and_the_record_every_attempt(upstream, tmp_path):
    file, silence = tmp_path / "saved.flow", Silence()
    with mitmdump(upstream.url, "-w", file) as proxy:
        sent = received(proxy, upstream, dead_then(answer_for(NATIVE, "chat")))
        received(proxy, upstream, dead_then(Answer([KEY.encode()], status=402)))
        with opened(proxy, upstream, dead_then(silence)):
            assert silence.has_begun.wait(30)
        wait_until(lambda: len(proxy.said()) == 3 and "Client disconnected" in proxy.log)
    flows = saved_flows(file)
    assert flows[0].response.content == sent
    assert [record.original_body(flow) for flow in flows] == [b"".join(stream_for(DEAD, "chat", 8))] * 3
    reports = [record.stored_report(flow) for flow in flows]
    assert [(each.outcome, each.delivery, each.attempts[1].failure) for each in reports] == [
        ("rescued", "sent", ""),
        ("unrecovered", "sent", "HTTP 402"),
        ("interrupted", "broken", "the client hung up"),
    ]
    assert KEY.encode() not in file.read_bytes()
