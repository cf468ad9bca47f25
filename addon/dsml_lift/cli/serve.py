"""`dsml-lift serve`: reads its arguments, and starts a reverse proxy before one server."""

import io
import os
import re
import socket
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import SplitResult, urlsplit

from dsml_lift.common.printable import one_line
from dsml_lift.launch.addresses import Host, bracketed
from dsml_lift.launch.outer_proxy import CannotChain, proxy_for
from dsml_lift.launch.start import PACKAGE, launch
from dsml_lift.launch.totals import listed
from dsml_lift.launch.trusted_roots import ROOT_VARIABLES, all_roots, write_bundle
from dsml_lift.serve.chaining import CHAINING
from dsml_lift.serve.counting import SERVED
from dsml_lift.serve.metrics import Metrics

_LOOPBACK = "127.0.0.1"
_DEFAULT_PORT = 8080
_TRUSTED_OPTION = "ssl_verify_upstream_trusted_ca"


class _CannotListen(Exception):
    pass


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("upstream", metavar="UPSTREAM_URL", type=upstream_url, help="the provider's base URL")
    parser.add_argument("--port", "-p", "--listen-port", type=port, help=f"default {_DEFAULT_PORT}; 0 picks a free one")
    parser.add_argument("--listen-host", metavar="HOST", help=f"the address to listen on; default {_LOOPBACK}")
    parser.add_argument("--metrics-port", metavar="PORT", type=port, help=f"serve Prometheus counters on {_LOOPBACK}")
    parser.add_argument("--ui", choices=["console", "web"], help="inspect flows in mitmproxy or mitmweb")


def main(options: Namespace, arguments: list[str]) -> int:
    upstream, arguments = options.upstream, [each for each in arguments if each != "--"]
    # mitmproxy would take it for a filter.
    if any(re.match("https?://", each, re.IGNORECASE) for each in arguments):
        _say("serve takes one URL. For each further provider, start another serve with its own --port")
        return 2
    try:
        CHAINING.outer = proxy_for(upstream.geturl(), os.environ)
        host, wanted_port = _wanted_address(options, arguments)
        address, free_port = _probe(host, wanted_port)
        metrics_port = None if options.metrics_port is None else _start_metrics(options.metrics_port)
    except (_CannotListen, CannotChain) as reason:
        _say(str(reason))
        return 1
    if isinstance(sys.stdout, io.TextIOWrapper):  # A service's output is no terminal, and would lag.
        sys.stdout.reconfigure(line_buffering=True)
    name = {"0.0.0.0": _LOOPBACK, "::": "::1"}.get(address, host)
    # A reverse target can't have a path, so the path goes into the agent's base URL.
    print(f"Give your agent this base URL: http://{bracketed(name)}:{free_port}{upstream.path.rstrip('/')}")
    if metrics_port:
        print(f"Prometheus counters: http://{_LOOPBACK}:{metrics_port}/metrics")
    if not ip_address(address).is_loopback:
        _say(f"other machines can reach the provider through {bracketed(address)}, and their keys travel in clear")
    mode = f"reverse:{upstream.scheme}://{upstream.netloc}@{host}:{free_port}"
    # Lazy, so that server replay never connects, and an upstream that is down gives the agent an HTTP error.
    own = [
        "-s",
        str(PACKAGE / "serve" / "script" / "serve_addons.py"),
        "--mode",
        mode,
        "--set",
        "connection_strategy=lazy",
    ]
    with TemporaryDirectory(prefix="dsml-lift-") as folder:
        status = launch(options.ui, [*own, *_trust_arguments(Path(folder), arguments), *arguments])
    _say(str(SERVED.totals) + f". Likeliest causes: {listed(SERVED.causes)}" * bool(SERVED.causes))
    return status


def upstream_url(text: str) -> SplitResult:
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


def port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**16):
        raise ArgumentTypeError("give a number from 0 to 65535")
    return int(text)


def _wanted_address(options: Namespace, arguments: list[str]) -> tuple[str, int]:
    """mitmproxy ignores its own options for these once the mode holds an address, so they are obeyed here."""
    settings = dict(each.removeprefix("--set=").partition("=")[::2] for each in arguments)
    host = options.listen_host or settings.get("listen_host") or _LOOPBACK
    try:
        fallback = port(settings.get("listen_port") or str(_DEFAULT_PORT))
    except ArgumentTypeError as error:
        raise _CannotListen(f"listen_port: {error}") from None
    return host.strip("[]"), fallback if options.port is None else options.port


def _trust_arguments(folder: Path, arguments: list[str]) -> list[str]:
    """mitmproxy reads none of the variables that name the user's authorities. Its own option wins over them."""
    if any(_TRUSTED_OPTION in each for each in arguments) or not any(map(os.environ.get, ROOT_VARIABLES)):
        return []
    return ["--set", f"{_TRUSTED_OPTION}={write_bundle(folder / 'roots.pem', all_roots(os.environ))}"]


def _probe(host: str, wanted_port: int) -> tuple[str, int]:
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, wanted_port, type=socket.SOCK_STREAM)[0]
        # It must not listen, or a script that waits for the port would go ahead too early.
        with socket.socket(family, kind) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(address)
            return probe.getsockname()[0], probe.getsockname()[1]
    except (OSError, UnicodeError) as error:
        why = getattr(error, "strerror", None) or "that is no host name"
        flags = "--port" if host == _LOOPBACK else "--port or --listen-host"
        raise _CannotListen(f"can't listen on port {wanted_port} of {host}: {why}. Try {flags}.") from None


def _start_metrics(wanted_port: int) -> int:
    SERVED.metrics = Metrics()
    try:
        return SERVED.metrics.serve(_LOOPBACK, wanted_port)
    except OSError as error:
        raise _CannotListen(f"can't listen on port {wanted_port}: {error.strerror}. Try --metrics-port.") from None


def _say(message: str) -> None:
    print(f"dsml-lift: {one_line(message, 1000)}", file=sys.stderr)
