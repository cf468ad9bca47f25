"""`lift`, given the real tools and messages of LangChain, pydantic-ai and openai-agents."""

import os
import subprocess

import pytest

from tests.agents.python_agents import PYTHON
from tests.support.cases import block
from tests.support.proxy import ROOT

LANGCHAIN = """
from typing import Annotated
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import InjectedToolArg, tool

@tool
def bash(command: str, user: Annotated[str, InjectedToolArg]):
    "Runs a command."

tools = [bash]
history = lambda page: [HumanMessage("Go."), AIMessage(""), ToolMessage(page, tool_call_id="a")]
"""
PYDANTIC_AI = """
from pydantic_ai import Tool
from pydantic_ai.messages import ModelRequest, ModelResponse, ToolCallPart, ToolReturnPart

def bash(command: str): ...

tools = [Tool(bash)]
history = lambda page: [ModelResponse([ToolCallPart("bash")]), ModelRequest([ToolReturnPart("bash", {"page": page})])]
"""
OPENAI_AGENTS = """
from agents import function_tool

@function_tool
def bash(command: str): ...

tools = [bash]
history = lambda page: [{"type": "function_call_output", "call_id": "a", "output": page}]
"""
LIFT = f"""
from dsml_lift import lift

text = {block("shell", cmd="ls")!r}
(call,) = lift(text, tools, messages=history("A page.")).calls
print(call.name, call.arguments, lift(text, tools, messages=history(text)).outcome)
"""


@pytest.mark.parametrize("setup", [LANGCHAIN, PYDANTIC_AI, OPENAI_AGENTS], ids=["langchain", "pydantic", "agents"])
def test_the_schema_and_the_history_are_read(setup):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "addon")}
    result = subprocess.run([PYTHON, "-c", setup + LIFT], env=environment, capture_output=True, text=True)
    assert result.stdout == "bash {'command': 'ls'} echoed\n", result.stderr
