"""`dsml-lift serve`: reads its arguments, and prints the proxy's address and its last line."""

import io
import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from urllib.parse import SplitResult, urlsplit

from dsml_lift.commands.launch.addresses import Host, bracketed
from dsml_lift.commands.launch.outer_proxy import CannotChain
from dsml_lift.commands.launch.totals import listed
from dsml_lift.commands.serve.counting import SERVED
from dsml_lift.commands.serve.starting import (
    DEFAULT_HOST,
    CannotListen,
    find_listener,
    run_proxy,
    start_metrics,
    use_outer_proxy,
)
from dsml_lift.common.printable import one_line

_DEFAULT_PORT = 8080


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("upstream", metavar="UPSTREAM_URL", type=upstream_url, help="the provider's base URL")
    parser.add_argument("--port", "-p", "--listen-port", type=port, help=f"default {_DEFAULT_PORT}; 0 picks a free one")
    parser.add_argument("--listen-host", metavar="HOST", help=f"the address to listen on; default {DEFAULT_HOST}")
    parser.add_argument(
        "--metrics-port", metavar="PORT", type=port, help=f"serve Prometheus counters on {DEFAULT_HOST}"
    )
    parser.add_argument("--ui", choices=["console", "web"], help="inspect flows in mitmproxy or mitmweb")


def main(options: Namespace, arguments: list[str]) -> int:
    upstream = options.upstream
    arguments = [each for each in arguments if each != "--"]
    # mitmproxy would take it for a filter.
    if any(re.match("https?://", each, re.IGNORECASE) for each in arguments):
        _say("serve takes one URL. For each further provider, start another serve with its own --port")
        return 2
    try:
        use_outer_proxy(upstream)
        listener = find_listener(*_wanted_address(options, arguments))
        metrics_url = None if options.metrics_port is None else start_metrics(options.metrics_port)
    except (CannotListen, CannotChain) as reason:
        _say(str(reason))
        return 1
    if isinstance(sys.stdout, io.TextIOWrapper):  # A service's output is no terminal, and would lag.
        sys.stdout.reconfigure(line_buffering=True)
    print(f"Give your agent this base URL: {listener.base_url(upstream)}")
    if metrics_url:
        print(f"Prometheus counters: {metrics_url}")
    if not listener.is_local:
        address = bracketed(listener.address)
        _say(f"other machines can reach the provider through {address}, and their keys travel in clear")
    status = run_proxy(upstream, listener, options.ui, arguments)
    _say(_last_line())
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
    assigned = {}
    for argument in arguments:
        name, _, value = argument.removeprefix("--set=").partition("=")
        assigned[name] = value
    host = options.listen_host or assigned.get("listen_host") or DEFAULT_HOST
    try:
        fallback = port(assigned.get("listen_port") or str(_DEFAULT_PORT))
    except ArgumentTypeError as error:
        raise CannotListen(f"listen_port: {error}") from None
    return host.strip("[]"), fallback if options.port is None else options.port


def _last_line() -> str:
    if SERVED.causes:
        return f"{SERVED.totals}. Likeliest causes: {listed(SERVED.causes)}"
    return str(SERVED.totals)


def _say(message: str) -> None:
    print(f"dsml-lift: {one_line(message, 1000)}", file=sys.stderr)
