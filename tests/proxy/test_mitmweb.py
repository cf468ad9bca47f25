"""The views and the commands in a browser, on a flow that is not the first and has a comment."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect

from dsml_lift.proxy import record
from flows.build import make_flow
from tests.proxy.keys import HEADERS, SECRET, assert_private
from tests.proxy.web import browser, mitmweb
from tests.support.cases import CASES, LEAK, block, request_for, turn
from tests.support.proxy import FLOWS, save_flows, saved_flows
from tests.support.replies import stream_for

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")

COMMENT = "Mine. dsml: lifted it yesterday, see ticket 7"
SECOND = turn("Reading.\n\n" + block("read_file", path="a.txt"))
READ = {"name": "read_file", "arguments": {"path": "a.txt"}}
SCRIPTED = "<img src=x onerror=\"document.title='owned'\">"


@pytest.fixture(scope="module")
def tab():
    with browser() as running:
        yield running


@pytest.fixture
def flows():
    cases = (LEAK, SECOND, LEAK, CASES["cut-inside-value"] | {"finish_reason": "length"}, turn(SCRIPTED))
    made = [make_flow(case, "chat", name=str(number)) for number, case in enumerate(cases)]
    made[1].comment = COMMENT
    made[2].response.raw_content = None
    return made


@pytest.fixture
def web(tab, flows, tmp_path):
    with mitmweb(tab, save_flows(tmp_path / "in", flows)) as opened:
        opened.select(2)
        yield opened


def selected(web):
    """As the manual says: the view's line `Flow` names the selected flow."""
    return re.search(r"Flow: +(@\S+)", web.shows("Call: read_file"))[1]


def saved(web, path):
    web.command(f"save.file @all {path}")
    return saved_flows(path)


def test_the_view_explains_each_turn_and_shows_model_text_as_text(web):
    assert " sent" not in web.shows("Call: read_file (lifted)")
    web.select(4)
    text = web.shows("Likely cause: token-limit")
    assert re.search(r"parameter name=.*\n +\^+\n", text)
    assert "Raise the limit" in text
    web.select(5)
    web.shows(SCRIPTED)
    assert (web.page.locator("img[src=x]").count(), web.page.title()) == (0, "mitmproxy")


def test_commands_act_on_the_named_flow_say_so_and_keep_its_comment(web, flows, tab, tmp_path):
    name, place = selected(web), f"Flow 2 ({flows[1].id[:8]}, provider.invalid/v1/chat/completions)"
    assert f"{place}: its outcome is lifted" in web.command(f"dsml.lift {name}")
    assert saved(web, tmp_path / "lifted")[1].comment == f"{COMMENT} dsml: lifted read_file"
    assert f"{place}: upstream's reply is back" in web.command('dsml.restore "~comment ticket"')
    web.shows("This reply is as upstream sent it")
    first, second, *_ = saved(web, tmp_path / "restored")
    assert (second.comment, second.marked, second.response.content) == (COMMENT, "", flows[1].response.content)
    assert first.metadata["dsml_outcome"] == "lifted"
    with mitmweb(tab, tmp_path / "restored") as reopened:
        reopened.select(2)
        reopened.shows("This reply is as upstream sent it")
        assert saved(reopened, tmp_path / "again")[1].response.content == flows[1].response.content
        reopened.command(f"dsml.lift {name}")
        expect(reopened.view).not_to_contain_text("This reply is as upstream sent it")


def test_a_flow_with_no_body_is_named_and_the_batch_goes_on(web, tmp_path):
    web.command("dsml.restore @all")
    for line in ("dsml.lift @all", f"dsml.export @all {tmp_path / 'cases'}"):
        result = web.command(line)
        assert re.search(r" 4 of 5 flows\. Flow 3 \(.*?\) was skipped: the flow was saved with no body", result)
    outcomes = [flow.metadata.get("dsml_outcome") for flow in saved(web, tmp_path / "out")]
    assert outcomes == ["lifted", "lifted", None, "unrecovered", None]
    assert len((tmp_path / "cases").read_text("utf-8").splitlines()) == 4
    assert "No flow matches" in web.command('dsml.lift "~comment nobody"')
    assert "Traceback" not in web.process.log


def test_upstreams_reply_can_be_read_and_the_record_stays(web, flows, tmp_path):
    before = saved(web, tmp_path / "before")[1]
    web.choose_view("dsml-original")
    assert 'tool_calls":' not in web.shows('"finish_reason":"stop"')
    assert saved(web, tmp_path / "after")[1].get_state() == before.get_state()
    assert record.original_body(before) == flows[1].response.content


def test_the_view_follows_an_edit(web):
    name = selected(web)
    web.select(2, "Request")
    web.replace_body(json.dumps(request_for(SECOND | {"tool_choice": "none"}, "chat")).encode())
    web.shows("tool_choice")
    web.select(2)
    assert "The request was edited" in web.shows("Likely cause: tool-choice-none")
    web.replace_body(b"".join(stream_for(turn("All done."), "chat")))
    text = web.shows("All done.")
    assert text.partition("Outcome:")[2].split()[0] == "clean:"
    assert "a.txt" not in text
    assert "the edit would be lost" in web.command(f"dsml.lift {name}")


def test_a_turn_that_passed_a_limit_is_exported_whole(tab, flows, tmp_path):
    with mitmweb(tab, save_flows(tmp_path / "in", flows), "--set", "dsml_max_held=20") as web:
        web.select(2)
        name = re.search(r"@\S+", web.shows("Likely cause: limit"))[0]
        assert "Exported 1 of 1 flows. Flow 2 " in web.command(f"dsml.export {name} {tmp_path / 'case'}")
    case = json.loads((tmp_path / "case").read_text("utf-8"))
    assert (case["content"], case["finish_reason"], case["expect"]["calls"]) == (SECOND["content"], "stop", [READ])


def test_focus_is_refused_rather_than_taken_for_the_first_flow(web, tmp_path):
    assert "does not say which flow is selected" in web.command("dsml.restore @focus")
    assert saved(web, tmp_path / "out")[0].metadata["dsml_outcome"] == "lifted"


def test_a_short_id_names_a_flow_and_the_view_on_a_request_says_where_it_belongs(web, flows):
    assert "Restored 1 of 1 flows. Flow 2 " in web.command(f"dsml.restore {flows[1].id[:8]}")
    web.select(2, "Request")
    web.choose_view("dsml")
    assert "Traceback" not in web.shows("on the Response tab")


def test_an_option_that_is_true_or_false_is_a_checkbox(web):
    web.page.locator("header nav").get_by_text("Options", exact=True).click()
    web.page.get_by_text("Edit Options").click()
    with web.page.expect_response(lambda response: response.request.method == "PUT"):
        web.page.locator("input[name=dsml_substring][type=checkbox]").click()
    assert web.page.evaluate("fetch('options').then(r => r.json())")["dsml_substring"]["value"] is False


def test_no_key_is_downloaded_or_saved(tab, tmp_path):
    (flow,) = saved_flows(FLOWS / "well-formed.flow")
    flow.request.headers.update(HEADERS)
    with mitmweb(tab, save_flows(tmp_path / "in", [flow])) as web:
        web.select(1)
        download = web.page.evaluate("fetch('/flows/dump').then(reply => reply.text())")
        web.command(f"save.file @all {tmp_path / 'out'}")
    assert "masked by dsml-lift" in download
    assert SECRET not in download
    assert_private(tmp_path / "out")
