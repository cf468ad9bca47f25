"""Flows that 0.1.0 saved. Never make these files again: they stand for the ones that users have.

released-0.1.0.flow was recorded live, from this project's scripted upstream. It has each outcome and each way for
a turn to end in every protocol, and the request header x-case says which.
"""

import json
from pathlib import Path

import pytest

from dsml_lift.proxy import record, view
from dsml_lift.settings import parse_settings
from tests.support.proxy import dsml_lift, offline, saved_flows
from tests.support.reading import read

RELEASED = Path(__file__).parent / "released-0.1.0.flow"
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
}


@pytest.fixture
def flows():
    return saved_flows(RELEASED)


def kind(flow):
    return flow.request.headers["x-case"]


def test_opening_and_saving_keeps_everything(flows, tmp_path):
    result = offline("-r", RELEASED, "-w", tmp_path / "out", "--flow-detail", "3")
    assert (result.returncode, result.stderr) == (0, "")
    assert "can't be shown" not in result.stdout
    again = {flow.id: flow for flow in saved_flows(tmp_path / "out")}
    for flow in flows:
        before, after = flow.get_state(), again[flow.id].get_state()
        after["metadata"].pop("dsml_seal", None)
        assert after == before


def test_report_gives_what_was_recorded_and_the_causes_that_were_not(flows):
    turns = json.loads(dsml_lift("report", RELEASED, "--json").stdout)["turns"]
    for flow, turn in zip(flows, turns, strict=True):
        assert (turn["outcome"], turn["causes"]) == EXPECTED[kind(flow)]
        assert ", ".join(turn["calls"]) == flow.metadata.get("dsml_lifted", "")
        assert ", ".join(turn["recoveries"]) == flow.metadata.get("dsml_recoveries", "")
        assert turn["retried"] == kind(flow).startswith("error")


def test_the_view_has_the_calls_and_markup_and_claims_no_delivery(flows):
    for flow in flows:
        shown = view.render(flow, parse_settings({}))
        assert shown.startswith(f"Outcome:      {EXPECTED[kind(flow)][0]}: ")
        assert "Call sent" not in shown
        assert "edited" not in shown
        for turn in record.stored_report(flow).turns if record.exists(flow) else ():
            assert all(call.arguments in shown and call.id in shown for call in turn.calls)
            assert all(line in shown for markup in turn.markup for line in markup.split("\n"))


def test_restoring_gives_upstreams_reply_and_leaves_the_users_comment(flows):
    for flow in flows:
        flow.comment = f"dsml: mine, {flow.comment} and more" if flow.comment else "dsml: mine, and more"
        record.restore(flow)
        assert (flow.comment, flow.marked, flow.metadata) == ("dsml: mine, and more", "", {})
        assert flow.response.status_code == 200
        if kind(flow) in ("lifted", "unstreamed", "error-status"):
            protocol = flow.request.path.rpartition("/")[2].replace("completions", "chat")
            assert "DSML" in read(flow.response.content, protocol).text
