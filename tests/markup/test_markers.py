"""Every spelling of the marker gives the same call, under the same guards."""

import json

import pytest

from tests.support.cases import LS, block, spelled, turn
from tests.support.effort import spread
from tests.support.inprocess import calls_of, run
from tests.support.invariants import check

MARKERS = ["DSML｜", "｜DSML", "|DSML ", "｜DSML:", "｜｜｜DSML｜｜｜", "│DSML│", "││DSML││ ", "丨DSML丨"]
# These could be someone's XML, so they count as a lost marker.
REMNANTS = ["DSML", "DSML ", "DSML:", "dsml:", "dsml-", "｜dsml｜"]


@pytest.fixture(params=MARKERS + REMNANTS)
def marker(request):
    return request.param


@pytest.mark.parametrize("size", [0, 1, 3])
def test_a_block_is_lifted(marker, protocol, size):
    seen, _ = run(turn("Listing.\n" + spelled(block("bash", command=" ls\n", timeout=5), marker)), protocol, size)
    assert seen.calls == [{"name": "bash", "arguments": {"command": " ls\n", "timeout": 5}}]
    assert seen.text == "Listing.\n"


def test_quoted_and_echoed_blocks_stay_text(marker):
    check(spelled(block("bash", command="ls"), marker))
    assert calls_of(turn(block("bash", command="ls"), user=spelled(block("bash", command="ls"), marker))) == []


def test_no_prefix_gives_a_shortened_value(marker):
    text = spelled(block("bash", command="ls", timeout=5), marker)
    for end in spread(range(len(text)), 25, marker):
        calls = calls_of(turn(text[:end], finish_reason="length"))
        assert calls in ([], [{"name": "bash", "arguments": {"command": "ls", "timeout": 5}}])


@pytest.mark.parametrize("data", [block("bash", command="rm x"), "grep -E '<§|x' a", "a '</§parameter>' b"])
def test_in_a_value_it_is_data(marker, data):
    arguments = {"path": "a", "content": spelled(data, marker)}
    assert calls_of(turn(block("write_file", **arguments))) == [{"name": "write_file", "arguments": arguments}]


@pytest.mark.parametrize("remnant", REMNANTS)
def test_a_remnant_needs_an_open_model_and_an_offered_tool(remnant):
    assert calls_of(turn(spelled(block("bash", command="ls"), remnant), model="gpt-5")) == []
    assert len(calls_of(turn(spelled(block("bash", command="ls"), remnant), model="other"))) == 1
    assert calls_of(turn(spelled(block("notify", to="x"), remnant))) == []


def test_directory_services_markup_is_left_alone():
    text = '<dsml:dsml>\n<dsml:attr name="bash"><dsml:value>ls</dsml:value></dsml:attr>\n</dsml:dsml>\n<DSML>\n</DSML>'
    seen, _ = run(turn(text), size=1)
    assert (seen.text, seen.calls) == (text, [])


@pytest.mark.parametrize("marker", MARKERS)
@pytest.mark.parametrize("ensure_ascii", [False, True])
def test_native_arguments_are_mended(marker, ensure_ascii):
    def mended(command, end=None):
        arguments = json.dumps({"command": spelled(command, marker)}, ensure_ascii=ensure_ascii)[:end]
        native = [{"name": "bash", "arguments": arguments}]
        return calls_of(turn(native_calls=native, finish_reason="tool_calls"), size=1)

    swallowed = 'ls</§parameter>\n<§parameter name="timeout" string="false">5'
    assert mended(swallowed) == [{"name": "bash", "arguments": {"command": "ls", "timeout": 5}}]
    assert mended("ls</§parameter", end=-2) == [LS]
