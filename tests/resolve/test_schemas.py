"""Schemas as pydantic, the openai SDK's strict mode and Zod write them. jsonschema judges the calls."""

import json
import socket
from pathlib import Path
from typing import Any, Literal

import jsonschema
import openai
import pytest
from pydantic import BaseModel, ConfigDict, Field

from dsml_lift.resolve.schema import Schema
from tests.support.cases import block, turn
from tests.support.inprocess import calls_of, run

ZOD = json.loads(Path(__file__).with_name("zod.json").read_text())
INTEGER = {"type": "integer"}


class Read(BaseModel):
    path: str = Field(description="The file")
    limit: int | None = Field(None, gt=0)
    all: bool | None = None
    mode: Literal[1, 2] | None = None
    tags: list[str] | None = None


class Limits(BaseModel):
    seconds: int


class Shell(BaseModel):
    command: str
    workdir: str | None = None
    limits: Limits | None = Field(None, description="How long it may run")
    note: Any | None = None


class Counts(BaseModel):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, int]
    path: str


def strict(model):
    return openai.pydantic_function_tool(model)["function"]["parameters"]


def offering(schema, markup, name="t"):
    return turn(markup, tools=[{"name": name, "parameters": schema}])


def sent(schema, /, **arguments):
    (call,) = calls_of(offering(schema, block("t", **arguments)))
    return call["arguments"]


STRICT_READS = {"strict": strict(Read), "zod 3 for OpenAI": ZOD["zod 3 for OpenAI"]}
PLAIN_READS = {"pydantic": Read.model_json_schema()} | {
    name: ZOD[name] for name in ("zod 3", "zod 3 for OpenAPI", "zod 4", "zod 4 with references", "zod 4 for OpenAPI")
}
READS = STRICT_READS | PLAIN_READS


@pytest.mark.parametrize("writer", READS)
def test_every_writers_types_are_read(writer):
    arguments = sent(READS[writer], file_path="7", limit="40", all="true", mode="2", tags='["a"]')
    assert json.dumps(arguments) == json.dumps({"path": "7", "limit": 40, "all": True, "mode": 2, "tags": ["a"]})


@pytest.mark.parametrize("writer", PLAIN_READS)
def test_an_optional_key_is_left_out(writer):
    assert sent(READS[writer], path="a") == {"path": "a"}


@pytest.mark.parametrize("writer", STRICT_READS)
def test_a_required_nullable_key_is_filled_with_null(writer, protocol):
    seen, report = run(offering(READS[writer], block("t", path="a", mode=1)), protocol, size=7)
    assert seen.calls[0]["arguments"] == {"path": "a", "mode": 1, "limit": None, "all": None, "tags": None}
    assert report.recoveries == ["null-filled"]
    jsonschema.Draft202012Validator(READS[writer]).validate(seen.calls[0]["arguments"])


def test_a_strict_shell_is_found_under_another_name_and_key():
    calls = calls_of(offering(strict(Shell), block("shell", cmd="ls"), "bash"))
    assert calls == [{"name": "bash", "arguments": {"command": "ls", "workdir": None, "limits": None, "note": None}}]
    assert Schema(strict(Shell)).only_required_string() == "command"


def test_no_null_stands_in_for_a_value_under_a_foreign_key():
    assert sent(strict(Shell), command="rm *", folder="build") == {"command": "rm *", "folder": "build"}


@pytest.mark.parametrize("schema", [strict(Shell), Shell.model_json_schema()])
def test_a_nested_model_is_an_object_and_an_optional_any_takes_text(schema):
    arguments = sent(schema, command="ls", limits='{"seconds": 3}', note="a [note")
    assert (arguments["limits"], arguments["note"]) == ({"seconds": 3}, "a [note")
    jsonschema.validate(arguments, schema)


@pytest.mark.parametrize(
    ("schema", "written", "expected"),
    [
        (Counts.model_json_schema(), {"file": "1", "lines": "2"}, {"path": "1", "lines": 2}),
        (ZOD["zod 3 catchall"], {"path": "1", "lines": "2"}, {"path": "1", "lines": 2}),
        (ZOD["zod 3 record"], {"lines": "2"}, {"lines": 2}),
        (ZOD["zod 4 record"], {"lines": "2"}, {"lines": 2}),
        (ZOD["zod 4 pattern"], {"max_lines": "2", "lines": "2"}, {"max_lines": 2, "lines": "2"}),
        (ZOD["zod 4 union"], {"op": "list", "depth": "2"}, {"op": "list", "depth": 2}),
        ({"properties": {"path": {}}, "additionalProperties": {"type": "string"}}, {"PATH": "/"}, {"PATH": "/"}),
        ({"properties": {"path": {}}, "patternProperties": {"^[A-Z]+$": {}}}, {"PATH": "/"}, {"PATH": "/"}),
    ],
)
def test_keys_that_are_not_listed(schema, written, expected):
    assert sent(schema, **written) == expected
    jsonschema.validate(expected, schema)


