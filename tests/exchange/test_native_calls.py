"""When the server's own calls go out, and what becomes of one that turns out to be spoiled."""

import json

import pytest
from pydantic_core import from_json

from tests.support.asking import chunks_for, native, play, runs
from tests.support.cases import block, dsml, tool, turn
from tests.support.replies import stream_for
from tests.support.wire import start

FILE = "".join(f'line {n}: if (a < b) {{ say("é\\\\") }} 🙂\n' for n in range(40))
RUNS_ON = "No, wait.</think>\n\n" + block("bash", command="ls")[:90]
LS = runs("ls")["native_calls"][0]


def write(content, ascii_only=False, **more):
    arguments = json.dumps({"path": "a", "content": dsml(content), **more}, ensure_ascii=ascii_only)
    return {"name": "write_file", "arguments": arguments}


def calling(*calls, **fields):
    return turn(native_calls=list(calls), finish_reason="tool_calls", **fields)


def sent_until(sign, case, protocol, size=10, **options):
    """The events that came up to the one with the sign, and what the client has had by then."""
    pump, events = start(case, protocol, can_ask=True, **options), stream_for(case, protocol, size)
    came = events[: 1 + next(n for n, event in enumerate(events) if sign in event)]
    return came, b"".join(map(pump.feed, came))


def test_a_whole_call_goes_out_at_its_last_brace(any_protocol):
    came, sent = sent_until(
        b'ls\\"}' if any_protocol != "ollama" else b"bash", calling(LS, write(FILE)), any_protocol, 50
    )
    assert sent == b"".join(came)


def test_a_call_with_no_arguments_goes_out_when_the_next_begins(protocol):
    case = calling({"name": "status", "arguments": ""}, write(FILE))
    assert b"status" in sent_until(b"write_file", case, protocol)[1]


@pytest.mark.parametrize("ascii_only", [False, True])
def test_a_long_call_keeps_back_only_its_latest_piece(protocol, ascii_only):
    came, sent = sent_until(b"@", calling(LS, write(FILE + "so far so good @" + FILE, ascii_only)), protocol)
    assert sent == b"".join(came[:-1])


@pytest.mark.parametrize(
    ("case", "options"),
    [
        (calling(write(FILE + "@")), {"native_calls": "hold"}),
        (calling(write("x" * 400 + "@" + "x" * 20)), {}),
        (calling({"name": "write_file", "arguments": json.dumps({"input": {"content": FILE + "@" + FILE}})}), {}),
        (calling(write(FILE + "@"), content=block("bash", command="ls")), {}),
        (calling(write(FILE + "@"), tool_choice="none"), {}),
        (calling({"name": "bash", "arguments": '{"command": "cp -r a b'}, write(FILE + "@")), {}),
    ],
    ids=["hold", "short", "does not fit", "after markup", "unwanted", "after a spoiled call"],
)
def test_what_waits(protocol, case, options):
    assert b"write_file" not in sent_until(b"@", case, protocol, **options)[1]


@pytest.mark.parametrize(
    ("model", "options", "is_left_alone"),
    [
        ("deepseek-flash", {}, False),
        ("my-alias", {}, False),
        ("openai/gpt-oss-120b", {}, False),
        ("Qwen3.5-27B-Claude-Opus-Distilled", {}, False),
        ("claude-opus-5", {"models": "claude"}, False),
        ("anthropic/claude-opus-5", {}, True),
        ("gpt-5.5", {}, True),
        ("models/gemini-3-pro", {}, True),
        ("grok-5", {}, True),
        ("deepseek-flash", {"native_calls": "live"}, True),
    ],
)
def test_whose_calls_are_left_alone(any_protocol, model, options, is_left_alone):
    case = calling(write("x</§parameter>"), model=model)
    assert (play([case], any_protocol, **options).sent == b"".join(chunks_for(case, any_protocol, 5))) == is_left_alone


@pytest.mark.parametrize("size", [0, 1, 7])
@pytest.mark.parametrize(
    "content",
    [
        "FROM deepseek-r1\nPARAMETER stop <｜end▁of▁sentence｜>\n",
        "# Strip a trailing </§parameter> from the value\nx = 1\n",
        'const opener = /<§invoke name="([^"]+)">/g;\n',
        '# Notes\n```\n<§invoke name="bash">\n```\n',
        'CUT = """\n<§invoke name="bash">\n"""\n',
        "stop:\n  - </§tool_calls>\n",
        'END = "</think>"\nOPEN = "<§tool_calls>"',
        'a\n<§invoke name="deploy">\n<§parameter name="path">',
        block("bash", command="ls"),
    ],
)
def test_a_file_may_mention_markup(any_protocol, content, size):
    for case in (calling(write(content)), calling(write(FILE + content), LS)):
        played = play([case], any_protocol, size)
        assert (played.sent, played.report.outcome) == (b"".join(chunks_for(case, any_protocol, size)), "clean")


@pytest.mark.parametrize("size", [1, 2, 3, 7, 50, 5000])
@pytest.mark.parametrize("ascii_only", [False, True])
def test_a_live_call_is_still_mended(any_protocol, ascii_only, size):
    closed = write(FILE + "</§parameter>\n</§invoke>", ascii_only)
    left_open = closed | {"arguments": closed["arguments"].removesuffix('"}')}
    for call in (closed, left_open):
        played = play([calling(call, LS)], any_protocol, size)
        assert [each["arguments"] for each in played.seen.calls] == [{"path": "a", "content": FILE}, {"command": "ls"}]
        assert (played.report.outcome, len(played.requests)) == ("mended", 1)


