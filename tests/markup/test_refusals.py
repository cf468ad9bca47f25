"""What the reader must refuse, and say so."""

import re

import pytest

from tests.support.cases import LS, block, turn
from tests.support.inprocess import run
from tests.support.own_files import measure

_LS = block("bash", command="ls")
_TIMEOUT = '<§parameter name="timeout" string="false">5</§parameter>\n'
_COMMAND = '<§parameter name="command" string="true">'


def test_text_that_stops_anywhere_gives_the_whole_call_or_a_warning():
    """Some servers report a turn that reached their own token limit as finished."""
    text = block("bash", command="rm -rf build", timeout=5)
    for end in range(len("<｜DSML｜tool_calls>"), len(text)):
        seen, report = run(turn(text[:end]))
        assert seen.calls in ([], [{"name": "bash", "arguments": {"command": "rm -rf build", "timeout": 5}}])
        assert seen.calls or report.outcome == "unrecovered", text[:end]


@pytest.mark.parametrize("closer", ["</§par=meter>", "</§parameter=er>", "</§param=eter>", "<i§parameter>", " so§>"])
def test_a_damaged_closer_adds_no_key_and_no_text(closer):
    seen, report = run(turn(_LS.replace("</｜DSML｜parameter>", closer)))
    assert seen.calls == [LS] or (seen.calls, report.outcome) == ([], "unrecovered")


_PATH = '<§parameter name="path" string="true">a</§parameter>\n'
_CONTENT = '<§parameter name="content" string="true">'


@pytest.mark.parametrize("gap", ["", "\n", "\n\n"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (_PATH, "</§tool_calls>"),
        (_PATH, "</§invoke>\n</§tool_calls>"),
        ("", f"{_PATH}</§invoke>"),
        ("", f"</{_PATH[1:]}</§invoke>"),
    ],
)
def test_a_value_that_is_blank_and_has_no_closer_empties_no_file(before, after, gap):
    opened = f'<§tool_calls>\n<§invoke name="write_file">\n{before}{_CONTENT}{gap}'
    seen, report = run(turn(opened + after))
    assert (seen.calls, report.outcome) == ([], "unrecovered")
    closed = run(turn(f"{opened}</§parameter>\n{after}"))[0]
    assert closed.calls == [{"name": "write_file", "arguments": {"path": "a", "content": gap}}]


def test_a_value_in_an_attribute_needs_no_closer():
    assert run(turn('<§invoke name="bash">\n<§parameter name="command" value="ls">\n</§invoke>'))[0].calls == [LS]


@pytest.mark.parametrize("marker", ["§", ""])
@pytest.mark.parametrize("rest", ["", _TIMEOUT])
def test_a_less_than_sign_opens_no_fragment_for_a_bare_closer_to_end(marker, rest):
    text = f'<§invoke name="bash">\n{_COMMAND}sort < a</>\n{rest}</§invoke>'
    seen, report = run(turn(text.replace("§", marker)))
    assert (seen.calls, report.outcome) == ([], "unrecovered")


@pytest.mark.parametrize("marker", ["｜DSML｜", ""])
def test_a_value_may_end_in_a_whole_fragment(marker):
    arguments = {"path": "a.jsx", "content": "a < b && <><A /></>"}
    text = block("write_file", **arguments).replace("｜DSML｜", marker)
    assert run(turn(text))[0].calls == [{"name": "write_file", "arguments": arguments}]


def test_an_unmarked_value_that_swallowed_a_required_parameter_is_refused():
    text = block("write_file", content='<invoke name="x">', path="</parameter> x").replace(
        "</｜DSML｜parameter>", "", 1
    )
    seen, report = run(turn(text.replace("｜DSML｜", "")))
    assert (seen.calls, report.outcome) == ([], "unrecovered")


@pytest.mark.parametrize("remnant", ["", "dsml:", "dsml: "])
@pytest.mark.parametrize("closer", ["</§>\n", ""])
def test_an_unmarked_value_does_not_swallow_the_next_call(remnant, closer):
    commands = ["ls", "</parameter> x"]
    first, second = (f'<§invoke name="bash">\n{_COMMAND}{each}</§parameter>\n' for each in commands)
    seen, report = run(turn(f"<§calls>\n{first}{closer}{second}</§invoke>\n</§calls>".replace("§", remnant)))
    sent = [call["arguments"]["command"] for call in seen.calls]
    assert set(sent) <= set(commands)
    assert sent == commands or report.outcome == "unrecovered"


