"""What the view, the log and `report` say that the agent got, for turns recorded live."""

import http.client
import json
import re
from contextlib import suppress

import pytest

from dsml_lift.proxy import view
from dsml_lift.settings import parse_settings
from tests.support.cases import LEAK, PATHS, block, request_for, turn
from tests.support.proxy import dsml_lift, mitmdump, post, saved_flows
from tests.support.replies import stream_for
from tests.support.upstream import DROP, Answer, answer_for

DEAD = turn(LEAK["content"].partition("s</")[0])
SUMMARY = turn("We listed the files.\n\n" + block("bash", command="ls"), tools=None)
BESIDE_NATIVE = LEAK | {"native_calls": [{"name": "read_file", "arguments": '{"path": "a"}'}]}
TURNS = {
    "lifted": (LEAK, answer_for(LEAK, "chat")),
    "dropped": (BESIDE_NATIVE, Answer([*stream_for(BESIDE_NATIVE, "chat")[:-2], DROP])),
    "stripped": (SUMMARY, answer_for(SUMMARY, "chat")),
    "first": (DEAD, answer_for(DEAD, "chat")),
    "second": (DEAD, answer_for(DEAD, "chat")),
    "third": (DEAD, answer_for(DEAD, "chat")),
    "fourth": (DEAD, answer_for(DEAD, "chat")),
    "502": (DEAD | {"user": "Other."}, answer_for(DEAD, "chat", 0)),
}


@pytest.fixture(scope="module")
def recorded(upstream, tmp_path_factory):
    path = tmp_path_factory.mktemp("delivery") / "live.flow"
    with mitmdump(upstream.url, "-w", path) as proxy:
        for name, (case, answer) in TURNS.items():
            url, request = proxy.url + upstream.serve(answer) + PATHS["chat"], request_for(case, "chat", name != "502")
            with suppress(http.client.IncompleteRead):
                post(url, request, {"user-agent": "opencode/1.19"})
    return path


@pytest.mark.parametrize(
    ("name", "sent", "words", "comment"),
    [
        ("lifted", ["Call", "Text"], "Agent got: The text and 1 call.", "lifted bash"),
        ("dropped", [], "Agent got: Not all of it: the connection broke", "Likely cause: dropped-connection"),
        ("stripped", ["Text"], "The markup was stripped", "stripped markup"),
        ("second", [], "is retried. This was attempt 2", "to be retried"),
        ("fourth", ["Text"], "retried 3 times in vain", "after 3 retries"),
        ("502", [], "Agent got: No call, and this error: server error:", "to be retried"),
    ],
)
def test_the_view_and_the_comment(recorded, name, sent, words, comment):
    flow = dict(zip(TURNS, saved_flows(recorded), strict=True))[name]
    shown = view.render(flow, parse_settings({}))
    assert re.findall(r"^(\w+) sent\b", shown, re.M) == sent
    assert words in " ".join(shown.split())
    assert "edited" not in shown
    assert comment in flow.comment


def test_report(recorded):
    turns = dict(zip(TURNS, json.loads(dsml_lift("report", recorded, "--json").stdout)["turns"], strict=True))
    flagged = {flag: [name for name in turns if turns[name][flag]] for flag in ("retried", "gave_up", "stripped")}
    assert flagged == {"retried": ["first", "second", "third", "502"], "gave_up": ["fourth"], "stripped": ["stripped"]}
    assert [name for name in turns if turns[name]["delivery"] != "sent"] == ["dropped"]
    assert turns["stripped"]["causes"] == ["text-only-request"]
    table = dsml_lift("report", recorded).stdout
    assert all(words in table for words in ("unrecovered, retried", "unrecovered, gave up", "cleaned, stripped"))
