"""Reads the command line and hands over to a subcommand."""

import argparse
import io
import os
import sys
from importlib import import_module
from importlib.metadata import version
from typing import Any

from dsml_lift.commands.launch.start import launch
from dsml_lift.commands.terminal import Refusal, say

# Each is a folder beside this file, whose command.py has `declare` and `main`. One that takes arguments that it
# does not know declares the default `further`, and finds them there.
_COMMANDS = {
    "explain": "Say what happened in a reply or an agent's session, why, and what to do.",
    "check": "Send a server a few short requests, and say whether it leaks.",
    "serve": "Run a reverse proxy in front of one provider.",
    "run": "Run an agent behind a proxy of its own, with no change to its settings.",
    "report": "Say how often the turns in sessions, flow files or HAR files leak.",
    "script": "Print the path of the addon's script, for mitmproxy's -s and config.yaml.",
}
# pipx and uv expose no command of a dependency, and ours must not replace a user's own. Each has its `ui`.
_MITMPROXY = {"mitmdump": None, "mitmproxy": "console", "mitmweb": "web"}


def main() -> int:
    if len(sys.argv) > 1 and sys.argv[1] in _MITMPROXY:  # Every argument is mitmproxy's, even --help.
        return launch(_MITMPROXY[sys.argv[1]], sys.argv[2:])
    name = next((word for word in sys.argv[1:] if word in _COMMANDS), "")
    # Only the command that is asked for is imported, since mitmproxy takes a second to load.
    command: Any = import_module(f"dsml_lift.commands.{name}.command") if name else None
    parser = _parser(name, command)
    options, rest = parser.parse_known_args()
    if "further" in options:
        options.further = rest
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every terminal's encoding has the marker's bars.
    try:
        return int(command.main(options))
    except Refusal as refusal:
        say(str(refusal))
        return refusal.status
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130


def _parser(chosen: str, command: Any) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="dsml-lift", description="Turn leaked DSML markup into real tool calls.")
    parser.add_argument("--version", action=_PrintVersion, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, purpose in _COMMANDS.items():
        subparser = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if name == chosen:
            command.declare(subparser)
    for name in _MITMPROXY:
        commands.add_parser(name, help=f"Start {name} with the addon loaded. It takes {name}'s own arguments.")
    return parser


class _PrintVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print("dsml-lift", version("dsml-lift"))
        parser.exit()
