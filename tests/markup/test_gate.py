import pytest

from dsml_lift.turn.turn import Turn
from tests.support.cases import CASES, block, dsml, protocols_of, turn
from tests.support.inprocess import start


def passed(text, **fields):
    gate = Turn(start(turn(**fields)).request).gate
    for character in dsml(text):
        gate.feed(character)
    return gate.read(0, gate.cleared)


@pytest.mark.parametrize(
    "text",
    [
        "a < b, <b>bold</b> and x |> f.\n\n",
        "```\n" + block("bash", command="ls") + "\n```\nSee?",
        "The tag `<§tool_calls>` opens a block.",
        "<div>\n<p>Hello",
        "The model writes <§tool_calls> before its calls",
        "模型会输出<§tool_calls>标签",
        "<pre>\n" + block("bash", command="ls") + "\n</pre>\nSee?",
        "| Format | DSML |\n| Bars | ｜ or ｜｜ here |",
    ],
)
def test_prose_is_not_held(text):
    assert passed(text) == dsml(text)


@pytest.mark.parametrize(
    "held", ["<", "</", "<｜DS", "<§tool_calls>\nanything", '<invoke name="bash">\nx', "<｜tool▁c"]
)
def test_holding_starts_at_what_may_be_a_tag(held):
    assert passed("Look.\n" + held) == "Look.\n"


def test_no_part_of_a_lifted_call_goes_out_as_text():
    leaks = [case for case in CASES.values() if case["expect"]["calls"] and not case.get("any_text")]
    assert len(leaks) > 200
    for case in leaks:
        gate = Turn(start(case, protocols_of(case)[0]).request).gate
        for character in case["content"]:
            gate.feed(character)
        sent, kept = ("".join(text.split()) for text in (gate.read(0, gate.cleared), case["expect"]["text"]))
        assert kept.startswith(sent), case["id"]


def test_a_clean_reply_never_parses_the_request():
    reply = start(turn())
    Turn(reply.request).gate.feed("Use <b>bold</b> and <div>.")
    assert "body" not in vars(reply.request)
