"""The view and the commands, in mitmdump and the console."""

import json
import re
import shlex
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from flows.build import make_flow
from tests.support.cases import CASES, LEAK, PATHS, block, request_for, turn
from tests.support.inprocess import run
from tests.support.proxy import (
    BIN,
    CONFDIR,
    FLOWS,
    KEY,
    SCRIPT,
    free_port,
    is_listening,
    offline,
    post,
    save_flows,
    saved_flows,
    wait_until,
)
from tests.support.reading import assert_as_expected
from tests.support.upstream import answer_for

HOSTILE = "\x1b]0;owned\x07\x9b2J\u202e<img src=x onerror=\"document.title='owned'\">"
RESOLVED = turn("\n".join([HOSTILE, block("Exec_Command", cmd="ls"), block("paint", a=HOSTILE), block("\x1b[31mred")]))


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def test_mitmdump_shows_the_turn_and_no_control_codes(tmp_path):
    cases = (RESOLVED, CASES["tool-choice-none"], CASES["backtick-fence"])
    save_flows(tmp_path / "in", [make_flow(case, "responses") for case in cases])
    shown = offline("-r", tmp_path / "in", "--flow-detail", "3").stdout
    for words in (
        "bash, write_file, read_file",
        "Call: bash (lifted)",
        "name Exec_Command -> bash (name-shell)",
        "key cmd -> command",
        '<｜DSML｜invoke name="Exec_Command">',
        "tool-choice: bash: the request's tool_choice",
        "Likely cause: tool-choice-none: ",
        "quoted: markup stands in code",
        r"\x1b]0;owned\x07\x9b2J\u202e",
    ):
        assert words in shown
    assert "data: {" not in shown
    assert not re.search("[\x1b\x07\x9b\u202e]", shown)


@pytest.mark.parametrize(
    ("expression", "count"),
    [
        ("~meta dsml_lifted", 2),
        ("~meta dsml_unresolved", 1),
        ("~meta dsml_unrecovered", 1),
        ("~marked", 3),
        ("~meta ｜", 0),
    ],
)
def test_filters_find_flows(tmp_path, expression, count):
    names = ("well-formed", "unoffered-tool", "cut-off", "quoted")
    (tmp_path / "in").write_bytes(b"".join((FLOWS / f"{name}.flow").read_bytes() for name in names))
    offline("-r", tmp_path / "in", "-w", tmp_path / "out", save_stream_filter=expression)
    assert len(saved_flows(tmp_path / "out")) == count


class Terminal:
    def __init__(self, socket):
        self._tmux = ["tmux", "-u", "-S", str(socket)]

    def tmux(self, *arguments):
        return subprocess.run([*self._tmux, *arguments], check=True, capture_output=True, encoding="utf-8").stdout

    def shows(self, words):
        return wait_until(lambda: words in (screen := self.tmux("capture-pane", "-p")) and screen)

    def command(self, line):
        self.tmux("send-keys", ":")
        self.tmux("send-keys", "-l", line)
        self.tmux("send-keys", "Enter")


@contextmanager
def console(folder, *command):
    terminal = Terminal(folder / "tmux")
    line = shlex.join(["env", "LANG=C.UTF-8", *map(str, command), *CONFDIR])
    terminal.tmux("new-session", "-d", "-x", "130", "-y", "90", line)
    try:
        yield terminal
    finally:
        terminal.tmux("kill-server")


@needs("tmux")
def test_the_console_shows_restores_lifts_and_exports(tmp_path):
    save_flows(tmp_path / "in", [make_flow(RESOLVED, "chat")])
    with console(tmp_path, BIN / "mitmproxy", "-n", "-s", SCRIPT, "-r", tmp_path / "in") as terminal:
        terminal.shows("/v1/chat/completions")
        terminal.tmux("send-keys", "Enter", "Tab")
        assert r"\x1b]0;owned" in terminal.shows("Call: bash (lifted)")
        terminal.tmux("send-keys", "Tab")
        assert re.search(r"dsml_original:? +<\d+ bytes, gzip>", terminal.shows("Client Connection"))
        terminal.tmux("send-keys", "Left")
        terminal.command("dsml.restore @focus")
        assert "This reply is as upstream sent it" in terminal.shows("Restored 1 of 1 flows. Flow 1 ")
        terminal.command("set dsml_unoffered text")
        terminal.command("dsml.lift @focus")
        assert "as upstream sent it" not in terminal.shows("unoffered: ")
        terminal.command("set dsml_unoffered call")
        terminal.command("flow.set @focus method PUT")
        terminal.shows("data: {")
        terminal.command("flow.set @focus method POST")
        terminal.command(f"dsml.export @focus {tmp_path / 'case.jsonl'}")
        terminal.shows("Exported 1 of 1")
        assert "owned" not in terminal.tmux("display-message", "-p", "#{pane_title}")
    case = json.loads((tmp_path / "case.jsonl").read_text("utf-8"))
    assert "Go on." not in str(case)
    assert_as_expected(case | {"next_request_unchecked": True}, "chat", None, run(case)[0])
    assert case["content"] == RESOLVED["content"]


@needs("tmux")
def test_a_live_flow_replays_from_the_console_while_saving(upstream, tmp_path):
    port = free_port()
    serve = [BIN / "dsml-lift", "serve", upstream.url, "--port", port, "--ui", "console", "-w", tmp_path / "out"]
    with console(tmp_path, *serve) as terminal:
        wait_until(lambda: is_listening(port))
        path = upstream.serve(answer_for(LEAK, "chat")) + PATHS["chat"]
        sent = post(f"http://127.0.0.1:{port}{path}", request_for(LEAK, "chat"))
        terminal.shows("200")
        size = (tmp_path / "out").stat().st_size
        terminal.tmux("send-keys", "r")
        wait_until(lambda: (tmp_path / "out").stat().st_size > size)
    assert [request.headers["authorization"] for request in upstream.received[-2:]] == [f"Bearer {KEY}"] * 2
    assert [flow.response.content for flow in saved_flows(tmp_path / "out")] == [sent] * 2
    assert KEY.encode() not in (tmp_path / "out").read_bytes()
