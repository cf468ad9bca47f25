"""dsml-lift serve"""

import socket
import sys
from argparse import ArgumentTypeError
from urllib.parse import SplitResult, urlsplit

from dsml_lift.proxy.launch import launch

_LOOPBACK = "127.0.0.1"


def upstream_url(text: str) -> SplitResult:
    # No message repeats the URL, which may hold a key.
    try:
        url = urlsplit(text.strip())
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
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


def serve(upstream: SplitResult, wanted_port: int, ui: str | None, arguments: list[str]) -> int:
    try:
        # It must not listen, or a script that waits for the port would go ahead too early.
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((_LOOPBACK, wanted_port))
            free_port = probe.getsockname()[1]
    except OSError as error:
        print(f"dsml-lift: can't listen on port {wanted_port}: {error.strerror}. Try --port.", file=sys.stderr)
        return 1
    # A reverse target can't have a path, so the path goes into the agent's base URL.
    print(f"Give your agent this base URL: http://{_LOOPBACK}:{free_port}{upstream.path.rstrip('/')}", flush=True)
    mode = f"reverse:{upstream.scheme}://{upstream.netloc}@{_LOOPBACK}:{free_port}"
    # Lazy, so that server replay never connects, and an upstream that is down gives the agent an HTTP error.
    return launch(ui, ["--mode", mode, "--set", "connection_strategy=lazy", *arguments])
