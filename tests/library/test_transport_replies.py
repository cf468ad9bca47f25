"""What a client gets through a transport, and everything that can go wrong on the way."""

import gzip
import json
import logging
import tracemalloc

import pytest

from tests.support.cases import LEAK, LS, PATHS, request_for, turn
from tests.support.reading import read
from tests.support.replies import stream_for
from tests.support.transports import DEAD, NATIVE, dead_then
from tests.support.upstream import DROP, Answer, Script, Silence, answer_for

streamed_or_not = pytest.mark.parametrize("size", [0, 8], ids=["unstreamed", "streamed"])
pytestmark = pytest.mark.filterwarnings("error")


def whole(answer):
    return b"".join(part for part in answer.parts if isinstance(part, bytes))


def packed(answer):
    body = gzip.compress(whole(answer))
    return Answer([body[:20], body[20:]], answer.content_type, headers={"content-encoding": "gzip"}, with_length=True)


@streamed_or_not
@pytest.mark.parametrize("with_length", [False, True])
def test_a_leak_is_lifted_and_the_length_is_true(every_way, upstream, protocol, size, with_length):
    answer = answer_for(LEAK, protocol, size)
    answer.with_length, answer.headers = with_length, {"x-request-id": "r1"}
    got = every_way.ask(upstream, answer, protocol, size)
    assert (read(got.body, protocol).calls, got.outcomes, got.error) == ([LS], ["lifted"], None)
    assert got.response.headers.get("content-length") == (str(len(got.body)) if with_length and not size else None)
    assert (got.response.headers["x-request-id"], got.response.http_version) == ("r1", "HTTP/1.1")


@streamed_or_not
def test_ollamas_own_protocol_is_asked_again(way, upstream, size):
    script = dead_then(answer_for(LEAK, "ollama", size), protocol="ollama", size=size)
    got = way.send(f"{upstream.url}{upstream.serve(script)}/api/chat", json=request_for(LEAK, "chat", size > 0))
    assert (read(got.body, "ollama").calls, got.outcomes) == ([LS], ["rescued"])


@streamed_or_not
@pytest.mark.parametrize("case", [turn("All done."), NATIVE], ids=["prose", "native"])
def test_a_healthy_reply_is_asked_for_once_and_keeps_its_bytes(way, upstream, protocol, size, case, caplog):
    caplog.set_level(logging.INFO, "dsml_lift")
    script = Script(answer := answer_for(case, protocol, size))
    got = way.ask(upstream, script, protocol, size)
    assert (got.body, got.outcomes, caplog.messages) == (whole(answer), ["clean"], [])
    assert size or dict(got.response.headers) == answer.all_headers()
    assert [each.body for each in script.requests] == [got.response.request.content]


def test_prose_arrives_before_the_reply_ends(way, upstream, protocol):
    silence = Silence()
    answer = Answer([*stream_for(LEAK, protocol, 8)[:8], silence])
    got = way.ask(upstream, answer, protocol, leaves=lambda body: b"Listing" in body)
    assert (got.error, len(got.turns)) == (None, 1)
    assert silence.was_cancelled.wait(30)


def test_a_mislabelled_stream_is_still_streamed(way, upstream):
    answer = Answer([*stream_for(LEAK, "chat", 8)[:8], Silence()], "text/plain")
    assert way.ask(upstream, answer, leaves=lambda body: b"Listing" in body).error is None


@streamed_or_not
@pytest.mark.parametrize("which", [0, 1], ids=["first", "later"])
def test_a_compressed_attempt(every_way, upstream, size, which):
    answers = [answer_for(case, "chat", size) for case in (DEAD, NATIVE)]
    answers[which] = packed(answers[which])
    got = every_way.ask(upstream, Script(*answers), size=size)
    assert read(got.body, "chat").calls == [LS]
    assert got.response.headers.get("content-length") in (None, str(len(got.body)))


def test_an_unknown_encoding_passes_with_a_warning(way, upstream, caplog):
    got = way.ask(upstream, Answer([b"packed"], headers={"content-encoding": "lzma"}))
    assert (got.body, got.response.headers["content-encoding"]) == (b"packed", "lzma")
    assert "unknown content encoding lzma" in caplog.text


