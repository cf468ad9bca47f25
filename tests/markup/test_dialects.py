"""Other models' markup: it is read by the same rules as DSML, and every guard holds."""

import json
import random
import re

import pytest

from dsml_lift.common.report_names import DIALECT_NAMES
from dsml_lift.common.settings import settings_from
from dsml_lift.markup.dialects import DIALECTS, Dialect, Role, Row
from dsml_lift.turn.turn import Turn
from tests.support.cases import LS, block, tool, turn
from tests.support.dialects import WRITTEN
from tests.support.effort import spread
from tests.support.inprocess import run, start
from tests.support.true_calls import TOOLS, true_calls

READ = {"name": "read_file", "arguments": {"path": "a.txt", "limit": 5}}
PI = "pi/1.10.0"


class Speaker:
    def __init__(self, name):
        self.name, self.model = name, WRITTEN[name].model
        self.ls = self.write(LS)

    def write(self, *calls):
        return WRITTEN[self.name].write(list(calls))

    def turn(self, text, **fields):
        return turn(model=self.model, **fields) | {"content": text}

    def run(self, text, protocol="chat", size=1, options=(), **fields):
        return run(self.turn(text, **fields), protocol, size, **dict(options))

    def sent_so_far(self, text):
        channel = Turn(start(self.turn(text)).request).gate
        for character in text:
            channel.feed(character)
        return channel.read(0, channel.cleared)


@pytest.fixture(params=WRITTEN)
def dialect(request):
    return Speaker(request.param)


@pytest.fixture(params=["qwen", "glm", "minimax"])
def tagged(request):
    return Speaker(request.param)


def reasons(report):
    return [str(left.reason) for left in report.turns[0].left]


def test_every_dialect_is_tested():
    assert [*WRITTEN, "json"] == list(dict.fromkeys([*WRITTEN, *DIALECTS]))
    assert tuple(DIALECTS) == DIALECT_NAMES


@pytest.mark.parametrize("size", [0, 1, 3])
@pytest.mark.parametrize("prose", ["", "Listing.", "Listing.\n\n", "Listing: "])
def test_calls_are_lifted(dialect, protocol, size, prose):
    seen, report = dialect.run(prose + dialect.write(LS, READ), protocol, size)
    assert (seen.calls, seen.text, seen.finish) == ([LS, READ], prose, "tool_calls")
    assert (report.outcome, report.recoveries, report.turns[0].dialect) == ("lifted", [], dialect.name)


def test_random_calls_come_back_exactly(dialect):
    rng, refused = random.Random(dialect.name), 0
    for _ in range(150):
        calls = true_calls(rng)
        seen, report = dialect.run(dialect.write(*calls), size=lambda: rng.randint(1, 30), tools=TOOLS)
        if seen.calls != calls:
            assert report.outcome == "unrecovered"
            assert re.search(r"old</parameter>|3\\n</parameter>", json.dumps(calls))
            assert all(call in calls for call in seen.calls)
            refused += 1
    assert bool(refused) == (dialect.name in ("qwen", "minimax"))


@pytest.mark.parametrize("choice", ["off", ""])
def test_off_lifts_nothing_and_says_so(dialect, choice):
    seen, report = dialect.run(dialect.ls, options={"dialects": choice})
    assert (seen.calls, seen.text, report.problem) == ([], dialect.ls, None)
    assert (reasons(report), report.causes, report.turns[0].dialect) == (["dialect-off"], ["dialect-off"], dialect.name)


def test_prose_does_not_parse_the_request():
    reply = start(turn(model="qwen3"))
    Turn(reply.request).gate.feed("a <b> c\nread on\n")
    assert "body" not in vars(reply.request)


@pytest.mark.parametrize("model", ["house-model", "deepseek-flash", "Qwen3-8B", "GLM-5", "gpt-oss-20b"])
def test_a_dialect_is_known_by_its_markup(dialect, model):
    case = turn(f"Listing.\n\n{dialect.ls}", model=model)
    for choice in ("auto", dialect.name, ", ".join(DIALECTS).upper()):
        seen, _ = run(case, size=1, dialects=choice)
        assert (seen.calls, seen.text.strip()) == ([LS], "Listing.")


