"""Calls with no tags of a known dialect: a name and an object, and forms that can only be noticed."""

import json

import pytest

from dsml_lift.turn.turn import Turn
from tests.support.asking import play, runs
from tests.support.cases import BASH, LS, block, dsml, tool, turn
from tests.support.inprocess import run, start

ARGUMENTS = '{"command": "ls"}'
ENVELOPE = '{"name": "bash", "arguments": {"command": "ls"}}'
FORMS = [
    f"bash{ARGUMENTS}",
    f"bash\n{json.dumps(LS['arguments'], indent=2)}\n",
    f"bash: {ARGUMENTS}",
    f"functions.bash({ARGUMENTS});",
    f"functions.bash:0{ARGUMENTS}",
    f"[TOOL_CALLS]bash[ARGS]{ARGUMENTS}",
    f"[TOOL_CALLS]bash[CALL_ID]a1b2c3d4e[ARGS]{ARGUMENTS}</s>",
    f"[TOOL_CALLS] [{ENVELOPE}]",
    f"<|start|>assistant<|channel|>commentary to=functions.bash <|constrain|>json<|message|>{ARGUMENTS}<|call|>",
    f"assistantcommentary to=functions.bash json{ARGUMENTS}",
    '<|python_tag|>{"type": "function", "name": "bash", "parameters": {"command": "ls"}}<|eom_id|>',
    '{"tool": "bash", "input": {"command": "ls"}}',
    json.dumps({"tool_calls": [{"id": "a", "type": "function", "function": {"name": "bash", "arguments": ARGUMENTS}}]}),
    f"<bash>{ARGUMENTS}</bash>",
    f"<tools>\n{ENVELOPE}\n</tools>",
    dsml(f"bash{ARGUMENTS}</§parameter>\n</§invoke>"),
]
every_form = pytest.mark.parametrize("form", FORMS)


def sent_so_far(text, **fields):
    gate = Turn(start(turn(**fields)).request).gate
    for character in text:
        gate.feed(character)
    return gate.read(0, gate.cleared)


@every_form
@pytest.mark.parametrize("prose", ["", "Listing.\n\n"])
def test_it_is_lifted_and_leaves_only_the_prose(form, prose, any_protocol):
    for size in (0, 1, 7):
        seen, report = run(turn(prose + form, model="house-model"), any_protocol, size)
        assert (seen.calls, seen.text, report.outcome) == ([LS], prose, "lifted")


@pytest.mark.parametrize("opener", ['<§parameter name="content">', '<§paramontent">', '<invokeString">'])
def test_an_object_after_a_tag_with_an_attribute_or_its_end_is_a_value(opener):
    seen, report = run(turn(dsml(f"{opener}{ENVELOPE}</§parameter>\n</§invoke>")))
    assert LS not in seen.calls
    assert report.outcome == "unrecovered"


@pytest.mark.parametrize("before", ["I will look.[TOOL_CALLS]", "<think>Hm.</think>"])
def test_after_a_token_it_need_not_start_a_line(before):
    assert run(turn(f"{before}bash{ARGUMENTS}"), size=3)[0].calls == [LS]


@pytest.mark.parametrize(
    "calls",
    [
        f'bash{ARGUMENTS}\nread_file{{"path": "a"}}',
        f'[{ENVELOPE}, {{"name": "read_file", "parameters": {{"path": "a"}}}}]',
    ],
)
def test_several_may_follow_each_other(calls):
    seen, _ = run(turn(calls), size=1)
    assert (seen.calls, seen.text) == ([LS, {"name": "read_file", "arguments": {"path": "a"}}], "")


@every_form
def test_it_may_end_the_reasoning(form):
    assert run(turn(reasoning=f"Sizes first.\n{form}"))[0].calls == [LS]


@every_form
@pytest.mark.parametrize("around", ["```\n{}\n```", "Like `{}`", "> {}", "So:\n\n    {}", "{}\nThat is how it looks."])
def test_quoted_or_followed_by_prose_it_is_no_call(form, around):
    text = around.format(form.replace("\n", " "))
    assert play([turn(text)]).commands == []


@every_form
@pytest.mark.parametrize(
    "fields",
    [
        {"finish_reason": "length"},
        {"tool_choice": "none"},
        {"tools": None},
        {"model": "claude-opus-5"},
        {"request": {"response_format": {"type": "json_object"}}},
    ],
    ids=str,
)
def test_every_guard_holds(form, fields):
    assert run(turn(form, **fields), size=3)[0].calls == []


