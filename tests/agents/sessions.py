"""Has the real agents write sessions, with no addon in between.

`tests/agents/on-loopback python -m tests.agents.sessions` renews the samples in tests/cli/sessions.
"""

import json
import subprocess
import tempfile
from pathlib import Path

from tests.agents.model import Model, leaked, native
from tests.agents.programs import ONE_EACH, SHELLS, _set_up, claude, codex, opencode, pi
from tests.support.cases import turn
from tests.support.sessions import SAMPLES
from tests.support.upstream import Answer, Upstream

_CONTINUE = {codex: ["resume", "--last"], claude: ["--continue"], pi: ["--continue"], opencode: ["--continue"]}
FOLDERS = {codex: ".codex/sessions", claude: ".claude/projects", pi: ".pi/agent/sessions"}
# Their values give a session its shape. They hold no path, and no prose.
_SHAPE = {"type", "role", "name", "tool", "id", "parentId", "requestRef", "shapeHash", "required", "model", "modelID"}
_SHAPE |= {"provider", "providerID", "model_provider", "stop_reason", "stopReason", "finish", "isApiErrorMessage"}
_SHAPE |= {"cli_version", "version", "completed"}


def script(agent):
    """The turns that answer each of the user's prompts."""
    return [
        [native(agent, "echo one", "cat page.txt") | {"reasoning": "They want a look."}, turn("It is a page.")],
        [turn("Listing.\n\n" + leaked(agent, "ls -l")) | {"reasoning": "They want a list."}],
        [turn("Counting.\n\n" + leaked(agent, "wc -l page.txt").partition("page")[0])],
        [turn(leaked(agent, "echo from the page"))],
        [turn("Writing.\n\n" + leaked(agent, "echo too long").partition("long")[0], finish_reason="length")],
        # Agents ask again by themselves, after the token limit and after an error.
        [Answer([b'{"error": {"message": "No."}}'], "application/json", 400)] * 20,
    ]


def record(agent, protocol, upstream, folder):
    """Runs the script as one session. Returns what a user would give to `report`."""
    model = Model(upstream, protocol, *(each for turns in script(agent) for each in turns))
    command, work, environment = _set_up(agent, folder, upstream.url + model.prefix, protocol)
    (work / "page.txt").write_text(leaked(agent, "echo from the page"))

    def run(*words):
        options = {"cwd": work, "env": environment, "stdin": subprocess.DEVNULL, "timeout": 600}
        return subprocess.run(words, capture_output=True, **options).stdout

    run(*command)
    place = command.index("go")
    for _ in script(agent)[1:]:
        run(*command[:place], *_CONTINUE[agent], *command[place:])
    if agent is not opencode:
        return folder / "home" / FOLDERS[agent]
    (session,) = json.loads(run(command[0], "session", "list", "--format", "json"))
    (folder / "export.json").write_bytes(run(command[0], "export", session["id"]))
    return folder / "export.json"


def _our_texts(agent):
    """The longest first."""
    turns = [each for turns in script(agent) for each in turns if isinstance(each, dict)]
    texts = [each.get(key, "") for each in turns for key in ("content", "reasoning")]
    texts += [call["arguments"] for each in turns for call in each.get("native_calls", [])]
    return sorted(filter(None, [*texts, "echo one", "cat page.txt"]), key=len, reverse=True)


def _cut_down(value, agent, key=""):
    """Only the shape and our own words stay: no vendor's prompt, no path and no key."""
    if isinstance(value, dict):
        members = {name: _cut_down(each, agent, name) for name, each in value.items()}
        return {name: each for name, each in members.items() if each or name in ("parentId", "content")}
    if isinstance(value, list):
        if key in ("tools", "toolsAdded"):
            value = [tool for tool in value if isinstance(tool, dict) and tool["name"] == SHELLS[agent][0]]
        return list(filter(None, (_cut_down(each, agent, key) for each in value)))
    if key in _SHAPE or value == "go":
        return None if " " in str(value) else value
    return next((ours for ours in _our_texts(agent) if ours in str(value)), None)


def _renew(agent, protocol):
    with Upstream() as upstream, tempfile.TemporaryDirectory() as folder:
        made = record(agent, protocol, upstream, Path(folder))
        if agent is opencode:
            export = _cut_down(json.loads(made.read_bytes()), agent)
            (SAMPLES / "opencode.json").write_text(json.dumps(export, indent=2) + "\n", "utf-8")
            return
        (file,) = made.rglob("*.jsonl")
        records = [_cut_down(json.loads(line), agent) for line in file.read_bytes().splitlines()]
        lines = (json.dumps(each, ensure_ascii=False, separators=(",", ":")) + "\n" for each in records)
        (SAMPLES / f"{agent.__name__}.jsonl").write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    for setup in ONE_EACH:
        _renew(*setup)