def test_a_first_reply_that_is_not_gzip_is_the_clients_usual_error(way, upstream):
    answer = Answer(stream_for(LEAK, "chat"), headers={"content-encoding": "gzip"})
    assert isinstance(way.ask(upstream, answer).error, way.httpx.DecodingError)


@streamed_or_not
@pytest.mark.parametrize(
    ("failure", "why"),
    [
        ("402", "HTTP 402"),
        ("500", "HTTP 500"),
        ("redirect", "HTTP 307"),
        ("no reply", "the connection failed"),
        ("drop", "the connection failed"),
        ("empty", "holds no turn"),
        ("not gzip", "could not be decompressed"),
        ("lzma", "can't be decompressed"),
    ],
)
def test_after_a_failed_later_attempt_the_client_gets_the_first_reply(way, upstream, size, failure, why, caplog):
    good = answer_for(NATIVE, "chat", size)
    later = {
        "402": Answer([b'{"error": {"message": "no credit"}}'], "application/json", 402),
        "500": Answer([b"oops", Silence()], "text/plain", 500),
        "redirect": Answer([], status=307, headers={"location": "/elsewhere"}),
        "no reply": DROP,
        "drop": Answer([whole(good)[:200], DROP], good.content_type),
        "empty": Answer([], good.content_type, with_length=True),
        "not gzip": Answer(good.parts, good.content_type, headers={"content-encoding": "gzip"}),
        "lzma": Answer(good.parts, good.content_type, headers={"content-encoding": "lzma"}),
    }[failure]
    script = dead_then(later, good, size=size)
    got = way.ask(upstream, script, size=size)
    assert (got.body, got.error, got.outcomes) == (whole(script.answers[0]), None, ["unrecovered"])
    assert len(script.requests) == 2
    assert [(each.levelname, why in each.message) for each in caplog.records] == [("WARNING", True)]


@streamed_or_not
@pytest.mark.parametrize(("options", "count"), [({}, 4), ({"retries": 1}, 2), ({"dead_turn": "pass"}, 1)])
def test_asking_again_has_an_end(way, upstream, size, options, count):
    script = dead_then(size=size)
    got = way.ask(upstream, script, size=size, options=options)
    assert (got.body, got.outcomes, len(script.requests)) == (whole(script.answers[0]), ["unrecovered"], count)


@streamed_or_not
def test_a_server_that_ends_each_body_by_closing(way, upstream, size):
    answers = [answer_for(case, "chat", size) for case in (DEAD, DEAD, NATIVE)]
    script = Script(*(Answer(each.parts, each.content_type, ends_by_closing=True) for each in answers))
    assert read(way.ask(upstream, script, size=size).body, "chat").calls == [LS]


@pytest.mark.parametrize("ending", [Silence, lambda: DROP], ids=["silence", "drop"])
def test_asking_again_does_not_wait_for_what_follows_the_last_event(way, upstream, ending):
    script = Script(*(Answer([*stream_for(case, "chat"), ending()]) for case in (DEAD, NATIVE)))
    got = way.ask(upstream, script, timeout=None)
    assert (read(got.body, "chat").calls, got.error) == ([LS], None)


def test_a_whole_reply_whose_body_never_ends_is_no_timeout(way, upstream):
    got = way.ask(upstream, Answer([*stream_for(LEAK, "chat"), Silence()]), timeout=way.httpx.Timeout(30, read=0.5))
    assert (read(got.body, "chat").calls, got.error) == ([LS], None)


def test_held_text_reaches_the_client_when_upstream_drops(every_way, upstream, protocol):
    script = Script(answer := Answer([*stream_for(LEAK, protocol)[:25], DROP]))
    got = every_way.ask(upstream, script, protocol)
    assert isinstance(got.error, every_way.httpx.RemoteProtocolError)
    assert (got.body, len(script.requests), got.outcomes) == (whole(answer), 1, ["unrecovered"])


def test_half_an_unstreamed_reply_is_an_error(way, upstream):
    got = way.ask(upstream, Answer([b'{"choices"', DROP], "application/json"), size=0)
    assert isinstance(got.error, way.httpx.RemoteProtocolError)


