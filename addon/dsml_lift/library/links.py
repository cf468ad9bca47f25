"""The I/O of one request, once blocking and once on an event loop. `Relay` decides what is done with it.

A coroutine for each chunk would cost half as much as the SDK itself. So each link has a plain loop that passes chunks
on, and turns to the relay's coroutines only when there is more to do.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from inspect import isasyncgen
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

from anyio import CancelScope, sleep, to_thread

from dsml_lift.library.httpx_family import HttpRequest, HttpResponse, HttpTransport, with_base

if TYPE_CHECKING:
    from dsml_lift.library.relay import Relay

T = TypeVar("T")


class Link(ABC):
    """It is also the body of the client's response."""

    relay: "Relay"
    # The class that httpx wants a body to have.
    body_class: str

    def __init__(self, transport: HttpTransport) -> None:
        self._transport = transport
        self._response: HttpResponse | None = None

    @classmethod
    def of(cls, httpx: ModuleType, transport: HttpTransport) -> "Link":
        link: Link = with_base(cls, getattr(httpx, cls.body_class))(transport)
        return link

    @abstractmethod
    async def send(self, request: HttpRequest) -> HttpResponse: ...

    @abstractmethod
    async def receive(self) -> bytes | None:
        """The next decoded bytes of the last response, or None at its end."""

    @abstractmethod
    async def leave_upstream(self) -> None: ...

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def run_aside(self, work: Callable[[], T]) -> T:
        """Run slow work where no other request waits for it."""


def run_blocking(steps: Coroutine[Any, Any, T]) -> T:
    """A coroutine that awaits only a `BlockingLink` is never suspended, so it needs no event loop."""
    try:
        steps.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    steps.close()
    raise TypeError("Transport can't wait for a coroutine: use AsyncTransport")


class BlockingLink(Link):
    body_class = "SyncByteStream"

    async def send(self, request: HttpRequest) -> HttpResponse:
        self._response = response = self._transport.handle_request(request)
        self._chunks: Iterator[bytes] = response.iter_bytes() if _is_coded(response) else iter(response.stream)
        return response

    async def receive(self) -> bytes | None:
        return next(self._chunks, None)

    async def leave_upstream(self) -> None:
        if self._response:
            self._response.close()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def run_aside(self, work: Callable[[], T]) -> T:
        return work()

    def __iter__(self) -> Iterator[bytes]:
        relay = self.relay
        while sent := run_blocking(relay.read()):
            yield sent
            if not relay.only_reads:
                continue
            try:
                for chunk in self._chunks:
                    if (passed := relay.pass_on(chunk)) is None:
                        break
                    yield passed
            except Exception as error:
                relay.take_error(error)

    def close(self) -> None:
        run_blocking(self.relay.close())


class AsyncLink(Link):
    body_class = "AsyncByteStream"

    async def send(self, request: HttpRequest) -> HttpResponse:
        self._response = response = await self._transport.handle_async_request(request)
        self._chunks: AsyncIterator[bytes] = response.aiter_bytes() if _is_coded(response) else aiter(response.stream)
        return response

    async def receive(self) -> bytes | None:
        return await anext(self._chunks, None)

    async def leave_upstream(self) -> None:
        if not self._response:
            return
        with CancelScope(shield=True):
            await self._response.aclose()
            # Another task may be waiting in it, and now gets an error.
            if isasyncgen(self._chunks) and not self._chunks.ag_running:
                await self._chunks.aclose()

    async def sleep(self, seconds: float) -> None:
        await sleep(seconds)

    async def run_aside(self, work: Callable[[], T]) -> T:
        with CancelScope(shield=True):  # A cancelled turn is still reported.
            result: T = await to_thread.run_sync(work)
        return result

    async def __aiter__(self) -> AsyncIterator[bytes]:
        relay = self.relay
        while sent := await relay.read():
            yield sent
            if not relay.only_reads:
                continue
            try:
                async for chunk in self._chunks:
                    if (passed := relay.pass_on(chunk)) is None:
                        break
                    yield passed
            except Exception as error:
                relay.take_error(error)

    async def aclose(self) -> None:
        await self.relay.close()


def _is_coded(response: HttpResponse) -> bool:
    """If not, httpx's own reading is spared."""
    return "content-encoding" in response.headers