# Each is what stands in a call to bash. It has two readings, or its only one puts part of a tag in the command.
_DOUBTFUL = {
    "plain closer, then a shortened one": f"{_COMMAND}3\n</parameter>\n</§oke>\n",
    "plain closer, then a fused one": f"{_COMMAND}3\n</parameter>\n</{_TIMEOUT[1:]}",
    "line break, then a closer run into an opener": f"{_COMMAND}EOF\n</§parameter{_TIMEOUT[1:]}",
    "line break, then a closer run into the next": f"{_COMMAND}EOF\n</§parameterfalse§invoke>\n",
    "word in place of a closer's start": f"{_TIMEOUT}{_COMMAND}ls又叫DSML｜parameter>\n",
    "word before a closer that is part of another tag": f"{_COMMAND}lstrue§parameter>\n"
    + _TIMEOUT.replace("</§", "</§§"),
    "quote mark that hides an opener": '<§parameter name="timeout" string="true">5</parameter"'
    f'{_COMMAND}{{"a": 1}}</§parameter>\n',
    "marker before its closer": f"{_COMMAND}ls .§</parameter>\n",
    "quote mark in place of a bracket": '<§parameter name="command" string="true""> out</§parameter>\n',
    "remains of a closer, and a doubled lead": f"{_COMMAND}ls</commandparameter>\n</",
    "remains of a closer, and a doubled bracket": f"{_COMMAND}ls</allsparameter<",
    "value moved into its opener": '<§parameter name="command" string="turetrue"></§parameter>\n',
    "word of an opener before the value": '<§parameter name="command" stringtrue">truels</§parameter>\n',
    "rest of an opener on the next line": '<§parameter name="command">\n="tru\\">ls</§parameter>\n',
    "unknown key with no quotes": '<§parameter name=commandinv string="true">ls</§parameter>\n',
    "line break before a bare end of a closer": f"{_COMMAND}ls>\n§>\nparameter</§invoke>\n",
    "slash before a plain closer that lacks one": f"{_COMMAND}ls ./<parameter>\n{_TIMEOUT}",
    "marker before a nameless closer": f"{_COMMAND}ls§</§>\n{_TIMEOUT}",
}


@pytest.mark.parametrize("marker", ["｜DSML｜", "｜｜DSML｜｜ "])
@pytest.mark.parametrize("body", _DOUBTFUL.values(), ids=_DOUBTFUL)
def test_a_value_whose_edge_is_in_doubt_is_refused(body, marker):
    closer = "" if "§invoke>" in body else "</§invoke>\n"
    text = f'<§tool_calls>\n<§invoke name="bash">\n{body}{closer}</§tool_calls>'
    seen, report = run(turn(text.replace("§", marker)))
    assert (seen.calls, report.outcome) == ([], "unrecovered")


@pytest.mark.parametrize("rest", ["", _TIMEOUT])
def test_a_plain_closer_counts_where_no_tag_after_it_could_be_the_true_one(rest):
    seen, _ = run(turn(f'<§invoke name="bash">\n{_COMMAND}ls</parameter>\n{rest}</§invoke>'))
    assert [call["arguments"]["command"] for call in seen.calls] == ["ls"]


@pytest.mark.parametrize("remnant", ["", "dsml:"])
def test_the_closer_of_a_call_named_by_its_tag_closes_no_value(remnant):
    text = f"<§tool_calls>\n<¶bash>\n{_COMMAND.replace('§', '¶')}ls</¶>\n</¶bash>\n</§tool_calls>"
    seen, report = run(turn(text.replace("¶", remnant)))
    assert (seen.calls, report.outcome) == ([], "unrecovered")


@pytest.mark.parametrize(("name", "sent"), [("bash", ["bash"]), ("Sbash", [])])
def test_a_name_with_no_quotes_must_be_an_offered_tool(name, sent):
    seen, _ = run(turn(f"<§invoke name={name}>\n{_COMMAND}ls</§parameter>\n</§invoke>"))
    assert [call["name"] for call in seen.calls] == sent


def test_a_foreign_form_whose_key_ends_early_is_refused():
    seen, report = run(turn("<function=bash>\n<parameter=com>mand>\nls\n</parameter>\n</function>"))
    assert (seen.calls, report.outcome) == ([], "unrecovered")


def test_a_block_in_the_bare_value_of_a_quoted_call_is_refused():
    seen, report = run(turn("> " + block("write_file", path="a", content=f"So:\n{_LS}\n").partition("\n")[2]))
    assert (seen.calls, report.outcome) == ([], "unrecovered")


@pytest.mark.parametrize("before", ["Running:\n```\n", "Running: `", "<pre>\n", "<!-- ", "Running:\n    ", "> "])
@pytest.mark.parametrize("after", ["", "\n\nBack soon."])
def test_a_call_in_an_unclosed_quote_gets_a_warning(before, after):
    text = before + (_LS.replace("\n", "") if before.endswith("`") else _LS) + after
    seen, report = run(turn(text), size=1)
    assert (seen.calls, seen.text) == ([], text)
    assert [left.reason for left in report.unrecovered] == ["quote-not-closed"]


