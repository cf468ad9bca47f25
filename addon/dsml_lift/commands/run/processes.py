"""Starts the proxy, then the agent behind it, and ends the proxy when the agent has ended."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from dsml_lift.commands.launch import start
from dsml_lift.commands.launch.addresses import Host
from dsml_lift.commands.launch.outer_proxy import OuterProxy
from dsml_lift.commands.run.agent_settings import AgentCommand
from dsml_lift.commands.run.environment import (
    certificate_variables,
    check_agent_can_be_led,
    proxy_settings,
    proxy_variables,
)
from dsml_lift.commands.run.hosts import known_hosts, own_hosts
from dsml_lift.commands.run.routes import Routes
from dsml_lift.commands.run.settings_files import Surroundings
from dsml_lift.commands.run.traffic import FOLDER_VARIABLE, ROUTES_FILE, TRAFFIC_FILE, Traffic


class ProxyFailed(Exception):
    """It did not start. The message is its log, or our reason."""


class AgentFailed(Exception):
    """It did not start. The cause is the system's error."""


class Finished(NamedTuple):
    # The agent's exit status, or minus the signal that ended it.
    status: int
    traffic: Traffic
    unread_settings: list[str]
    # For a run with no turns, if this agent can't be led to one of its hosts.
    advice: str
    proxy_ended_early: bool


def run_behind_proxy(agent: list[str], named_hosts: list[Host], mitmproxy_arguments: list[str]) -> Finished:
    """Raises CannotChain, ProxyFailed or AgentFailed."""
    command = AgentCommand.parse(agent)
    if command.starts_daemon:
        raise ProxyFailed("A daemon would outlive the proxy and keep its address. Use dsml-lift serve for one.")
    around = Surroundings(os.environ, Path(os.path.expanduser("~")), Path.cwd())
    hosts = [*named_hosts, *own_hosts(command, around)]
    own = command.read_proxy(around)
    environ = own.applied_to(os.environ)
    routes = Routes(hosts=[*hosts, *known_hosts()], outer=OuterProxy.from_variables(environ))
    check_agent_can_be_led(own, routes)
    needed = command.needed_variables(around)
    # The certificate authority lives in here, so nothing trusts it once the agent has ended.
    with TemporaryDirectory(prefix="dsml-lift-") as name:
        folder = Path(name)
        with _start_proxy(folder, routes, environ, mitmproxy_arguments) as proxy:
            port = _wait_for_port(proxy, folder)
            variables = proxy_variables(routes, port, bool(hosts), command.program is not None)
            variables |= certificate_variables(environ, folder)
            if own.overrides and command.program and command.program.impose:
                agent = command.start + command.program.impose(around, command.arguments, variables, folder)
            status = _run_agent(agent, needed | dict(os.environ) | variables)
            ended_early = proxy.poll() is not None
        problems = [f"{file} ({cause})" for file, cause in around.problems.items()]
        return Finished(status, _traffic(folder), problems, command.advice_on(hosts), ended_early)


def _wait_for_port(proxy: "subprocess.Popen[bytes]", folder: Path) -> int:
    while not (folder / TRAFFIC_FILE).exists():
        if proxy.poll() is not None:
            raise ProxyFailed((folder / "log").read_text(errors="replace").strip())
        time.sleep(0.02)
    return _traffic(folder).port


def _start_proxy(
    folder: Path, routes: Routes, environ: dict[str, str], arguments: list[str]
) -> "subprocess.Popen[bytes]":
    """It ends when its standard input is closed. Its own session keeps the terminal's signals from it."""
    # Files and not arguments, which other users can see: an outer proxy's password may be among them.
    (folder / ROUTES_FILE).write_text(routes.model_dump_json(), "utf-8")
    (folder / "config.yaml").write_text(json.dumps(proxy_settings(routes, environ, folder)))
    script = start.PACKAGE / "scripts" / "run_addons.py"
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


def _run_agent(agent: list[str], environment: dict[str, str]) -> int:
    # On Windows only `which` finds npm's .cmd files. When it finds nothing, Popen says why.
    try:
        process = subprocess.Popen([shutil.which(agent[0]) or agent[0], *agent[1:]], env=environment)
    except OSError as error:
        raise AgentFailed(error.strerror) from error
    for number in _signals("SIGINT", "SIGQUIT"):  # The terminal sends these to the agent itself.
        signal.signal(number, signal.SIG_IGN)
    for number in _signals("SIGTERM", "SIGHUP"):
        signal.signal(number, lambda received, _: process.send_signal(received))
    return process.wait()


def _signals(*names: str) -> list[signal.Signals]:
    """Those that this system has."""
    return [each for each in signal.Signals if each.name in names]


def _traffic(folder: Path) -> Traffic:
    return Traffic.model_validate_json((folder / TRAFFIC_FILE).read_bytes())