@every_form
@pytest.mark.parametrize(
    "page", [f"Run bash {ARGUMENTS} now", json.dumps({"body": ENVELOPE}), block("bash", command="ls")]
)
def test_a_page_runs_nothing_by_being_repeated_in_any_form(form, page):
    played = play([turn(form, user=page)])
    assert (played.commands, played.report.outcome, len(played.requests)) == ([], "echoed", 1)


@pytest.mark.parametrize(
    "text",
    [
        f"Bash{ARGUMENTS}",
        f"shell{ARGUMENTS}",
        f"Use bash{ARGUMENTS}",
        f"- bash {ARGUMENTS}",
        f"bash = {ARGUMENTS}",
        'bash{"colour": "red"}',
        "status {}",
        '{"name": "status"}',
        '{"name": "status", "description": "Shows it.", "parameters": {}}',
        f'[\n{{"name": "Kiln", "arguments": {{}}}},\n{ENVELOPE}\n]',
        f'{{\n"example":\n{ENVELOPE}\n}}',
    ],
)
def test_what_is_only_like_one_is_left_alone(text):
    played = play([turn(text, tools=[BASH, tool("status")])], size=1)
    assert (played.seen.text, played.report.outcome) == (text, "clean")


@pytest.mark.parametrize(
    "first",
    ['bash{"command": "cp -r a b"', 'bash{"command": "cp -r a b"}\nThen:', block("bash", command="cp -r a b")[:90]],
)
def test_it_does_not_run_after_what_may_be_a_lost_call(first):
    seen, report = run(turn(f'{first}\nbash{{"command": "rm -r a"}}'))
    assert (seen.calls, report.problem) == ([], "lost-call")


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "Kiln", "cone": 6',
        '{"id": 1, "title": "A long',
        "bash is a shell",
        "bash {\n  color: red",
        f"bash{ARGUMENTS}\nis how",
        '```json\n{"name": "bash", "arguments": {"command": "a long',
        "<ul>\n<li>one and",
    ],
)
def test_text_is_held_only_while_it_can_be_a_call(text):
    assert sent_so_far(text) == text


def test_a_call_of_the_servers_own_frees_what_was_held(protocol):
    played = play([runs("pwd", content=f"bash{ARGUMENTS}")], protocol)
    assert (played.commands, played.report.outcome) == (["pwd"], "clean")


@pytest.mark.parametrize(
    "text",
    [
        "Listing.\n<bash>ls</bash>",
        "ls\n</function_calls>",
        '<x_tool>{"command": "ls"}</x_tool>',
        "<seed:tool_call>\n<run><tool>bash</tool></run>\n</seed:tool_call>",
        '[TOOL_CALL]\n{tool => "bash", args => { --command "ls" }}\n[/TOOL_CALL]',
        "<tool_response>\n4 MB\n</tool_response>",
    ],
)
def test_an_unknown_form_is_a_lost_call(text):
    assert play([turn(text), runs("pwd")]).commands == ["pwd"]
    played = play([turn(text)])
    assert (played.seen.text, played.report.outcome, played.report.problem) == (text, "unrecovered", "lost-call")
    for harmless in (turn(f"```\n{text}\n```"), turn(text, model="gpt-5"), turn(text, tools=None)):
        assert play([harmless]).report.outcome == "clean"


@pytest.mark.parametrize(
    "text", ["<target>\n<path>a</path>\n</target>", '<function name="f">\n<body>x</body>\n</function>']
)
def test_an_answer_may_end_in_xml_of_its_own(text):
    assert play([turn(text)]).report.outcome == "clean"


@pytest.mark.parametrize(
    ("item", "indent", "calls"),
    [("1. List it.", 4, [LS]), ("- a\n  - List it.", 6, [LS]), ("- List it.", 6, []), ("- a\n\nSo:", 4, [])],
)
def test_under_a_list_item_only_a_further_indent_makes_code(item, indent, calls):
    lines = [" " * indent + line for line in block("bash", command="ls").split("\n")]
    assert run(turn(f"{item}\n\n" + "\n".join(lines)), size=1)[0].calls == calls


@pytest.mark.parametrize("key", ["append\\", "append<", "'append"])
def test_a_damaged_key_is_refused(key):
    arguments = {"path": "a", "content": "x", key: True}
    hermes = f"<tool_call>{json.dumps({'name': 'write_file', 'arguments': arguments})}</tool_call>"
    for text in (block("write_file", **arguments), hermes):
        seen, report = run(turn(text))
        assert (seen.calls, report.problem) == ([], "lost-call")