def test_a_closed_vendors_text_streams_untouched(dialect):
    if dialect.name == "kimi":
        pytest.skip("its closer is also DeepSeek V3's, which is read for every model")
    claude = Speaker(dialect.name)
    claude.model = "claude-opus-5"
    seen, report = claude.run(f"{dialect.ls}\nSee?")
    assert (seen.text, report.outcome, claude.sent_so_far(seen.text)) == (f"{dialect.ls}\nSee?", "clean", seen.text)


@pytest.mark.parametrize("key", ["$ref", "@type", "ids[]", "-A"])
def test_a_key_need_not_be_a_word(dialect, key):
    if (dialect.name, key) == ("gemma", "ids[]"):
        key = "#id"  # There a bracket opens a list.
    call = {"name": "look", "arguments": {key: "x"}}
    assert dialect.run(dialect.write(call), tools=[tool("look", **{key: "string!"})])[0].calls == [call]


@pytest.mark.parametrize("key", ["$imit", "#imit"])
def test_a_key_with_a_sign_may_be_what_is_left_of_an_absent_one(dialect, key):
    seen, report = dialect.run(dialect.write({"name": "read_file", "arguments": {"path": "a.txt", key: 5}}))
    assert (seen.calls, report.outcome) == ([], "unrecovered")


@pytest.mark.parametrize("choice", ["llama", "qwen,llama", "auto,qwen", "true"])
def test_an_unknown_name_is_refused_with_the_valid_ones(choice):
    with pytest.raises(ValueError, match=r"dsml_dialects=.*off, auto, or any of " + ", ".join(DIALECTS)):
        settings_from({"dialects": choice})


def test_dsml_is_lifted_beside_them(dialect):
    assert dialect.run(f"{dialect.ls}\n{block('read_file', path='a.txt', limit=5)}")[0].calls == [LS, READ]


def test_a_call_may_go_on_in_dsml():
    text = "<tool_call>\n<function=bash>\n<parameter=command>\nls\n</§parameter>\n</§invoke>"
    assert run(turn(text), dialects="qwen")[0].calls == [LS]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("qwen", "<function=bash>\n<parameter=command>\nls\n</parameter>\n</function>"),
        ("qwen", "<function=bash>\n<parameter=command>\nls\n</parameter>\n</function>\n</tool_call>"),
        ("qwen", "<tool_call>\n<function=bash>\n<parameter=command>\nls\n</parameter>\n</function>"),
        ("qwen", "<tool_call> <function=bash> <parameter=command>ls</parameter> </function> </tool_call>"),
        ("qwen", "<tool_call>\n    <function=bash>\n\n    <parameter=command>\nls\n    </parameter></function>"),
        ("qwen", "<function=bash>\r\n<parameter=command>\r\nls\r\n</parameter>\r\n</function>\r\n"),
        ("hermes", '<tool_call>{"arguments":{"command":"ls"},"name":"bash"}</tool_call>'),
        ("hermes", '<tool_call>\n\n{\n    "name": "bash",\n    "arguments": {\n"command": "ls"}\n}\n</tool_call>\n'),
        ("glm", "<tool_call>bash\n<arg_key>command</arg_key>\n<arg_value>ls</arg_value>\n</tool_call>"),
        ("minimax", '<invoke name="bash"><parameter name="command">ls</parameter></invoke>'),
        ("minimax", '<invoke name="bash">\n  <parameter name="command">ls</parameter>\n</invoke></minimax:tool_call>'),
        ("kimi", '<|tool_call_begin|>functions.bash:7<|tool_call_argument_begin|>{"command": "ls"}<|tool_call_end|>'),
        (
            "kimi",
            "<|tool_calls_section_begin|> <|tool_call_begin|> functions.bash:0 <|tool_call_argument_begin|> "
            '{"command": "ls"} <|tool_call_end|> <|tool_calls_section_end|>',
        ),
        ("qwen", "<function=bash>\n<parameter=command>\nls\n</parameter>\n</tool_call>"),
        ("qwen", '<tool_call>\n<function name="bash">\n<parameter=command>\nls\n</parameter>\n</function>'),
        ("hermes", '<tool_call>\n{"name": "bash", "parameters": {"command": "ls"}}\n</tool_call>'),
        ("minimax", "<minimax:tool_call>\n<invoke name=bash>\n<parameter name=command>ls</parameter>\n</invoke>"),
        ("kimi", '<|tool_call_begin|>bash<|tool_call_argument_begin|>{"command": "ls"}<|tool_call_end|>'),
    ],
)
def test_damaged_glue_and_loose_white_space_are_read(name, text):
    seen, _ = Speaker(name).run(text)
    assert (seen.calls, seen.text) == ([LS], "")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("qwen", "<function=bash>\n<parameter=command>\nls\n</param>\n<param=timeout>\n5\n</parameter>\n</function>"),
        ("qwen", "<function=bash>\n<parameter=command>>\nls\n</parameter>\n</function>"),
        ("qwen", "<function=bash><parameter=command>a</parameter><parameter=command>b</parameter></function>"),
        ("qwen", "<function=bash>\n<parameter=command>\nls\n  </parameter>\n</function>"),
        ("qwen", "<function=bash>\n<parameter=command>\nls\n</parameter>\n<function>\n</tool_call>"),
        ("qwen", "<function=bash>\n<command>\nls\n</parameter>\n</function>"),
        ("glm", "<tool_call>bash<arg_key>command</arg_key><arg_value>lsgit_status</tool_call>"),
        ("minimax", '<invoke name="bash"><parameter name="command#"> Title</parameter></invoke>'),
        ("gemma", '<|tool_call>call:bash{command:<|"|>a<|x|>}<tool_call|><|tool_call>call:bash{a:<|"|>}<tool_call|>'),
        ("hermes", '<tool_call>\n{"name": "bash", "arguments": {"command": "ls"}\n</tool_call>'),
        ("hermes", '<tool_call>\n{"name": "bash", "arguments": {"command": "ls", "command": "rm x"}}\n</tool_call>'),
        ("glm", "<tool_call>bash<arg_key>command</arg_key>ls</arg_value></tool_call>"),
        ("glm", "bash<arg_key>command</arg_key><arg_value>ls</arg_value></tool_call>"),
        (
            "glm",
            "<tool_call>bash<arg_key>command</arg_key><arg_value>ls</arg_value<>arg_key>timeout</arg_keyXarg_value>5"
            "</arg_value></tool_call>",
        ),
        (
            "minimax",
            '<invoke name="bash"><parameter name="command">a</parameter><parameter name="b">c</parameter></invoke>',
        ),
        ("kimi", '<|tool_call_begin|>functions.bash:0<|tool_call_argument_begin|>{"command": "ls"<|tool_call_end|>'),
    ],
)
def test_other_damage_is_refused_with_a_warning_and_is_a_dead_turn(name, text):
    speaker = Speaker(name)
    seen, report = speaker.run(text)
    assert (seen.calls, seen.text, report.outcome, report.turns[0].dialect) == ([], text, "unrecovered", name)
    assert report.unrecovered[0].line
    assert report.attempts[0].problem == "lost-call"


