"""dsml-lift run"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from dsml_lift.cli.environment import CannotChain, certificate_variables, proxy_settings, proxy_variables, routes_for
from dsml_lift.cli.hosts import SETTINGS_FILES, known_hosts, own_hosts, program_name
from dsml_lift.printable import printable
from dsml_lift.proxy import launch
from dsml_lift.proxy.news import FOLDER_VARIABLE, NEWS_FILE, ROUTES_FILE, Missed, News
from dsml_lift.proxy.routes import Host, Routes

# As `env` and shells use them.
_PROXY_FAILED, _NOT_EXECUTABLE, _NOT_FOUND, _SIGNALLED = 125, 126, 127, 128
_MISSED = {
    Missed.OTHER_HOST: "Model requests to {} were passed on unread: name that with --host",
    Missed.WEBSOCKET: "The WebSocket to {} was passed on unread",
    Missed.UNTRUSTED: "A client refused the proxy's certificate for {}: have it read SSL_CERT_FILE",
    Missed.FAILED: "Model requests failed: {}",
    Missed.FILTERED: "dsml_filter left out the turns at {}",
    Missed.OTHER_PATH: "Requests went to a path that dsml-lift does not read: {}",
    Missed.TUNNELLED: "Tunnelled unread: {}. If the model is there, name it with --host",
}
# The others are part of a good run too.
_ALWAYS_SAID = (Missed.OTHER_HOST, Missed.WEBSOCKET)
_NO_REQUESTS = (
    "No model request reached the proxy. If the agent made one, it ignores the proxy in HTTPS_PROXY, "
    "or its server is local or plain HTTP and must be named with --host"
)


def declare(parser: ArgumentParser) -> None:
    parser.usage = "dsml-lift run [--host HOST] [MITMPROXY_ARGUMENT ...] -- AGENT [ARGUMENT ...]"
    parser.add_argument(
        "--host", action="append", default=[], type=_host, help="another model host: NAME, NAME:PORT or a URL"
    )


def main(options: Namespace, arguments: list[str], agent: list[str]) -> int:
    found = own_hosts(agent, os.environ, Path(os.path.expanduser("~")), Path.cwd())
    hosts = [*options.host, *found.hosts]
    try:
        routes = routes_for([*hosts, *known_hosts()], os.environ)
    except CannotChain as reason:
        _say(f"the proxy did not start: {reason}")
        return _PROXY_FAILED
    # The certificate authority lives in here, so nothing trusts it once the agent has ended.
    with TemporaryDirectory(prefix="dsml-lift-") as name:
        folder = Path(name)
        with _start_proxy(folder, routes, arguments) as proxy:
            while not (folder / NEWS_FILE).exists():
                if proxy.poll() is not None:
                    _say("the proxy did not start:\n" + (folder / "log").read_text(errors="replace").strip())
                    return _PROXY_FAILED
                time.sleep(0.02)
            variables = proxy_variables(routes, _news(folder).port, bool(hosts), program_name(agent) in SETTINGS_FILES)
            try:
                status = _run_agent(agent, os.environ | variables | certificate_variables(os.environ, folder))
            except OSError as error:
                _say(f"can't run {agent[0]}: {error.strerror}")
                return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
            ended_early = proxy.poll() is not None
        _say(_summary(_news(folder), found.problems) + "; the proxy ended before the agent" * ended_early)
    return status if status >= 0 else _SIGNALLED - status


def _host(text: str) -> Host:
    try:
        return Host.parse(text)
    except ValueError:
        raise ArgumentTypeError("give a host name, with a port if you like") from None


def _start_proxy(folder: Path, routes: Routes, arguments: list[str]) -> "subprocess.Popen[bytes]":
    """It ends when its standard input is closed. Its own session keeps the terminal's signals from it."""
    # Files and not arguments, which other users can see: an outer proxy's password may be among them.
    (folder / ROUTES_FILE).write_text(routes.model_dump_json(), "utf-8")
    (folder / "config.yaml").write_text(json.dumps(proxy_settings(routes, os.environ, folder)))
    command = [sys.executable, "-P", "-m", launch.__name__, "-s", str(launch.SCRIPTS / "supervised.py")]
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
    process = subprocess.Popen([shutil.which(agent[0]) or agent[0], *agent[1:]], env=environment)
    # The terminal sends the first two to the agent itself.
    for name, passed_on in (("SIGINT", False), ("SIGQUIT", False), ("SIGTERM", True), ("SIGHUP", True)):
        if number := getattr(signal, name, None):
            signal.signal(number, (lambda number, _: process.send_signal(number)) if passed_on else signal.SIG_IGN)
    return process.wait()


def _news(folder: Path) -> News:
    return News.model_validate_json((folder / NEWS_FILE).read_bytes())


def _summary(news: News, unread_settings: list[str]) -> str:
    outcomes = news.totals.outcomes.keys()
    reasons = [why for why in (_MISSED if outcomes <= {"clean"} else _ALWAYS_SAID) if why in news.missed]
    sentences = [_MISSED[why].format(", ".join(news.missed[why])) for why in reasons]
    if not outcomes:
        sentences = sentences or [_NO_REQUESTS]
        sentences += [f"No hosts could be read from {problem}" for problem in unread_settings]
    return ". ".join([str(news.totals), *sentences])


def _say(message: str) -> None:
    print(f"dsml-lift: {printable(message)}", file=sys.stderr)
