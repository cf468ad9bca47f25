"""Runs an exchange for a transport: it decides when to read, ask again and end. All its I/O goes through a link.

Upstream is read only while the client reads, so a client that has left causes no further request.
"""

import logging
from collections.abc import Callable
from functools import partial
from threading import Lock
from time import monotonic
from types import ModuleType
from typing import TypeVar

from dsml_lift.common.printable import one_line
from dsml_lift.common.settings import LimitExceeded, Settings
from dsml_lift.exchange import DEAD_TURN_STATUS, DEADLINE_STATUS, Exchange
from dsml_lift.library.answering import error_response, streamed_response, unknown_codings, whole_response
from dsml_lift.library.httpx_family import HttpRequest, HttpResponse
from dsml_lift.library.links import Link
from dsml_lift.library.sending import Sending
from dsml_lift.library.telling import OnTurn, Telling
from dsml_lift.wire.framing import is_stream
from dsml_lift.wire.protocols import Protocol
from dsml_lift.wire.reply import SHORT_REQUEST

T = TypeVar("T")


class Relay:
    """One request of the client's, whose body has been read."""

    _exchange: Exchange

    def __init__(
        self, httpx: ModuleType, request: HttpRequest, link: Link, settings: Settings, on_turn: OnTurn | None
    ) -> None:
        self._httpx = httpx
        self._request = request
        self._link = link
        self._settings = settings
        self._sending = Sending(httpx, request, settings)
        self._telling = Telling(request, on_turn)
        # A client may close the reply from another thread or task while the exchange is at work.
        self._lock = Lock()
        self._is_first = True
        self._is_streaming = False
        self._room = int(settings.max_record)
        # What was gathered of an unstreamed reply before it had to be streamed after all.
        self._unsent = b""
        self._has_ended = False
        self._is_closed = False
        self._is_told = False
        # The client gets this once it has read what was held.
        self._error: Exception | None = None
        self._error_status = DEAD_TURN_STATUS

    async def respond(self, protocol: Protocol) -> HttpResponse:
        is_short = len(self._request.content) <= SHORT_REQUEST and "content-encoding" not in self._request.headers
        first = self._open(protocol) if is_short else await self._link.run_aside(partial(self._open, protocol))
        if first is None:
            return await self._link.send(self._request)
        try:
            upstream = await self._link.send(first)
        except self._httpx.ReadTimeout as error:
            if not self._sending.deadline_comes_first:
                raise
            self._unsent = await self._time_out(error)
            return await self._gather(None)
        if upstream.status_code != 200:
            return upstream
        if codings := unknown_codings(upstream):
            self._telling.log(logging.WARNING, f"left unchanged: unknown content encoding {one_line(min(codings))}")
            return upstream
        return self._stream(upstream) if self._should_stream(upstream) else await self._gather(upstream)

    async def read(self) -> bytes:
        """The next bytes for the client, or none at the reply's end."""
        sent, self._unsent = self._unsent, b""
        waiting_since = monotonic()
        try:
            while not (sent or self._has_ended):
                sent = await self._advance() or self._keep_alive(waiting_since)
            # SDKs stop reading at the last event, so the report can't wait for the body's end.
            if self._has_ended or self._exchange.is_over:
                await self._tell(is_whole=self._error is None)
        except BaseException:
            await self.close()
            raise
        if self._error and not sent:
            raise self._error
        return sent

    async def close(self) -> None:
        self._is_closed = True
        await self._end()
        if not self._is_told:
            await self._run(partial(self._abandon, "the client hung up"))
            await self._tell(is_whole=False)

    def _open(self, protocol: Protocol) -> HttpRequest | None:
        """The first request for upstream, or None if the client's must pass untouched."""
        try:
            exchange = self._sending.start_exchange(protocol)
            if exchange is None:
                return None
            first = self._sending.next_request(exchange)
        except Exception as fault:
            self._telling.log_fault("left unchanged", fault)
            return None
        self._exchange = exchange
        for note in exchange.notes:
            self._telling.log(logging.INFO, note)
        return first

    def _should_stream(self, upstream: HttpResponse) -> bool:
        if is_stream(upstream.headers.get("content-type", "")):
            return True
        # Some servers mislabel a stream. But if it is a whole body, an error of ours would have to change its status.
        may_be_stream = self._exchange.request.wants_stream() and "content-length" not in upstream.headers
        return may_be_stream and self._settings.dead_turn != "error"

    def _stream(self, upstream: HttpResponse) -> HttpResponse:
        self._is_streaming = True
        return streamed_response(self._httpx, upstream, self._link.body_from(self))

    async def _gather(self, upstream: HttpResponse | None) -> HttpResponse:
        """An unstreamed reply's status and length are known only at its end."""
        parts = []
        while part := await self.read():
            parts.append(part)
            if self._exchange.fault and not self._has_ended:  # The rest passes unread, and may have any size.
                self._unsent = b"".join(parts)
                return self._stream(upstream)
        if self._exchange.is_error:
            return error_response(self._httpx, upstream, b"".join(parts), self._error_status)
        return whole_response(self._httpx, upstream, b"".join(parts))

    async def _advance(self) -> bytes:
        """Wait for upstream once. Returns what the client may have because of it."""
        exchange = self._exchange
        try:
            if exchange.asks_again:
                return await self._ask_again()
            chunk = await self._link.receive()
        except Exception as error:
            if self._is_closed:
                raise
            return await self._fail(error)
        if self._is_closed:
            return b""
        sent = await self._feed(chunk) if chunk else await self._run(exchange.close)
        if exchange.asks_again:
            await self._link.leave_upstream()
        elif not chunk or (exchange.is_over and not self._is_first):
            await self._end()
        return sent

    async def _feed(self, chunk: bytes) -> bytes:
        exchange, sent = self._exchange, b""
        self._room -= len(chunk)
        if self._room < 0 and not exchange.fault:
            sent = await self._run(partial(exchange.stop, LimitExceeded("max_record", self._settings.max_record)))
            if not self._is_first:
                return sent
        with self._lock:
            sent += exchange.feed(chunk, may_postpone=True)
        if exchange.is_behind:
            sent += await self._run_aside(exchange.catch_up)
        if exchange.is_due:
            sent += await self._run(exchange.judge)
        return sent

    async def _ask_again(self) -> bytes:
        self._is_first, self._room = False, int(self._settings.max_record)
        request = await self._run(partial(self._sending.next_request, self._exchange))
        if self._is_closed:
            return b""
        upstream = await self._link.send(request)
        if self._is_closed:
            await self._link.leave_upstream()
            return b""
        if upstream.status_code != 200:
            return await self._give_up(f"HTTP {upstream.status_code}")
        if unknown_codings(upstream):
            return await self._give_up("its reply could not be decompressed")
        return b""

    async def _fail(self, error: Exception) -> bytes:
        await self._link.leave_upstream()
        if isinstance(error, self._httpx.TimeoutException):
            return await self._time_out(error)
        if isinstance(error, self._httpx.DecodingError) and not self._is_first:
            return await self._give_up("its reply could not be decompressed")
        if not self._is_first:
            return await self._give_up("the connection failed")
        sent = await self._run(partial(self._exchange.close, broken=True))
        if not self._exchange.asks_again:
            await self._end(error)
        return sent

    async def _time_out(self, error: Exception) -> bytes:
        exchange = self._exchange
        if exchange.is_over:  # Only the body's end is missing.
            await self._end()
            return b""
        is_ours = isinstance(error, self._httpx.ReadTimeout) and self._sending.deadline_comes_first
        if not is_ours or exchange.fault:
            await self._end(error)
            return await self._run(partial(self._abandon, "the client's timeout ran out"))
        if self._is_first:
            self._telling.log(
                logging.WARNING, f"upstream sent nothing for deadline={self._settings.deadline:g} seconds"
            )
        self._error_status = DEADLINE_STATUS
        await self._end()
        return await self._run(partial(exchange.time_out, in_stream=self._is_streaming))

    async def _give_up(self, why: str) -> bytes:
        await self._end()
        return await self._run(partial(self._exchange.give_up, why))

    def _abandon(self, why: str) -> bytes:
        """Returns what was held of an unfinished first reply. A finished one would hide the error that follows."""
        exchange = self._exchange
        if exchange.is_behind:
            exchange.catch_up()
        sent = exchange.close(broken=True) if self._is_first else b""
        if exchange.asks_again or not self._is_first:
            exchange.give_up(why)
        return sent

    async def _end(self, error: Exception | None = None) -> None:
        self._has_ended = True
        self._error = self._error or error
        await self._link.leave_upstream()

    def _keep_alive(self, waiting_since: float) -> bytes:
        """Upstream is speaking and we hold its words. Its own silence is left for the client to see."""
        if self._has_ended or not self._is_streaming:
            return b""
        if not 0 < self._settings.keepalive <= monotonic() - waiting_since:
            return b""
        with self._lock:
            return self._exchange.keep_alive()

    async def _tell(self, is_whole: bool) -> None:
        if self._is_told:
            return
        await self._run(partial(self._telling.sum_up, self._exchange, is_whole and not self._is_closed))
        self._is_told = True
        await self._telling.call_back()

    async def _run(self, work: Callable[[], T]) -> T:
        if self._lock.locked() or not self._exchange.is_short_prose:
            return await self._run_aside(work)
        return self._locked(work)

    async def _run_aside(self, work: Callable[[], T]) -> T:
        return await self._link.run_aside(partial(self._locked, work))

    def _locked(self, work: Callable[[], T]) -> T:
        with self._lock:
            return work()