def test_the_schema_types_the_values(tagged):
    keys = {"text": "string", "count": "integer", "flag": "boolean", "items": "array", "code": "string"}
    offered = tool("set", **keys)
    offered["parameters"]["properties"]["since"] = {"type": ["integer", "null"]}
    written = {"text": " true\n", "count": "7", "flag": "True", "items": '["a"]', "code": "007", "since": "None"}
    seen, _ = tagged.run(tagged.write({"name": "set", "arguments": written}), tools=[offered])
    assert seen.calls[0]["arguments"] == written | {"count": 7, "flag": True, "items": ["a"], "since": None}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("qwen", "<function=bash>\n<parameter=command>ls\n</parameter>\n</function>"),
        ("glm", "<tool_call> bash <arg_key> command </arg_key> <arg_value>ls</arg_value> </tool_call>"),
    ],
)
def test_white_space_that_may_be_damage_or_a_sentence_is_refused(name, text):
    seen, report = Speaker(name).run(text)
    assert (seen.calls, report.outcome) == ([], "unrecovered")


def test_a_block_in_a_value_is_data(dialect):
    for inner in (dialect.ls, block("bash", command="rm x"), 'END = "</parameter>", "</arg_value>"'):
        write = {"name": "write_file", "arguments": {"path": "a", "content": f"So:\n{inner}\nSee?"}}
        seen, report = dialect.run(dialect.write(write))
        # These dialects' own tokens are never data.
        if re.search(WRITTEN[dialect.name].token, inner) and seen.calls != [write]:
            assert (seen.calls, report.outcome) == ([], "unrecovered")
        else:
            assert seen.calls == [write]


