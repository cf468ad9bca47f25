"""Ollama's own API through a real mitmdump, with its client."""

import threading

import ollama
import pytest

from tests.support.cases import CASES, LEAK, LS, turn
from tests.support.proxy import mitmdump, offline, saved_flows, sending
from tests.support.replies import stream_for
from tests.support.sdk import ask_ollama
from tests.support.upstream import NDJSON, Answer, answer_for
from tests.support.wire import request_for


@pytest.mark.parametrize("path", ["/api/chat", "/api/generate", "/api/pull", "/v1/chat/completions"])
def test_any_ndjson_reply_streams(proxy, upstream, path):
    lines, arrived = stream_for(turn("Some plain words."), "ollama"), threading.Event()
    prefix = upstream.serve(Answer([*lines[:2], arrived.wait, *lines[2:]], f"{NDJSON}; charset=utf-8"))
    with sending(proxy.url + prefix + path, request_for(LEAK, "ollama")) as response:
        first = response.readline() + response.readline()
        arrived.set()
        assert first + response.read() == b"".join(lines)


def test_history_the_view_and_replay(upstream, tmp_path):
    case = LEAK | {"history": [{"role": "assistant", "content": LEAK["content"]}, {"role": "user", "content": "?"}]}
    asked = [
        (upstream.serve(answer_for(case, "ollama", size)), request_for(case, "ollama", size > 0)) for size in (0, 4)
    ]

    def replies(proxy):
        return [ask_ollama(proxy.url + prefix, request) for prefix, request in asked]

    with mitmdump(upstream.url, "-w", tmp_path / "live", dsml_history="clean") as proxy:
        live = replies(proxy)
    assert [(seen.text, seen.calls, seen.tokens) for seen in live] == [("Listing.\n\n", [LS], 13)] * 2
    assert upstream.received[-1].json["messages"][1]["content"] == "Listing."
    assert [flow.comment for flow in saved_flows(tmp_path / "live")] == ["dsml: lifted bash"] * 2

    shown = offline("-r", tmp_path / "live", "--flow-detail", "3").stdout
    assert shown.count("bash (lifted)") == 2

    with mitmdump(upstream.url, "-w", tmp_path / "raw", scripts=()) as proxy:
        assert not any(seen.calls for seen in replies(proxy))
    count = len(upstream.received)
    for source in ("live", "raw"):
        options = {"server_replay_extra": "404", "dsml_history": "clean" if source == "live" else "keep"}
        with mitmdump(upstream.url, "--server-replay", tmp_path / source, **options) as proxy:
            assert [(seen.text, seen.calls) for seen in replies(proxy)] == [("Listing.\n\n", [LS])] * 2
    assert len(upstream.received) == count


def test_a_dead_turn_is_an_error_for_the_client(upstream):
    case = CASES["value-never-closed-on-stop"]
    with mitmdump(upstream.url, dsml_dead_turn="error") as proxy:
        for size in (0, 4):
            url = proxy.url + upstream.serve(answer_for(case, "ollama", size))
            with pytest.raises(ollama.ResponseError, match="could not be recovered"):
                ask_ollama(url, request_for(case, "ollama", size > 0))
