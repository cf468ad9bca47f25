"""Arguments that are written as JSON, in each of the places where that can be."""

import pytest

from tests.support.cases import tool, turn
from tests.support.inprocess import run

PIN = tool("pin", version="string!", weight="number")
FORMS = [
    '<§invoke name="pin">%s</§invoke>',
    '<§invoke name="pin">\n<§parameter name="arguments" string="false">%s</§parameter>\n</§invoke>',
    '<§tool_calls>\n{"name": "pin", "arguments": %s}\n</§tool_calls>',
    "<｜tool▁call▁begin｜>pin<｜tool▁sep｜>%s<｜tool▁call▁end｜>",
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("number", ["3.10", "1e3", "2.0", "7"])
def test_a_number_for_a_string_key_keeps_its_spelling(form, number):
    seen, _ = run(turn(form % f'{{"version": {number}, "weight": 1.50}}', tools=[PIN]))
    assert seen.calls == [{"name": "pin", "arguments": {"version": number, "weight": 1.5}}]


@pytest.mark.parametrize("form", FORMS)
def test_one_key_with_two_values_is_refused(form):
    seen, report = run(turn(form % '{"version": "1", "version": "2"}', tools=[PIN]))
    assert (seen.calls, report.outcome) == ([], "unrecovered")


@pytest.mark.parametrize("form", FORMS)
def test_one_value_written_twice_is_one_value(form):
    seen, _ = run(turn(form % '{"version": "1", "version": "1"}', tools=[PIN]))
    assert seen.calls == [{"name": "pin", "arguments": {"version": "1"}}]
