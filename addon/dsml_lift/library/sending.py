"""Reads a client's model request, and makes from it the request that upstream gets for each attempt."""

from types import ModuleType

from dsml_lift.common.settings import Settings
from dsml_lift.exchange import Exchange
from dsml_lift.library.httpx_family import HttpRequest
from dsml_lift.wire.keys import owner_of
from dsml_lift.wire.packing import unpacked_or_as_is
from dsml_lift.wire.protocols import Protocol
from dsml_lift.wire.signing import is_signed, signs_header

# These describe a body as it was sent.
BODY_HEADERS = ("content-encoding", "content-length", "transfer-encoding")


class Sending:
    """The client's own request is never changed, since the client may send it again."""

    def __init__(self, httpx: ModuleType, request: HttpRequest, settings: Settings) -> None:
        self._httpx = httpx
        self._request = request
        self._settings = settings
        self._url = str(request.url)
        self._is_signed = is_signed(request.headers, self._url)
        self._plain_body = b""
        self._timeouts = request.extensions.get("timeout", {})

    @property
    def deadline_comes_first(self) -> bool:
        """Whether `deadline` ends a silence before the client's own timeout does."""
        patience = self._timeouts.get("read")
        return patience is None or self._settings.deadline < patience

    def start_exchange(self, protocol: Protocol) -> Exchange | None:
        """None if the request is for another API, whose path only ends in the same words."""
        headers = self._request.headers
        coding = headers.get("content-encoding", "")
        self._plain_body = unpacked_or_as_is(self._request.content, coding, self._settings.max_request)
        if not any(key in self._plain_body for key in protocol.keys):
            return None
        parsed = protocol.request(self._plain_body, self._settings, headers.get("user-agent", ""))
        return Exchange(protocol, parsed, can_ask=True, is_signed=self._is_signed, owner=owner_of(headers, self._url))

    def next_request(self, exchange: Exchange) -> HttpRequest:
        headers = self._request.headers.copy()
        if not signs_header(headers, self._url, "accept-encoding"):
            headers["accept-encoding"] = "identity"
        if exchange.asks_again and not self._is_signed:
            # With the same key, a server would give the same broken reply, or refuse the new body.
            headers.pop("idempotency-key", None)
        body = exchange.request_body()
        if body == self._plain_body:
            body = self._request.content
        else:
            for name in BODY_HEADERS:
                headers.pop(name, None)
            headers["content-length"] = str(len(body))
        extensions = dict(self._request.extensions)
        if self.deadline_comes_first:
            extensions["timeout"] = self._timeouts | {"read": self._settings.deadline}
        request = self._httpx.Request(
            "POST", self._request.url, headers=headers, stream=self._httpx.ByteStream(body), extensions=extensions
        )
        request.read()  # A wrapped transport may look at `content`.
        return request