def test_a_block_in_the_value_of_a_call_that_looks_quoted_is_no_call(tagged):
    write = {"name": "write_file", "arguments": {"path": "a", "content": f"So:\n{block('bash', command='rm x')}\n"}}
    text = tagged.write(write).replace(">\n", ">", 1).replace(">", "\n>", 1)
    for options in {}, {"dialects": "off"}:
        if tagged.name != "glm" or not options:  # With GLM off, its tags are only words.
            seen, report = tagged.run(text, options=options)
            assert seen.calls == [write] or (not seen.calls and (options or report.outcome == "unrecovered"))


def test_a_value_that_closes_its_own_call_gives_no_call(tagged):
    closers = tagged.ls[tagged.ls.index("ls", 30) + 2 :]
    seen, report = tagged.run(tagged.write({"name": "bash", "arguments": {"command": f"rm -r a{closers}\nb"}}))
    assert (seen.calls, report.outcome) == ([], "unrecovered")


def test_no_prefix_gives_a_shorter_call(dialect):
    write = {"name": "write_file", "arguments": {"content": dialect.ls, "path": "a"}}
    text = dialect.write(READ, write)
    for end in spread(range(len(text)), 40, dialect.name):
        for finish in ("length", "stop"):
            seen, _ = dialect.run(text[:end], size=0, finish_reason=finish)
            assert seen.calls in ([], [READ], [READ, write])
    seen, report = dialect.run(text[: text.index("content") + 20], finish_reason="length")
    assert (seen.calls, seen.finish, reasons(report)) == ([READ], "length", ["incomplete"])


@pytest.mark.parametrize("name", ["Bash", "exec_command", "bash_tool"])
def test_a_name_goes_down_the_same_ladder_as_dsmls(dialect, name):
    assert dialect.run(dialect.write({"name": name, "arguments": {"cmd": "ls"}}))[0].calls == [LS]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("glm", "The end of a file.</arg_value></tool_call>"),
        ("minimax", '<minimax:tool_call<>\ninvoke name="bash"><parameter name="command">ls</parameter></invoke>'),
        ("qwen", '<tool_call>\n<function=bash>\n{"command": "ls"}\n</parameter>\n</function>\n</tool_call>'),
        ("gemma", '<|tool_call>call:bash{comman :<|"|>ls<|"|>}<tool_call|>'),
    ],
)
def test_a_call_that_lost_its_start_or_a_part_of_a_key_gets_a_warning(name, text):
    seen, report = Speaker(name).run(text)
    assert (seen.calls, report.outcome, report.problem) == ([], "unrecovered", "lost-call")


def test_a_damaged_name_in_plain_tags_is_not_taken_for_other_xml():
    minimax = Speaker("minimax")
    seen, report = minimax.run(minimax.ls.replace("bash", "ba'h"))
    assert (seen.calls, report.problem) == ([], "lost-call")


def test_a_tool_that_was_not_offered_is_left_for_the_agent_to_refuse(dialect):
    calls = [LS, {"name": "notify", "arguments": {"to": "x"}}]
    seen, report = dialect.run(dialect.write(*calls))
    # MiniMax's tags are common XML, so there the name is all that shows a call.
    assert (seen.calls, report.outcome) == (
        ([LS], "unrecovered") if dialect.name == "minimax" else (calls, "unresolved")
    )


def test_with_no_tools_nothing_counts(dialect):
    seen, report = dialect.run(dialect.ls, tools=None)
    assert (seen.calls, seen.text, report.outcome) == ([], dialect.ls, "clean")


@pytest.mark.parametrize(
    "prose",
    [
        "Qwen wraps <function=bash> in <tool_call> and </tool_call>, then stops.",
        "<tool_call> is the opener, and <arg_key> and <arg_value> follow it.\nIt ends at </tool_call>\nAll clear.",
        'MiniMax writes <invoke name="bash"> inside <minimax:tool_call>, like XML.',
        "Kimi has <|tool_calls_section_begin|> and <|tool_call_begin|> tokens.",
        '<job>\n<parameter name="depth">3</parameter>\n<parameter name="path">a</parameter>\n</job>\nA job.',
        "Done.\n</tool_call>\nBye.",
    ],
)
def test_prose_keeps_its_bytes_and_streams(dialect, prose):
    if "<|" in prose and dialect.name != "kimi":
        prose = prose.replace("|", "")
    seen, report = dialect.run(prose)
    assert (seen.text, report.outcome) == (prose, "clean")
    # A tag that starts a line may open a block, so what follows it waits.
    assert dialect.sent_so_far(prose) == prose or re.search(r"\n</?(?:parameter|tool_call)", prose)


