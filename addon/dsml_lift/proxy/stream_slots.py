"""What goes in a flow's `.stream` slots, which are mitmproxy's public way to see a body as it passes."""

from collections.abc import Callable

from mitmproxy import http

from dsml_lift.common.settings import Settings
from dsml_lift.proxy.live import LiveReply, joined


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


class SlotLink:
    """Stands in for a tap where this mitmproxy allows none. It lifts a stream, but can't wait, wake or ask again."""

    can_ask = False

    def __init__(self, flow: http.HTTPFlow, settings: Settings) -> None:
        response = flow.response
        assert response
        self._out: list[bytes] = []
        self._is_reading = True
        self.reply = LiveReply(flow, settings, self)
        self.reply.on_sent()
        if self._is_reading:
            self.reply.on_headers()
            self.reply.start()
            response.stream = self._pass_on

    def _pass_on(self, chunk: bytes) -> list[bytes]:
        # An empty HTTP/2 frame looks like the end of the body. What follows one passes unchanged.
        if not self._is_reading:
            self.send(chunk)
        elif chunk:
            self.reply.on_data(chunk)
        else:
            self.reply.on_end()
        out, self._out = self._out, []
        return [data for data in out if data]

    def send(self, data: bytes) -> None:
        self._out.append(data)

    def finish(self) -> None:
        self._is_reading = False

    step_aside = leave_upstream = finish

    def break_off(self, why: str) -> None:
        self.finish()

    def start(self) -> None:
        """mitmproxy sends the headers once the hooks have run."""

    def run_aside(self, work: Callable[[], None]) -> None:
        work()

    def wake_in(self, seconds: float) -> None:
        """Only a chunk wakes a slot."""

    def ask(self, request: http.Request) -> None:
        raise RuntimeError("a slot can't send a request")
