"""Answers the health check of `dsml-lift serve`, and on SIGTERM lets the requests that are under way end."""

import asyncio
import logging
import signal
from contextlib import suppress
from weakref import WeakSet

from mitmproxy import ctx, http

from dsml_lift.common.printable import counted
from dsml_lift.proxy.flow_log import warn

logger = logging.getLogger(__name__)

DRAIN_SECONDS = 30
_STOPPING = '{"error": {"type": "overloaded_error", "message": "dsml-lift is stopping. Try again."}}'
_STOPPING_HEADERS = {"content-type": "application/json", "retry-after": "1", "connection": "close"}


class Lifecycle:
    def __init__(self) -> None:
        self.drain_seconds = DRAIN_SECONDS
        # The requests that we did not answer ourselves.
        self.taken = WeakSet[http.HTTPFlow]()
        self._drain: asyncio.Task[None] | None = None

    def running(self) -> None:
        with suppress(NotImplementedError):  # Windows
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._on_sigterm)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if self._drain:
            flow.response = http.Response.make(503, _STOPPING, _STOPPING_HEADERS)
        elif flow.request.path.partition("?")[0] == "/healthz":
            flow.response = http.Response.make(200, "" if flow.request.method == "HEAD" else "ok\n")
        else:
            self.taken.add(flow)

    def done(self) -> None:
        if ctx.master.should_exit.is_set():  # Not when the script only reloads.
            for flow in self._under_way():
                warn(flow, "cut off, because dsml-lift is stopping")

    def _on_sigterm(self) -> None:
        if self._drain:
            ctx.master.shutdown()
        else:
            self._drain = asyncio.create_task(self._let_requests_end())

    async def _let_requests_end(self) -> None:
        # A balancer tries another worker when it can't connect, and our successor can have the port.
        ctx.options.update(server=False)
        requests = counted(len(self._under_way()), "request")
        logger.info("dsml: stopping, with up to %d seconds for %s", self.drain_seconds, requests)
        with suppress(TimeoutError):
            async with asyncio.timeout(self.drain_seconds):
                while self._under_way():
                    await asyncio.sleep(0.1)
        ctx.master.shutdown()

    def _under_way(self) -> list[http.HTTPFlow]:
        """Unlike the `response` hook, `live` waits until the reply has been written."""
        return [flow for flow in self.taken if flow.live]
