"""Sees a request's body as it passes, where mitmproxy streams it."""

from mitmproxy import http

from dsml_lift.proxy.live import joined


class RequestCopy:
    """Keeps a copy of a request body that mitmproxy streams, and so would not keep."""

    def __init__(self, request: http.Request, limit: int) -> None:
        self._request = request
        self._other = request.stream if callable(request.stream) else None
        self._limit = limit
        self._body = bytearray()
        request.stream = self

    def __call__(self, chunk: bytes) -> list[bytes]:
        data = joined(self._other(chunk)) if self._other else chunk
        if len(self._body) <= self._limit:
            self._body += data
        return [data] if data else []

    def store(self) -> None:
        self._request.raw_content = bytes(self._body)
        self._request.stream = True
