import html
import json
import re
from pathlib import Path

import deepseek_recipe as recipe
import pytest
from xxhash import xxh3_64_intdigest

from dsml_lift.recoveries import Reason, Recovery
from tests.support.cases import CASES, LEAK, LS, block, dsml, protocols_of, request_for, tool, turn
from tests.support.inprocess import run

CUT = turn('<§invoke name="bash">\n<§parameter name="command" string="true">rm')
RESULTS = {
    "chat": lambda text: {"role": "tool", "tool_call_id": "a", "content": text},
    "responses": lambda text: {"type": "function_call_output", "call_id": "a", "output": [{"text": text}]},
    "messages": lambda text: {"role": "user", "content": [{"type": "tool_result", "content": [{"text": text}]}]},
}


def has_valid_digits(call_id):
    return int(call_id[-4:]) == xxh3_64_intdigest(call_id[:-4].replace("_", "").encode()) % 10000


def test_ids_have_the_form_and_digits_of_deepseeks_own():
    converted = recipe.ChatCompletionRequest(request_for(LEAK, "chat") | {"model": "DeepSeek-V4-Pro"})
    generator = recipe.ChatCompletionRequest.chunk_generator(converted.convert(recipe.ConversionOptions()), "id", "m")
    parser = recipe.StreamProcessor(generator, recipe.ParsingOptions())
    chunks = parser.push(recipe.InferenceChunk.ready()) + parser.push(recipe.InferenceChunk.text(LEAK["content"]))
    theirs = re.search(r"call_\d\w+", "".join(chunk.to_json() for chunk in chunks))[0]
    for call_id in (theirs, *run(LEAK)[0].ids):
        assert re.fullmatch(r"call_00_ET_[A-Za-z0-9]{20}\d{4}", call_id)
        assert has_valid_digits(call_id)


def test_ids_follow_native_ones_and_know_about_reasoning(protocol):
    case = LEAK | {"reasoning": "Hm.", "native_calls": [{"name": "read_file", "arguments": '{"path": "a"}'}]}
    assert re.fullmatch(r"call_01_[A-Za-z0-9]{24}", run(case, protocol, 4)[0].ids[1])


def test_ids_repeat_only_for_the_same_request():
    assert run(LEAK)[0].ids == run(LEAK, size=3)[0].ids != run(LEAK | {"user": "Again."})[0].ids


def test_markup_in_a_tool_result_is_an_echo(protocol):
    seen, report = run(LEAK | {"history": [RESULTS[protocol](LEAK["content"])]}, protocol)
    assert (seen.calls, report.outcome) == ([], "echoed")


def logged(commands):
    return "\n".join(json.dumps({"text": block("bash", command=command)}) for command in commands)


def test_an_echo_is_found_among_many_blocks_and_another_call_is_lifted():
    others = [f"ls {number}" for number in range(5000)]
    assert run(LEAK | {"user": logged(others)})[0].calls == [LS]
    assert run(LEAK | {"user": logged([*others[:2500], "ls", *others[2500:]])})[1].outcome == "echoed"


@pytest.mark.parametrize("padding", range(0, 9000, 450))
def test_an_echo_is_found_in_prose_that_has_its_words(padding):
    prose = "ls, " + "." * padding + "\n"
    spaced = LEAK["content"].replace(">\n<", ">\n\n  <").replace("｜DSML｜", "|DSML|")
    assert run(LEAK | {"user": prose + spaced + "\n" + prose})[1].outcome == "echoed"


NAMELESS = '<§parameter name="command" string="true">>* ; :</§parameter>\n</§invoke>'


@pytest.mark.parametrize("escape", [str, json.dumps, html.escape])
@pytest.mark.parametrize(
    ("page", "reply"),
    [
        (NAMELESS, NAMELESS),
        (f"<§invoke>\n{NAMELESS}", block("bash", command=">* ; :")),
        ("<§_command>>* ; :</§_command>",) * 2,
        ('<§invoke name="bash">{"command": "\\u006c\\u0073"}</§invoke>',) * 2,
    ],
)
def test_an_echo_is_found_where_the_markup_lacks_the_calls_words(page, reply, escape):
    assert run(turn(reply))[1].outcome == "lifted"
    assert run(turn(reply, user=escape(dsml(page))))[1].outcome == "echoed"


@pytest.mark.parametrize("key", ["数量", "größe", "_", "n", "t", "x", "all", "meter"])
@pytest.mark.parametrize("name", ["scroll", "滚动"])
def test_a_call_with_no_words_in_its_values_is_lifted_among_other_blocks(name, key):
    page = logged(f"ls {number}" for number in range(1000))
    case = turn(block(name, **{key: 3}), tools=[tool(name, **{key: "integer"})], user=page)
    assert run(case)[0].calls == [{"name": name, "arguments": {key: 3}}]


def as_entities(text):
    return html.escape(text).encode("ascii", "xmlcharrefreplace").decode()


