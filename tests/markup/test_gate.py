import pytest

from dsml_lift.markup.tags import HEAD, PARTIAL_HEAD
from tests.support.cases import CASES, block, dsml, turn
from tests.support.inprocess import start


def passed(text, **fields):
    gate = start(turn(**fields)).turn().text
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
    heads = {head[0] for case in CASES.values() for head in HEAD.finditer(case["content"])}
    assert len(heads) > 50
    assert [head[:end] for head in heads for end in range(1, len(head)) if not PARTIAL_HEAD.match(head[:end])] == []


def test_a_clean_reply_never_parses_the_request():
    reply = start(turn())
    reply.turn().text.feed("Use <b>bold</b> and\n<div>.")
    assert "body" not in vars(reply.request)
