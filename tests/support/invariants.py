"""What must hold for any text at all. The fuzzer and the tests of its findings share it."""

import re

from dsml_lift.common.faults import LimitExceeded
from dsml_lift.markup.pieces import RawCall, TurnFacts
from dsml_lift.markup.whole_text.forms import read
from dsml_lift.turn.judge import judge
from dsml_lift.turn.turn import Ending, Turn
from tests.support.cases import turn
from tests.support.inprocess import start
from tests.support.replies import cut

_FENCE = "`" * 300
_REQUEST = start(turn()).request
# Tags, found with no help from the reader.
_GLUE = re.compile(
    r"""
      <\|(?:open|close)\|> [^<>\n]*           # Kimi K3 has words between two tokens.
    | (?: \]?< | [｜‖│] | DSML ) [^<>\n]*     # Any other may have lost a bracket,
      (?: (?:\n[ \w]*)? > \[? )?              # or have a line break in it.
    | \[/?[A-Z_]+\]
    """,
    re.VERBOSE,
)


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


def _is_within(part, whole):
    remaining = iter(whole)
    return all(character in remaining for character in part)


def _prose_of(text, ending):
    """All but the calls, the tags and the white space."""
    pieces = read(text, _REQUEST, TurnFacts(cut_off=ending is not Ending.STOP)).pieces
    for call in reversed([piece for piece in pieces if isinstance(piece, RawCall)]):
        text = f"{text[: call.start]}\n{text[call.end :]}"
    return "".join(_GLUE.sub("", text).split())


def _check_nothing_is_lost(text, report, ending):
    if not (report.calls or report.recoveries):
        assert report.text == text, "text was changed for no reason"
    assert _is_within(_prose_of(text, ending), report.text), "prose was lost"


def check(text):
    try:
        for ending, size in ((Ending.LENGTH, 7), (Ending.STOP, 1)):
            whole = _finished(text, len(text) + 1, ending)
            assert _finished(text, size, ending) == whole, "the chunks matter"
            assert _is_within(whole.text, text), "text was added"
            _check_nothing_is_lost(text, whole, ending)
        if whole.calls:
            assert not _finished(text, 50, request=start(turn(user=text)).request).calls, "an echo runs"
            # The reader says where a call ends, so this shows that it takes in no prose.
            between_prose = _finished(f"Ωne.\n\n{text}\n\nTwΩ.", 50).text
            assert between_prose.startswith("Ωne.") and between_prose.endswith("TwΩ."), "prose was lost"
            fenced = f"{_FENCE}\n{text}\n{_FENCE}"
            assert _finished(fenced, 500).text == fenced, "quoted markup is changed"
    except LimitExceeded:
        pass