@pytest.mark.parametrize("escape", [str, json.dumps, lambda text: json.dumps(json.dumps(text)), as_entities])
@pytest.mark.parametrize(
    ("key", "on_page"),
    [("数量", "数量"), ("größe", "größe"), ("_", "_"), ("n", "n"), ("max_rows", "maxRows"), ("maxRows", "max_rows")],
)
def test_an_echo_is_found_by_its_key_alone(key, on_page, escape):
    page = dsml(f'<§invoke>\n<§parameter name="{on_page}" string="false">3</§parameter>\n</§invoke>')
    case = turn(block("scroll", **{key: 3}), tools=[tool("scroll", **{key: "integer!"})])
    assert run(case | {"content": page})[0].calls == run(case)[0].calls != []
    assert run(case | {"user": escape(page)})[1].outcome == "echoed"


def test_a_call_is_refused_where_too_much_markup_has_its_words():
    seen, report = run(LEAK | {"user": logged(f"cd {number} && ls" for number in range(1000))})
    assert (seen.calls, report.outcome) == ([], "echoed")
    assert "to rule out an echo" in report.turns[0].left[0].detail


def test_a_long_page_that_has_the_calls_words_is_no_obstacle():
    page = '<li><a href="#ls">ls</a>: invoke it with a parameter or none</li>\n' * 300
    assert run(LEAK | {"user": page})[0].calls == [LS]


@pytest.mark.parametrize("role", ["system", "assistant"])
def test_markup_in_the_system_prompt_or_an_earlier_turn_is_no_echo(role):
    assert run(LEAK | {"history": [{"role": role, "content": LEAK["content"]}]})[0].calls == [LS]


@pytest.mark.parametrize(("allowed", "calls"), [("bash", [LS]), ("read_file", [])])
def test_an_allowed_list_binds(allowed, calls):
    listed = {"mode": "auto", "tools": [{"type": "function", "function": {"name": allowed}}]}
    assert run(LEAK | {"tool_choice": {"type": "allowed_tools", "allowed_tools": listed}})[0].calls == calls


@pytest.mark.parametrize(
    ("case", "outcome"),
    [
        (turn("Hello."), "clean"),
        (CASES["backtick-fence"], "clean"),
        (CASES["narration-mentions-opener"], "clean"),
        (CASES["reasoning-considers-then-declines"], "clean"),
        (CASES["inline-thought-declines"], "clean"),
        (CASES["three-closers-after-prose"], "cleaned"),
        (LEAK, "lifted"),
        (CASES["native-arguments-wrapper"], "mended"),
        (CASES["undeclared-tool"], "unresolved"),
        (CUT, "unrecovered"),
        (CASES["first-call-closed-second-cut"], "unrecovered"),
        (CASES["unfinished-opener-alone"], "unrecovered"),
        (CASES["reasoning-ends-in-closers-only"], "unrecovered"),
        (CASES["invalid-json-body"], "unrecovered"),
        (CASES["content-filtered"], "unrecovered"),
    ],
)
def test_outcome(case, outcome):
    assert run(case)[1].outcome == outcome


@pytest.mark.parametrize(
    ("fields", "causes"),
    [
        ({}, ["server-parser"]),
        ({"tool_choice": "none"}, ["tool-choice-none"]),
        ({"tools": None, "history": [{"role": "assistant", "tool_calls": [{"id": "a"}]}]}, ["history-without-tools"]),
        ({"tools": [tool("bash")]}, ["flattened-tool"]),
        ({"history": [{"role": "assistant", "content": CUT["content"]}, {"role": "user"}]}, ["history-imitation"]),
        ({"content": block("Bash", command="ls")}, ["server-parser"]),
    ],
)
def test_likely_cause(fields, causes):
    assert run(LEAK | fields)[1].causes == causes


@pytest.mark.parametrize("size", [0, 4])
def test_a_dead_turn_can_end_with_the_protocols_error(protocol, size):
    assert run(CUT, protocol, size)[0].error is None
    seen, _ = run(CUT, protocol, size, dead_turn="error")
    assert (seen.finish, seen.calls) == (None, [])
    assert "could not be recovered" in seen.error
    assert seen.text == (CUT["content"] if size else "")


@pytest.mark.parametrize(
    "name", ["plain-prose", "backtick-fence", "echo-of-the-request", "first-call-closed-second-cut", "content-filtered"]
)
def test_other_turns_are_not_dead(name):
    assert run(CASES[name], size=4, dead_turn="error")[0] == run(CASES[name], size=4)[0]


def test_every_recovery_occurs_in_a_case():
    found = {name for case in CASES.values() for name in run(case, protocols_of(case)[0], 99)[1].recoveries}
    assert found == set(Recovery)


def test_every_recovery_and_reason_is_in_the_manual():
    rows = re.findall(
        r"^\| `([a-z-]+)` \|", (Path(__file__).parents[2] / "docs" / "recoveries.md").read_text("utf-8"), re.M
    )
    assert sorted(rows) == sorted([*Recovery, *Reason])
