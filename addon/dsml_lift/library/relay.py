"""Drives an exchange for a transport. All its I/O goes through a link.

Upstream is read only while the client reads, so a client that has left causes no further request.
"""

import logging
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from threading import Lock
from types import ModuleType

from dsml_lift.common.printable import one_line
from dsml_lift.common.settings import Settings
from dsml_lift.exchange.actions import Action, Ask, Close, Done, Head, Pause, Send, SendWhole, Start, WakeIn, Work
from dsml_lift.exchange.events import Data, Drop, End, Event, HangUp, Headers, Tick, Timeout
from dsml_lift.exchange.exchange import Exchange
from dsml_lift.exchange.preparing import prepare
from dsml_lift.library.httpx_family import HttpRequest, HttpResponse
from dsml_lift.library.links import Link
from dsml_lift.library.sending import Sending
from dsml_lift.library.telling import OnTurn, Telling
from dsml_lift.wire.protocols import Protocol
from dsml_lift.wire.reply import SHORT_REQUEST

_CODINGS_THAT_HTTPX_UNDOES = {"", "identity", "none", "gzip", "deflate", "br", "zstd"}


class Relay:
    """One request of the client's, whose body has been read."""

    _exchange: Exchange

    def __init__(
        self, httpx: ModuleType, request: HttpRequest, link: Link, settings: Settings, on_turn: OnTurn | None
    ) -> None:
        self._httpx = httpx
        self._request = request
        self._link, link.relay = link, self
        self._sending = Sending(httpx, request, settings)
        self._telling = Telling(request, on_turn)
        # A client may close the reply from another thread or task while the exchange is at work.
        self._lock = Lock()
        self._first: HttpResponse | None = None
        # The client's response, once its headers are known, and the bytes that it has yet to read.
        self._response: HttpResponse | None = None
        self._unsent: deque[bytes] = deque()
        # Between two attempts, and then the request that is due.
        self._is_paused = False
        self._wake_in = 0.0
        self._ask: Ask | None = None
        # What `pass_on` or `take_error` has left for `read` to do.
        self._due: Callable[[], Awaitable[None]] | None = None
        self._is_closed = False
        # The last that upstream's connection raised. The client gets it if its response is not whole.
        self._error: Exception | None = None

    async def respond(self, protocol: Protocol) -> HttpResponse:
        is_short = len(self._request.content) <= SHORT_REQUEST and "content-encoding" not in self._request.headers
        is_ours = self._open(protocol) if is_short else await self._link.run_aside(partial(self._open, protocol))
        if not is_ours:
            return await self._link.send(self._request)
        try:
            self._first = await self._link.send(self._sending.request())
        except self._httpx.ReadTimeout:
            if not self._sending.deadline_comes_first:
                raise
        if self._first and not self._reads(self._first):
            return self._first
        try:
            await self._handle(_headers_of(self._first) if self._first else Timeout())
            while not (self._response or self._is_closed):
                await self._advance()
        except BaseException:
            await self.close()
            raise
        if self._error and self._is_closed:
            raise self._error
        return self._response

    async def read(self) -> bytes:
        """The next bytes for the client, or none at the reply's end."""
        try:
            while not (self._unsent or self._is_closed):
                await self._advance()
        except BaseException:
            await self.close()
            raise
        if self._unsent:
            return self._unsent.popleft()
        if self._error:
            raise self._error
        return b""

    @property
    def only_reads(self) -> bool:
        """Whether all there is to do is to give upstream's next chunks to `pass_on`."""
        return not (self._unsent or self._is_paused or self._ask or self._is_closed)

    def pass_on(self, chunk: bytes) -> bytes | None:
        """The bytes for the client, or None if `read` must take over."""
        if self._is_closed:
            return None
        with self._lock:
            actions = self._exchange.handle(Data(chunk))
        if len(actions) == 1 and type(actions[0]) is Send:
            return actions[0].data
        if not actions:
            return b""
        self._due = partial(self._perform, actions)
        return None

    def take_error(self, error: Exception) -> None:
        """Upstream's connection raised this."""
        if self._is_closed:
            raise error
        self._due = partial(self._handle, self._event_for(error))

    async def close(self) -> None:
        was_open, self._is_closed = not self._is_closed, True
        await self._link.leave_upstream()
        if was_open:
            await self._handle(HangUp())
        self._unsent.clear()

    def _open(self, protocol: Protocol) -> bool:
        """False if the client's request must pass untouched."""
        try:
            request = self._sending.model_request(protocol)
            if request is None:
                return False
            changes = prepare(protocol, request)
        except Exception as fault:
            self._telling.log_fault("left unchanged", fault)
            return False
        if changes:
            self._sending.replace_body(request.raw)
        for change in changes:
            self._telling.log(logging.INFO, change)
        self._exchange = Exchange(protocol, request, can_ask=True)
        return True

    def _reads(self, upstream: HttpResponse) -> bool:
        if not self._exchange.reads(upstream.status_code):
            return False
        if unknown := _unknown_codings(upstream):
            self._telling.log(logging.WARNING, f"left unchanged: unknown content encoding {one_line(min(unknown))}")
        return not unknown

    async def _advance(self) -> None:
        """Wait once, for upstream or for the end of a pause."""
        if self._due:
            due, self._due = self._due, None
            await due()
            return
        event: Event
        try:
            if self._ask:
                ask, self._ask = self._ask, None
                event = _headers_of(await self._link.send(self._sending.request(ask)))
            elif self._is_paused:
                await self._link.sleep(self._wake_in)
                event = Tick()
            else:
                chunk = await self._link.receive()
                event = End() if chunk is None else Data(chunk)
        except Exception as error:
            if self._is_closed:
                raise
            event = self._event_for(error)
        if self._is_closed:
            await self._link.leave_upstream()
        else:
            await self._handle(event)

    def _event_for(self, error: Exception) -> Event:
        self._error = error
        if isinstance(error, self._httpx.ReadTimeout) and self._sending.deadline_comes_first:
            return Timeout()
        if isinstance(error, self._httpx.TimeoutException):
            return Drop("the client's timeout ran out")
        if isinstance(error, self._httpx.DecodingError):
            return Drop("its reply could not be decompressed")
        return Drop("the connection failed")

    async def _handle(self, event: Event) -> None:
        if self._lock.acquire(blocking=False):
            try:
                actions = self._exchange.handle(event)
            finally:
                self._lock.release()
        else:
            actions = await self._run_aside(partial(self._exchange.handle, event))
        await self._perform(actions)

    async def _perform(self, actions: list[Action]) -> None:
        for action in actions:
            match action:
                case Send():
                    self._unsent.append(action.data)
                case Start(head):
                    self._response = self._response_with(head, self._link, None)
                case SendWhole(head, body):
                    self._response = self._response_with(head, self._httpx.ByteStream(body), len(body))
                case Pause():
                    self._is_paused, self._error = True, None
                    await self._link.leave_upstream()
                case WakeIn(seconds):
                    self._wake_in = seconds
                case Ask():
                    self._is_paused, self._ask = False, action
                case Work(job):
                    await self._perform(await self._run_aside(job))
                case Done(report):
                    await self._telling.tell(report, self._exchange, self._link)
                case Close(failure):
                    self._is_closed, self._error = True, self._error if failure else None
                    await self._link.leave_upstream()

    async def _run_aside(self, work: Callable[[], list[Action]]) -> list[Action]:
        def locked() -> list[Action]:
            with self._lock:
                return work()

        return await self._link.run_aside(locked)

    def _response_with(self, head: Head, body: object, length: int | None) -> HttpResponse:
        """Upstream's headers stay, since they hold the request's id."""
        first = self._first or self._httpx.Response(head.status)
        headers = first.headers.copy()
        headers.pop("content-encoding", None)
        head.change(headers, length)
        return self._httpx.Response(head.status, headers=headers, stream=body, extensions=first.extensions)


def _unknown_codings(response: HttpResponse) -> set[str]:
    named = response.headers.get_list("content-encoding", split_commas=True)
    return {coding.lower() for coding in named} - _CODINGS_THAT_HTTPX_UNDOES


def _headers_of(response: HttpResponse) -> Headers:
    """As they are true of the body that httpx gives us."""
    coding = ", ".join(_unknown_codings(response))
    return Headers(response.status_code, {**response.headers, "content-encoding": coding})
