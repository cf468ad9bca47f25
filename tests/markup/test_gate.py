import pytest

from dsml_lift.markup.tags import tags_for
from dsml_lift.turn.turn import Turn
from tests.support.cases import CASES, block, dsml, turn
from tests.support.inprocess import start


def passed(text, **fields):
    gate = Turn(start(turn(**fields)).request).text
    for character in dsml(text):
        gate.feed(character)
    return gate.read(0, gate.cleared)


@pytest.mark.parametrize(
    "text",
    [
        "a < b, <b>bold</b> and x |> f.\n\n",
        "```\n" + block("bash", command="ls") + "\n```\nSee?",
        "The tag `<§tool_calls>` opens a block.",
        '<invoke name="notify">\n<parameter name="to">x',
        "<tool_calls>\nare not used here",
        "<div>\n<p>Hello",
        "The model writes <§tool_calls> before its calls",
        "It ends with </§parameter></§invoke>, as a rule",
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


def test_another_models_xml_is_released_once_its_first_value_begins():
    text = '<invoke name="bash">\n<parameter name="command">l'
    assert passed(text, model="other") == text


def test_every_start_of_a_head_is_held():
    texts = [case["content"] for case in CASES.values()]
    whole, partial = tags_for(()).head, tags_for(()).partial_head
    found = {text[head.start() : head.start() + 48] for text in texts for head in whole.finditer(text)}
    starts = {head[:end] for head in found for end in range(1, len(head))}
    assert len(found) > 50
    assert [start for start in starts if not (whole.match(start) or partial.match(start))] == []


def test_a_clean_reply_never_parses_the_request():
    reply = start(turn())
    Turn(reply.request).text.feed("Use <b>bold</b> and\n<div>.")
    assert "body" not in vars(reply.request)
