"""The I/O of one request, once blocking and once on an event loop. `Relay` decides what is done with it."""

import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from types import AsyncGeneratorType, ModuleType
from typing import Any, Protocol, TypeVar

from anyio import CancelScope, sleep, to_thread

from dsml_lift.library.httpx_family import HttpRequest, HttpResponse, HttpTransport, with_base

T = TypeVar("T")


class Source(Protocol):
    """The reply as the client gets it."""

    async def read(self) -> bytes: ...

    async def close(self) -> None: ...


class Link(Protocol):
    async def send(self, request: HttpRequest) -> HttpResponse: ...

    async def receive(self) -> bytes:
        """The next decoded bytes of the last response, or none at its end."""

    async def leave_upstream(self) -> None: ...

    async def sleep(self, seconds: float) -> None: ...

    async def run_aside(self, work: Callable[[], T]) -> T:
        """Run slow work where no other request waits for it."""

    def body_from(self, source: Source) -> object:
        """What httpx takes as a response's stream."""


def run_blocking(steps: Coroutine[Any, Any, T]) -> T:
    """A coroutine that awaits only a `BlockingLink` is never suspended, so it needs no event loop."""
    try:
        steps.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    steps.close()
    raise TypeError("Transport can't wait for a coroutine: use AsyncTransport")


class BlockingLink:
    def __init__(self, httpx: ModuleType, transport: HttpTransport) -> None:
        self._httpx = httpx
        self._transport = transport
        self._response: HttpResponse | None = None

    async def send(self, request: HttpRequest) -> HttpResponse:
        self._response = response = self._transport.handle_request(request)
        self._chunks: Iterator[bytes] = response.iter_bytes()
        return response

    async def receive(self) -> bytes:
        return next(self._chunks, b"")

    async def leave_upstream(self) -> None:
        if self._response:
            self._response.close()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def run_aside(self, work: Callable[[], T]) -> T:
        return work()

    def body_from(self, source: Source) -> object:
        return with_base(_BlockingBody, self._httpx.SyncByteStream)(source)


class _BlockingBody:
    def __init__(self, source: Source) -> None:
        self._source = source

    def __iter__(self) -> Iterator[bytes]:
        while chunk := run_blocking(self._source.read()):
            yield chunk

    def close(self) -> None:
        run_blocking(self._source.close())


class AsyncLink:
    def __init__(self, httpx: ModuleType, transport: HttpTransport) -> None:
        self._httpx = httpx
        self._transport = transport
        self._response: HttpResponse | None = None

    async def send(self, request: HttpRequest) -> HttpResponse:
        self._response = response = await self._transport.handle_async_request(request)
        self._chunks: AsyncGeneratorType[bytes, None] = response.aiter_bytes()
        return response

    async def receive(self) -> bytes:
        return await anext(self._chunks, b"")

    async def leave_upstream(self) -> None:
        if not self._response:
            return
        with CancelScope(shield=True):
            await self._response.aclose()
            if not self._chunks.ag_running:  # Another task may be waiting in it, and now gets an error.
                await self._chunks.aclose()

    async def sleep(self, seconds: float) -> None:
        await sleep(seconds)

    async def run_aside(self, work: Callable[[], T]) -> T:
        with CancelScope(shield=True):  # A cancelled turn is still reported.
            result: T = await to_thread.run_sync(work)
        return result

    def body_from(self, source: Source) -> object:
        return with_base(_AsyncBody, self._httpx.AsyncByteStream)(source)


class _AsyncBody:
    def __init__(self, source: Source) -> None:
        self._source = source

    async def __aiter__(self) -> AsyncGenerator[bytes]:
        while chunk := await self._source.read():
            yield chunk

    async def aclose(self) -> None:
        await self._source.close()