@streamed_or_not
def test_a_dead_turn_as_an_error(way, upstream, protocol, size):
    got = way.ask(upstream, answer_for(DEAD, protocol, size), protocol, size, options={"dead_turn": "error"})
    assert got.response.status_code == (200 if size else 502)
    assert "dsml-lift" in read(got.body, protocol).error


def test_keep_alives_flow_while_a_later_attempt_is_held(way, upstream, protocol):
    def sent(keepalive):
        script = dead_then(answer_for(NATIVE, protocol, 8), protocol=protocol)
        return way.ask(upstream, script, protocol, options={"keepalive": keepalive}).body

    with_them, without = sent(1e-9), sent(0)
    assert len(with_them) > len(without)
    assert read(with_them, protocol).calls == read(without, protocol).calls == [LS]


@pytest.mark.parametrize("place", ["no headers", "no event", "held text", "half a body", "later"])
def test_the_deadline(way, upstream, place):
    silence = Silence()
    script, size = {
        "no headers": (Script(silence), 8),
        "no event": (Script(Answer([silence])), 8),
        "held text": (Script(Answer([*stream_for(LEAK, "chat")[:25], silence])), 8),
        "half a body": (Script(Answer([b"{", silence, b"}"], "application/json", with_length=True)), 0),
        "later": (dead_then(silence), 8),
    }[place]
    got = way.ask(upstream, script, size=size, options={"deadline": 0.5})
    assert silence.was_cancelled.wait(30)
    assert got.response.status_code == (504 if place in ("no headers", "half a body") else 200)
    assert got.outcomes == ["unrecovered"]
    seen = read(got.body, "chat")
    if place == "later":
        assert (seen.text, len(script.requests)) == (DEAD["content"], 2)
    else:
        assert "dsml_deadline=0.5" in seen.error
    assert place != "held text" or "DSML" in seen.text


@streamed_or_not
@pytest.mark.parametrize("limit", ["max_request", "max_event", "max_held", "max_record"])
def test_past_a_limit_the_reply_passes_unchanged(way, upstream, size, limit, caplog):
    answer = answer_for(LEAK, "chat", size)
    got = way.ask(upstream, answer, size=size, options={limit: 20})
    assert (got.body, got.outcomes, got.error) == (whole(answer), ["fault"], None)
    assert [(each.levelname, limit in each.message) for each in caplog.records] == [("WARNING", True)]


def test_a_later_attempt_past_the_limit_is_given_up(way, upstream):
    first = answer_for(DEAD, "chat", 1000)
    script = Script(first, answer_for(LEAK, "chat", 1))
    got = way.ask(upstream, script, options={"max_record": len(whole(first))})
    assert (got.body, got.outcomes) == (whole(first), ["unrecovered"])


@pytest.mark.parametrize(
    ("headers", "query", "is_signed"),
    [
        ({}, "", False),
        ({"authorization": "AWS4-HMAC-SHA256 Credential=a, SignedHeaders=host, Signature=b"}, "", True),
        ({}, "?X-Amz-Signature=b", True),
    ],
)
def test_only_a_signed_request_is_always_sent_again_unchanged(way, upstream, headers, query, is_signed):
    script = dead_then()
    got = way.ask(upstream, script, query=query, headers={"authorization": "k", "Idempotency-Key": "once"} | headers)
    first, *later = script.requests
    assert first.headers["idempotency-key"] == got.response.request.headers["idempotency-key"] == "once"
    assert [each == first for each in later] == [is_signed] * 3
    assert ["idempotency-key" in each.headers for each in later] == [is_signed] * 3
    assert [each.body == first.body for each in later] == [True, is_signed, is_signed]
    assert {(each.path, each.headers["authorization"]) for each in later} == {
        (first.path, first.headers["authorization"])
    }


@pytest.mark.parametrize(("covered", "asked"), [("host", "identity"), ("accept-encoding;host", "gzip")])
def test_compression_is_declined_unless_that_header_is_signed(way, upstream, covered, asked):
    script = Script(answer_for(LEAK, "chat"))
    headers = {"accept-encoding": "gzip", "authorization": f"AWS4-HMAC-SHA256 SignedHeaders={covered}"}
    way.ask(upstream, script, headers=headers)
    assert script.requests[0].headers["accept-encoding"] == asked


