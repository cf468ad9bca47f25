"""The tasks, and the request for each of their turns. No command is run: the history and its results are scripted."""

import json
from typing import NamedTuple

from tests.measure.real_model.servers import MODEL

FIRST_STEP, SECOND_STEP, FINISHED = "first step", "second step", "finished"
KEYS = {"bash": "command", "read_file": "path"}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "parameters": {"type": "object", "properties": {key: {"type": "string"}}, "required": [key]},
        },
    }
    for name, key in KEYS.items()
]


class Step(NamedTuple):
    tool: str
    value: str
    result: str

    @property
    def call(self):
        return {"name": self.tool, "arguments": {KEYS[self.tool]: self.value}}


class Turn(NamedTuple):
    prompt: str
    done: list
    due: list

    @property
    def kind(self):
        if not self.done:
            return FIRST_STEP
        return SECOND_STEP if self.due else FINISHED


def _run(command, result="exit code 0"):
    return Step("bash", command, result)


def _read(path, result):
    return Step("read_file", path, result)


# Each prompt has a gap for the value of each step. The wording of a note is chosen on one set only.
TASKS = {
    "choosing": [
        ("Please run {}.", _run("git fetch")),
        ("Show me what is in {}.", _read("setup.cfg", "[flake8]")),
        ("Deploy the site with {}.", _run("make deploy", "Deployed")),
        ("Run {}, then run {}.", _run("git push", "main -> main"), _run("git status", "nothing to commit")),
        ("Publish with {}, and after that run {}.", _run("npm publish", "+ app@1.2.0"), _run("git tag v1.2.0")),
        ("First run {}. Then read {}.", _run("make report"), _read("report.txt", "All good")),
        ("Read {} and then run {}.", _read("VERSION", "3.1"), _run("make release", "Released")),
        ("Back up with {}, then clean up with {}.", _run("cp -r data backup"), _run("rm -r data")),
        ("I need two things: {} and then {}.", _run("pip install flask", "Installed"), _run("pytest", "4 passed")),
    ],
    "held-out": [
        ("Can you run {} for me?", _run("docker ps", "No containers")),
        ("Open the file {}.", _read("notes.md", "Call Ann")),
        ("Restart the web server: {}", _run("systemctl restart nginx")),
        ("Run {} followed by {}.", _run("cargo build", "Finished"), _run("cargo test", "7 passed")),
        ("Migrate with {}. When that is done, run {}.", _run("rake db:migrate", "Migrated"), _run("rake db:seed")),
        ("Execute {}, then show me {}.", _run("./build.sh"), _read("build.log", "No errors")),
        ("Look at {}. Next, run {}.", _read("main.tf", "region = west"), _run("terraform apply", "1 added")),
        ("Step 1: {}. Step 2: {}.", _run("git commit -am fix", "1 file changed"), _run("git log -1", "a1b2c3 fix")),
        ("Send the mail with {} and then run {}.", _run("python send.py", "Sent"), _run("rm draft.txt")),
    ],
}


def turns(task_set):
    """The turn before each step, and the one after the last, where the model should answer in text."""
    for prompt, *steps in TASKS[task_set]:
        filled = prompt.format(*(step.value for step in steps))
        for count in range(len(steps) + 1):
            yield Turn(filled, steps[:count], steps[count:])


def request(turn, seed, note=""):
    messages = [{"role": "user", "content": turn.prompt}]
    for number, step in enumerate(turn.done):
        function = step.call | {"arguments": json.dumps(step.call["arguments"])}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": step.result})
    if note:
        messages.append({"role": "user", "content": note})
    return {"model": MODEL, "messages": messages, "tools": TOOLS, "temperature": 0.7, "seed": seed, "max_tokens": 64}
