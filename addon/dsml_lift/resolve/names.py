"""Finds the offered tool that a name means, by ever looser rules. Two plausible candidates means no substitution."""

import re
from typing import NamedTuple

from dsml_lift.common.report_names import Recovery
from dsml_lift.common.settings import Settings
from dsml_lift.resolve.tools import Tool, spelling

SHELL_NAMES = frozenset(
    [
        "shell",
        "exec_command",
        "bash",
        "run_command",
        "run_terminal_cmd",
        "execute_command",
        "shell_command",
        "run_shell_command",
        "terminal",
        "run_commands",
    ]
)
# Beside a name, each of these makes it another action.
_ACTIONS = re.compile(
    "abort|cancel|clear|close|delete|destroy|disable|discard|drop|dry|dryrun|force|kill|no|not|preview|purge|reject"
    "|remove|reset|revert|revoke|rm|rollback|simulate|stop|terminate|un|undo|wipe"
)
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W_]")


class Match(NamedTuple):
    tool: Tool
    how: Recovery | None

    @property
    def must_fit(self) -> bool:
        return self.how in (Recovery.NAME_SHELL, Recovery.NAME_SUBSTRING)


def is_shell(name: str, settings: Settings) -> bool:
    return name.lower() in SHELL_NAMES or name.lower() in settings.shell_names


def find_tool(name: str, spelled_alike: list[Tool], tools: list[Tool], settings: Settings) -> Match | str:
    """The one tool that a name can mean, or why there is none."""
    if not tools:
        return "the request lists no tools"
    candidates, how = spelled_alike, Recovery.NAME_SPELLING
    if not candidates and (is_shell(name, settings) or is_shell(spelling(name), settings)):
        candidates = [tool for tool in tools if tool.kind != "freeform" and is_shell(tool.name, settings)]
        how = Recovery.NAME_SHELL
    if not candidates and settings.substring:
        candidates = [tool for tool in tools if not tool.is_hosted and _overlap(name, tool.full_name)]
        how = Recovery.NAME_SUBSTRING
    if not candidates:
        return "no offered tool matches"
    if len(candidates) > 1:
        return "it could be any of " + ", ".join(tool.full_name for tool in candidates)
    (tool,) = candidates
    if how is Recovery.NAME_SUBSTRING and (tool.kind == "freeform" or not _same_action(name, tool.full_name)):
        return f"{tool.full_name} is alike but may do something else"
    return Match(tool, None if tool.full_name == name else how)


def _overlap(name: str, other: str) -> bool:
    return name.lower() in other.lower() or other.lower() in name.lower()


def _same_action(name: str, other: str) -> bool:
    short, long = sorted((name, other), key=len)
    words = list(_WORDS.finditer(long))
    start = next((word.start() for word in words if long.lower().startswith(short.lower(), word.start())), None)
    if start is None:
        return False
    extra = (word[0] for word in words if word.start() < start or word.end() > start + len(short))
    return not any(_ACTIONS.fullmatch(word.lower()) for word in extra)
