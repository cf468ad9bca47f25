"""dsml-lift run"""

import json
import os
import signal
import subprocess
import sys
import time
from argparse import ArgumentTypeError
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from dsml_lift.cli.environment import Host, agent_environment, proxy_settings
from dsml_lift.printable import printable
from dsml_lift.proxy import launch
from dsml_lift.proxy.supervised import OUTCOMES_FILE, PORT_FILE

# As `env` and shells use them.
_PROXY_FAILED, _NOT_EXECUTABLE, _NOT_FOUND, _SIGNALLED = 125, 126, 127, 128


def host(text: str) -> Host:
    try:
        url = urlsplit(text if "://" in text else f"//{text}")
        if url.hostname:
            return Host(url.hostname, url.port)
    except ValueError:
        pass
    raise ArgumentTypeError("give a host name, with a port if you like")


def run(agent: list[str], hosts: list[Host], arguments: list[str]) -> int:
    # The certificate authority lives in here, so nothing trusts it once the agent has ended.
    with TemporaryDirectory(prefix="dsml-lift-") as name:
        folder = Path(name)
        with _start_proxy(folder, hosts, arguments) as proxy:
            while not (folder / PORT_FILE).exists():
                if proxy.poll() is not None:
                    _say("the proxy did not start:\n" + (folder / "log").read_text(errors="replace").strip())
                    return _PROXY_FAILED
                time.sleep(0.02)
            port = int((folder / PORT_FILE).read_text())
            try:
                status = _run_agent(agent, agent_environment(hosts, os.environ, folder, port))
            except OSError as error:
                _say(f"can't run {agent[0]}: {error.strerror}")
                return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
            ended_early = proxy.poll() is not None
        _say(_summary(folder / OUTCOMES_FILE) + "; the proxy ended before the agent" * ended_early)
    return status if status >= 0 else _SIGNALLED - status


def _start_proxy(folder: Path, hosts: list[Host], arguments: list[str]) -> "subprocess.Popen[bytes]":
    """It ends when its standard input is closed. Its own session keeps the terminal's signals from it."""
    # A file and not arguments, which other users can see: an outer proxy's password may be among them.
    (folder / "config.yaml").write_text(json.dumps(proxy_settings(hosts, os.environ, folder)))
    command = [sys.executable, "-P", "-m", launch.__name__, "-s", str(launch.SCRIPTS / "supervised.py")]
    with (folder / "log").open("wb") as log:
        return subprocess.Popen(
            [*command, "--set", f"confdir={folder}", "--flow-detail", "0", *arguments],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=os.environ | {"DSML_LIFT_RUN": str(folder)},
            start_new_session=True,
        )


def _run_agent(agent: list[str], environment: dict[str, str]) -> int:
    process = subprocess.Popen(agent, env=environment)
    # The terminal sends the first two to the agent itself.
    for name, passed_on in (("SIGINT", False), ("SIGQUIT", False), ("SIGTERM", True), ("SIGHUP", True)):
        if number := getattr(signal, name, None):
            signal.signal(number, (lambda number, _: process.send_signal(number)) if passed_on else signal.SIG_IGN)
    return process.wait()


def _summary(outcomes_file: Path) -> str:
    outcomes = Counter(outcomes_file.read_text().split() if outcomes_file.exists() else [])
    if not outcomes:
        return "no model turns seen. If the agent made some, name their host with --host"
    counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
    return f"{outcomes.total()} turn{'s' * (outcomes.total() != 1)}: {counts}"


def _say(message: str) -> None:
    print(f"dsml-lift: {printable(message)}", file=sys.stderr)
