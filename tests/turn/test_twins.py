"""A call that came both as text and as a native call."""

import json

from dsml_lift.turn import judge
from tests.support.cases import block, turn
from tests.support.inprocess import run


def both(natives, lifted):
    calls = [{"name": "bash", "arguments": each if isinstance(each, str) else json.dumps(each)} for each in natives]
    text = "\n".join(block("bash", **each) for each in lifted)
    return turn(text, native_calls=calls, finish_reason="tool_calls")


def arguments_sent(case):
    return [call["arguments"] for call in run(case)[0].calls]


def test_a_fuller_call_does_not_take_the_twin_of_an_equal_one():
    short, full = {"command": "ls"}, {"command": "ls", "timeout": 5}
    assert arguments_sent(both([short], [full, short])) == [short, full]


def test_each_native_call_has_one_twin():
    ls = {"command": "ls"}
    assert arguments_sent(both([ls], [ls, ls])) == [ls, ls]


def test_a_native_call_that_is_a_part_of_its_twin_is_filled_in():
    full = {"command": "ls", "timeout": 5}
    assert arguments_sent(both([{"command": "ls"}], [full])) == arguments_sent(both(['{"comm'], [full])) == [full]


def test_past_the_cap_only_the_native_calls_go_out(monkeypatch):
    monkeypatch.setattr(judge, "MOST_PAIRS", 3)
    calls = [{"command": "ls"}, {"command": "pwd"}]
    seen, report = run(both(calls, calls))
    assert [call["arguments"] for call in seen.calls] == calls
    assert {left.reason for left in report.unrecovered} == {"unchecked"}
