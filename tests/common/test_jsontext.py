"""Either parser behind `read_object` must give what `json` gives."""

import json

import pytest

from dsml_lift.common.jsontext import read_object


@pytest.mark.parametrize(
    "data",
    [
        rb'{"lone": "\ud83d", "pair": "\ud83d\ude00"}',
        b'{"raw": "\xed\xa0\xbd"}',
        '{"in a string": "\ud83d"}',
        b'{"twice": 1, "other": 2, "twice": 3}',
        b'{"numbers": [-0, -0.0, 1.0, 0.1, 1e400, 5e-324, 12345678901234567890123, NaN, -Infinity]}',
        b'{"deep": %s}' % (b"[" * 300 + b"]" * 300),
        '{"a": "先"}'.encode("utf-8-sig"),
        '{"a": "先"}'.encode("utf-16"),
    ],
    ids=lambda data: ascii(data[:12]),
)
def test_an_object_reads_as_json_reads_it(data):
    assert repr(read_object(data)) == repr(json.loads(data))


@pytest.mark.parametrize("data", [b"", b"[]", b'{"a": 1', b'{"a": 1} x', b'{"a": "\n"}', b'{"a": "\xff"}'])
def test_anything_else_is_none(data):
    assert read_object(data) is None