def test_the_history_is_cleaned_when_asked(way, upstream, protocol):
    case = LEAK | {"history": [{"role": "assistant", "content": LEAK["content"]}, {"role": "user", "content": "On."}]}
    script = Script(answer_for(NATIVE, protocol))
    for history in ("keep", "clean"):
        way.ask(upstream, script, protocol, case=case, options={"history": history})
    assert ["DSML" in json.dumps(each.json) for each in script.requests] == [True, False]


def test_a_remembered_call_goes_only_to_the_same_key(way, upstream):
    script = Script(answer_for(LEAK, "responses", 0))
    url = upstream.url + upstream.serve(script) + PATHS["responses"]
    request = request_for(LEAK, "responses", False)
    reply = json.loads(way.send(url, json=request, headers={"authorization": "mine"}).body)
    output = {"type": "function_call_output", "call_id": reply["output"][-1]["call_id"], "output": "a.txt"}
    for key in ("theirs", "mine"):
        way.send(
            url, json=request | {"previous_response_id": reply["id"], "input": [output]}, headers={"authorization": key}
        )
    assert [len(each.json["input"]) for each in script.requests[1:]] == [1, 2]


def test_a_compressed_request_is_read_and_a_changed_one_goes_plain(way, upstream):
    script = dead_then(answer_for(DEAD, "chat"), answer_for(LEAK, "chat"))
    body = gzip.compress(json.dumps(request_for(LEAK, "chat")).encode())
    url = upstream.url + upstream.serve(script) + PATHS["chat"]
    assert read(way.send(url, content=body, headers={"content-encoding": "gzip"}).body, "chat").calls == [LS]
    first, second, third = script.requests
    assert first.body == second.body == body
    assert third.json["tools"] and "content-encoding" not in third.headers


def test_a_compressed_request_is_inflated_no_further_than_the_limit(way, upstream):
    body = gzip.compress(b'{"messages": [], "padding": "' + b" " * 2**26 + b'"}', 1)
    script = answer_for(LEAK, "chat")
    url = upstream.url + upstream.serve(script) + PATHS["chat"]
    tracemalloc.start()
    try:
        got = way.send(url, content=body, headers={"content-encoding": "gzip"}, options={"max_request": "1MB"})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert got.body == whole(script)
    assert peak < 2**24


def test_a_request_that_is_sent_in_pieces_can_be_sent_again(way, upstream):
    body = json.dumps(request_for(LEAK, "chat")).encode()

    async def pieces():
        yield body

    script = dead_then(answer_for(DEAD, "chat"), answer_for(LEAK, "chat"))
    url = upstream.url + upstream.serve(script) + PATHS["chat"]
    assert read(way.send(url, content=pieces() if way.is_async else iter([body])).body, "chat").calls == [LS]
    assert [each.json["model"] for each in script.requests] == [json.loads(body)["model"]] * 3


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", PATHS["chat"], b""),
        ("POST", "/v1/embeddings", b'{"model": "m"}'),
        ("POST", "/threads/1/messages", b"{}"),
    ],
)
def test_other_requests_pass_untouched(every_way, upstream, method, path, body):
    script = Script(packed(answer := answer_for(LEAK, "chat", 0)))
    got = every_way.send(upstream.url + upstream.serve(script) + path, method=method, content=body)
    assert (got.body, got.turns, got.response.headers["content-encoding"]) == (whole(answer), [], "gzip")
    assert (script.requests[0].headers, script.requests[0].body) == (dict(got.response.request.headers), body)


@streamed_or_not
def test_a_parsers_error_and_a_busy_upstream_are_got_past(way, upstream, size):
    failed = Answer([b'{"error": "error parsing tool call: raw=..."}'], "application/json", 500)
    busy = Answer([b"{}"], "application/json", 503, {"retry-after": "0.1"})
    got = way.ask(upstream, Script(failed, busy, good := answer_for(NATIVE, "chat", size)), size=size)
    assert (got.response.status_code, got.body, got.outcomes) == (200, whole(good), ["rescued"])


@pytest.mark.parametrize("status", [400, 429, 500])
def test_upstreams_errors_pass_untouched(way, upstream, status):
    answer = answer_for(LEAK, "chat", 0)
    answer.status = status
    got = way.ask(upstream, answer, size=0)
    assert (got.response.status_code, got.body, got.turns) == (status, whole(answer), [])
