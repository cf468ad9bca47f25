"""The transport's recipes for frameworks, in an environment with no mitmproxy. tests/library runs the SDKs'."""

import re

import pytest

from tests.agents.python_agents import PYTHON
from tests.support.recipes import RECIPES, SECTION, TURNS, check

# Each swaps a recipe's last call for one that is async and streams.
STREAMING = {
    "LangChain": (
        'create_agent(model, [say]).invoke({"messages": "Say hello."})',
        'async for _ in create_agent(model, [say]).astream({"messages": "Say hello."}, stream_mode="messages"): pass',
    ),
    "pydantic-ai": (
        'Agent(model, tools=[say]).run_sync("Say hello.")',
        "async def watch(_, events): [event async for event in events]\n"
        '    await Agent(model, tools=[say]).run("Say hello.", event_stream_handler=watch)',
    ),
    "openai-agents": (
        'Runner.run_sync(agent, "Say hello.")',
        'async for _ in Runner.run_streamed(agent, "Say hello.").stream_events(): pass',
    ),
}


@pytest.mark.parametrize("turns", TURNS)
@pytest.mark.parametrize("name", ["LangChain", "pydantic-ai", "openai-agents", "LiteLLM"])
def test_a_recipe_runs_its_tool_once(upstream, name, turns):
    check(PYTHON, RECIPES[name], upstream, TURNS[turns])


@pytest.mark.parametrize("name", STREAMING)
def test_a_framework_that_streams(upstream, name):
    plain, streaming = STREAMING[name]
    assert plain in RECIPES[name]
    code = RECIPES[name].replace(plain, f"async def main():\n    {streaming}\nimport asyncio; asyncio.run(main())")
    check(PYTHON, code, upstream, TURNS["dead"])


def test_litellm_async_and_streaming(upstream):
    helper = """
import asyncio, litellm
async def gathered(**request):
    return litellm.stream_chunk_builder([chunk async for chunk in await litellm.acompletion(stream=True, **request)])
def streamed(**request):
    return asyncio.run(gathered(**request))
"""
    assert "litellm.completion(" in RECIPES["LiteLLM"]
    code = helper + RECIPES["LiteLLM"].replace("litellm.completion(", "streamed(")
    check(PYTHON, code, upstream, TURNS["dead"])


def test_litellms_deepseek_provider_with_the_argument_that_the_page_gives(upstream):
    (argument,) = re.findall(r"`(client=litellm\..*?)`", SECTION)
    code = RECIPES["LiteLLM"].replace('model="openai/', f'{argument}, model="deepseek/')
    assert argument in code
    check(PYTHON, "import httpx\n" + code, upstream, TURNS["dead"])
