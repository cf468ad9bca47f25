"""Shell tools that take one command, and those that take a list."""

import pytest

from tests.support.cases import BASH, block, tool, turn
from tests.support.inprocess import run

STRINGS = {"type": "array", "items": {"type": "string"}}
RUN_COMMANDS = {"name": "run_commands", "parameters": {"properties": {"commands": STRINGS}, "required": ["commands"]}}
ARGV_SHELL = {"name": "shell", "parameters": {"properties": {"command": STRINGS}, "required": ["command"]}}
TERMINAL = tool("terminal", command="string!", timeout="integer")


def calls(content, offered):
    seen, _ = run(turn(content, tools=[offered]), unoffered="text")
    return [(call["name"], call["arguments"]) for call in seen.calls]


@pytest.mark.parametrize(
    ("content", "offered", "arguments"),
    [
        (block("bash", cmd="ls -l"), TERMINAL, {"command": "ls -l"}),
        (block("terminal", command="ls -l"), BASH, {"command": "ls -l"}),
        (block("bash", command='echo "a, b"\nls'), RUN_COMMANDS, {"commands": ['echo "a, b"\nls']}),
        (block("run_commands", command="ls"), RUN_COMMANDS, {"commands": ["ls"]}),
        (block("run_commands", commands="ls"), RUN_COMMANDS, {"commands": ["ls"]}),
        (block("run_commands", commands=["ls", "pwd"]), RUN_COMMANDS, {"commands": ["ls", "pwd"]}),
        (block("run_commands", commands='["ls", "pwd"]'), RUN_COMMANDS, {"commands": ["ls", "pwd"]}),
        (block("run_commands", commands=["ls"]), BASH, {"command": "ls"}),
    ],
)
def test_a_command_gets_the_form_that_the_shell_takes(content, offered, arguments):
    assert calls(content, offered) == [(offered["name"], arguments)]


@pytest.mark.parametrize(
    ("content", "offered"),
    [
        (block("shell", command=["rm", "-r", "a"]), RUN_COMMANDS),
        (block("run_commands", commands=["ls", "pwd"]), ARGV_SHELL),
        (block("run_commands", commands=["cd a", "rm b"]), BASH),
        (block("run_commands", commands='["ls", "pwd'), RUN_COMMANDS),
        (block("bash", command="ls -l"), ARGV_SHELL),
        (block("bash", command="rm b", workdir="a"), RUN_COMMANDS),
    ],
)
def test_words_and_commands_are_never_taken_for_each_other(content, offered):
    assert calls(content, offered) == []
