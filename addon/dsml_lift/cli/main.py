"""Reads the command line and hands over to a subcommand."""

import argparse
import os
import sys
from importlib.metadata import version
from pathlib import Path

from dsml_lift.cli import report, run, serve
from dsml_lift.proxy.launch import SCRIPT

_PASSED_ON = "Further arguments go to mitmproxy, for example -w FILE or --set dsml_history=clean."


def main() -> int:
    arguments, agent = sys.argv[1:], list[str]()
    if arguments[:1] == ["run"] and "--" in arguments:
        split = arguments.index("--")
        arguments, agent = arguments[:split], arguments[split + 1 :]
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)
    if options.command == "serve":
        return serve.serve(options.upstream, options.port, options.ui, [each for each in rest if each != "--"])
    if options.command == "run":
        if not agent:
            parser.error("name the agent after --, as in: dsml-lift run -- codex")
        return run.run(agent, options.host, rest)
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if options.command == "script":
        print(SCRIPT)
        return 0
    try:
        return report.report(options.files, options.json, options.set)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="dsml-lift", description="Turn leaked DSML markup into real tool calls.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, purpose: str, epilog: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, epilog=epilog, allow_abbrev=False)

    serving = add("serve", "Run a reverse proxy on 127.0.0.1.", _PASSED_ON)
    serving.add_argument("upstream", metavar="UPSTREAM_URL", type=serve.upstream_url, help="the provider's base URL")
    serving.add_argument("--port", "-p", type=serve.port, default=8080, help="default 8080; 0 picks a free one")
    serving.add_argument("--ui", choices=["console", "web"], help="inspect flows in mitmproxy or mitmweb")
    running = add("run", "Run an agent behind a proxy of its own, with no change to its settings.", _PASSED_ON)
    running.usage = "dsml-lift run [--host HOST] [MITMPROXY_ARGUMENT ...] -- AGENT [ARGUMENT ...]"
    running.add_argument(
        "--host", action="append", default=[], type=run.host, help="another model host: NAME, NAME:PORT or a URL"
    )
    reporting = add("report", "Summarise the turns in flow or HAR files.")
    reporting.add_argument("files", metavar="FILE", nargs="+", type=Path)
    reporting.add_argument("--json", action="store_true", help="print JSON instead of tables")
    reporting.add_argument(
        "--set", action="append", default=[], metavar="dsml_NAME=VALUE", help="an option for turns with no record"
    )
    add("script", "Print the path of the addon's script, for mitmproxy's -s and config.yaml.")
    return parser


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print("dsml-lift", version("dsml-lift"))
        parser.exit()
