"""`dsml-lift run`: works out the routes, runs the agent behind a proxy, and prints the last lines."""

import os
import signal
import sys
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from dsml_lift.commands.launch.addresses import Host
from dsml_lift.commands.launch.outer_proxy import CannotChain, OuterProxy
from dsml_lift.commands.launch.start import take_mitmproxy_arguments
from dsml_lift.commands.run.agent_arguments import split_at_dashes
from dsml_lift.commands.run.agent_settings import AgentCommand
from dsml_lift.commands.run.environment import certificate_variables, check_agent_can_be_led, proxy_variables
from dsml_lift.commands.run.handover import Missed, Routes, Traffic
from dsml_lift.commands.run.hosts import known_hosts, own_hosts
from dsml_lift.commands.run.orphans import Orphans
from dsml_lift.commands.run.processes import has_started, start_agent, start_proxy, traffic_in
from dsml_lift.commands.run.settings_files import Surroundings
from dsml_lift.commands.terminal import BAD_USAGE, Refusal
from dsml_lift.common.printable import printable

# As `env` and shells use them.
_PROXY_FAILED, _NOT_EXECUTABLE, _NOT_FOUND, _SIGNALLED = 125, 126, 127, 128
# The others are part of a good run too.
_ALWAYS_SAID = (Missed.OTHER_HOST, Missed.WEBSOCKET)
_NO_REQUESTS = (
    "No model request reached the proxy. If the agent made one, it ignores the proxy in HTTPS_PROXY, "
    "or its server is local or plain HTTP and must be named with --host"
)
_HISTORY = "The history holds markup, which the model imitates. Add --set dsml_history=clean before the --"
_CANNOT_WAIT = (
    "If the command only launched a program, that has now lost its proxy: on this system run can't tell what is "
    "left running. Make the command wait, as `code --wait` does, or use dsml-lift serve"
)


def declare(parser: ArgumentParser) -> None:
    parser.usage = "dsml-lift run [--host HOST] [MITMPROXY_ARGUMENT ...] -- AGENT [ARGUMENT ...]"
    parser.add_argument(
        "--host", action="append", default=[], type=_host, help="another model host: NAME, NAME:PORT or a URL"
    )
    take_mitmproxy_arguments(parser)


def main(options: Namespace) -> int:
    arguments, rest = split_at_dashes(options.further)
    agent = rest[1:]
    if not agent:
        raise Refusal("name the agent after --, as in: dsml-lift run -- codex", BAD_USAGE)
    try:
        # The certificate authority lives in here, so nothing trusts it once the agent has ended.
        with TemporaryDirectory(prefix="dsml-lift-") as folder:
            return _run(AgentCommand.parse(agent), options.host, arguments, Path(folder))
    except CannotChain as reason:
        raise Refusal(f"the proxy did not start: {reason}", _PROXY_FAILED) from None


def _run(command: AgentCommand, named_hosts: list[Host], arguments: list[str], folder: Path) -> int:
    """Raises CannotChain."""
    if command.starts_daemon:
        raise CannotChain("A daemon would outlive the proxy and keep its address. Use dsml-lift serve for one.")
    around = Surroundings(os.environ, Path(os.path.expanduser("~")), Path.cwd())
    hosts = [*named_hosts, *own_hosts(command, around)]
    own = command.read_proxy(around)
    environ = own.applied_to(os.environ)
    routes = Routes(hosts=[*hosts, *known_hosts()], outer=OuterProxy.from_variables(environ))
    check_agent_can_be_led(own, routes)
    needed = command.needed_variables(around)
    with start_proxy(folder, routes, environ, arguments) as proxy:
        if not has_started(proxy, folder):
            _say("the proxy did not start:\n" + (folder / "log").read_text(errors="replace").strip())
            return _PROXY_FAILED
        variables = proxy_variables(routes, traffic_in(folder).port, bool(hosts), command.program is not None)
        variables |= certificate_variables(environ, folder)
        words = command.words
        if own.overrides and command.program and command.program.impose:
            words = command.start + command.program.impose(around, command.arguments, variables, folder)
        orphans = Orphans(variables["HTTPS_PROXY"])
        stops: list[int] = []
        try:
            agent = start_agent(words, needed | dict(os.environ) | variables, stops)
        except OSError as error:
            _say(f"can't run {words[0]}: {error.strerror}")
            return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
        orphans.watch(proxy.pid, agent.pid)
        status = agent.wait()
        # What an agent leaves behind, such as a dev server, may never end, and a script is waiting for the status.
        was_agent = command.program or traffic_in(folder).totals.outcomes
        if not (was_agent or status or stops):
            signal.signal(signal.SIGINT, lambda number, _: stops.append(number))
            _serve_orphans(orphans, lambda: not stops and proxy.poll() is None)
        elif names := orphans.names():
            _say(f"The proxy ends with the agent, but these still have it in HTTPS_PROXY: {', '.join(names)}")
        ending = "" if proxy.poll() is None else "; the proxy ended before the agent"
    traffic = traffic_in(folder)
    _say(_summary(traffic, around.problems, command.advice_on(hosts)) + ending)
    for line in traffic.advice:
        _say(line)
    if traffic.history_leaks:
        _say(_HISTORY)
    return status if status >= 0 else _SIGNALLED - status


def _serve_orphans(orphans: Orphans, may_go_on: Callable[[], bool]) -> None:
    if not orphans.are_known:
        _say(_CANNOT_WAIT)
    elif names := orphans.names():
        _say(f"Still serving what the command left running: {', '.join(names)}. Press Ctrl-C to stop")
        while may_go_on() and orphans.names():
            time.sleep(0.2)


def _host(text: str) -> Host:
    try:
        return Host.parse(text)
    except ValueError:
        raise ArgumentTypeError("give a host name, with a port if you like") from None


def _summary(traffic: Traffic, unread_settings: dict[Path, str], advice: str) -> str:
    outcomes = traffic.totals.outcomes.keys()
    has_helped = bool(outcomes - {"clean"})
    worth_saying = _ALWAYS_SAID if has_helped else tuple(Missed)
    sentences = [why.format(", ".join(traffic.missed[why])) for why in worth_saying if why in traffic.missed]
    if not outcomes:
        if advice:
            sentences.insert(0, advice)
        if not sentences:
            sentences.append(_NO_REQUESTS)
        sentences += [f"No hosts could be read from {file} ({cause})" for file, cause in unread_settings.items()]
    return ". ".join([str(traffic.totals), *sentences])


def _say(message: str) -> None:
    print(f"dsml-lift: {printable(message)}", file=sys.stderr)
