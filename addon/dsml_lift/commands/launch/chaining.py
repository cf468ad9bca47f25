"""Has mitmproxy send a request on through the user's own proxy, which is given as a URL with its password."""

from urllib.parse import urlsplit

from mitmproxy import http
from mitmproxy.connection import Server
from mitmproxy.net import server_spec

from dsml_lift.commands.launch.addresses import basic_login
from dsml_lift.commands.launch.outer_proxy import without_password


def send_through(flow: http.HTTPFlow, proxy: str | None) -> None:
    """None means directly."""
    via = server_spec.parse(without_password(proxy), "http") if proxy else None
    flow.server_conn = Server(address=(flow.request.host, flow.request.port), via=via)


def log_in(request: http.Request, proxy: str) -> None:
    if login := basic_login(urlsplit(proxy)):
        request.headers["Proxy-Authorization"] = f"Basic {login}"
