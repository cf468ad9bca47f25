"""The agents that we know by their User-Agent, and what each is proven to do. tests/agents holds the proofs.

All of them retry a turn that ends in a server error, never run a call whose end they did not get, and leave their
tools out only when they want a summary or a title.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from dsml_lift.jsontext import Json, as_object, as_text, objects_in, read_value
from dsml_lift.turn.request import Request

_CLAUDE_ASIDES = re.compile(r"<system-reminder>(?:[^<]++|<(?!/?system-reminder>))*+</system-reminder>|\Ax-anthropic-.*")
_CLAUDE_COMPACTS = "CRITICAL: Respond with TEXT ONLY. Do NOT call any tools."


class Agent(NamedTuple):
    name: str
    user_agent: re.Pattern[str]
    # It uses HTTP if its WebSocket is refused.
    falls_back_to_http: bool = False
    # It runs a call as soon as that is whole, and forgets it on a retry, so the model would make it again.
    forgets_calls: bool = False
    # Text of its own that it adds to a request, and that differs between the attempts at one.
    asides: re.Pattern[str] | None = None
    # Whether a request is for a summary or a title, although it has tools.
    wants_text: Callable[[Json], bool] = lambda body: False


def _codex_asks_for_title(body: Json) -> bool:
    turn = read_value(as_text(as_object(body.get("client_metadata")).get("x-codex-turn-metadata")))
    return as_object(turn).get("thread_source") == "thread_title"


def _claude_compacts(body: Json) -> bool:
    """Its prompt for that is the user's last text. What a tool returned can't pass for one."""
    for message in reversed(objects_in(body.get("messages"))):
        content = message.get("content") if message.get("role") == "user" else None
        for part in reversed(objects_in(content) or [{"type": "text", "text": content}]):
            text = _CLAUDE_ASIDES.sub("", as_text(part.get("text"))).strip()
            if text or part.get("type") != "text":
                return text.startswith(_CLAUDE_COMPACTS)
    return False


AGENTS = (
    Agent(
        "Codex",
        re.compile("(codex_exec|codex-tui|codex_cli_rs|codex_vscode)/"),
        falls_back_to_http=True,
        wants_text=_codex_asks_for_title,
    ),
    Agent("opencode", re.compile("opencode/"), forgets_calls=True),
    Agent("pi", re.compile("pi/")),
    Agent("Claude Code", re.compile("claude-cli/"), asides=_CLAUDE_ASIDES, wants_text=_claude_compacts),
)


def agent_of(user_agent: str) -> Agent | None:
    return next((agent for agent in AGENTS if agent.user_agent.match(user_agent)), None)


def no_tools_mode(request: Request) -> str:
    """What dsml_no_tools means for this request: "call", "strip" or "text". It is "call" where calls are wanted."""
    settings, agent = request.settings, agent_of(request.user_agent)
    mode = ("strip" if agent else "call") if settings.no_tools == "auto" else settings.no_tools
    if mode == "call" or not request.body:
        return "call"
    if request.offer.tools:
        return mode if agent and agent.wants_text(request.body) else "call"
    return "call" if (mode, settings.unoffered) == ("strip", "text") else mode
