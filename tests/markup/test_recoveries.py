"""Each row of the manual's table is recovered, under its name."""

import json

import pytest

from dsml_lift.common.report_names import Recovery
from tests.support.cases import BASH, LS, block, dsml, spelled, tool, turn
from tests.support.inprocess import run

OFFICIAL = block("bash", command="ls").replace(dsml("§"), "§")
OPENER = '<§invoke name="bash">'
COMMAND = '<§parameter name="command" string="true">ls</§parameter>'
TIMEOUT = 'parameter name="timeout" string="false">5'
TIMED = {"name": "bash", "arguments": {"command": "ls", "timeout": 5}}
FINISH = {"name": "finish", "arguments": {}}
STRICT = tool("bash", command="string!", timeout="integer!")
STRICT["parameters"]["properties"]["timeout"]["type"] = ["integer", "null"]


def changed(old, new, **fields):
    assert old in OFFICIAL
    return turn(OFFICIAL.replace(old, new), **fields)


def wrapped(inside, **fields):
    return turn(f"<§tool_calls>\n{inside}\n</§tool_calls>", **fields)


def native(arguments, content=""):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return turn(content, native_calls=[{"name": "bash", "arguments": dsml(text)}], finish_reason="tool_calls")


# A recovery, a turn that needs it, and the call if that is not `ls`.
ROWS = [
    ("marker-variant", turn(spelled(OFFICIAL, "‖DSML‖"))),
    ("marker-variant", changed("<§invoke", "<｜DSM｜invoke")),
    ("marker-variant", turn(spelled(OFFICIAL, dsml("§§")))),
    ("lost-marker", changed("<§invoke", "<invoke")),
    ("lost-marker", changed("§", "")),
    ("lost-marker", changed("§", "dsml:")),
    ("lost-bracket", changed("<§tool_calls>", "<§tool_calls")),
    ("lost-bracket", changed("<§invoke", "§invoke")),
    ("garbled-tag", changed(OPENER, '<§invokename"bash">')),
    ("slashed-opener", changed("<§invoke", "</§invoke")),
    ("fused-closer", changed("ls</§parameter>", f"ls</§{TIMEOUT}</§parameter>"), TIMED),
    ("false-start", changed(OPENER, f"{OPENER}\n{OPENER}")),
    ("foreign-form", changed(OPENER, "<function=bash>")),
    ("odd-quotes", changed('"bash"', "“bash”")),
    ("odd-quotes", changed('"bash"', "'bash'")),
    ("odd-quotes", changed('"bash"', "bash")),
    ("garbled-wrapper", changed("<§tool_calls>", "<§ollapse_tool_calls>")),
    ("repeated-wrapper", turn("<§tool_calls>" + OFFICIAL)),
    ("missing-wrapper", turn(f"{OPENER}\n{COMMAND}\n</§invoke>")),
    ("suffix-closer", changed(COMMAND, "<§tool_command>ls</§_command>")),
    ("nameless-closer", changed("</§parameter>", "</§>")),
    ("misnamed-closer", changed("</§parameter>", "</§_param>")),
    ("slashless-closer", changed("</§parameter>", "<§parameter>")),
    ("missing-closer", changed("</§parameter>", "")),
    ("name-in-body", changed(OPENER, "<§invoke>\n<§tool_method>bash</§tool_method>")),
    ("name-in-body", changed(OPENER, "<§invoke>\n<§tool_name>bash</§tool_name>")),
    ("name-in-body", changed(OPENER, "<§invoke>\n<§method>bash</§method>")),
    ("name-in-body", changed(OPENER, "<§invoke>bash")),
    ("name-in-body", wrapped(json.dumps(LS))),
    ("name-as-tag", wrapped(f"<§bash>\n{COMMAND}\n</§bash>")),
    ("name-from-keys", wrapped(COMMAND)),
    ("nameless-command", wrapped("<§_command>ls</§_command>")),
    ("bespoke-element", changed(COMMAND, "<§args><§command> ls </§command></§args>")),
    ("json-body", changed(COMMAND, '{"command": "ls"}')),
    ("self-closing", wrapped('<§invoke name="finish"/>', tools=[BASH, tool("finish")]), FINISH),
    ("value-in-attribute", changed(COMMAND, '<§invoke name="cmd" string="ls"/>')),
    ("value-in-attribute", wrapped('<§invoke name="bash" command="ls"/>')),
    ("cdata", changed(' string="true">ls', "><![CDATA[ls]]>")),
    ("legacy-tokens", turn('<｜tool▁call▁begin｜>bash<｜tool▁sep｜>{"command": "ls"}<｜tool▁call▁end｜>')),
    ("markup-in-value", changed(">ls<", f">{OFFICIAL}<"), {"name": "bash", "arguments": {"command": dsml(OFFICIAL)}}),
    ("stray-tag", turn("Done.\n</§invoke>"), None),
    ("name-spelling", changed('"bash"', '"Bash"')),
    ("name-shell", changed('"bash"', '"exec_command"')),
    ("name-substring", changed('"bash"', '"bash_tool"')),
    ("key-renamed", changed('"command"', '"cmd"')),
    ("key-assigned", wrapped(f"{OPENER}ls</§invoke>")),
    ("arguments-unwrapped", turn(block("bash", arguments='{"command": "ls"}'))),
    ("type-converted", turn(block("bash", command="ls", timeout="5")), TIMED),
    ("null-filled", turn(OFFICIAL, tools=[STRICT]), {"name": "bash", "arguments": {"command": "ls", "timeout": None}}),
    ("from-reasoning", turn(reasoning=dsml(OFFICIAL))),
    ("loop-collapsed", turn("\n".join([OFFICIAL] * 4))),
    ("native-twin", native({"command": "ls"}, OFFICIAL)),
    ("native-swallowed", native({"command": f"ls</§>\n<§{TIMEOUT}"}), TIMED),
    ("native-left-open", native('{"command": "ls</§parameter')),
    ("native-closers", native({"command": "ls</§parameter>\n</§invoke>"})),
    ("native-markup", native(COMMAND)),
    ("null-dropped", native({"command": "ls", "timeout": None})),
    ("native-name", turn(native_calls=[{"name": "bash<|channel|>x", "arguments": '{"command": "ls"}'}])),
    ("native-unwrapped", native({"input": {"command": "ls"}})),
]


@pytest.mark.parametrize("size", [0, 1])
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[0])
def test_a_row_is_recovered_under_its_name(row, size):
    name, case, call = (*row, LS)[:3]
    seen, report = run(case, size=size)
    assert seen.calls == ([call] if call else [])
    assert name in report.recoveries


def test_each_recovery_has_a_row():
    assert {row[0] for row in ROWS} == set(Recovery) - {Recovery.NATIVE_INDEX}  # A row has no indexes.
