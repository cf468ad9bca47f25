"""The reply as the client gets it: when its headers leave, and what the flow holds afterwards."""

from mitmproxy import http

from dsml_lift.proxy import record
from dsml_lift.proxy.bodies import is_compressed, set_content
from dsml_lift.proxy.link import Client


class Outgoing:
    """Until `start`, the body is gathered, so that its length and status can still be set."""

    def __init__(self, flow: http.HTTPFlow, client: Client) -> None:
        self._flow = flow
        self._client = client
        self._parts: list[bytes] = []
        self._keeps_parts = True
        self.has_started = False

    @property
    def body(self) -> bytes:
        return b"".join(self._parts)

    def write(self, data: bytes) -> None:
        if not data:  # An empty chunk would end an HTTP/1.1 body.
            return
        if self.has_started:
            self._client.send(data)
        if self._keeps_parts:
            self._parts.append(data)

    def start(self) -> None:
        if self.has_started:
            return
        response = self._flow.response
        assert response
        self.has_started = True
        response.stream = True
        if is_compressed(response):
            del response.headers["content-encoding"]
        # The length may change. Without chunks, an HTTP/1.1 client would take a dropped connection for the end.
        response.headers.pop("content-length", None)
        if self._flow.request.is_http11:
            response.headers["transfer-encoding"] = "chunked"
        self._client.start()
        if self._parts:
            self._client.send(self.body)

    def stop_keeping(self) -> None:
        """For a reply that is too long to record."""
        self.start()
        self._keeps_parts = False
        self._parts.clear()

    def make_error(self, status: int) -> None:
        """The gathered body is an error of ours."""
        if not self._flow.response:
            self._flow.response = http.Response.make(status)
            self._flow.response.http_version = self._flow.request.http_version
        record.set_status(self._flow.response, status)
        self._flow.response.headers["content-type"] = "application/json"

    def put_in_flow(self, body: bytes) -> None:
        response = self._flow.response
        assert response
        if not self.has_started:
            set_content(response, body)
        elif self._keeps_parts:
            response.raw_content = body
