"""`Transport` and `AsyncTransport`: the proxy's work inside an httpx client. docs/library.md is their manual."""

from inspect import iscoroutinefunction
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

from anyio import to_thread

from dsml_lift.common.settings import settings_from
from dsml_lift.library.httpx_family import HttpRequest, HttpResponse, HttpTransport, ProxyRoutes, package_of
from dsml_lift.library.links import AsyncLink, BlockingLink, run_blocking
from dsml_lift.library.relay import Relay
from dsml_lift.library.telling import OnTurn
from dsml_lift.wire.protocols import Protocol, protocol_at

# A type checker must accept these as the transports of httpx and of httpx2, and either may be missing.
if TYPE_CHECKING:
    _AnyTransport = Any
else:
    _AnyTransport = object

_PROXY_ONLY = ("filter", "websocket", "keep_credentials")


class _Lifting(_AnyTransport):  # type: ignore[misc]
    """What the two transports share."""

    _is_async = False

    def __init__(
        self, transport: HttpTransport | None = None, *, on_turn: OnTurn | None = None, **options: object
    ) -> None:
        method = "handle_async_request" if self._is_async else "handle_request"
        if transport is not None and not hasattr(transport, method):
            raise TypeError(f"the transport to wrap must have {method}, and {type(transport).__name__} has none")
        if on_turn is not None and not callable(on_turn):
            raise TypeError(f"on_turn must be a function, not {type(on_turn).__name__}")
        if iscoroutinefunction(on_turn) and not self._is_async:
            raise TypeError("on_turn is a coroutine function, which only AsyncTransport can wait for")
        if names := options.keys() & _PROXY_ONLY:
            raise ValueError(f"the option {min(names)} is only for the proxy")
        self._settings = settings_from(options)
        self._on_turn = on_turn
        self._routes = ProxyRoutes(transport, "AsyncClient" if self._is_async else "Client")


class Transport(_Lifting):
    """Lifts leaked calls out of the replies that an httpx or httpx2 client gets, and asks again after a broken turn.

        openai.OpenAI(http_client=openai.DefaultHttpxClient(transport=dsml_lift.Transport()))

    Requests go out through `transport`, or with none as httpx would send them, proxy variables included.
    `on_turn(outcome, explanation)` is called once for each turn. `options` are the `dsml_` options without that prefix.
    Raises ValueError or TypeError for a bad argument.
    """

    def handle_request(self, request: HttpRequest) -> HttpResponse:
        httpx = _package_for(request)
        transport = self._routes.transport_for(httpx, request)
        protocol = _protocol_of(request)
        if not protocol:
            return transport.handle_request(request)
        request.read()
        relay = Relay(httpx, request, BlockingLink.of(httpx, transport), self._settings, self._on_turn)
        return run_blocking(relay.respond(protocol))

    def close(self) -> None:
        """Close the connections, or the wrapped transport. A client does this when it is closed."""
        for each in self._routes.take_all():
            each.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncTransport(_Lifting):
    """`Transport` for an async client. `on_turn` may be a coroutine function. Slow work runs in a thread."""

    _is_async = True

    async def handle_async_request(self, request: HttpRequest) -> HttpResponse:
        httpx = _package_for(request)
        if self._routes.is_ready(httpx):
            transport = self._routes.transport_for(httpx, request)
        else:
            transport = await to_thread.run_sync(self._routes.transport_for, httpx, request)
        protocol = _protocol_of(request)
        if not protocol:
            return await transport.handle_async_request(request)
        await request.aread()
        relay = Relay(httpx, request, AsyncLink.of(httpx, transport), self._settings, self._on_turn)
        return await relay.respond(protocol)

    async def aclose(self) -> None:
        """Close the connections, or the wrapped transport. A client does this when it is closed."""
        for each in self._routes.take_all():
            await each.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _package_for(request: HttpRequest) -> ModuleType:
    httpx = package_of(request)
    if not httpx:
        raise TypeError(f"the request must be httpx's or httpx2's, not {type(request).__name__}")
    return httpx


def _protocol_of(request: HttpRequest) -> Protocol | None:
    return protocol_at(request.url.path) if request.method == "POST" else None
