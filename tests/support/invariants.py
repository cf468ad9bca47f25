"""What must hold for any text at all. The fuzzer and the tests of its findings share it."""

from dsml_lift.common.faults import LimitExceeded
from dsml_lift.turn.judge import judge
from dsml_lift.turn.turn import Ending, Turn
from tests.support.cases import turn
from tests.support.inprocess import start
from tests.support.replies import cut

_FENCE = "`" * 300
_REQUEST = start(turn()).request


def _finished(text, size, ending=Ending.STOP, request=_REQUEST):
    one = Turn(request)
    for piece in cut(text, size):
        sent = one.gate.cleared
        one.gate.feed(piece)
        assert one.gate.cleared >= sent, "text that was sent is held again"
    sent = one.gate.read(0, one.gate.cleared)
    one.ending = ending
    verdict = judge(one, one)
    assert verdict.text.startswith(sent) and verdict.prose.startswith(sent), "text that was sent is changed"
    return verdict.report()


def check(text):
    try:
        for ending, size in ((Ending.LENGTH, 7), (Ending.STOP, 1)):
            whole = _finished(text, len(text) + 1, ending)
            assert _finished(text, size, ending) == whole, "the chunks matter"
            remaining = iter(text)
            assert all(character in remaining for character in whole.text), "text was added"
            assert whole.calls or whole.recoveries or whole.text == text, "text was lost"
        if whole.calls:
            assert not _finished(text, 50, request=start(turn(user=text)).request).calls, "an echo runs"
            fenced = f"{_FENCE}\n{text}\n{_FENCE}"
            assert _finished(fenced, 500).text == fenced, "quoted markup is changed"
    except LimitExceeded:
        pass
