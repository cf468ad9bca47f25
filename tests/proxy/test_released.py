"""Flows that each release saved. Never make these files again: they stand for the ones that users have.

All were recorded live, from this project's scripted upstream, and the request header x-case says what each flow is.
released-0.1.0.flow has each outcome and each way for a turn to end. released-011823f.flow has the turns that an
agent was made to retry, in every protocol. released-3019ff9.flow has turns that the proxy asked for again.
"""

import json
from pathlib import Path

import pytest

from dsml_lift.common.settings import settings_from
from dsml_lift.explain.call_layout import laid_out
from dsml_lift.proxy import record, view
from dsml_lift.proxy.finished_flows import lift
from dsml_lift.proxy.model_flow import protocol_of
from tests.support.proxy import dsml_lift, offline, saved_flows
from tests.support.reading import read

FIRST = Path(__file__).parent / "released-0.1.0.flow"
SECOND = Path(__file__).parent / "released-011823f.flow"
THIRD = Path(__file__).parent / "released-3019ff9.flow"
EXPECTED = {
    "clean": ("clean", []),
    "lifted": ("lifted", ["server-parser"]),
    "unstreamed": ("lifted", ["server-parser"]),
    "unresolved": ("unresolved", ["unoffered-tool"]),
    "mended": ("mended", ["partial-parse"]),
    "echoed": ("echoed", ["echoed-input"]),
    "cleaned": ("cleaned", ["model-damage"]),
    "damaged": ("unrecovered", ["model-damage"]),
    "length": ("unrecovered", ["token-limit"]),
    "filtered": ("unrecovered", ["content-filter"]),
    "dropped": ("unrecovered", ["dropped-connection"]),
    "tool-choice": ("unrecovered", ["tool-choice-none"]),
    "error-event": ("unrecovered", ["model-damage"]),
    "error-status": ("unrecovered", ["model-damage"]),
    "limit": ("fault", ["limit"]),
    "retried": ("unrecovered", ["model-damage"]),
    "retried-status": ("unrecovered", ["model-damage"]),
    "gave-up": ("unrecovered", ["model-damage"]),
    "stripped": ("cleaned", ["text-only-request"]),
    "withheld": ("unrecovered", ["run-on"]),
    "broken": ("unrecovered", ["dropped-connection"]),
    # It passed as clean and has no record, so it is judged anew.
    "empty": ("unrecovered", ["empty-turn"]),
}
ENDED_IN_ERROR = ("error-event", "error-status", "retried", "retried-status", "withheld")


@pytest.fixture(params=[FIRST, SECOND], ids=lambda path: path.stem)
def released(request):
    return request.param


@pytest.fixture
def flows(released):
    return saved_flows(released)


def kind(flow):
    return flow.request.headers["x-case"]


def test_opening_and_saving_keeps_everything(released, flows, tmp_path):
    result = offline("-r", released, "-w", tmp_path / "out", "--flow-detail", "3")
    assert (result.returncode, result.stderr) == (0, "")
    assert "can't be shown" not in result.stdout
    again = {flow.id: flow for flow in saved_flows(tmp_path / "out")}
    for flow in flows:
        before, after = flow.get_state(), again[flow.id].get_state()
        if "dsml_seal" not in before["metadata"]:
            after["metadata"].pop("dsml_seal", None)
        if kind(flow) == "empty":
            after |= {key: before[key] for key in ("metadata", "marked", "comment")}
        assert after == before


def test_report_gives_what_was_recorded_and_the_causes_that_were_not(released, flows):
    turns = json.loads(dsml_lift("report", released, "--json").stdout)["turns"]
    for flow, turn in zip(flows, turns, strict=True):
        assert (turn["outcome"], turn["causes"]) == EXPECTED[kind(flow)]
        assert ", ".join(turn["calls"]) == flow.metadata.get("dsml_lifted", "")
        assert ", ".join(turn["recoveries"]) == flow.metadata.get("dsml_recoveries", "")
        assert turn["retried"] == (kind(flow) in ENDED_IN_ERROR)
        assert turn["gave_up"] == (kind(flow) == "gave-up")
        assert turn["extra"]["requests"] == 0


