"""`report` and `explain` on agents' sessions. tests/agents/sessions.py makes the samples."""

import json
import random
import shutil
import subprocess
import sys

import pytest

from dsml_lift.commands.main import main
from tests.support.cases import BASH, CASES, MODEL, block, dsml, options_of
from tests.support.effort import rounds, spread
from tests.support.inprocess import run
from tests.support.proxy import FLOWS, KEY, dsml_lift
from tests.support.sessions import SAMPLES, assert_reads_as_scripted

NAMES = ["codex.jsonl", "claude.jsonl", "pi.jsonl", "opencode.json"]
every_sample = pytest.mark.parametrize("name", NAMES)


@pytest.fixture
def command(monkeypatch, capsys):
    def run_it(*arguments):
        monkeypatch.setattr(sys, "argv", ["dsml-lift", *map(str, arguments)])
        return main(), *capsys.readouterr()

    return run_it


@pytest.fixture
def report(command, tmp_path):
    def of(content):
        (tmp_path / "session").write_bytes(content if isinstance(content, bytes) else content.encode())
        return json.loads(command("report", tmp_path / "session", "--json")[1])

    return of


def sample(name):
    return (SAMPLES / name).read_text("utf-8")


def pi_line(role, *content, **fields):
    message = {"role": role, "content": content, "model": MODEL, "stopReason": "stop"} | fields
    return json.dumps({"type": "message", "parentId": None, "message": message}) + "\n"


def pi_says(text, **fields):
    return pi_line("assistant", {"type": "text", "text": text}, **fields)


@every_sample
def test_each_agents_session(name):
    assert_reads_as_scripted(SAMPLES / name)
    assert not any(word in sample(name) for word in ("/tmp", "/home", "You are", KEY))


@every_sample
def test_what_was_assumed_is_said(report, name):
    notes = " ".join(report(sample(name))["notes"])
    assert ("does not store the tools" in notes) == name.startswith(("codex", "opencode"))
    assert ("how a turn ended" in notes) == name.startswith("codex")


SAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no last line end": str.rstrip,
    "a lone surrogate": lambda text: text.replace("Listing.", "Listing\\ud83d."),
    "another encoding's byte": lambda text: text.encode().replace(b"Listing.", b"Listing\xe9."),
}


@every_sample
@pytest.mark.parametrize("form", SAVED)
def test_however_it_was_saved(report, command, tmp_path, name, form):
    assert report(sample(name)) == report(SAVED[form](sample(name)))
    assert "Broken: 4 of" in command("explain", tmp_path / "session")[1]


def test_an_export_may_have_its_keys_in_another_order(report):
    export = json.loads(sample("opencode.json"), object_pairs_hook=lambda pairs: dict(reversed(pairs)))
    assert report(json.dumps(export, indent=2))["totals"] == report(sample("opencode.json"))["totals"]


def test_opencodes_banner(report):
    assert report(sample("opencode.json")) == report("Exporting session: ses_1\n" + sample("opencode.json"))


@every_sample
def test_a_cut_file_is_named_as_such(report, command, tmp_path, name):
    found = report(sample(name)[:-9])
    assert "cut off" in found["problems"][0]["message"]
    assert found["totals"]["lifted"] == (name != "opencode.json")
    status, _, said = command("explain", tmp_path / "session")
    assert (status, "cut off" in said) == (1, True)


def test_a_damaged_line_is_named_and_the_rest_is_read(report, command, tmp_path):
    found = report(pi_says("Hi.") + pi_says(block("bash", command="ls"))[9:] + pi_says("Bye."))
    assert (found["totals"]["turns"], found["problems"][0]["message"]) == (2, "line 2 is damaged, and was not read")
    assert "there may be more" in command("report", tmp_path / "session")[1]


def test_a_folder(command, tmp_path):
    shutil.copytree(SAMPLES, tmp_path / "a" / "b")
    shutil.copy(FLOWS / "well-formed.flow", tmp_path)
    others = {"empty": "", "notes.md": "12:30 lunch", "api.json": '{"info": {}}', "history.jsonl": '{"text": "go"}\n'}
    for name, text in others.items():
        (tmp_path / name).write_text(text)
        assert command("report", tmp_path / name)[0] == 1
    status, shown, said = command("report", tmp_path)
    assert (status, said) == (0, "")
    assert "Passed over: 4 files" in shown
    assert shown.endswith("dsml-lift would have lifted 5 of them without asking again.\n")
    assert "dsml-lift report" in command("explain", tmp_path)[2]


