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
        (GLM, "fast", "fast", [LS]),
        (GLM, "gemini-3-pro", "fast", []),
        (GLM, "claude-opus-5", "deepseek-flash", [LS]),
    ],
)
def test_either_name_counts(protocol, size, content, asked, answered, calls):
    case = turn(content) | {"model": asked, "reply_model": answered}
    assert run(case, protocol, size)[0].calls == calls
