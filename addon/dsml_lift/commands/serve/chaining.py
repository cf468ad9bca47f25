"""Makes the proxy of `dsml-lift serve` go on through the user's own proxy."""

from mitmproxy import http
from mitmproxy.connection import Server
from mitmproxy.net import server_spec

from dsml_lift.commands.launch.outer_proxy import authorization, without_password


class Chaining:
    def __init__(self) -> None:
        # The URL of the user's proxy, with its password. None means directly.
        self.outer: str | None = None

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if self.outer:
            via = server_spec.parse(without_password(self.outer), "http")
            flow.server_conn = Server(address=(flow.request.host, flow.request.port), via=via)

    def http_connect_upstream(self, flow: http.HTTPFlow) -> None:
        if self.outer and (value := authorization(self.outer)):
            flow.request.headers["Proxy-Authorization"] = value


# mitmproxy takes a script only by its path, so the command and the script meet here.
CHAINING = Chaining()
