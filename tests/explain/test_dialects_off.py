"""`report` and the view name the option that would lift another model's call."""

import json

import pytest

from dsml_lift.common.settings import Settings
from dsml_lift.proxy.view import render
from flows.build import make_flow
from tests.support.cases import LS, PROTOCOLS, turn
from tests.support.dialects import WRITTEN
from tests.support.proxy import dsml_lift, offline, save_flows


def flow_for(name, protocol="chat", form="Listing.\n\n{}", call=LS):
    case = turn(model=WRITTEN[name].model) | {"content": form.format(WRITTEN[name].write([call]))}
    return make_flow(case, protocol, name=f"{name} {protocol} {form}")


def test_report_names_the_dialect_with_or_without_a_record(tmp_path):
    raw, seen = tmp_path / "raw.flow", tmp_path / "seen.flow"
    save_flows(raw, [flow_for(name, protocol) for name in WRITTEN for protocol in PROTOCOLS])
    offline("-r", raw, "-w", seen)
    names = [name for name in WRITTEN for _ in PROTOCOLS]
    for file in raw, seen:
        found = json.loads(dsml_lift("report", file, "--json").stdout)
        assert [(t["dialect"], t["outcome"], t["reasons"], t["causes"]) for t in found["turns"]] == [
            (name, "unrecovered", ["dialect-off"], ["dialect-off"]) for name in names
        ]
        assert "dsml_dialects" in found["advice"]["dialect-off"]["step"]
    found = json.loads(dsml_lift("report", raw, "--json", "--set", "dsml_dialects=auto").stdout)
    assert [(t["dialect"], t["outcome"]) for t in found["turns"]] == [(name, "lifted") for name in names]


@pytest.mark.parametrize("name", WRITTEN)
def test_the_view_names_the_option_and_marks_the_tag(name):
    shown = render(flow_for(name), Settings())
    assert f"Set dsml_dialects={name}." in shown
    assert f"Dialect:      {name}" in shown
    assert "^^^" in shown


@pytest.mark.parametrize("name", ["qwen", "hermes", "glm", "minimax"])
def test_what_the_option_would_not_lift_stays_clean(name):
    quoted, unoffered = flow_for(name, form="```\n{}\n```\nSee?"), flow_for(name, call={"name": "x", "arguments": {}})
    for flow in quoted, unoffered:
        assert render(flow, Settings()).startswith("Outcome:      clean")