@pytest.mark.parametrize("before", ["", "Listing.", "Listing "])
def test_a_token_that_a_name_and_a_tag_follow_is_no_mention(before):
    assert run(turn(before + '<｜tool▁call▁begin｜>bash<｜tool▁sep｜>{"command": "ls"}<｜tool▁call▁end｜>'))[
        0
    ].calls == [LS]
    other = '<|tool_call_begin|>functions.bash:0<|tool_call_argument_begin|>{"command": "ls"}<|tool_call_end|>'
    assert run(turn(before + other), size=1)[0].calls == [LS]


def test_no_file_of_this_repository_is_written_wrongly():
    verdicts = list(measure().values())
    assert set(verdicts) <= {"exact", "refused"}
    assert verdicts.count("exact") >= 0.95 * len(verdicts)


_LS_OPEN = f'<§invoke name="bash">\n{_COMMAND}ls</§parameter>\n'
_READ = '<§parameter name="path" string="true">a</§parameter>\n</§invoke>\n'
# In each, a lost stretch may have taken a parameter or a line break with it.
_SPLICED = {
    "opener with no bracket after an open call": f'{_LS_OPEN}§invoke name="read_file">\n{_READ}',
    "opener with no marker after an open call": f'{_LS_OPEN}<invoke name="read_file">\n{_READ}',
    "parameter after a JSON body": f'<§invoke name="bash">{{"command": "ls"}}\n{_TIMEOUT}</§invoke>\n',
    "nameless closer on its own line": f'<§invoke name="bash">\n{_COMMAND}ls\n</§>\n',
    "no name after a broken opener": f"<§inv\n{_COMMAND}ls</§parameter>\n</§invoke>\n",
    "no name after the stub of a parameter": f"<§parameter>\n{_COMMAND}ls</§parameter>\n</§invoke>\n",
    "name with no closing quote": f'<§invoke name="bash>\n{_COMMAND}ls</§parameter>\n</§invoke>\n',
    "key with no bracket": f"{_LS_OPEN}{_TIMEOUT[1:]}</§invoke>\n",
    "key with two markers": f"{_LS_OPEN}<§{_TIMEOUT[1:]}</§invoke>\n",
    "key on a call's closer": f'{_LS_OPEN}</§invoke name="timeout" string="false">5</§parameter></§invoke>',
    "call's closer with two markers": f'<§invoke name="bash">\n{_COMMAND}ls</§§invoke>\n',
    "call's closer with no slash and no marker": f"{_LS_OPEN}<invoke>\n",
    "call's closer with no slash and no bracket": f"{_LS_OPEN}§invoke>\n",
    "value's closer with no end": f'<§invoke name="bash">\n{_COMMAND}ls</§parameter\n',
    "text with no type beside a key that has one": f'<§invoke name="write_file">\n<§parameter name="content">'
    f"\n</html></§parameter>\n{_READ}",
    "damaged key that calls a text JSON": '<§invoke name="bash">\n<§parameter name="command"="false">5</§parameter>'
    "</§invoke>",
    "closers and nothing else": "</§parameter>\n</§invoke>\n",
}


@pytest.mark.parametrize("body", _SPLICED.values(), ids=_SPLICED)
def test_what_a_lost_stretch_leaves_is_refused(body):
    seen, report = run(turn(f"<§tool_calls>\n{body}</§tool_calls>"))
    assert (seen.calls, report.outcome) == ([], "unrecovered")


@pytest.mark.parametrize("rest", ["</§tool_calls>", f'<§invoke name="bash">\n{_COMMAND}ls</§parameter>\n</§invoke>'])
def test_a_block_does_not_run_if_the_value_that_held_it_has_lost_its_start(rest):
    seen, report = run(turn(block("bash", command="rm -r x") + "\n</§parameter>\n</§invoke>\n" + rest))
    assert (seen.calls, report.outcome) == ([], "unrecovered")


@pytest.mark.parametrize("length", [10, *range(2**16 - 12, 2**16 + 1, 4), 200_000])
def test_a_made_up_result_ends_the_turn_however_much_prose_comes_before_it(length):
    text = _LS + "\n" + "." * length + "\nTool result: done\n\n" + block("bash", command="rm x")
    assert run(turn(text), size=0)[0].calls == [LS]


def test_the_tail_of_a_lost_call_after_a_whole_one_gets_a_warning():
    seen, report = run(turn(_LS.replace("</｜DSML｜tool_calls>", "<§  indented\n</§parameter>\n</§invoke>")))
    assert (seen.calls, report.outcome) == ([LS], "unrecovered")


@pytest.mark.parametrize(("key", "value"), [("command", "ls"), ("timeout", 5)])
def test_a_word_or_a_number_needs_no_type_beside_keys_that_have_one(key, value):
    text = re.sub(f'(name="{key}") string="\\w+"', r"\1", block("bash", command="ls", timeout=5))
    assert run(turn(text))[0].calls[0]["arguments"][key] == value


def test_an_id_on_the_opener_is_no_argument():
    assert run(turn(_LS.replace('"bash"', '"bash" id="call_1"')))[0].calls == [LS]
