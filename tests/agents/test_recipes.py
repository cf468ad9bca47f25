"""The transport's recipes for frameworks, in an environment with no mitmproxy. tests/library runs the SDKs'."""

import itertools
import json

import pytest

from tests.agents.python_agents import PYTHON
from tests.support.recipes import GREETING, RECIPES, SECTION, TURNS, answer_to, check, run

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


LITELLM_PROVIDERS = ["openai", "deepseek", "openrouter", "hosted_vllm", "together_ai", "fireworks_ai"]
# One program makes all the calls, since LiteLLM takes seconds to import.
LITELLM_CALLS = """
import asyncio, sys

async def replies_to(**request):
    yield completion(**request)
    yield litellm.stream_chunk_builder(list(completion(**request, stream=True)))
    yield await acompletion(**request)
    yield litellm.stream_chunk_builder([chunk async for chunk in await acompletion(**request, stream=True)])

async def main():
    for provider in sys.argv[1:]:
        settings = {"api_base": os.environ["OPENAI_BASE_URL"], "api_key": "k"}
        async for reply in replies_to(model=f"{provider}/deepseek-flash", messages=messages, tools=tools, **settings):
            print(provider, *(call.function.arguments for call in reply.choices[0].message.tool_calls or []))

asyncio.run(main())
"""


def test_litellm_asks_again_and_lifts_for_every_provider_in_all_four_ways(upstream):
    assert all(f"`{provider}/`" in SECTION for provider in LITELLM_PROVIDERS)
    turns = itertools.cycle(TURNS["dead"])
    url = upstream.url + upstream.serve(lambda request: answer_to(request, next(turns)))
    printed = run(PYTHON, RECIPES["LiteLLM"] + LITELLM_CALLS, url, *LITELLM_PROVIDERS)
    lines = [line for line in printed.splitlines() if line.startswith(tuple(LITELLM_PROVIDERS))]  # LiteLLM prints too.
    arguments = json.dumps({"text": GREETING})
    assert lines == [f"{provider} {arguments}" for provider in LITELLM_PROVIDERS for _ in range(4)]
