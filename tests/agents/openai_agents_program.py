"""A small coding agent on OpenAI's Agents SDK. It doesn't stream, and has its history summarised when that is full.

python openai_agents_program.py MODEL API FULL_TOKENS    with OPENAI_BASE_URL and OPENAI_API_KEY set
"""

import subprocess
import sys

from agents import Agent, Runner, ToolsToFinalOutputResult, function_tool, set_default_openai_api, set_tracing_disabled

MODEL, API, FULL_TOKENS = sys.argv[1:]
CONTEXT_IS_FULL = "The context is full."


@function_tool
def bash(command: str) -> str:
    """Runs a shell command."""
    return subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


def pause_when_full(context, _results):
    is_full = context.usage.request_usage_entries[-1].input_tokens >= int(FULL_TOKENS)
    return ToolsToFinalOutputResult(is_final_output=is_full, final_output=CONTEXT_IS_FULL)


def main():
    set_tracing_disabled(True)
    set_default_openai_api(API)
    worker = Agent("worker", instructions="You are a coding agent.", model=MODEL, tools=[bash])
    worker.tool_use_behavior = pause_when_full
    summariser = Agent("summariser", instructions="You summarise an agent's work.", model=MODEL)
    result = Runner.run_sync(worker, "go", max_turns=100)
    while result.final_output == CONTEXT_IS_FULL:
        history = [*result.to_input_list(), {"role": "user", "content": "Summarise the work so far."}]
        summary = Runner.run_sync(summariser, history).final_output
        result = Runner.run_sync(worker, f"{summary}\n\nGo on.", max_turns=100)
    print(result.final_output)


if __name__ == "__main__":
    main()
