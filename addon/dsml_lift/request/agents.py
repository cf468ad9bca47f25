"""The agents that we know by their User-Agent, and which requests want only text. tests/agents holds the proofs.

Each of them leaves its tools out only when it wants a summary or a title, and breaks on a call in that reply.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from dsml_lift.common.jsontext import Json, as_object, as_text, objects_in, read_value
from dsml_lift.request.request import Request

_CLAUDE_ASIDES = re.compile(r"<system-reminder>(?:[^<]++|<(?!/?system-reminder>))*+</system-reminder>|\Ax-anthropic-.*")
_CLAUDE_COMPACTS = "CRITICAL: Respond with TEXT ONLY. Do NOT call any tools."


class Agent(NamedTuple):
    name: str
    user_agent: re.Pattern[str]
    # It uses HTTP if its WebSocket is refused.
    falls_back_to_http: bool = False
    # Whether a request is for a summary or a title, although it has tools.
    wants_text: Callable[[Json], bool] = lambda body: False
    # The least that such a request holds.
    text_request: Json | None = None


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
        # Each front end gives its own name, such as codex_exec, codex-tui or Codex Desktop.
        re.compile("codex([-_ ][^/]*)?/", re.IGNORECASE),
        falls_back_to_http=True,
        wants_text=_codex_asks_for_title,
        text_request={"client_metadata": {"x-codex-turn-metadata": '{"thread_source": "thread_title"}'}},
    ),
    Agent("opencode", re.compile("opencode/")),
    Agent("Kilo", re.compile("Kilo-Code/")),
    Agent("pi", re.compile("pi/")),
    Agent(
        "Claude Code",
        re.compile("claude-cli/"),
        wants_text=_claude_compacts,
        text_request={"messages": [{"role": "user", "content": _CLAUDE_COMPACTS}]},
    ),
)


def agent_of(user_agent: str) -> Agent | None:
    return next((agent for agent in AGENTS if agent.user_agent.match(user_agent)), None)


def wants_only_text(request: Request) -> bool:
    """Whether the request offers no tools, allows none, or is a known agent's for a summary or a title."""
    if not request.body:
        return False
    return request.allowed_names() == set() or _lacks_tools(request)


def forbids_calls(request: Request) -> bool:
    """Whether even a call that the server made is unwanted. A missing list proves nothing: a preset may hold it."""
    if request.allowed_names() == set():
        return True
    return agent_of(request.user_agent) is not None and wants_only_text(request)


def no_tools_mode(request: Request) -> str:
    """What becomes of markup that asking again did not cure: "call", "strip" or "text"."""
    settings = request.settings
    if settings.no_tools == "auto":
        if settings.unoffered == "text" or not agent_of(request.user_agent):
            return "call"
        return "strip" if wants_only_text(request) else "call"
    if settings.no_tools == "call" or not request.body or not _lacks_tools(request):
        return "call"
    if settings.no_tools == "strip" and settings.unoffered == "text":
        return "call"
    return settings.no_tools


def _lacks_tools(request: Request) -> bool:
    agent = agent_of(request.user_agent)
    if agent and agent.wants_text(request.body):
        return True
    return not request.offer.tools
