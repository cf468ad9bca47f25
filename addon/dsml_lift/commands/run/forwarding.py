"""Makes the proxy of `dsml-lift run` take the way that the agent would have taken, and stay out of other traffic."""

from mitmproxy import http
from mitmproxy.connection import Client, Server
from mitmproxy.flow import Error
from mitmproxy.net.tls import starts_like_tls_record
from mitmproxy.proxy.layer import NextLayer

from dsml_lift.commands.launch.chaining import log_in, send_through
from dsml_lift.commands.run.handover import Routes
from dsml_lift.proxy.model_flow import protocol_of

_ENOUGH_TO_TELL_TLS = 3


class Forwarding:
    """With an outer proxy mitmproxy sends everything there, so each exception is taken out here."""

    def __init__(self, routes: Routes) -> None:
        self._routes = routes
        self._tunnels: set[str] = set()

    def http_connected(self, flow: http.HTTPFlow) -> None:
        self._tunnels.add(flow.client_conn.id)

    def client_disconnected(self, client: Client) -> None:
        self._tunnels.discard(client.id)

    def next_layer(self, layer: NextLayer) -> None:
        """A tunnel has begun. Node sends plain HTTP through one too."""
        context = layer.context
        address = context.server.address
        if not (address and context.server.via):
            return
        if context.client.tls:  # Its way was chosen when TLS began.
            return
        first_bytes = layer.data_client()
        if len(first_bytes) < _ENOUGH_TO_TELL_TLS:
            return
        scheme = "https" if starts_like_tls_record(first_bytes) else "http"
        if not self._routes.outer.url_for(scheme, *address):
            context.server = Server(address=address)

    def http_connect_upstream(self, flow: http.HTTPFlow) -> None:
        log_in(flow.request, self._routes.outer.urls["https"])

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        if flow.client_conn.id not in self._tunnels:
            self._route(flow)
        # At a model path the body is needed, to tell the user of a model host that we don't know.
        if not (self._routes.is_model_host(request.host, request.port) or protocol_of(flow)):
            request.stream = True

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        # Plain HTTP to other hosts can't be tunnelled, so it must at least not be gathered.
        response = flow.response
        if not response or self._is_model_request(flow):
            return
        if response.raw_content is None and not response.stream:
            response.stream = True

    def error(self, flow: http.HTTPFlow) -> None:
        # mitmproxy would answer 502, which passes for the server's own reply. This closes the connection instead.
        if not self._is_model_request(flow):
            flow.error = Error(Error.KILLED_MESSAGE)

    def _is_model_request(self, flow: http.HTTPFlow) -> bool:
        return self._routes.is_model_host(flow.request.host, flow.request.port) and bool(protocol_of(flow))

    def _route(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        outer = self._routes.outer.url_for(request.scheme, request.host, request.port)
        send_through(flow, outer)
        if not outer:
            request.authority = ""
            request.headers.pop("proxy-connection", None)
        elif request.scheme == "http":
            log_in(request, outer)
