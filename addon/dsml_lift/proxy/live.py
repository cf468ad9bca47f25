"""Sits in a flow's `.stream` slots, and works around what mitmproxy does with them."""

import inspect
from collections.abc import Callable, Iterable
from io import BytesIO

from mitmproxy import http

from dsml_lift.exchange import Exchange
from dsml_lift.explain.causes import diagnosed
from dsml_lift.proxy import record
from dsml_lift.proxy.lift import announce, delivery
from dsml_lift.settings import LimitExceeded

Stream = Callable[[bytes], bytes | Iterable[bytes]]


def _joined(chunks: bytes | Iterable[bytes]) -> bytes:
    return chunks if isinstance(chunks, bytes) else b"".join(chunks)


class RequestCopy:
    """Keeps a copy of a request body that mitmproxy streams, and so would not keep."""

    def __init__(self, request: http.Request, limit: int) -> None:
        self._request = request
        self._other = request.stream if callable(request.stream) else None
        self._limit = limit
        self._body = bytearray()
        request.stream = self

    def __call__(self, chunk: bytes) -> list[bytes]:
        data = _joined(self._other(chunk)) if self._other else chunk
        if len(self._body) <= self._limit:
            self._body += data
        return [data] if data else []

    def store(self) -> None:
        self._request.raw_content = bytes(self._body)
        self._request.stream = True


class LiveReply:
    """Rewrites a reply as it streams, and records both sides of it."""

    def __init__(self, flow: http.HTTPFlow, reply: Exchange) -> None:
        response = flow.response
        assert response
        self._flow = flow
        self._reply = reply
        self._other = response.stream if callable(response.stream) else None
        self._limit = self._room = int(reply.request.settings.max_record)
        self._received = BytesIO()
        # Stretches of what was received, and what went out in their place. Most chunks go out as they are.
        self._replaced: list[tuple[int, int, bytes]] = []
        # The length will change. Without chunks, an HTTP/1.1 client would take a dropped connection for the end.
        response.headers.pop("content-length", None)
        if flow.request.is_http11:
            response.headers["transfer-encoding"] = "chunked"
        response.stream = self.after_other if self._other else self.pass_on

    def pass_on(self, chunk: bytes) -> list[bytes]:
        # Returning b"" would end an HTTP/1.1 body, so nothing to send is an empty list.
        self._room -= self._received.write(chunk)
        if self._room < 0:
            return self._past_limit(chunk)
        if chunk:
            sent = self._reply.feed(chunk)
            if self._reply.is_due:
                sent += self._reply.judge()
        elif _body_has_ended():
            sent = self._reply.close()
        else:
            return []
        if sent is not chunk and sent != chunk:
            end = self._limit - self._room
            self._replaced.append((end - len(chunk), end, sent))
        return [sent] if sent else []

    def after_other(self, chunk: bytes) -> list[bytes]:
        """Another addon streams too. It sees upstream's bytes, and we lift what it returns."""
        assert self._other
        data = _joined(self._other(chunk))
        return (self.pass_on(data) if data else []) + ([] if chunk else self.pass_on(b""))

    def store(self, completed: bool) -> None:
        """Put the bodies and the report in the flow, whether the stream ended or broke."""
        flow, reply = self._flow, self._reply
        assert flow.response
        flow.response.stream = True
        # After a broken stream the client never gets what was held, but the flow shows it.
        had_ended = reply.is_over
        unsent = reply.close(broken=not completed)
        original = self._received.getvalue()
        sent = _with_replacements(original, self._replaced) + unsent
        if self._room >= 0:
            flow.response.raw_content = sent
        report = diagnosed(reply)
        # Agents hang up as soon as they have read the last event.
        report.delivery = delivery(flow, completed or (had_ended and not unsent))
        record.store(flow, report, original if sent != original else None)
        announce(flow, report, reply.fault)

    def _past_limit(self, chunk: bytes) -> list[bytes]:
        self._received = BytesIO()
        self._replaced.clear()
        reply = self._reply
        sent = reply.stop(LimitExceeded("max_record", self._limit))
        # If the client has had changes, the rest must still be kept in step with them.
        sent += reply.feed(chunk) if chunk else reply.close() if _body_has_ended() else b""
        return [sent] if sent else []


def _with_replacements(original: bytes, replacements: list[tuple[int, int, bytes]]) -> bytes:
    if not replacements:
        return original
    view, position = memoryview(original), 0
    parts: list[bytes | memoryview] = []
    for start, end, sent in replacements:
        parts += view[position:start], sent
        position = end
    return b"".join([*parts, view[position:]])


def _body_has_ended() -> bool:
    """mitmproxy passes b"" at the end and for an empty HTTP/2 frame. Only its own stack frame tells which."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "state_stream_response_body":
            return type(frame.f_locals.get("event")).__name__ != "ResponseData"
    return True
