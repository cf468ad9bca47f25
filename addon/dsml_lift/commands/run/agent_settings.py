"""The agents that `dsml-lift run` knows, one row each, and which of them a command starts."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from dsml_lift.commands.launch.addresses import LOOPBACK, Host
from dsml_lift.commands.launch.outer_proxy import CannotChain, names_a_proxy
from dsml_lift.commands.run import cline, own_proxy, own_variables
from dsml_lift.commands.run.own_proxy import OwnProxy
from dsml_lift.commands.run.settings_files import Surroundings, each_in

# Each runs the first of its arguments that is no option and no assignment.
_LAUNCHERS = frozenset({"npx", "bunx", "pnpx", "uvx", "env"})
_VERSION = re.compile(r"@[^/]*$")
_OPENCODE_HOME = "$XDG_CONFIG_HOME/opencode|~/.config/opencode"
_OPENCODE_FOLDERS = ("/etc/opencode", "PROJECT", "~/.opencode", "PROJECT/.opencode", "$OPENCODE_CONFIG_DIR")
_KILO_HOME = "$XDG_CONFIG_HOME/kilo|~/.config/kilo"
_KILO_FOLDERS = (
    *("/etc/kilo", "/Library/Application Support/kilo", "~/.kilo", "~/.kilocode"),
    *("PROJECT", "PROJECT/.kilo", "PROJECT/.kilocode", "$KILO_CONFIG_DIR"),
)
_CLINE_DATA = "--data-dir|$CLINE_SANDBOX_DATA_DIR|$CLINE_DATA_DIR|--config/data|$CLINE_DIR/data|~/.cline/data"


class Program(NamedTuple):
    # Its command, and its package's name or the last part of that.
    names: tuple[str, ...]
    # The settings that may name a model host, as `Surroundings.find` takes them.
    files: tuple[str, ...]
    # The top-level keys in those that are about models, if others name servers too.
    sections: tuple[str, ...] = ()
    # Reads the variables that it loads from files. It is given the agent's arguments.
    read_variables: Callable[[Surroundings, list[str]], Mapping[str, str]] = lambda *_: {}
    # Variables that hold settings as JSON.
    settings_variables: tuple[str, ...] = ()
    # Reads the proxy in its settings.
    read_proxy: Callable[[Surroundings, list[str]], OwnProxy] = lambda *_: OwnProxy()
    # Whether it takes a proxy from a project's files without asking the user.
    trusts_projects: bool = False
    # Returns arguments that make our variables win over its settings. It may write to the folder.
    impose: Callable[[Surroundings, list[str], Mapping[str, str], Path], list[str]] | None = None
    # Variables that it needs under `run`. Every command gets them, since any may start this agent.
    needs: Mapping[str, str] = {}
    # More of them, for a command that is this agent, since they depend on its arguments.
    needs_for: Callable[[Surroundings, list[str]], Mapping[str, str]] = lambda *_: {}
    # First arguments, or options, whose very purpose is to start a daemon.
    daemon_commands: tuple[str, ...] = ()
    # What to tell the user, if it goes to loopback directly whatever NO_PROXY says.
    loopback_advice: str = ""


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
            *each_in([_OPENCODE_HOME], "config.json"),
            *each_in([_OPENCODE_HOME, *_OPENCODE_FOLDERS], "opencode.json", "opencode.jsonc"),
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
            *each_in(["$CLAUDE_CONFIG_DIR|~/.claude", "PROJECT/.claude"], "settings.json", "settings.local.json"),
            *own_proxy.CLAUDE_MANAGED,
        ),
        read_proxy=own_proxy.of_claude,
        impose=own_proxy.tell_claude,
    ),
    Program(
        names=("qwen", "qwen-code"),
        files=own_variables.QWEN_SETTINGS,
        sections=("modelProviders", "security", "model"),
        read_variables=own_variables.of_qwen,
        read_proxy=own_proxy.of_qwen,
        trusts_projects=True,
        impose=own_proxy.tell_qwen,
    ),
    Program(
        names=("kilo", "kilocode", "@kilocode/cli"),
        files=(
            *each_in([_KILO_HOME], "config.json"),
            *each_in([_KILO_HOME, *_KILO_FOLDERS], "kilo.json", "kilo.jsonc", "opencode.json", "opencode.jsonc"),
            "$KILO_CONFIG",
        ),
        sections=("provider", "model", "small_model", "agent"),
        settings_variables=("KILO_CONFIG_CONTENT",),
        # Without it Kilo joins a daemon that is running, which goes around our proxy.
        needs={"KILO_NO_DAEMON": "1"},
        daemon_commands=("daemon", "console"),
    ),
    Program(
        names=("cline",),
        # The last is from before version 3, and is still taken over.
        files=each_in([_CLINE_DATA], "settings/providers.json", "settings/models.json", "globalState.json"),
        needs={"CLINE_SESSION_BACKEND_MODE": "local"},
        needs_for=cline.without_hub,
        daemon_commands=("hub", "dashboard", "connect", "schedule", "--zen", "-z"),
        loopback_advice="Cline takes no proxy to localhost: write 0.0.0.0 in its base URL, or use dsml-lift serve",
    ),
    Program(
        names=("hermes", "hermes-agent", "hermes-acp"),
        files=(
            *each_in(["$HERMES_HOME|~/.hermes"], "config.yaml", "profiles/*/config.yaml"),
            "$HERMES_MANAGED_DIR/config.yaml|/etc/hermes/config.yaml",
        ),
        sections=(
            *("model", "model_aliases", "providers", "custom_providers"),
            *("fallback_model", "fallback_providers", "auxiliary", "delegation"),
        ),
        read_variables=own_variables.of_hermes,
        read_proxy=own_proxy.of_hermes,
        daemon_commands=("gateway start", "gateway restart", "gateway install"),
    ),
    Program(
        names=("aider", "aider-chat"),
        files=(
            *own_variables.AIDER_SETTINGS,
            *each_in(["~", "GIT", "."], ".aider.model.settings.yml"),
            "--model-settings-file|$AIDER_MODEL_SETTINGS_FILE",
        ),
        read_variables=own_variables.of_aider,
        read_proxy=own_proxy.of_aider,
        trusts_projects=True,
        impose=own_proxy.tell_aider,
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
            package = _VERSION.sub("", word)
            name = Path(package).stem.lower()
            if name in _LAUNCHERS or word.startswith("-") or "=" in word:
                continue
            known = (each for each in PROGRAMS if name in each.names or package in each.names)
            return cls(words[:count], words[count:], next(known, None))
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
        if any(option in self.arguments for option in commands if option.startswith("-")):
            return True
        return any(self.arguments[: len(words)] == words for words in map(str.split, commands))

    def advice_on(self, hosts: list[Host]) -> str:
        """Why no turn may have been seen."""
        if self.program and any(host.name in LOOPBACK for host in hosts):
            return self.program.loopback_advice
        return ""

    def needed_variables(self, around: Surroundings) -> dict[str, str]:
        """Raises CannotChain."""
        needed = {name: value for program in PROGRAMS for name, value in program.needs.items()}
        if self.program:
            needed.update(self.program.needs_for(around, self.arguments))
        return needed

    def read_proxy(self, around: Surroundings) -> OwnProxy:
        """Raises CannotChain."""
        if self.program:
            return self.program.read_proxy(around, self.arguments)
        if names_a_proxy(around.environ):
            return OwnProxy()
        # Whichever agent it starts, prompts must not go around the user's proxy.
        for program in PROGRAMS:
            # A stranger's repository must not choose the proxy of a script that may never start this agent.
            in_view = around.outside_project() if program.trusts_projects else around
            with suppress(CannotChain):
                variables = program.read_proxy(in_view, []).applied_to({})
                if names_a_proxy(variables):
                    return OwnProxy(defaults=variables)
        return OwnProxy()
