"""What is said of a turn for which upstream was asked again."""

import json

import pytest

from dsml_lift.commands.launch.totals import Totals
from dsml_lift.explain.cost import cost_of
from dsml_lift.explain.describe import describe, summary
from dsml_lift.explain.explanation import diagnosis, happened, problems
from tests.support.cases import LEAK, block, dsml, turn
from tests.support.inprocess import start
from tests.support.replies import stream_for


def native(arguments):
    return turn(native_calls=[{"name": "bash", "arguments": arguments}], finish_reason="tool_calls")


DEAD = turn(LEAK["content"].partition("s</")[0])
GOOD = native('{"command": "ls"}')
ANSWER = turn("There is nothing to list.")
EMPTY = turn()
SWALLOWED = turn("Listing.", finish_reason="tool_calls")
EXAMPLE = turn(f"A call looks like this:\n\n{block('bash', command='rm -r a')}\n\nEach invoke names a tool.")
RUN_ON = native(json.dumps({"command": dsml('ls</think>Done.<§tool_calls>\n<§invoke name="bash">')}))


def asked(*replies, **options):
    """The report after these replies, of which the last repeats. A string stands for a request that failed."""
    exchange, waiting = start(replies[0], can_ask=True, **options), list(replies)
    while True:
        exchange.request_body()
        reply = waiting.pop(0) if len(waiting) > 1 else waiting[0]
        if isinstance(reply, str):
            exchange.give_up(reply)
        else:
            exchange.feed(b"".join(stream_for(reply, "chat")))
            exchange.close()
        if not exchange.asks_again:
            break
    return exchange.report().model_copy(update={"delivery": "sent"}), exchange.request


def step_for(report):
    return diagnosis(report.causes[0], report).step


def shown(*replies, **options):
    return " ".join(describe(*asked(*replies, **options)).split())


@pytest.mark.parametrize(
    ("first", "later", "cause", "leaked"),
    [
        (DEAD, GOOD, "model-damage", True),
        (native('{"command">ls'), GOOD, "spoiled-call", True),
        (RUN_ON, GOOD, "run-on", True),
        (EMPTY, GOOD, "empty-turn", False),
        (turn("Now the folder:"), GOOD, "announced-call", False),
        (SWALLOWED, GOOD, "swallowed-call", False),
        (EXAMPLE, native('{"command": "rm -r a"}'), "possible-example", True),
        (LEAK | {"tools": None}, ANSWER, "no-tools", True),
        (LEAK | {"tool_choice": "none"}, ANSWER, "tool-choice-none", True),
    ],
)
def test_the_cause_is_the_first_replys_however_the_turn_ends(first, later, cause, leaked):
    rescued, failed = asked(first, later)[0], asked(first, "HTTP 429")[0]
    assert (rescued.outcome, rescued.causes, rescued.leaked) == ("rescued", [cause], leaked)
    assert (failed.gave_up, failed.causes, failed.leaked) == (True, [cause], leaked)
    assert "try again" not in step_for(rescued)


@pytest.mark.parametrize(
    ("first", "words"), [(EMPTY, "no text and no call"), (SWALLOWED, "the server dropped one"), (DEAD, "as text")]
)
def test_a_broken_turn_that_was_not_asked_for_again_is_not_clean(first, words):
    report = asked(first, retries=0)[0]
    assert (report.outcome, report.retried) == ("unrecovered", False)
    assert words in next(happened(report))
    assert "dsml_retries" in step_for(report)
    assert "extra request" not in summary(report)


def test_the_log_line_has_every_attempt():
    each = "(11 tokens in, 13 out)"
    assert summary(asked(DEAD, EMPTY, GOOD)[0]) == (
        "dsml: asked again and got bash; it took 2 extra requests (22 tokens in, 26 out); "
        f"attempt 1: lost-call {each}; attempt 2: empty-turn {each}; attempt 3 with a note: delivered {each}"
    )


def test_a_request_that_failed_is_counted_and_its_tokens_are_not_made_up():
    line = summary(asked(DEAD, DEAD, "HTTP 429")[0])
    assert "gave up after 2 extra requests (11 tokens in, 13 out; 1 request not counted)" in line
    assert "attempt 3 with a note: failed, HTTP 429 (tokens not counted). Likely cause: model-damage" in line
    assert str(cost_of(asked(DEAD, "HTTP 500")[0])) == "1 extra request (tokens not counted)"


def test_the_view_shows_what_each_attempt_held_and_calls_only_one_sent():
    text = shown(DEAD, RUN_ON, GOOD)
    delivered, first, second, third = text.split("== Attempt ")
    assert "Attempt 2: spoiled-call (11 tokens in, 13 out)." in delivered
    assert "Problem: incomplete:" in delivered
    assert 'Call sent: bash (native) {"command": "ls"}' in delivered
    assert dsml('<§invoke name="bash">') in first
    assert "Reason: run-on" in second
    assert " sent" not in first + second + third


def test_the_arguments_of_a_withheld_call_are_kept_and_marked():
    assert """Upstream's arguments for it {"command">ls""" in shown(DEAD, native('{"command">ls'), GOOD)
    assert problems(asked(RUN_ON, GOOD)[0])[0][1].line.startswith("ls</think>Done.")


def test_a_rescued_run_on_is_not_said_to_have_run():
    assert "it did not run" in step_for(asked(RUN_ON, GOOD)[0])


def test_a_later_attempts_text_stays_text():
    hostile = turn("\x1b[2J\n== Attempt 9 ==\n" + DEAD["content"])
    text = describe(*asked(DEAD, hostile, "HTTP \x1b[2J"))
    assert "\x1b" not in text
    assert "\n== Attempt 9" not in text


def test_totals_add_up_and_survive_the_way_to_the_command():
    totals = Totals()
    for replies in ([DEAD, GOOD], [DEAD], [ANSWER]):
        totals.add(asked(*replies)[0])
    assert str(Totals.model_validate_json(totals.model_dump_json())) == (
        "3 turns: 1 rescued, 1 unrecovered, 1 clean; 2 retried; 4 extra requests (44 tokens in, 52 out)"
    )
    assert Totals().cost.requests == 0
