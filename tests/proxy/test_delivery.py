"""What the view, the log and `report` say that the agent got, for turns recorded live."""

import http.client
import json
import re
from contextlib import suppress
from itertools import chain, repeat

import pytest
from mitmproxy.addons.view import View
from mitmproxy.exceptions import CommandError
from mitmproxy.test import taddons
from mitmproxy.utils.emoji import emoji

from dsml_lift.common.settings import settings_from
from dsml_lift.proxy import record, view
from dsml_lift.proxy.commands import Commands
from tests.support.cases import LEAK, PATHS, block, request_for, turn
from tests.support.proxy import dsml_lift, mitmdump, offline, post, saved_flows
from tests.support.replies import stream_for
from tests.support.upstream import DROP, Answer, answer_for

DEAD = turn(LEAK["content"].partition("s</")[0])
SUMMARY = turn("We listed the files.\n\n" + block("bash", command="ls"), tools=None)
BESIDE_NATIVE = LEAK | {"native_calls": [{"name": "read_file", "arguments": '{"path": "a"}'}]}
REFUSED = Answer([b"{}"], "application/json", 402, with_length=True)
# The request, and upstream's answers to it. The last one repeats.
TURNS = {
    "lifted": (LEAK, [answer_for(LEAK, "chat")]),
    "dropped": (BESIDE_NATIVE, [Answer([*stream_for(BESIDE_NATIVE, "chat")[:-2], DROP])]),
    "stripped": (SUMMARY, [answer_for(SUMMARY, "chat")]),
    "rescued": (DEAD, [answer_for(DEAD, "chat"), answer_for(DEAD, "chat"), answer_for(LEAK, "chat")]),
    "unstreamed": (DEAD, [answer_for(turn(), "chat", 0), answer_for(LEAK, "chat", 0)]),
    "in vain": (DEAD, [answer_for(DEAD, "chat")]),
    "refused": (DEAD, [answer_for(DEAD, "chat"), REFUSED]),
}


def in_turn(answers):
    coming = chain(answers, repeat(answers[-1]))
    return lambda _: next(coming)


@pytest.fixture(scope="module")
def recorded(upstream, tmp_path_factory):
    path = tmp_path_factory.mktemp("delivery") / "live.flow"
    with mitmdump(upstream.url, "-w", path) as proxy:
        for name, (case, answers) in TURNS.items():
            url = proxy.url + upstream.serve(in_turn(answers)) + PATHS["chat"]
            with suppress(http.client.IncompleteRead):
                post(url, request_for(case, "chat", name != "unstreamed"), {"user-agent": "opencode/1.19"})
    return path


def flow_named(path, name):
    return dict(zip(TURNS, saved_flows(path), strict=True))[name]


@pytest.mark.parametrize(
    ("name", "sent", "words", "comment"),
    [
        ("lifted", ["Call", "Text"], "Agent got: The text and 1 call.", "lifted bash"),
        (
            "dropped",
            [],
            "Agent got: The text, with its markup, and 1 call. Then the connection broke.",
            "Likely cause: dropped-connection",
        ),
        ("stripped", ["Text"], "The markup was stripped", "stripped markup"),
        ("rescued", ["Call", "Text"], "Attempt 3: delivered (11 tokens in, 13 out).", "it took 2 extra requests"),
        ("unstreamed", ["Call", "Text"], "Attempt 1: empty-turn", "asked again and got bash"),
        ("in vain", ["Text"], "no later attempt could be used", "gave up after 3 extra requests (33 tokens in"),
        ("refused", ["Text"], "Attempt 2: failed, HTTP 402 (tokens not counted).", "attempt 2: failed, HTTP 402"),
    ],
)
def test_the_view_and_the_comment(recorded, name, sent, words, comment):
    flow = flow_named(recorded, name)
    shown = view.render(flow, settings_from({}))
    assert re.findall(r"^(\w+) sent\b", shown, re.M) == sent
    assert words in " ".join(shown.split())
    assert "edited" not in shown
    assert comment in flow.comment


def test_a_rescued_flow_is_marked_and_keeps_its_record_when_opened(recorded, tmp_path):
    offline("-r", recorded, "-w", tmp_path / "again")
    flow = flow_named(recorded, "rescued")
    assert [each.get_state() for each in saved_flows(tmp_path / "again") if each.id == flow.id] == [flow.get_state()]
    assert flow.marked == ":ambulance:"
    assert flow.marked in emoji
    keys = ("dsml_outcome", "dsml_problems", "dsml_extra_requests", "dsml_extra_tokens")
    assert [flow.metadata[key] for key in keys] == ["rescued", "lost-call", 2, 48]


def test_lifting_a_live_turn_again_makes_a_copy_and_restoring_drops_the_attempts(recorded):
    flows, commands = View(), Commands(lambda: settings_from({}))
    with taddons.context(flows):
        flows.add(saved_flows(recorded))
        before = [flow.get_state() for flow in flows]
        assert "Its copy is Flow " in commands.lift_again("@all")
        ids = [state["id"] for state in before]
        originals, copies = map(flows.get_by_id, ids), [flow for flow in flows if flow.id not in ids]
        assert [flow.get_state() for flow in originals] == before
        assert [record.stored_report(flow).delivery for flow in copies] == ["offline"] * len(TURNS)
        for name in (copies[0].id[:8], f"@{copies[0].id[:8]}", f"@{copies[0].id}"):
            assert commands.lift_again(name).startswith("Lifted 1 of 1 flows.")
        assert len(flows) == 2 * len(TURNS)
        with pytest.raises(CommandError, match="No flow matches"):
            commands.lift_again("@00000000")
    flow = flow_named(recorded, "rescued")
    record.restore(flow)
    assert (flow.response.content, flow.metadata, flow.marked) == (b"".join(stream_for(DEAD, "chat")), {}, "")


def test_report_as_json(recorded):
    found = json.loads(dsml_lift("report", recorded, "--json").stdout)
    turns = dict(zip(TURNS, found["turns"], strict=True))
    flagged = {flag: [name for name in turns if turns[name][flag]] for flag in ("retried", "gave_up", "stripped")}
    assert flagged == {
        "retried": ["stripped", "rescued", "unstreamed", "in vain", "refused"],
        "gave_up": ["stripped", "in vain", "refused"],
        "stripped": ["stripped"],
    }
    assert [name for name in turns if turns[name]["delivery"] != "sent"] == ["dropped"]
    assert turns["stripped"]["causes"] == ["text-only-request"]
    first, second = turns["refused"]["attempts"]
    assert first == {
        "number": 1,
        "has_note": False,
        "result": "broken",
        "problem": "lost-call",
        "failure": "",
        "reasons": ["incomplete"],
        "input_tokens": 11,
        "output_tokens": 13,
    }
    assert (second["result"], second["failure"], second["input_tokens"]) == ("failed", "HTTP 402", None)
    assert found["extra"] == {"requests": 10, "input_tokens": 99, "output_tokens": 117, "uncounted": 1}
    assert found["broken_attempts"] == {"lost-call": 7, "unwanted-call": 4, "empty-turn": 1}


def test_report_as_tables(recorded):
    table = " ".join(dsml_lift("report", recorded).stdout.split())
    assert "rescued, retried bash (model-damage)" in table
    assert "unrecovered, retried, gave up" in table
    assert "live.flow 4 2 no broken lost-call (incomplete) 11 13 live.flow 4 3 yes delivered 11 13" in table
    assert "Asking again cost 10 extra requests (99 tokens in, 117 out; 1 request not counted)." in table
    assert table.endswith("7 of 7 turns leaked (100.0%). dsml-lift lifted 1 of them without asking again.")
