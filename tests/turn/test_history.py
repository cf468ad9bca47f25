import pytest

from dsml_lift.turn.history import clean_history
from tests.support.cases import CASES, LEAK, block, turn
from tests.support.inprocess import start
from tests.support.reading import assert_deepseek_accepts

NEXT = {"role": "user", "content": "Well?"}


def said(protocol, text):
    kind = "output_text" if protocol == "responses" else "text"
    return {"role": "assistant", "content": text if protocol == "chat" else [{"type": kind, "text": text}]}


def cleaned(protocol, *history, **fields):
    parsed = start(turn(history=history, **fields), protocol).request
    if not clean_history(parsed):
        return None
    request = parsed.body
    assert_deepseek_accepts(request, protocol)
    return request["input" if protocol == "responses" else "messages"][1:]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("nameless-command", "Looking around."),
        ("cut-inside-value", "Cleaning up."),
        ("three-closers-after-prose", "接下来检查配置文件。"),
        ("prose-between-and-after-blocks", "First the folder.\n\nThen the module.\n\nBack shortly."),
        ("quoted-example-then-real-call", CASES["quoted-example-then-real-call"]["expect"]["text"]),
    ],
)
def test_leaks_go_and_the_rest_stays(protocol, name, text):
    assert cleaned(protocol, said(protocol, CASES[name]["content"]), NEXT) == [said(protocol, text), NEXT]


@pytest.mark.parametrize("name", ["plain-prose", "backtick-fence", "narration-mentions-opener", "unrelated-invoke-xml"])
def test_nothing_to_clean(protocol, name):
    assert cleaned(protocol, said(protocol, CASES[name]["content"]), NEXT, user=LEAK["content"]) is None


def test_a_prefix_to_continue_is_left(protocol):
    assert cleaned(protocol, said(protocol, LEAK["content"])) is None


def test_a_message_of_only_markup_leaves_a_valid_request(protocol):
    left = [] if protocol == "messages" else [said(protocol, "")]
    assert cleaned(protocol, said(protocol, block("bash", command="ls")), NEXT) == [*left, NEXT]


def test_a_longer_conversation_starts_with_the_shorter_one(protocol):
    earlier = [said(protocol, LEAK["content"]), NEXT]
    assert cleaned(protocol, *earlier, *earlier)[:2] == cleaned(protocol, *earlier)
