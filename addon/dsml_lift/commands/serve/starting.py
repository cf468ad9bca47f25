"""Starts the reverse proxy of `dsml-lift serve`: finds its ports, and gives mitmproxy its arguments."""

import os
import socket
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import SplitResult

from dsml_lift.commands.launch.addresses import bracketed
from dsml_lift.commands.launch.outer_proxy import proxy_for
from dsml_lift.commands.launch.start import PACKAGE, launch
from dsml_lift.commands.launch.trusted_roots import ROOT_VARIABLES, all_roots, write_bundle
from dsml_lift.commands.serve.chaining import CHAINING
from dsml_lift.commands.serve.counting import SERVED
from dsml_lift.commands.serve.metrics import Metrics

DEFAULT_HOST = "127.0.0.1"
_ADDONS = PACKAGE / "scripts" / "serve_addons.py"
_TRUSTED_OPTION = "ssl_verify_upstream_trusted_ca"
# A client can't connect to "every interface".
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class CannotListen(Exception):
    pass


@dataclass(frozen=True)
class Listener:
    """Where the proxy will listen: the host as the user named it, its IP address, and a port that is free."""

    host: str
    address: str
    port: int

    @property
    def is_local(self) -> bool:
        return ip_address(self.address).is_loopback

    def base_url(self, upstream: SplitResult) -> str:
        name = _LOOPBACK_OF.get(self.address, self.host)
        # A reverse target can't have a path, so the path goes into the agent's base URL.
        return f"http://{bracketed(name)}:{self.port}{upstream.path.rstrip('/')}"


def use_outer_proxy(upstream: SplitResult) -> None:
    """Go on through the user's own proxy, if they have one. Raises CannotChain."""
    CHAINING.outer = proxy_for(upstream.geturl(), os.environ)


def find_listener(host: str, wanted_port: int) -> Listener:
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, wanted_port, type=socket.SOCK_STREAM)[0]
        # It must not listen, or a script that waits for the port would go ahead too early.
        with socket.socket(family, kind) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(address)
            return Listener(host, *probe.getsockname()[:2])
    except (OSError, UnicodeError) as error:
        why = getattr(error, "strerror", None) or "that is no host name"
        flags = "--port" if host == DEFAULT_HOST else "--port or --listen-host"
        raise CannotListen(f"can't listen on port {wanted_port} of {host}: {why}. Try {flags}.") from None


def start_metrics(wanted_port: int) -> str:
    """Returns their URL."""
    SERVED.metrics = Metrics()
    try:
        port = SERVED.metrics.serve(DEFAULT_HOST, wanted_port)
    except OSError as error:
        raise CannotListen(f"can't listen on port {wanted_port}: {error.strerror}. Try --metrics-port.") from None
    return f"http://{DEFAULT_HOST}:{port}/metrics"


def run_proxy(upstream: SplitResult, listener: Listener, ui: str | None, arguments: list[str]) -> int:
    """Until it is stopped. Returns the exit status."""
    mode = f"reverse:{upstream.scheme}://{upstream.netloc}@{listener.host}:{listener.port}"
    # Lazy, so that server replay never connects, and an upstream that is down gives the agent an HTTP error.
    own = ["-s", str(_ADDONS), "--mode", mode, "--set", "connection_strategy=lazy"]
    with TemporaryDirectory(prefix="dsml-lift-") as folder:
        return launch(ui, [*own, *_trust_arguments(Path(folder), arguments), *arguments])


def _trust_arguments(folder: Path, arguments: list[str]) -> list[str]:
    """mitmproxy reads none of the variables that name the user's authorities. Its own option wins over them."""
    if any(_TRUSTED_OPTION in each for each in arguments):
        return []
    if not any(map(os.environ.get, ROOT_VARIABLES)):
        return []
    bundle = write_bundle(folder / "roots.pem", all_roots(os.environ))
    return ["--set", f"{_TRUSTED_OPTION}={bundle}"]
