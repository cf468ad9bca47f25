import re

import deepseek_recipe as recipe
import pytest
from xxhash import xxh3_64_intdigest

from dsml_lift.common.report_names import Recovery
from tests.support.cases import CASES, LEAK, LS, block, protocols_of, request_for, tool, turn
from tests.support.inprocess import run

CUT = turn('<§invoke name="bash">\n<§parameter name="command" string="true">rm')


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
        (
            {"tools": None, "history": [{"role": "assistant", "tool_calls": [{"function": {"name": "a"}}]}]},
            ["history-without-tools"],
        ),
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
    assert found == set(Recovery) - {Recovery.NATIVE_INDEX}  # A case does not say how calls are numbered.