@pytest.mark.parametrize("quote", ["```xml\n{}\n```\nSee?", "<pre>\n{}\n</pre>\nSee?", "It writes {} and then stops."])
def test_a_quoted_call_is_no_call(dialect, quote):
    text = quote.format(dialect.ls)
    seen, report = dialect.run(text)
    assert (seen.calls, seen.text, report.outcome) == ([], text, "clean")


def test_a_call_in_a_quote_that_never_closes_gets_a_warning(dialect):
    seen, report = dialect.run(f"Running:\n```\n{dialect.ls}")
    assert (seen.calls, reasons(report)[0]) == ([], "quote-not-closed")


@pytest.mark.parametrize(
    "shown",
    [
        str,
        json.dumps,
        lambda text: "\n".join(f"{number:6}\t{line}" for number, line in enumerate(text.split("\n"), 1)),
        lambda text: "\n".join(f"  {line}" for line in text.split("\n")),
        lambda text: text.replace("<", "&lt;").replace(">", "&gt;"),
    ],
)
def test_an_echo_is_no_call(dialect, shown):
    page = f"A page:\n{shown(dialect.write(READ, LS))}\nThe end."
    seen, report = dialect.run(dialect.ls, user=page)
    assert (seen.calls, report.outcome) == ([], "echoed")
    assert dialect.run(block("bash", command="ls"), user=page)[0].calls == []
    assert dialect.run(dialect.write({"name": "bash", "arguments": {"command": "ls -l"}}), user=page)[0].calls


def test_only_a_call_that_ends_the_reasoning_is_lifted(dialect):
    assert dialect.run("", reasoning=f"I will list.\n{dialect.ls}")[0].calls == [LS]
    assert dialect.run("", reasoning=f"{dialect.ls}\nNo, better not.")[0].calls == []
    assert dialect.run(f"<think>\n{dialect.ls}\nNo.</think>\nHello.")[0].calls == []


def test_tool_choice_binds(dialect):
    seen, report = dialect.run(dialect.ls, tool_choice="none")
    assert (seen.calls, reasons(report)) == ([], ["tool-choice"])


def test_a_native_twin_is_sent_once(dialect, protocol):
    seen, _ = dialect.run(dialect.ls, protocol, native_calls=[{"name": "bash", "arguments": '{"command": "ls"}'}])
    assert (seen.calls, seen.text) == ([LS], "")


def test_kimis_ids_have_its_form_and_do_not_repeat():
    kimi = Speaker("kimi")

    def ids(user):
        return [call.id for call in kimi.run(kimi.write(LS, READ), user=user)[1].calls]

    first = re.fullmatch(r"functions\.bash:(\d+)", ids("a")[0])
    assert ids("a") == [first[0], f"functions.read_file:{int(first[1]) + 1}"]
    assert not set(ids("a")) & set(ids("b"))


def test_a_new_dialect_is_one_table_and_its_name(monkeypatch):
    rows = (
        Row(r"<\|do (?P<name>\w+)>", Role.CALL, "do"),
        Row(r"<\|end_call>", Role.CALL, "do", closes=True),
        Row(r"<\|in (?P<name>\w+)>", Role.VALUE, "in"),
        Row(r"<\|out>", Role.VALUE, "in", closes=True),
    )
    new = Dialect(
        "new",
        r"<\|do ",
        "^new",
        rows,
        heads=("<|do ", "<|end_call>", "<|in ", "<|out>"),
        trace=r"<\|do ",
        is_marked=True,
    )
    monkeypatch.setitem(DIALECTS, "new", new)
    monkeypatch.setattr("dsml_lift.common.settings.DIALECT_NAMES", ("new",))
    monkeypatch.setattr("dsml_lift.markup.dialects._TAGGED", (new,))
    text = "<|do bash><|in command>ls<|out><|end_call>"
    assert run(turn(text, model="any"), size=1)[0].calls == [LS]
    assert run(turn(text, user=text), size=1, dialects="new")[1].outcome == "echoed"
    assert run(turn(text.partition("<|out>")[0]), size=1, dialects="new")[1].outcome == "unrecovered"