@pytest.mark.parametrize(
    ("writer", "arguments", "fits"),
    [
        ("zod 3 catchall", {"path": "a", "lines": 2}, True),
        ("zod 3 catchall", {"path": "a", "lines": "two"}, False),
        ("zod 4 record", {"lines": "two"}, False),
        ("zod 4 pattern", {"max_lines": 2}, True),
        ("zod 4 pattern", {"lines": 2}, False),
        # The tool would accept the key and ignore it.
        ("zod 4 loose", {"command": "rm *", "workdir": "build"}, False),
    ],
)
def test_what_fits(writer, arguments, fits):
    assert Schema(ZOD[writer]).fits(arguments) == fits


@pytest.mark.parametrize(
    ("node", "root"),
    [
        ({"anyOf": [{"not": {}}, INTEGER]}, {}),
        ({"allOf": [INTEGER, {"minimum": 1}]}, {}),
        ({"allOf": [{"type": ["string", "number"]}, INTEGER]}, {}),
        (INTEGER | {"oneOf": [{"minimum": 1}, {"maximum": -1}]}, {}),
        (INTEGER, {"anyOf": [{"properties": {"x": {"minimum": 1}}}]}),
        ({"$ref": "#count"}, {"$defs": {"a": INTEGER | {"$anchor": "count"}}}),
        ({"$ref": "#count"}, {"$schema": ZOD["zod 3"]["$schema"], "definitions": {"a": INTEGER | {"$id": "#count"}}}),
        ({"$ref": "Count"}, {"$defs": {"a": INTEGER | {"$id": "Count"}}}),
        ({"$ref": "#/$defs/a"}, {"$id": "urn:tool", "$defs": {"a": INTEGER, "broken": None}}),
    ],
)
def test_other_ways_to_say_integer(node, root):
    assert Schema({"properties": {"x": node}} | root).types("x") == {"integer"}


@pytest.mark.parametrize("junk", [None, 3, "(", [], [3], {"(": 3}, {"a": {"$anchor": []}}, True])
@pytest.mark.parametrize(
    "keyword", ["$id", "$schema", "$ref", "$defs", "allOf", "anyOf", "patternProperties", "additionalProperties"]
)
def test_a_broken_keyword_hides_nothing_else(keyword, junk):
    schema = {"properties": {"x": INTEGER, "y": {"$ref": "#nowhere"}, "z": {keyword: junk}}, keyword: junk}
    assert sent(schema, x="1", y="2", z="3", other="4") == {"x": 1, "y": "2", "z": "3", "other": "4"}


def test_long_and_branching_chains_of_references_end():
    for length, expected in ((60, {"integer"}), (5000, set())):
        links = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"} for _ in "ab"]} for n in range(length)}
        schema = {"properties": {"x": {"$ref": "#/$defs/0"}}, "$defs": links | {str(length): INTEGER}}
        assert Schema(schema).types("x") == expected


def test_nothing_is_fetched(tmp_path):
    (tmp_path / "count.json").write_text(json.dumps(INTEGER))
    with socket.create_server(("127.0.0.1", 0)) as server:
        for address in (f"http://127.0.0.1:{server.getsockname()[1]}/count.json", (tmp_path / "count.json").as_uri()):
            assert Schema({"properties": {"x": {"$ref": address}}}).types("x") == set()
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("anything", [{}, True, {"description": "Any value"}])
@pytest.mark.parametrize("value", [5, "5", [5], None])
def test_a_branch_with_no_type_allows_any_value(anything, value):
    schema = {"properties": {"x": {"anyOf": [{"type": "string"}, anything]}}}
    assert sent(schema, x=value) == {"x": value}


@pytest.mark.parametrize(
    ("pattern", "key", "expected"),
    [
        ("^([a-z]+_?)+$", "max_lines", {"integer"}),
        # A matcher that backtracks would never be done with this one.
        ("^([a-z]+_?)+$", "a" * 60 + ".b", set()),
        (r"^\u00e9\p{L}$", "éa", {"integer"}),
        ("((a{999}){999}){999}", "a", set()),
    ],
)
def test_patterns(pattern, key, expected):
    assert Schema({"patternProperties": {pattern: INTEGER}}).types(key) == expected
