"""Turns that went wrong live, each in its own way, as a browser shows them and as they are saved again."""

import http.client
import json
import shutil
from contextlib import suppress

import pytest

from dsml_lift.proxy import record
from tests.proxy.web import browser, mitmweb
from tests.support.asking import assert_asks_as_expected, runs
from tests.support.cases import LEAK, LS, PATHS, block, request_for, turn
from tests.support.proxy import dsml_lift, mitmdump, offline, post, saved_flows, sending, wait_until
from tests.support.replies import sse, stream_for
from tests.support.upstream import DROP, Answer, Script, Silence, answer_for

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")

DEAD = turn(LEAK["content"].partition("s</")[0])
DEAD_AGAIN = turn(block("bash", command="pwd").partition("d</")[0])
WIDE = turn("x" * 200 + " " + block("bash", command="ls").replace('"command"', '"command' + "y" * 200))
MADE_UP = turn(f"{block('bash', command='ls')}\n<result>a.txt</result>\n{block('bash', command='rm a.txt')}")
ERROR = sse({"error": {"message": "The GPU fell over."}})
BUSY = Answer([b'{"error": {"message": "Slow down."}}'], "application/json", 429, {"retry-after": "0"}, True)


def half_of(case, *rest):
    return Answer([*stream_for(case, "chat")[:-3], *rest])


# Upstream's replies, of which the last repeats; what the view must say; and what it must not.
TURNS = {
    "lifted": ([LEAK], ["Call sent: bash (lifted)"], []),
    "rescued": (
        [DEAD, DEAD_AGAIN, runs("ls")],
        ["== Attempt 2 == Reason: incomplete", ">pw", "== Attempt 3 == Our note:"],
        ['">l <｜DSML｜tool_calls>'],
    ),
    "prose": ([DEAD, turn("All done.")], ["It ended in prose, so the call that was lost has not run."], []),
    "broke off": (
        [DEAD, half_of(turn("What it wrote before the error came."), ERROR)],
        ["What it wrote before", 'Upstream said: "The GPU fell over."'],
        [],
    ),
    "dropped later": ([DEAD, half_of(turn("What it wrote before the drop came."), DROP)], ["What it wrote"], []),
    "busy": ([DEAD, BUSY], ['Upstream said: "Slow down."', "Next step: Upstream was too busy"], []),
    "silent": ([half_of(DEAD, Silence())], ["Likely cause: deadline"], ["dropped-connection", "model-damage"]),
    "504": ([Silence()], ["Likely cause: deadline", "raise dsml_deadline"], ["dropped-connection", "markup"]),
    "conversation": ([DEAD], ["Next step: We did not ask again, as the server's conversation"], []),
    "hung up": ([DEAD, Silence()], ["Outcome: interrupted", "Next step: The client hung up"], []),
    "made up": ([MADE_UP], ["Likely cause: made-up-result"], ["server-parser"]),
    "error": ([half_of(turn("Hello there, and"), ERROR)], ['Upstream said: "The GPU fell over."'], []),
    "filter": ([turn("Hello", finish_reason="content_filter")], ["The content filter cut it short."], []),
    "length": ([turn("Hello", finish_reason="length")], ["The token limit cut it short."], []),
    "wide": ([WIDE], ["^^^"], []),
}


def ask(proxy, upstream, name):
    protocol = "responses" if name == "conversation" else "chat"
    replies = TURNS[name][0]
    script = Script(*(answer_for(each, protocol) if isinstance(each, dict) else each for each in replies))
    url, request = proxy.url + upstream.serve(script) + PATHS[protocol], request_for(LEAK, protocol, name != "504")
    if name == "conversation":
        request["conversation"] = "conv_1"
    if name == "hung up":
        with sending(url, request):
            assert replies[-1].has_begun.wait(30)
        wait_until(lambda: proxy.said("hung up"))
        return
    with suppress(http.client.IncompleteRead):
        post(url, request)


@pytest.fixture(scope="module")
def recorded(upstream, tmp_path_factory):
    path = tmp_path_factory.mktemp("live") / "live.flow"
    with mitmdump(upstream.url, "-w", path, dsml_deadline=3) as proxy:
        for name in TURNS:
            ask(proxy, upstream, name)
    assert len(saved_flows(path)) == len(TURNS)
    return path


@pytest.fixture(scope="module")
def tab():
    with browser() as running:
        yield running


def view_of(web, flows, name):
    row = list(TURNS).index(name)
    web.select(row + 1)
    return web.shows(flows[row].id)


def test_the_view_tells_what_happened_and_fits_the_window(tab, recorded):
    flows = saved_flows(recorded)
    with mitmweb(tab, recorded) as web:
        for name, (_, said, unsaid) in TURNS.items():
            shown = view_of(web, flows, name)
            words = " ".join(shown.split())
            assert [each for each in said if each not in words] + [each for each in unsaid if each in words] == [], (
                shown
            )
            assert web.lines_that_do_not_fit(shown.partition("\nFlow:")[0].splitlines()) == []


def test_restoring_a_live_turn_keeps_its_record(tab, recorded, tmp_path):
    rescued = saved_flows(recorded)[1]
    with mitmweb(tab, recorded) as web:
        assert "Its copy is Flow" in web.command(f"dsml.restore @{rescued.id}")
        web.command(f"save.file @all {tmp_path / 'out'}")
    flows = saved_flows(tmp_path / "out")
    assert flows[1].get_state() == rescued.get_state()
    assert flows[-1].response.content == record.original_body(rescued) != rescued.response.content


def test_an_exported_case_reproduces_its_later_attempts_or_is_refused(tab, recorded, tmp_path):
    flows = dict(zip(TURNS, saved_flows(recorded), strict=True))
    with mitmweb(tab, recorded) as web:
        for name in ("rescued", "prose", "busy", "wide"):
            assert "Exported 1 of 1" in web.command(f"dsml.export @{flows[name].id} {tmp_path / 'cases'}")
        assert "did not finish a later reply" in web.command(f"dsml.export @{flows['broke off'].id} {tmp_path / 'no'}")
    cases = [json.loads(line) for line in (tmp_path / "cases").read_text("utf-8").splitlines()]
    assert cases[0]["asked_again"]["expect"] == {"calls": [LS], "requests": 3}
    for case in cases:
        assert_asks_as_expected(case, "chat")


def test_a_har_file_keeps_each_record(tab, recorded, tmp_path):
    with mitmweb(tab, recorded) as web:
        web.command(f"save.har @all {tmp_path / 'out.har'}")
    with mitmweb(tab, tmp_path / "out.har") as web:
        web.select(1)
        assert "edited" not in web.shows("Call sent: bash (lifted)")
    offline("-r", tmp_path / "out.har", "-w", tmp_path / "again")

    def records(path):
        return [(flow.metadata, flow.comment, flow.marked) for flow in saved_flows(path) if record.exists(flow)]

    def outcomes(path):
        turns = json.loads(dsml_lift("report", path, "--json").stdout)["turns"]
        return [(each["outcome"], each["recorded"], each["causes"]) for each in turns]

    assert records(tmp_path / "again") == records(recorded)
    assert outcomes(tmp_path / "out.har") == outcomes(recorded)