def test_a_large_folder_shows_progress_and_only_its_broken_turns(command, tmp_path):
    for number in range(12):
        text = pi_line("user", "x" * 2**20) + pi_says("Hi.") * 9 + pi_says(block("bash", command="ls"))
        (tmp_path / f"{number}.jsonl").write_text(text)
    _, shown, said = command("report", tmp_path)
    assert "50%" in said
    assert (shown.count("\nline "), "Not listed: 108 clean turns" in shown) == (12, True)
    assert command("report", tmp_path, "--all")[1].count("\nline ") == 120


def test_sessions_do_not_wait_for_mitmproxy_to_load():
    code = "import sys; from dsml_lift.commands.main import main; main(); sys.exit('mitmproxy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, "report", SAMPLES], check=True, capture_output=True)


@pytest.mark.parametrize("arguments", [["explain"], ["report", "/dev/stdin"]])
def test_an_export_may_be_piped_in(arguments):
    assert "message 5" in dsml_lift(*arguments, input=sample("opencode.json"), fresh=True).stdout


@pytest.mark.parametrize("name", ["report", "explain"])
def test_no_control_code_is_printed(command, tmp_path, name):
    (tmp_path / "s").write_text(pi_says("\x1b[2J\n\n" + block("bash", command="\x1b"), model="deepseek\x1b"))
    shown = command(name, tmp_path / "s")[1]
    assert ("\x1b" in shown, r"\x1b" in shown) == (False, True)


def test_an_interrupted_turn_is_no_leak(report):
    totals = report(pi_says(block("bash", command="ls")[:-50], stopReason="aborted"))["totals"]
    assert (totals["turns"], totals["unfinished"]) == (0, 1)


def test_explain_takes_the_tools_that_a_session_lacks(command, tmp_path):
    (tmp_path / "s").write_text(pi_says(block("deploy", to="prod")))
    (tmp_path / "tools").write_text(json.dumps([BASH]))
    assert "lifted:" in command("explain", tmp_path / "s")[1]
    assert "unresolved:" in command("explain", tmp_path / "s", "--tools", tmp_path / "tools")[1]


def test_unmarked_markup_counts_though_its_tool_was_never_called(report):
    assert report(pi_says(block("read", path="a").replace(dsml("§"), "")))["outcomes"] == {"lifted": 1}
    assert report(pi_says("Use this:\n\n<config><name>a</name></config>"))["outcomes"] == {"clean": 1}


def test_a_case_in_a_session_leaks_if_it_does_in_the_proxy(report):
    for case in spread(CASES.values(), 80, "sessions"):
        is_stored = case.get("tools") and not case.keys() & {"user", "tool_choice", "protocols", "streamed_only"}
        if is_stored and not options_of(case):
            parts = [{"type": "text", "text": case["content"]}, {"type": "thinking", "thinking": case.get("reasoning")}]
            parts += [{"type": "toolCall"} | call for call in case.get("native_calls", [])]
            tools = pi_line("system", toolsAdded=case["tools"])
            reply = pi_line("assistant", *parts, model=case.get("model", MODEL), stopReason=case["finish_reason"])
            for found in report(tools + reply)["turns"]:
                live = run(case, "chat")[1]
                # A server's call that has no markup is not looked into.
                assert found["leaked"] == live.leaked or live.outcome == "mended", case["id"]


def _with_a_wrong_value(value, rng):
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.15:
        return rng.choice([None, 7, "x", [], [[]], {}, {"type": []}, True])
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = _with_a_wrong_value(value[key], rng)
    return value


@every_sample
def test_values_of_the_wrong_type_crash_nothing(report, name):
    rng = random.Random(1)
    for _ in range(rounds(15, 300)):
        records = list(map(json.loads, sample(name).splitlines() if name.endswith("l") else [sample(name)]))
        for _ in range(20):
            index = rng.randrange(len(records))
            records[index] = _with_a_wrong_value(records[index], rng)
        assert "fault" not in report("\n".join(map(json.dumps, records)))["outcomes"]
