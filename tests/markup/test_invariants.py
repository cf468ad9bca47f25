"""Texts that fuzzing found, and their likelier relatives."""

import pytest

from tests.support.cases import CASES, turn
from tests.support.inprocess import calls_of
from tests.support.invariants import check


def test_a_bracket_in_an_unmarked_openers_attribute_keeps_the_invariants():
    check('<invoke name="<command>"<parameter name=y<｜tool▁calls▁end｜>')


def test_every_case_keeps_the_invariants():
    for case in CASES.values():
        check(case["content"])


@pytest.mark.parametrize("size", [0, 1, 3])
@pytest.mark.parametrize(
    "text",
    [
        '<invoke command="cat a>b" name="bash"/>',
        '<invoke\n  name="bash">\n<parameter name="command">cat a>b</parameter>\n</invoke>',
    ],
)
def test_an_unmarked_opener_is_not_judged_before_it_ends(text, size):
    assert calls_of(turn(text), size=size) == [{"name": "bash", "arguments": {"command": "cat a>b"}}]
