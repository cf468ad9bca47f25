"""Behind a gateway the request names an alias, and the reply names the model."""

import pytest

from tests.support.cases import LS, block, turn
from tests.support.inprocess import run

UNMARKED = block("bash", command="ls").replace("｜DSML｜", "")
GLM = "<tool_call>bash<arg_key>command</arg_key><arg_value>ls</arg_value></tool_call>"


@pytest.mark.parametrize("size", [0, 3])
@pytest.mark.parametrize(
    ("content", "asked", "answered", "calls"),
    [
        (UNMARKED, "fast", "deepseek-v4-flash", [LS]),
        (UNMARKED, "deepseek-chat", "/models/a.gguf", [LS]),
        (UNMARKED, "fast", "gpt-5", []),
        (GLM, "fast", "zai/GLM-5", [LS]),
        (GLM, "fast", "fast", []),
    ],
)
def test_either_name_counts(protocol, size, content, asked, answered, calls):
    case = turn(content) | {"model": asked, "reply_model": answered}
    assert run(case, protocol, size, dialects="auto")[0].calls == calls


def test_the_reply_names_no_dialect_while_they_are_off():
    assert run(turn(GLM) | {"model": "fast", "reply_model": "glm-5"})[0].calls == []
