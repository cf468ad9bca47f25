"""The cases in tests/cases/, and the request that goes with each."""

import json
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "cases"
PROTOCOLS = ("chat", "responses", "messages")
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
MODEL = "deepseek-flash"


def _with_its_outcome(case):
    """A case that `may_stay_text` is right either way. `stays_text` says that today it does, so a change shows."""
    if case.get("stays_text"):
        refusal = {"calls": [], "text": case["content"]}
        return case | {"expect": refusal, "meant": case["expect"]["calls"], "warns": True, "any_text": False}
    return case


CASES = {
    case["id"]: _with_its_outcome(case)
    for file in sorted(FOLDER.glob("*.jsonl"))
    for case in map(json.loads, file.read_text("utf-8").rstrip("\n").split("\n"))
}


def dsml(text):
    return text.replace("§", "｜DSML｜")


def spelled(text, marker):
    return dsml(text).replace(dsml("§"), marker)


def tool(name, /, **types):
    """A key whose type ends in ! is required."""
    properties = {key: {"type": kind.rstrip("!")} for key, kind in types.items()}
    required = [key for key, kind in types.items() if kind.endswith("!")]
    return {"name": name, "parameters": {"type": "object", "properties": properties, "required": required}}


BASH = tool("bash", command="string!", timeout="integer")
WRITE = tool("write_file", path="string!", content="string!")
READ = tool("read_file", path="string!", limit="integer")


def block(name, /, **arguments):
    """One call in the official V4 form."""
    lines = ["<§tool_calls>", f'<§invoke name="{name}">']
    for key, value in arguments.items():
        stated, text = ("true", value) if isinstance(value, str) else ("false", json.dumps(value))
        lines.append(f'<§parameter name="{key}" string="{stated}">{text}</§parameter>')
    return dsml("\n".join([*lines, "</§invoke>", "</§tool_calls>"]))


def turn(content="", **fields):
    return {"content": dsml(content), "finish_reason": "stop", "tools": [BASH, WRITE, READ]} | fields


LEAK = turn("Listing.\n\n" + block("bash", command="ls"))
LS = {"name": "bash", "arguments": {"command": "ls"}}


def protocols_of(case):
    return case.get("protocols", PROTOCOLS)


def options_of(case):
    return case.get("options", {})


def request_for(case, protocol, stream=True):
    history = [{"role": "user", "content": case.get("user", "Go on.")}, *case.get("history", [])]
    if "input_items" in case:
        history += _toolset(case["input_items"])
    body = {"model": case.get("model", MODEL), "stream": stream}
    body["input" if protocol == "responses" else "messages"] = history
    if protocol == "messages":
        body |= {"max_tokens": 2000, "thinking": {"type": "enabled", "budget_tokens": 1024}}
    if "toolset" in case or "wire_tools" in case:
        body["tools"] = case.get("wire_tools") or _toolset(case["toolset"])
    elif case.get("tools") is not None:
        body["tools"] = [_wire_tool(each, protocol) for each in case["tools"]]
    if "tool_choice" in case:
        body["tool_choice"] = _wire_choice(case["tool_choice"], protocol)
    return body | case.get("request", {})


def _toolset(name):
    return json.loads((FOLDER / "toolsets" / f"{name}.json").read_text())


def _wire_tool(plain, protocol):
    if protocol == "messages":
        return {"name": plain["name"], "input_schema": plain["parameters"]}
    return {"type": "function"} | ({"function": plain} if protocol == "chat" else plain)


def _wire_choice(choice, protocol):
    if protocol == "chat":
        return choice
    if isinstance(choice, str):
        return {"type": choice} if protocol == "messages" else choice
    return {"type": "tool" if protocol == "messages" else "function", "name": choice["function"]["name"]}
