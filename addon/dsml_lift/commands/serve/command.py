"""`dsml-lift serve`: finds its ports, runs mitmproxy as a reverse proxy, and prints its address and last line."""

import io
import logging
import os
import re
import socket
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import SplitResult, urlsplit

from dsml_lift.commands.launch.addresses import Host, bracketed
from dsml_lift.commands.launch.outer_proxy import CannotChain, proxy_for
from dsml_lift.commands.launch.start import SCRIPT, launch, take_mitmproxy_arguments
from dsml_lift.commands.launch.trusted_roots import ROOT_VARIABLES, all_roots, write_bundle
from dsml_lift.commands.serve.lifecycle import DRAIN_SECONDS
from dsml_lift.commands.serve.log_format import quieten_routine_lines
from dsml_lift.commands.serve.metrics import Metrics
from dsml_lift.commands.serve.served import SERVED
from dsml_lift.common.printable import one_line

_HOST, _PORT = "127.0.0.1", 8080
_TRUSTED_OPTION = "ssl_verify_upstream_trusted_ca"
# A client can't connect to "every interface".
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class CannotListen(Exception):
    pass


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("upstream", metavar="UPSTREAM_URL", type=_upstream_url, help="the provider's base URL")
    add("--port", "-p", "--listen-port", type=_port, help=f"default {_PORT}; 0 picks a free one")
    add("--listen-host", metavar="HOST", help=f"the address to listen on; default {_HOST}")
    add("--metrics-port", metavar="PORT", type=_port, help="serve Prometheus counters at that address too")
    add("--log-json", action="store_true", help="log one JSON object a line")
    add("--drain", metavar="SECONDS", type=int, default=DRAIN_SECONDS, help="wait after SIGTERM; default %(default)s")
    add("--ui", choices=["console", "web"], help="inspect flows in mitmproxy or mitmweb")
    take_mitmproxy_arguments(parser)


def main(options: Namespace) -> int:
    upstream = options.upstream
    SERVED.log_format.is_json = options.log_json
    SERVED.lifecycle.drain_seconds = options.drain
    arguments = [each for each in options.further if each != "--"]
    # mitmproxy would take it for a filter.
    if any(re.match("https?://", each, re.IGNORECASE) for each in arguments):
        _say("serve takes one URL. For each further provider, start another serve with its own --port")
        return 2
    try:
        SERVED.outer = proxy_for(upstream.geturl(), os.environ)
        host, wanted_port = _wanted_address(options, arguments)
        address, port = _free_address(host, wanted_port)
        metrics_port = None if options.metrics_port is None else _start_metrics(address, options.metrics_port)
    except (CannotListen, CannotChain) as reason:
        _say(str(reason))
        return 1
    if isinstance(sys.stdout, io.TextIOWrapper):  # A service's output is no terminal, and would lag.
        sys.stdout.reconfigure(line_buffering=True)
    name = bracketed(_LOOPBACK_OF.get(address, host))
    # A reverse target can't have a path, so the path goes into the agent's base URL.
    print(_line(f"Give your agent this base URL: http://{name}:{port}{upstream.path.rstrip('/')}"))
    if metrics_port:
        print(_line(f"Prometheus counters: http://{name}:{metrics_port}/metrics"))
    if not ip_address(address).is_loopback:
        risk = f"other machines can reach the provider through {bracketed(address)}, and their keys travel in clear"
        _say(risk, logging.WARNING)
    mode = f"reverse:{upstream.scheme}://{upstream.netloc}@{host}:{port}"
    # Lazy, so that server replay never connects, and an upstream that is down gives the agent an HTTP error.
    own = ["-s", str(SCRIPT.with_name("serve_addons.py")), "--mode", mode, "--set", "connection_strategy=lazy"]
    # mitmdump's own two lines for each request have no time, and are never JSON.
    if not (options.ui or any("flow_detail" in each for each in arguments)):
        own += ["--set", "flow_detail=0"]
    quieten_routine_lines()
    with TemporaryDirectory(prefix="dsml-lift-") as folder:
        status = launch(options.ui, [*own, *_trust_arguments(Path(folder), arguments), *arguments])
    _say(SERVED.last_line(), logging.INFO)
    return status


def _upstream_url(text: str) -> SplitResult:
    # No message repeats the URL, which may hold a key.
    try:
        url = urlsplit(text.strip())
        is_valid = url.scheme in ("http", "https") and Host.serving(url.geturl()) and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ArgumentTypeError("give an http:// or https:// URL, such as https://api.deepseek.com")
    if url.username is not None or url.query or url.fragment:
        raise ArgumentTypeError("leave credentials and the query out of the URL: the agent sends them")
    return url


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**16):
        raise ArgumentTypeError("give a number from 0 to 65535")
    return int(text)


def _wanted_address(options: Namespace, arguments: list[str]) -> tuple[str, int]:
    """mitmproxy ignores its own options for these once the mode holds an address, so they are obeyed here."""
    assigned = {}
    for argument in arguments:
        name, _, value = argument.removeprefix("--set=").partition("=")
        assigned[name] = value
    host = options.listen_host or assigned.get("listen_host") or _HOST
    try:
        fallback = _port(assigned.get("listen_port") or str(_PORT))
    except ArgumentTypeError as error:
        raise CannotListen(f"listen_port: {error}") from None
    return host.strip("[]"), fallback if options.port is None else options.port


def _free_address(host: str, wanted_port: int) -> tuple[str, int]:
    """The IP address and the port at which the proxy will listen."""
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, wanted_port, type=socket.SOCK_STREAM)[0]
        # It must not listen, or a script that waits for the port would go ahead too early.
        with socket.socket(family, kind) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(address)
            return probe.getsockname()[0], probe.getsockname()[1]
    except (OSError, UnicodeError) as error:
        why = getattr(error, "strerror", None) or "that is no host name"
        flags = "--port" if host == _HOST else "--port or --listen-host"
        raise CannotListen(f"can't listen on port {wanted_port} of {host}: {why}. Try {flags}.") from None


def _start_metrics(address: str, wanted_port: int) -> int:
    """Returns their port."""
    SERVED.metrics = Metrics()
    try:
        return SERVED.metrics.serve(address, wanted_port)
    except OSError as error:
        raise CannotListen(f"can't listen on port {wanted_port}: {error.strerror}. Try --metrics-port.") from None


def _trust_arguments(folder: Path, arguments: list[str]) -> list[str]:
    """mitmproxy reads none of the variables that name the user's authorities. Its own option wins over them."""
    if any(_TRUSTED_OPTION in each for each in arguments):
        return []
    if not any(map(os.environ.get, ROOT_VARIABLES)):
        return []
    bundle = write_bundle(folder / "roots.pem", all_roots(os.environ))
    return ["--set", f"{_TRUSTED_OPTION}={bundle}"]


def _say(message: str, level: int = logging.ERROR) -> None:
    print(_line(f"dsml-lift: {one_line(message, 1000)}", level), file=sys.stderr)


def _line(message: str, level: int = logging.INFO) -> str:
    """A program that reads JSON lines must meet no other kind."""
    if SERVED.log_format.is_json:
        return SERVED.log_format.format(logging.LogRecord(__name__, level, "", 0, message, None, None))
    return message
