"""Starts mitmproxy's own programs with our script."""

import sys
from argparse import ArgumentParser
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "dsml.py"


def take_mitmproxy_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Further arguments go to mitmproxy, for example -w FILE or --set dsml_history=clean."
    parser.set_defaults(further=[])


def launch(ui: str | None, arguments: list[str]) -> int:
    from mitmproxy.tools import main  # It takes a second, which a command that only needs our paths can save.

    # As a script we run before mitmproxy saves a flow; added any other way we would run after.
    program = {None: main.mitmdump, "console": main.mitmproxy, "web": main.mitmweb}[ui]
    return program(["-s", str(SCRIPT), *arguments]) or 0


if __name__ == "__main__":
    sys.exit(launch(None, sys.argv[1:]))
