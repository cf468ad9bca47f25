"""dsml-lift explain, on raw replies, plain text and what is neither."""

import html
import json
import random
import re
import subprocess
import sys
import textwrap

import pytest

from dsml_lift.commands.main import main
from tests.support.cases import (
    BASH,
    CASES,
    LEAK,
    LS,
    PROTOCOLS,
    block,
    dsml,
    options_of,
    protocols_of,
    request_for,
    turn,
)
from tests.support.dialects import WRITTEN
from tests.support.effort import rounds, spread
from tests.support.inprocess import run
from tests.support.manual import section
from tests.support.proxy import FLOWS, dsml_lift
from tests.support.replies import body_for, stream_for

# A value that a careless clean-up would change.
SCRIPT = "if true; then\n    printf 'a\\n' \"$b\" > c &amp; d\n\n- e\nfi"
TEXT = "I'll run it.\n\n" + block("bash", command=SCRIPT)
TURN = turn(TEXT)
CALLS = [{"name": "bash", "arguments": {"command": SCRIPT}}]


@pytest.fixture
def explain(tmp_path, monkeypatch, capsys):
    """The JSON that the command prints, or its exit status and message."""

    def saved(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    def command(paste, *arguments, tools=None):
        if tools is not None:
            arguments += "--tools", saved("tools", tools if isinstance(tools, str | bytes) else json.dumps(tools))
        monkeypatch.setattr(sys, "argv", ["dsml-lift", "explain", saved("paste", paste), "--json", *arguments])
        status = main()
        out, err = capsys.readouterr()
        return (status, err) if status else json.loads(out)

    return command


def calls(found):
    return [{"name": call["name"], "arguments": call["arguments"]} for call in found["calls"]]


def each_line(text, form):
    return "".join(form.format(line) + "\n" for line in text.split("\n"))


def bulleted(bullet):
    return bullet + " " + textwrap.indent(TEXT, "  ")[2:]


TEXTS = {
    "plain": TEXT,
    "blank lines around": f"\n\n{TEXT}\n\n\n",
    "CRLF": TEXT.replace("\n", "\r\n"),
    "UTF-8 with a BOM": TEXT.encode("utf-8-sig"),
    "PowerShell's UTF-16": (TEXT + "\n").replace("\n", "\r\n").encode("utf-16"),
    "a shell's prompt": f"$ codex exec go\n{TEXT}\n$ ",
    "an issue's fence": f"```xml\n{TEXT}\n```\n",
}
SCREENS = {
    "colours": each_line(TEXT, "\x1b[38;5;250m{}\x1b[0m"),
    "Claude Code": "> list the files\n\n" + bulleted("⏺") + "\n\n> ",
    "Codex": bulleted("•"),
    "opencode": each_line(TEXT, "  ┃  {}"),
    "indented": textwrap.indent(TEXT, "    "),
    "padded": each_line(TEXT, " {:<100}"),
    "an issue's quote": each_line(TEXT, "> {}"),
    "time stamps": each_line(TEXT, "2026-07-01T10:00:00.123Z {}"),
    "docker compose": each_line(TEXT, "agent-1  | {}"),
    "a JSON string": json.dumps(TEXT),
    "a JSON string without its quotes": json.dumps(TEXT, ensure_ascii=False)[1:-1],
    "a JSON field": f'"content": {json.dumps(TEXT)},',
    "a JSON log": json.dumps({"level": "info", "msg": "reply", "text": TEXT}),
    "Go's JSON": json.dumps(TEXT).replace("<", "\\u003c").replace(">", "\\u003e"),
    "twice encoded": json.dumps(json.dumps(TEXT)),
    "logfmt": f"time=10:00 level=info text={json.dumps(TEXT)} n=1",
    "Python's repr": f"ChatCompletionMessage(content={TEXT!r}, role='assistant', tool_calls=None)",
    "Python's bytes": repr(TEXT.encode()),
    "HTML": html.escape(TEXT),
    "a log's level": each_line(TEXT, "INFO {}"),
    "a box": each_line(TEXT, "│ {:<100}│"),
    "literal line breaks": block("bash", command="ls").replace("\n", "\\n"),
    "a name and an object": '• bash{"command": "ls"}',
}


@pytest.mark.parametrize("form", TEXTS)
def test_text_gives_the_same_call_however_it_was_saved(explain, form):
    found = explain(TEXTS[form])
    assert (found["outcome"], calls(found), found["causes"]) == ("lifted", CALLS, ["server-parser"])


def is_refused_as_a_copy(found):
    return isinstance(found, tuple) and found[0] == 1 and "Give the raw reply" in found[1]


@pytest.mark.parametrize("form", SCREENS)
def test_text_from_a_screen_or_a_log_is_refused(explain, form):
    assert is_refused_as_a_copy(explain(SCREENS[form]))


@pytest.mark.parametrize("name", WRITTEN)
@pytest.mark.parametrize("copied", [json.dumps, html.escape, lambda text: each_line(text, "    {}")])
def test_so_is_another_models(explain, name, copied):
    assert is_refused_as_a_copy(explain(copied("Listing.\n\n" + WRITTEN[name].write([LS]))))


@pytest.mark.parametrize("text", ["- a\n- b", "Write &lt;b&gt; or \\n.", dsml("A call opens with `<§invoke>`.")])
def test_prose_is_not_taken_for_a_screen(explain, text):
    assert explain(text)["outcome"] == "clean"


HEADERS = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"
STREAMS = {
    "plain": str,
    "CRLF": lambda body: body.replace("\n", "\r\n"),
    "no space": lambda body: body.replace("data: ", "data:"),
    "a comment first": lambda body: ": keep-alive\n\n" + body,
    "a BOM": lambda body: body.encode("utf-8-sig"),
    "UTF-16": lambda body: body.replace("\n", "\r\n").encode("utf-16"),
    "curl -i": lambda body: "HTTP/1.1 100 Continue\r\n\r\n" + HEADERS + body,
    "fenced": lambda body: f"```\n{body}```",
}
LOGGED_STREAMS = {
    "no blank lines": lambda body: body.replace("\n\n", "\n").strip(),
    "one line": lambda body: " ".join(body.splitlines()),
    "curl -v": lambda body: f"> POST /v1 HTTP/1.1\n< HTTP/1.1 200 OK\n<\n{body}* Connection #0 left intact\n",
    "curl with its request": lambda body: f'$ curl -d \'{{"model": "m", "messages": []}}\' URL\n{body}$ ',
    "a log": lambda body: each_line(body, "[10:00:00] DEBUG chunk: {}"),
    "Python's response": lambda body: "<Response [200]>\n" + body,
    "Python's lines": lambda body: "\n".join(repr(line.encode()) for line in body.splitlines()),
    "Python's chunks": lambda body: "\n".join(repr(each.encode() + b"\n\n") for each in body.split("\n\n")[:-1]),
    "a JSON string": lambda body: json.dumps({"body": body}),
    "wrapped": lambda body: re.sub(r"(.{71})(?=.)", "\\1\n", body),
    "indented": lambda body: textwrap.indent(body, "    "),
}


@pytest.mark.parametrize("form", STREAMS)
def test_a_stream_gives_the_same_call_however_it_was_saved(explain, form, protocol):
    found = explain(STREAMS[form](b"".join(stream_for(TURN, protocol)).decode()))
    assert (found["outcome"], calls(found), found["text"].strip()) == ("lifted", CALLS, "I'll run it.")


@pytest.mark.parametrize("form", LOGGED_STREAMS)
def test_a_stream_from_a_screen_or_a_log_is_refused(explain, form, protocol):
    assert is_refused_as_a_copy(explain(LOGGED_STREAMS[form](b"".join(stream_for(TURN, protocol)).decode())))


BODIES = {
    "plain": json.dumps,
    "jq": lambda body: json.dumps(body, indent=2, ensure_ascii=False),
    "curl -i": lambda body: HEADERS + "\n\n" + json.dumps(body),
}
LOGGED_BODIES = {
    "a log": lambda body: "10:00:00 INFO got " + json.dumps(body) + " in 2 s",
    "inside a JSON log": lambda body: json.dumps({"level": "info", "response": body}),
    "Python's dict": repr,
}


@pytest.mark.parametrize("form", BODIES)
def test_a_json_reply_gives_the_same_call_however_it_was_saved(explain, form, protocol):
    found = explain(BODIES[form](json.loads(body_for(TURN, protocol))))
    assert (found["outcome"], calls(found)) == ("lifted", CALLS)


@pytest.mark.parametrize("form", LOGGED_BODIES)
def test_a_json_reply_from_a_log_is_refused(explain, form, protocol):
    assert is_refused_as_a_copy(explain(LOGGED_BODIES[form](json.loads(body_for(TURN, protocol)))))


@pytest.mark.parametrize(("reason", "cause"), [("stop", "server-parser"), ("length", "token-limit")])
@pytest.mark.parametrize("size", [5, 10_000])
def test_ollamas_ndjson(explain, size, reason, cause):
    def line(text, **end):
        return json.dumps({"model": "deepseek-v4", "message": {"role": "assistant", "content": text}} | end) + "\n"

    *pieces, last = (TEXT[start : start + size] for start in range(0, len(TEXT), size))
    body = "".join(line(piece, done=False) for piece in pieces) + line(last, done=True, done_reason=reason)
    found = explain(body, tools=[BASH])
    assert (calls(found), found["causes"]) == (CALLS, [cause])


def settings_of(case):
    return [f"--set=dsml_{name}={value}" for name, value in options_of(case).items()]


def test_every_case_comes_out_as_in_the_proxy(explain):
    for case in spread(CASES.values(), 60, "bodies"):
        protocol = protocols_of(case)[-1]
        report = run(case, protocol)[1]
        found = explain(body_for(case, protocol), *settings_of(case), tools=request_for(case, protocol))
        assert (found["outcome"], found["causes"]) == (report.outcome, report.causes), case["id"]
        assert [call["name"] for call in found["calls"]] == [call.name for call in report.calls], case["id"]


def test_the_bare_text_of_a_case_comes_out_as_in_the_proxy(explain):
    for case in spread(CASES.values(), 60, "texts"):
        if case["content"].strip() and not case.keys() & {"reasoning", "native_calls"}:
            protocol = protocols_of(case)[0]
            report, request = run(case, protocol)[1], request_for(case, protocol)
            found = explain(
                case["content"], "--finish-reason", case["finish_reason"], *settings_of(case), tools=request
            )
            if is_refused_as_a_copy(found):
                assert not report.calls, case["id"]
                continue
            shown = [call["arguments"] for call in found["calls"]]
            sent = [json.loads(each) if each.startswith("{") else each for each in (c.arguments for c in report.calls)]
            assert (found["outcome"], shown) == (report.outcome, sent), case["id"]


@pytest.mark.parametrize("written_for", PROTOCOLS)
@pytest.mark.parametrize("is_whole", [False, True])
def test_tools_of_any_protocol_fit_any_reply(explain, written_for, is_whole):
    case, request = turn(block("shell", cmd="ls")), request_for(LEAK, written_for)
    for paste in (case["content"], *(body_for(case, protocol) for protocol in PROTOCOLS)):
        assert calls(explain(paste, tools=request if is_whole else request["tools"])) == [LS]


@pytest.mark.parametrize(
    "tools",
    [[BASH], BASH, {"tools": [BASH]}, json.dumps([BASH]).encode("utf-16"), f"```json\n{json.dumps([BASH])}\n```"],
)
def test_bare_tools(explain, tools):
    assert calls(explain(block("shell", cmd="ls"), tools=tools)) == [LS]


def test_a_whole_request_brings_its_guards(explain, protocol):
    for fields, cause in (({"user": TEXT}, "echoed-input"), ({"tool_choice": "none"}, "tool-choice-none")):
        found = explain(TEXT, tools=request_for(TURN | fields, protocol))
        assert (found["calls"], found["causes"]) == ([], [cause])


def test_with_no_tools_even_unmarked_markup_is_read(explain):
    found = explain(TEXT.replace(dsml("§"), ""))
    assert calls(found) == CALLS
    assert "No tools were given" in found["notes"][0]
    assert explain(TEXT.replace(dsml("§"), ""), "--model", "gpt-5")["outcome"] == "clean"


def test_markup_that_the_model_quoted_stays_quoted(explain):
    found = explain(f"Like this:\n```\n{TEXT}\n```")
    assert (found["outcome"], [each["reason"] for each in found["problems"]]) == ("clean", ["quoted"])


def test_a_reply_that_a_call_writes_is_a_value(explain):
    value = b"".join(stream_for(turn("Hi."), "chat")).decode()
    assert explain(block("write", content=value))["calls"][0]["arguments"] == {"content": value}


def test_options_and_the_finish_reason_apply(explain):
    cut = TEXT.partition("fi<")[0]
    assert "--finish-reason length" in explain(cut)["notes"][-1]
    assert explain(cut, "--finish-reason", "length")["causes"] == ["token-limit"]
    assert explain(block("deploy", a="b"), "--set", "dsml_unoffered=text", tools=[BASH])["reasons"] == ["unoffered"]


def test_a_stream_that_is_cut_anywhere_gives_no_call_and_says_so(explain, protocol):
    body = b"".join(stream_for(turn(block("bash", command="a" * 100 + "z" * 400)), protocol, 100))
    for end in range(body.index(b"zzz"), body.index(b"z</"), 23):
        found = explain(body[:end])
        assert (found["calls"], found["causes"]) == ([], ["dropped-connection"])
        assert "copy the rest" in found["notes"][-1]


def test_what_follows_a_replys_end_is_not_passed_over(explain, protocol):
    first, second = (b"".join(stream_for(each, protocol)) for each in (turn("Hi."), LEAK))
    bodies = b"\n".join(body_for(each, protocol) for each in (turn("Hi."), LEAK))
    for paste in (first + second, first + second[:70], first + TEXT.encode(), bodies):
        status, said = explain(paste)
        assert status == 1
        assert "several replies" in said or "damaged" in said
    assert "several replies" in explain(first + second)[1]
    assert "several replies" in explain(bodies)[1]


def test_a_gateways_cost_may_follow_the_end(explain):
    assert calls(explain(b"".join(stream_for(TURN, "chat")) + b'data: {"choices":[],"cost":"0"}\n\n')) == CALLS


def test_a_stream_that_is_cut_before_its_leak_is_not_clean(explain, protocol):
    status, said = explain(b"".join(stream_for(TURN, protocol)[:4]))
    assert (status, "no last event" in said) == (1, True)


@pytest.mark.parametrize("damaged", [b"ta: {", b"data: "])
def test_an_event_that_lost_its_start_is_not_passed_over(explain, protocol, damaged):
    events = stream_for(turn("Hello there, all of you."), protocol)
    events[4] = events[4].replace(b"data: {", damaged)
    assert is_refused_as_a_copy(explain(b"".join(events)))


@pytest.mark.parametrize("paste", ['{"who": "model", "said": "Hi."}\n' * 2, '[\n  {"said": "Hi."}\n]', '{"said": "H'])
def test_json_of_an_unknown_format_is_not_clean(explain, paste):
    assert "in a format that we know" in explain(paste)[1]


@pytest.mark.parametrize("form", ["user\ngo\ncodex\n{}\n", "$ pi -p go\n{}\n", "> go\n\n⏺ {}\n", "Assistant: {}\n"])
def test_a_screen_of_several_turns_is_sent_to_the_session_file(explain, form):
    status, said = explain(form.format("Hi.") + form.format(TEXT))
    assert status == 1
    assert all(words in said for words in ("several turns", "~/.codex/sessions", "opencode export"))


def test_a_call_may_write_what_looks_like_several_turns(explain):
    assert explain(block("write", content="user\ncodex\nuser\ncodex\n"))["outcome"] == "lifted"


STREAM = b"".join(stream_for(LEAK, "chat")).decode()


@pytest.mark.parametrize(
    ("paste", "tools", "message"),
    [
        (" \n", None, "paste: it is empty"),
        (b"\x1f\x8b\x08\x00\xff\xfe", None, "not UTF-8 text"),
        ((FLOWS / "quoted.flow").read_bytes(), None, "dsml-lift report"),
        ('{"log": {"entries": []}}', None, "dsml-lift report"),
        (json.dumps(request_for(LEAK, "chat")), None, "it is a request"),
        ('{"error": {"message": "Insufficient Balance"}}', None, "Insufficient Balance"),
        (body_for(LEAK, "chat")[:-150], None, "Give the raw reply"),
        (STREAM.replace('"Lis', '"L"is'), None, "Give the raw reply"),
        (STREAM.replace("24}}", "24},}"), None, "Give the raw reply"),
        (TEXT, "[{'name': 'bash'}]", "tools: it is not valid JSON"),
        (TEXT, '["bash"]', "neither an array of tools nor a request"),
        (TEXT, '[{"type": "function", "function": {}}]', "tool 1 has no name"),
    ],
    ids=range(12),
)
def test_bad_input_is_refused_with_its_cause(explain, paste, tools, message):
    status, said = explain(paste, tools=tools)
    assert status == 1
    assert message in said


@pytest.mark.parametrize("argument", ["--set=dsml_unofered=text", "--set=dsml_max_held=lots", "--finish-reason=no"])
def test_a_bad_argument_is_named(explain, argument):
    status, said = explain(TEXT, argument)
    assert status == 2
    assert argument.split("=")[1] in said


def test_the_installed_command_reads_a_file_or_standard_input_and_prints_no_control_codes():
    shown = dsml_lift("explain", FLOWS / "garbled-wrapper.txt").stdout
    assert shown.startswith("Outcome:      lifted")
    assert "Call: exec_command (lifted)" in shown
    result = dsml_lift("explain", input=block("bash", command="\x1b[2J\x07"), env={"LC_ALL": "C"}, fresh=True)
    assert r"\x1b[2J\x07" in result.stdout
    assert not {"\x1b", "\x07"} & set(result.stdout)
    assert "No such file" in dsml_lift("explain", "absent.txt").stderr


def test_explain_does_not_wait_for_mitmproxy_to_load():
    code = "import sys; from dsml_lift.commands.main import main; main(); sys.exit('mitmproxy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, "explain"], input=b"Hello.", check=True, capture_output=True)


def test_the_manual_has_every_json_key(explain):
    listed = section("reference.md", "JSON output").partition("For a session")[0]
    # Inner keys stand in parentheses.
    assert set(re.findall(r"`(\w+)`", re.sub(r"\(.*?\)", "", listed))) == set(explain(TEXT))


def test_a_paste_that_is_damaged_blindly_is_explained_or_refused(explain):
    rng = random.Random(1)
    streams = [form(b"".join(stream_for(LEAK, each, 40)).decode()) for form in STREAMS.values() for each in PROTOCOLS]
    bodies = [form(json.loads(body_for(LEAK, each))) for form in BODIES.values() for each in PROTOCOLS]
    for paste in [*TEXTS.values(), *SCREENS.values(), *streams, *bodies] * rounds(1, 3):
        data = paste if isinstance(paste, bytes) else paste.encode()
        start, end = sorted(rng.randrange(len(data)) for _ in range(2))
        found = explain(rng.choice([data[:start] + data[end:], data[start:end], data[:end] + data[start:]]))
        assert found["outcome"] != "fault" if isinstance(found, dict) else found[1].startswith("dsml-lift: "), found


@pytest.mark.parametrize("start", ["data: ", STREAM[:600].rpartition("data: ")[0] + "data: "], ids=len)
def test_json_that_nests_without_end(explain, start):
    assert is_refused_as_a_copy(explain(start + '{"a":' * 100_000 + "\n\n"))


@pytest.mark.parametrize("name", WRITTEN)
@pytest.mark.parametrize("tools", [None, [BASH]])
def test_another_models_call_is_recognised(explain, name, tools):
    text = "Listing.\n\n" + WRITTEN[name].write([LS])
    found = explain(cut_off := text[: text.rindex("command") + 9], tools=tools)
    assert (found["outcome"], found["problems"][0]["where"]["line"] in cut_off) == ("unrecovered", True)
    found = explain(text, tools=tools)
    assert (found["dialect"], found["outcome"], calls(found)) == (name, "lifted", [LS])


def test_a_repair_marks_its_tag(explain):
    (repair,) = explain(block("bash", command="ls").replace(dsml("</§parameter>"), dsml("</§>")))["repairs"]
    where = repair["where"]
    assert (repair["recovery"], where["line"][where["start"] : where["end"]]) == ("nameless-closer", dsml("</§>"))