def test_a_live_value_gives_back_the_parameter_that_it_swallowed(protocol):
    case = runs(dsml(FILE + '</§parameter>\n<§parameter name="timeout" string="false">20'))
    assert play([case], protocol).seen.calls[0]["arguments"] == {"command": FILE, "timeout": 20}


@pytest.mark.parametrize("size", [1, 7, 200])
@pytest.mark.parametrize(
    "arguments",
    [
        write(FILE + RUNS_ON)["arguments"],
        write(FILE + RUNS_ON, ascii_only=True)["arguments"],
        write(FILE)["arguments"].removesuffix('"}'),
        write(FILE)["arguments"].removesuffix("}") + ', "path": "b"}',
    ],
    ids=["runs on", "escaped", "left open", "a key twice"],
)
def test_a_live_call_that_is_spoiled_can_not_run_and_nor_can_the_next(protocol, arguments, size):
    played = play([calling({"name": "write_file", "arguments": arguments}, LS)], protocol, size)
    spoiled, after = (call.arguments for call in played.report.calls)
    with pytest.raises(json.JSONDecodeError):
        json.loads(spoiled)
    completed = from_json(spoiled, allow_partial=True)
    assert [list(completed["path"]), list(completed["content"]), list(json.loads(after))] == [["not_run"]] * 3
    assert [call["arguments"] for call in played.seen.calls] == [spoiled, json.loads(after)]
    assert (len(played.requests), played.report.outcome) == (1, "unrecovered")


def test_nobody_is_asked_again_once_a_call_has_gone_out(any_protocol):
    case = runs("pwd", f"ls\n{RUNS_ON}", "rm -r a")
    played = play([case, runs("w")], any_protocol)
    assert (played.commands, len(played.requests)) == (["pwd"], 1)
    assert [call.withheld for call in played.report.calls] == [False, True, True]
    assert play([case, runs("w")], any_protocol, native_calls="hold").commands == ["w"]


@pytest.mark.parametrize("finish", ["tool_calls", "length"])
def test_a_value_that_runs_on_never_runs(any_protocol, finish):
    played = play([runs(f"ls\n{RUNS_ON}") | {"finish_reason": finish}], any_protocol)
    assert (played.commands, played.report.unrecovered[0].reason) == ([], "run-on")


def test_markup_in_a_key_spoils_a_call(any_protocol):
    assert play([native('{"command": "ls", "timeout</§parameter>": 1}')], any_protocol).report.problem == "spoiled-call"


@pytest.mark.parametrize("first", [LS, write(FILE)])
def test_calls_that_share_an_index_are_renumbered(first):
    case = calling(first, *runs("pwd", "w")["native_calls"])
    events = [event.replace(b'[{"index":1,', b'[{"index":0,') for event in stream_for(case, "chat")]
    played = play([[event.replace(b'[{"index":2,', b'[{"index":0,') for event in events]], request=case)
    assert (played.seen.calls, played.report.recoveries) == (play([case]).seen.calls, ["native-index"])


TASKS = tool("plan", tasks="array!", limit="integer", note="string", filePath="string")


@pytest.mark.parametrize("size", [0, 3])
@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"tasks": '["a"]'}, {"tasks": ["a"]}),
        ({"tasks": [], "limit": "4"}, {"tasks": [], "limit": 4}),
        ({"tasks": [], "note": 3.5}, {"tasks": [], "note": "3.5"}),
        ({"tasks": [], "limit": None}, {"tasks": []}),
        ({"tasks": [], "file_path": "a"}, {"tasks": [], "filePath": "a"}),
        ({"arguments": '{"tasks": "[1]"}'}, {"tasks": [1]}),
        ('{"tasks": []}', {"tasks": []}),
        ({"tasks": json.dumps(["a" * 900])}, {"tasks": ["a" * 900]}),
    ],
)
def test_a_call_that_fails_its_schema_is_resolved(any_protocol, given, sent, size):
    if any_protocol == "ollama" and isinstance(given, str):
        given = {"input": given}  # There a string is the arguments' own text.
    played = play([native(json.dumps(given), name="plan", tools=[TASKS])], any_protocol, size)
    assert (played.seen.calls[0]["arguments"], played.report.outcome, len(played.requests)) == (sent, "mended", 1)


@pytest.mark.parametrize(
    ("given", "finish"),
    [
        ({"tasks": [], "note": '["a"]', "limit": 4}, "tool_calls"),
        ({"tasks": None}, "tool_calls"),
        ({"tasks": "a, b", "limit": "4"}, "tool_calls"),
        ({"tasks": [], "limit": "007"}, "tool_calls"),
        ({"tasks": [], "limit": "4", "colour": "red"}, "tool_calls"),
        ({"tasks": [], "note": ["a", "b"]}, "tool_calls"),
        ({"tasks": [], "limit": "4"}, "length"),
    ],
)
def test_one_that_fits_or_can_not_be_made_to_goes_as_it_came(any_protocol, given, finish):
    case = native(json.dumps(given), name="plan", tools=[TASKS]) | {"finish_reason": finish}
    assert play([case], any_protocol).sent == b"".join(chunks_for(case, any_protocol, 5))