def test_the_view_has_the_calls_and_markup_and_claims_only_a_recorded_delivery(released, flows):
    for flow in flows:
        shown = view.render(flow, settings_from({}))
        assert shown.startswith(f"Outcome:      {EXPECTED[kind(flow)][0]}: ")
        assert ("Call sent" in shown) == (released is SECOND and kind(flow) == "lifted")
        assert "edited" not in shown
        for turn in record.stored_report(flow).turns if record.exists(flow) else ():
            assert all(call.id in shown for call in turn.calls)
            assert all(line in shown for call in turn.calls for line in laid_out(call.arguments).split("\n"))
            assert all(line in shown for markup in turn.markup for line in markup.split("\n"))


def test_restoring_gives_upstreams_reply_and_leaves_the_users_comment(flows):
    for flow in flows:
        flow.comment = f"dsml: mine, {flow.comment} and more" if flow.comment else "dsml: mine, and more"
        record.restore(flow)
        assert (flow.comment, flow.marked, flow.metadata) == ("dsml: mine, and more", "", {})
        assert flow.response.status_code == 200
        if kind(flow) in ("lifted", "unstreamed", "error-status", "retried", "retried-status", "stripped"):
            assert "DSML" in read(flow.response.content, protocol_of(flow).name).text


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("retried", "The turn ends in an error, so that it is retried."),
        ("retried", "Note: This was attempt 1 at its request."),
        ("retried-status", "Agent got: No call, and this error: server error:"),
        ("gave-up", "Its request was retried 3 times in vain"),
        ("stripped", "The markup was stripped"),
        ("withheld", "Call withheld: write_file"),
        ("broken", "Agent got: Not all of it: the connection broke"),
    ],
)
def test_an_agents_own_retries_are_still_told_as_they_were(name, words):
    flow = next(flow for flow in saved_flows(SECOND) if kind(flow) == name)
    shown = " ".join(view.render(flow, settings_from({})).split())
    assert words in shown
    assert "extra request" not in shown


def test_lifting_again_replaces_the_record_and_its_comment(flows):
    for flow in flows:
        original = record.original_body(flow)
        lift(flow, settings_from({}))
        assert record.original_body(flow) == original
        assert flow.response.status_code == 200
        if kind(flow) != "clean":
            assert (flow.metadata["dsml_version"], flow.comment.count("dsml: ")) == (record.VERSION, 1)
            assert "dsml_retried" not in flow.metadata
        if kind(flow) in ("lifted", "unstreamed"):
            assert read(flow.response.content, protocol_of(flow).name).calls[0]["name"] == flow.metadata["dsml_lifted"]


def test_format_2_opens_whole_and_explains_signs_that_no_longer_count(tmp_path):
    result = offline("-r", THIRD, "-w", tmp_path / "out")
    assert (result.returncode, result.stderr) == (0, "")
    flows = saved_flows(THIRD)
    assert [flow.get_state() for flow in saved_flows(tmp_path / "out")] == [flow.get_state() for flow in flows]
    turns = json.loads(dsml_lift("report", THIRD, "--json").stdout)["turns"]
    assert {kind(flow): (turn["outcome"], *turn["causes"]) for flow, turn in zip(flows, turns, strict=True)} == {
        "clean": ("clean",),
        "lifted": ("lifted", "server-parser"),
        "rescued": ("rescued", "model-damage"),
        "gave-up": ("unrecovered", "model-damage"),
        "swallowed": ("rescued", "swallowed-call"),
        "example": ("rescued", "possible-example"),
        "stray-marker": ("unrecovered", "spoiled-call"),
        "empty": ("unrecovered", "empty-turn"),
        "dialect-off": ("unrecovered", "dialect-off"),
        "other-model": ("unrecovered", "other-model"),
        "refused": ("unrecovered", "model-damage"),
    }
    shown = {kind(flow): " ".join(view.render(flow, settings_from({})).split()) for flow in flows}
    assert not any("newer dsml-lift" in text or "edited" in text for text in shown.values())
    assert "more tokens than the reply has bytes" in shown["swallowed"]
    assert "it has prose on both sides" in shown["example"]
