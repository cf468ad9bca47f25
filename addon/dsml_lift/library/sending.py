"""Reads a client's model request, and makes from it the request that upstream gets for each attempt."""

from types import ModuleType

from dsml_lift.common.settings import Settings
from dsml_lift.exchange.actions import Ask, describe_body
from dsml_lift.library.httpx_family import HttpRequest
from dsml_lift.request.request import Request
from dsml_lift.wire.packing import unpacked_or_as_is
from dsml_lift.wire.protocols import Protocol
from dsml_lift.wire.signing import signs_header


class Sending:
    """The client's own request is never changed, since the client may send it again."""

    def __init__(self, httpx: ModuleType, request: HttpRequest, settings: Settings) -> None:
        self._httpx = httpx
        self._url = request.url
        self._headers = request.headers.copy()
        self._body: bytes = request.content
        self._settings = settings
        timeouts = request.extensions.get("timeout", {})
        patience = timeouts.get("read")
        # Whether `deadline` ends a silence before the client's own timeout does.
        self.deadline_comes_first = patience is None or settings.deadline < patience
        self._extensions = dict(request.extensions)
        if self.deadline_comes_first:
            self._extensions["timeout"] = timeouts | {"read": settings.deadline}

    def model_request(self, protocol: Protocol) -> Request | None:
        """None if it is for another API, whose path only ends in the same words."""
        coding = self._headers.get("content-encoding", "")
        body = unpacked_or_as_is(self._body, coding, self._settings.max_request)
        if not any(key in body for key in protocol.keys):
            return None
        return protocol.read_request(body, self._headers, str(self._url), self._settings)

    def replace_body(self, body: bytes) -> None:
        self._body = body
        describe_body(self._headers, body)

    def request(self, ask: Ask | None = None) -> HttpRequest:
        """The first, or a later one."""
        headers = self._headers.copy()
        if not signs_header(headers, str(self._url), "accept-encoding"):
            headers["accept-encoding"] = "identity"
        if ask:
            ask.change(headers)
        stream = self._httpx.ByteStream((ask and ask.body) or self._body)
        request = self._httpx.Request("POST", self._url, headers=headers, stream=stream, extensions=self._extensions)
        request.read()  # A wrapped transport may look at `content`.
        return request
