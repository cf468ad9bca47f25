"""A turn in which the model writes a long file with the agent's own tool."""

import json

from tests.agents.programs import SHELLS, claude, codex, opencode, pi
from tests.support.cases import turn
from tests.support.replies import DONE, events_for, framed

FILE = "long.txt"
LINES = "".join(f"This is line {number} of the file.\n" for number in range(200))
# Each agent's tool, and the key of its path. Codex's takes a patch.
_WRITERS = {claude: ("Write", "file_path"), opencode: ("write", "filePath"), pi: ("write", "path")}
# These start a command before the turn has ended. pi does not.
EARLY_STARTERS = [(codex, "responses"), (claude, "messages"), (opencode, "chat")]


def shell_call(agent, command):
    name, key = SHELLS[agent]
    return {"name": name, "arguments": json.dumps({key: command})}


def write_call(agent, folder, content):
    if agent is codex:
        added = "".join(f"+{line}\n" for line in content.splitlines())
        return {"name": "apply_patch", "arguments": f"*** Begin Patch\n*** Add File: {FILE}\n{added}*** End Patch\n"}
    name, key = _WRITERS[agent]
    arguments = {key: str(folder / "work" / FILE), "content": content}
    return {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}


def stream_of(calls, protocol):
    events = events_for(turn("Writing.", native_calls=calls, finish_reason="tool_calls"), protocol, 20)
    patches = {event["item"]["id"] for event in events if event.get("item", {}).get("name") == "apply_patch"}
    return framed(_freeform(events, patches), protocol) + [DONE] * (protocol == "chat")


def _freeform(value, ids):
    """With the function calls that have these ids as calls of a freeform tool."""
    if isinstance(value, list):
        return [_freeform(each, ids) for each in value]
    if not isinstance(value, dict):
        return value
    if value.get("item_id", value.get("id")) not in ids:
        return {key: _freeform(each, ids) for key, each in value.items()}
    kind = value["type"].replace("function_call_arguments", "custom_tool_call_input")
    renamed = {"input" if key == "arguments" else key: each for key, each in value.items()}
    return renamed | {"type": kind.replace("function_call", "custom_tool_call")}


def file_in(folder):
    file = folder / "work" / FILE
    return file.read_text() if file.exists() else None
