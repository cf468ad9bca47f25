"""Streams a structured result, and adds a line to a file for each partial one: the number of its items."""

import sys

from pydantic import BaseModel
from pydantic_ai import Agent


class Plan(BaseModel):
    steps: list[str]


model, file = sys.argv[1:]
result = Agent(model, output_type=Plan).run_stream_sync("Plan it.")
with open(file, "w", buffering=1) as counts:
    for plan in result.stream_output(debounce_by=None):
        print(len(plan.steps), file=counts)
