"""The agents that `dsml-lift run` knows, one row each, and which of them a command starts."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from dsml_lift.proxy.outer_proxy import CannotChain, names_a_proxy
from dsml_lift.run import own_proxy
from dsml_lift.run.own_proxy import OwnProxy
from dsml_lift.run.settings_files import Surroundings

# Each runs the first of its arguments that is no option and no assignment.
_LAUNCHERS = frozenset({"npx", "bunx", "pnpx", "uvx", "env"})
_VERSION = re.compile(r"@[^/]*$")


class Program(NamedTuple):
    # Its command, and the last part of its package's name.
    names: tuple[str, ...]
    # The settings that may name a model host, as `Surroundings.find` takes them.
    files: tuple[str, ...]
    # Variables that hold settings as JSON.
    settings_variables: tuple[str, ...] = ()
    # Reads the proxy in its settings. It is given the agent's arguments.
    read_proxy: Callable[[Surroundings, list[str]], OwnProxy] = lambda *_: OwnProxy()
    # Returns arguments that make our variables win over its settings. It may write to the folder.
    impose: Callable[[Surroundings, list[str], Mapping[str, str], Path], list[str]] | None = None
    # Variables that it needs under `run`. Every command gets them, since any may start this agent.
    needs: Mapping[str, str] = {}
    # First arguments whose very purpose is to start a daemon.
    daemon_commands: tuple[str, ...] = ()


PROGRAMS = (
    Program(
        names=("codex",),
        files=(
            "$CODEX_HOME/*config.toml|~/.codex/*config.toml",
            "/etc/codex/*config.toml",
            "PROJECT/.codex/*config.toml",
            own_proxy.CODEX_DOTENV,
        ),
        read_proxy=own_proxy.of_codex,
        # With this set, even to nothing, Codex neither starts its daemon, which would outlive our proxy, nor joins
        # one that goes around it. --no-daemon would not reach a Codex inside a script, and older versions refuse it.
        needs={"CODEX_EXEC_SERVER_URL": ""},
        daemon_commands=("app-server daemon", "remote-control start"),
    ),
    Program(
        names=("opencode", "opencode-ai"),
        files=(
            "$XDG_CONFIG_HOME/opencode/config.json|~/.config/opencode/config.json",
            "$XDG_CONFIG_HOME/opencode/opencode.json|~/.config/opencode/opencode.json",
            "$XDG_CONFIG_HOME/opencode/opencode.jsonc|~/.config/opencode/opencode.jsonc",
            *(
                f"{folder}/opencode.{suffix}"
                for folder in ("/etc/opencode", "PROJECT", "~/.opencode", "PROJECT/.opencode", "$OPENCODE_CONFIG_DIR")
                for suffix in ("json", "jsonc")
            ),
            "$OPENCODE_CONFIG",
        ),
        settings_variables=("OPENCODE_CONFIG_CONTENT",),
    ),
    Program(
        names=("pi", "pi-coding-agent"),
        files=("$PI_CODING_AGENT_DIR/models.json|~/.pi/agent/models.json",),
        read_proxy=own_proxy.of_pi,
    ),
    Program(
        names=("claude", "claude-code"),
        files=(
            own_proxy.CLAUDE_USER,
            "$CLAUDE_CONFIG_DIR/settings.local.json|~/.claude/settings.local.json",
            "PROJECT/.claude/settings.json",
            "PROJECT/.claude/settings.local.json",
            *own_proxy.CLAUDE_MANAGED,
        ),
        read_proxy=own_proxy.of_claude,
        impose=own_proxy.tell_claude,
    ),
)


class AgentCommand(NamedTuple):
    # The words up to and with the agent's name.
    start: list[str]
    arguments: list[str]
    program: Program | None

    @classmethod
    def parse(cls, words: list[str]) -> Self:
        for count, word in enumerate(words, 1):
            name = Path(_VERSION.sub("", word)).stem.lower()
            if name in _LAUNCHERS or word.startswith("-") or "=" in word:
                continue
            program = next((each for each in PROGRAMS if name in each.names), None)
            return cls(words[:count], words[count:], program)
        return cls(words, [], None)

    @property
    def words(self) -> list[str]:
        return self.start + self.arguments

    @property
    def possible_programs(self) -> tuple[Program, ...]:
        """A program that is not one of the agents may start any of them."""
        return (self.program,) if self.program else PROGRAMS

    @property
    def starts_daemon(self) -> bool:
        commands = self.program.daemon_commands if self.program else ()
        return any(self.arguments[: len(words)] == words for words in map(str.split, commands))

    def read_proxy(self, around: Surroundings) -> OwnProxy:
        """Raises CannotChain."""
        if self.program:
            return self.program.read_proxy(around, self.arguments)
        if names_a_proxy(around.environ):
            return OwnProxy()
        # Whichever agent it starts, prompts must not go around the user's proxy.
        for program in PROGRAMS:
            with suppress(CannotChain):
                variables = program.read_proxy(around, []).applied_to({})
                if names_a_proxy(variables):
                    return OwnProxy(defaults=variables)
        return OwnProxy()
