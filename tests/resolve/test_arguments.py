import json

import pytest

from tests.support.cases import LEAK, LS, block, tool, turn
from tests.support.inprocess import calls_of

INTEGER = {"type": "integer"}


def value_of(text, schema, stated=' string="true"', **root):
    parameters = {"type": "object", "properties": {"x": schema}} | root
    markup = f'<§invoke name="t"><§parameter name="x"{stated}>{text}</§parameter></§invoke>'
    calls = calls_of(turn(markup, tools=[{"name": "t", "parameters": parameters}]))
    return json.dumps(calls[0]["arguments"]["x"]) if calls else "stays text"


@pytest.mark.parametrize(
    ("text", "schema", "expected"),
    [
        ("40", {"type": "number"}, "40"),
        ("40.0", INTEGER, "40"),
        ("1.5", INTEGER, '"1.5"'),
        ("007", INTEGER, '"007"'),
        ("0.1234567890123456789012", {"type": "number"}, '"0.1234567890123456789012"'),
        ("1e999", {"type": "number"}, '"1e999"'),
        ("1e-99999999999999999999", {"type": "number"}, '"1e-99999999999999999999"'),
        ("12345678901234567890123", INTEGER, "12345678901234567890123"),
        ("True", {"type": "boolean"}, "true"),
        ("1", {"type": "boolean"}, '"1"'),
        ("null", {"type": ["integer", "null"]}, "null"),
        ("5", {"oneOf": [INTEGER, {"type": "string"}]}, '"5"'),
        ("5", {"allOf": [INTEGER]}, "5"),
        ("2", {"enum": [1, 2]}, "2"),
        ("[1]", {"type": "array"}, "[1]"),
        ("[1", {"type": "array"}, "stays text"),
        ("[" * 5000, {"type": "array"}, "stays text"),
        ("5", True, '"5"'),
        ("5", {"type": {"odd": 1}, "anyOf": 3, "enum": "x"}, '"5"'),
    ],
)
def test_the_schema_decides_where_nothing_is_lost(text, schema, expected):
    assert value_of(text, schema) == expected


@pytest.mark.parametrize(("text", "expected"), [("1.10", '"1.10"'), ('"a"', '"a"'), ("{}", '"{}"')])
def test_json_for_a_string_keeps_its_spelling(text, expected):
    assert value_of(text, {"type": "string"}, ' string="false"') == expected


@pytest.mark.parametrize("literal", ["3.10", "3.0", "1e3", "-0", "0.1234567890123456789012"])
@pytest.mark.parametrize("schema", [{"type": "string"}, {"anyOf": [{"type": "string"}, {"type": "null"}]}])
def test_a_number_for_a_string_keeps_its_literal(literal, schema):
    assert value_of(literal, schema, ' string="false"') == f'"{literal}"'


@pytest.mark.parametrize(
    ("text", "expected"),
    [("NaN", '"NaN"'), ("30s", '"30s"'), ("True", '"True"')]
    + [(damaged, "stays text") for damaged in ("", "4>", '"4', "4]", "4\n5", "4</param")],
)
def test_broken_json_is_no_string_for_a_key_that_takes_none(text, expected):
    assert value_of(text, INTEGER, ' string="false"') == expected


@pytest.mark.parametrize("text", ['{"command": "ls", "command": "rm x"}', '{"command": "ls"'])
@pytest.mark.parametrize("encode", [str, json.dumps])
@pytest.mark.parametrize("tools", [LEAK["tools"], None])
def test_a_wrapper_with_broken_json_is_refused(text, encode, tools):
    assert calls_of(turn(block("bash", arguments=encode(text)), tools=tools)) == []


def test_a_number_in_a_wrapper_keeps_its_literal():
    assert calls_of(turn(block("bash", arguments='{"command": 3.10}')))[0]["arguments"] == {"command": "3.10"}


def test_references_are_followed_and_cycles_end():
    loop = {"a/b": {"anyOf": [{"$ref": "#/$defs/a~1b"}, INTEGER]}}
    assert value_of("5", {"$ref": "#/$defs/a~1b"}, **{"$defs": {"a/b": INTEGER}}) == "5"
    # A branch that is its own whole names no type, so the value stays as it was written.
    assert value_of("5", {"$ref": "#/$defs/a~1b"}, **{"$defs": loop}) == '"5"'
    assert value_of("5", {"$ref": "#/properties/x"}) == '"5"'


def test_a_schema_may_be_a_reference_itself():
    schema = {"$ref": "#/$defs/A", "$defs": {"A": tool("bash", command="string!")["parameters"]}}
    assert calls_of(turn(block("bash", cmd="ls"), tools=[{"name": "bash", "parameters": schema}])) == [LS]


def test_a_key_never_moves_onto_a_filled_or_contested_one():
    for arguments in ({"command": "ls", "cmd": "rm"}, {"Command": "ls", "cmd": "rm"}):
        assert calls_of(turn(block("bash", **arguments)))[0]["arguments"] == arguments


@pytest.mark.parametrize("junk", [None, 3, "x", [], {}, {"type": []}, {"function": 3}, {"function": {"name": ["x"]}}])
def test_a_malformed_tool_does_not_hide_the_others(junk, protocol):
    good = {"name": "bash", "parameters": {"properties": {"command": None}, "required": [{}, "command"]}}
    wire = {"type": "function", "function": good, "input_schema": good["parameters"]} | good
    case = LEAK | {"content": block("shell", cmd="ls"), "wire_tools": [junk, wire]}
    assert calls_of(case, protocol=protocol) == [LS]
