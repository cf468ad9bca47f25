"""Markup with no marker looks like any XML, so it is read with more doubt."""

import pytest

from tests.support.cases import LS, block, spelled, turn
from tests.support.inprocess import calls_of, run

FOREIGN = '<invoke name="notify">{0}<parameter name="to">a</parameter>{0}<parameter name="text">'


@pytest.mark.parametrize("remnant", ["", "DSML", "dsml:", "｜dsml｜"])
@pytest.mark.parametrize("closer", ["</§>", "</§meter>", "</§para>", "</§>\n</§>\n<§note>\n</§note>"])
def test_a_damaged_closer_with_no_marker_never_joins_the_value(remnant, closer):
    text = spelled(f'<§invoke name="bash">\n<§parameter name="command">ls{closer}\n</§invoke>', remnant)
    seen, report = run(turn(text))
    assert (seen.text, seen.calls) == (text, [])
    assert [left.reason for left in report.turns[0].left] == ["ambiguous"]


@pytest.mark.parametrize("spelling", ["§", ""])
def test_other_closers_may_end_a_value_that_lost_its_own(spelling):
    value = "<p>x</p>"
    text = spelled(f'<§invoke name="bash">\n<§parameter name="command">{value}\n</§invoke>', spelling)
    assert calls_of(turn(text)) == [{"name": "bash", "arguments": {"command": value}}]


@pytest.mark.parametrize("size", [0, 1])
@pytest.mark.parametrize("layout", ["", "\n"])
@pytest.mark.parametrize("rest", ["", "\n</parameter>\n</invoke>"])
def test_a_block_in_a_value_of_unmarked_xml_never_runs(layout, rest, size):
    text = FOREIGN.format(layout) + "Try:\n" + block("bash", command="rm x") + rest
    seen, report = run(turn(text), size=size)
    assert (seen.text, seen.calls) == (text, [])
    assert report.outcome == "unrecovered"


@pytest.mark.parametrize(
    "before",
    [
        FOREIGN.format("") + "b</parameter></invoke>",
        FOREIGN.format("\n") + "b</parameter>\n</invoke>",
        '<parameter name="a" value="b"/>\nThat is the setting.',
        'It needs a <parameter name="a"> tag.',
        "<parameter> tags hold the values.",
    ],
)
def test_a_block_after_unmarked_xml_runs(before):
    assert calls_of(turn(before + "\n\n" + block("bash", command="ls")), size=1) == [LS]


@pytest.mark.parametrize("remnant", ["", "dsml:"])
@pytest.mark.parametrize(
    ("markup", "calls"),
    [
        ('<§invoke>\n<§tool_method>bash</§tool_method>\n<§parameter name="command">ls</§parameter>\n</§invoke>', [LS]),
        ("<§invoke>\n<§tool_method>bashful</§tool_method>\n</§invoke>", []),
        ("<§calls>\n<§bash>\n<§command>ls</§command>\n</§bash>\n</§calls>", [LS]),
    ],
)
def test_a_tool_is_named_in_the_same_ways_with_no_marker(remnant, markup, calls):
    assert calls_of(turn(spelled(markup, remnant)), size=1) == calls


@pytest.mark.parametrize(("model", "wrapper"), [("deepseek-flash", "function_calls"), ("minimax", "minimax:tool_call")])
@pytest.mark.parametrize(("names", "calls"), [(["b/ckup", "bash"], []), (["bash", "b/ckup"], [LS])])
def test_an_unoffered_call_beside_an_offered_one_is_lost(model, wrapper, names, calls):
    invokes = [f'<invoke name="{name}">\n<parameter name="command">ls</parameter>\n</invoke>' for name in names]
    seen, report = run(turn("\n".join([f"<{wrapper}>", *invokes, f"</{wrapper}>"]), model=model))
    assert (seen.calls, report.outcome) == (calls, "unrecovered")


def test_another_models_token_does_not_vouch_for_an_unoffered_name():
    seen, report = run(turn('<tool_call name="next"></arg_value></tool_call>', model="glm-5"))
    assert (seen.calls, report.outcome) == ([], "unrecovered")


def test_a_closer_inside_two_quotes_never_lets_a_value_swallow_the_next_call():
    text = (
        '<invoke name="bash">\n<parameter name="command" string="true">ls</parameter>\n</>\n'
        '<invoke name="write_file">\n<parameter name="arguments" string="false">'
        '{"content": "`</§invoke>`", "path": "a"}</parameter></invoke>'
    )
    for end in range(len(text) + 1):
        assert calls_of(turn(text[:end], finish_reason="length")) in ([], [LS])
