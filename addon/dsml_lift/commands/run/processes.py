"""Starts the proxy of `dsml-lift run`, and runs the agent."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from dsml_lift.commands.launch import start
from dsml_lift.commands.launch.outer_proxy import without_password
from dsml_lift.commands.launch.trusted_roots import all_roots, write_bundle
from dsml_lift.commands.run.handover import FOLDER_VARIABLE, ROUTES_FILE, TRAFFIC_FILE, Routes, Traffic


def start_proxy(
    folder: Path, routes: Routes, environ: Mapping[str, str], arguments: list[str]
) -> "subprocess.Popen[bytes]":
    """It ends when its standard input is closed. Its own session keeps the terminal's signals from it."""
    mode = f"upstream:{without_password(routes.outer.urls['https'])}" if routes.outer.urls else "regular"
    settings = {
        "allow_hosts": [routes.pattern],
        "ssl_verify_upstream_trusted_ca": write_bundle(folder / "upstream.pem", all_roots(environ)),
        "connection_strategy": "lazy",
        "mode": [f"{mode}@127.0.0.1:0"],
    }
    # Files and not arguments, which other users can see: an outer proxy's password may be among them.
    (folder / ROUTES_FILE).write_text(routes.model_dump_json(), "utf-8")
    (folder / "config.yaml").write_text(json.dumps(settings))
    script = start.SCRIPT.with_name("run_addons.py")
    command = [sys.executable, "-P", "-m", start.__name__, "-s", str(script)]
    with (folder / "log").open("wb") as log:
        return subprocess.Popen(
            [*command, "--set", f"confdir={folder}", "--flow-detail", "0", *arguments],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=os.environ | {FOLDER_VARIABLE: str(folder)},
            start_new_session=True,
            umask=0o077,
        )


def has_started(proxy: "subprocess.Popen[bytes]", folder: Path) -> bool:
    """Waits until it listens or has ended."""
    while not (folder / TRAFFIC_FILE).exists():
        if proxy.poll() is not None:
            return False
        time.sleep(0.02)
    return True


def traffic_in(folder: Path) -> Traffic:
    return Traffic.model_validate_json((folder / TRAFFIC_FILE).read_bytes())


def start_agent(agent: list[str], environment: dict[str, str], stops: list[int]) -> "subprocess.Popen[bytes]":
    """Each signal that tells us to stop is added to `stops`. Raises OSError."""
    # On Windows only `which` finds npm's .cmd files. When it finds nothing, Popen says why.
    process = subprocess.Popen([shutil.which(agent[0]) or agent[0], *agent[1:]], env=environment)

    def pass_on(number: int, _: object) -> None:
        stops.append(number)
        process.send_signal(number)

    for number in signal.Signals:  # By name, since not every system has each.
        if number.name in ("SIGINT", "SIGQUIT"):  # The terminal sends these to the agent itself.
            signal.signal(number, signal.SIG_IGN)
        elif number.name in ("SIGTERM", "SIGHUP"):
            signal.signal(number, pass_on)
    return process
