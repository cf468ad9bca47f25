"""What the view says of turns that went wrong, against the bytes that a real client got."""

import http.client
import json
from types import SimpleNamespace

import pytest

from dsml_lift.common.settings import Settings
from dsml_lift.explain.call_layout import laid_out
from dsml_lift.proxy import view
from flows.build import make_flow
from tests.support.cases import LEAK, PATHS, block, dsml, request_for, turn
from tests.support.proxy import mitmdump, post, saved_flows
from tests.support.replies import sse, stream_for
from tests.support.upstream import DROP, Answer


def native(arguments, **fields):
    return turn(native_calls=[{"name": "bash", "arguments": arguments}], finish_reason="tool_calls") | fields


EVENTS = stream_for(LEAK, "chat")
STRAY = native(json.dumps({"command": dsml('ls <§parameter name="timeout"> a')}))
HELD = "The text, with its markup, and no call."
# The case, upstream's chunks if they are not the case's own, what the agent got, and the likely cause.
TURNS = {
    "dropped": (LEAK, [*EVENTS[:20], DROP], f"{HELD} Then the connection broke.", "dropped-connection"),
    "dropped late": (LEAK, [*EVENTS, DROP], "The text and 1 call.", "server-parser"),
    "dropped clean": (LEAK, [*EVENTS[:2], DROP], "The text and no call. Then the connection broke.", None),
    "no last event": (LEAK, EVENTS[:20], f"{HELD} It had no last event.", "dropped-connection"),
    "error": (
        LEAK,
        [*EVENTS[:20], sse({"error": {"message": "busy"}})],
        f"{HELD} It ended in upstream's error.",
        "upstream-error",
    ),
    "length": (LEAK, stream_for(LEAK | {"finish_reason": "length"}, "chat"), "1 call. The token limit", "token-limit"),
    "stray tag": (STRAY, None, "No text, no call that can run and 1 that can't.", "spoiled-call"),
}


@pytest.fixture(scope="module")
def recorded(upstream, tmp_path_factory):
    """Each turn's flow, with the bytes that the client got."""
    path, got = tmp_path_factory.mktemp("view") / "live.flow", []
    with mitmdump(upstream.url, "-w", path) as proxy:
        for case, chunks, *_ in TURNS.values():
            url = proxy.url + upstream.serve(Answer(chunks or stream_for(case, "chat"))) + PATHS["chat"]
            try:
                got.append(post(url, request_for(case, "chat")))
            except http.client.IncompleteRead as broken:
                got.append(broken.partial)
    return dict(zip(TURNS, zip(saved_flows(path), got, strict=True), strict=True))


def shown(flow):
    return " ".join(view.render(flow, Settings()).split())


@pytest.mark.parametrize("name", TURNS)
def test_the_view_raw_and_the_mark_agree_with_what_the_client_got(recorded, name):
    (flow, got), (_, _, words, cause) = recorded[name], TURNS[name]
    assert flow.response.content == got
    assert words in shown(flow).partition("Agent got: ")[2]
    assert flow.metadata.get("dsml_causes") == cause
    assert bool(flow.marked) == bool(cause)


def test_a_client_that_left_early_got_only_the_start(recorded):
    flow = recorded["dropped"][0].copy()
    flow.response.content = b"".join(EVENTS[:2])
    flow.metadata.pop("dsml_seal")
    assert "Agent got: 4 characters of the text and no call. Then the connection broke." in shown(flow)


def test_a_body_that_is_no_turn_gets_a_sentence():
    flow = make_flow(LEAK, "chat")
    ours = view._View(view.NAME, 2, shown)
    assert "Response tab" in ours.prettify(b"", SimpleNamespace(flow=flow, http_message=flow.request))
    flow.response.content = b'{"status": "queued"}'
    assert shown(flow) == 'This reply holds no turn. Upstream sent: {"status": "queued"}'


def test_a_long_call_is_laid_out():
    content = "first = 1\n\nOutcome: clean\n" + "x" * 60
    text = view.render(make_flow(turn(block("write_file", path="a.py", content=content)), "chat"), Settings())
    assert '    "path": "a.py"\n    "content":\n      | first = 1\n      | \n      | Outcome: clean\n' in text
    assert laid_out('{"broken": "' + "line\\n" * 20).count("\n") == 20
