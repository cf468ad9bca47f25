"""`Transport` and `AsyncTransport`: the proxy's work inside an httpx client. docs/library.md is their manual."""

from inspect import iscoroutinefunction
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

from anyio import to_thread

from dsml_lift.common.settings import Settings, settings_from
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


class Transport(_AnyTransport):  # type: ignore[misc]
    """Lifts leaked calls out of the replies that an httpx or httpx2 client gets, and asks again after a broken turn.

        openai.OpenAI(http_client=openai.DefaultHttpxClient(transport=dsml_lift.Transport()))

    Requests go out through `transport`, or with none as httpx would send them, proxy variables included.
    `on_turn(outcome, explanation)` is called once for each turn. `options` are the `dsml_` options without that prefix.
    Raises ValueError or TypeError for a bad argument.
    """

    def __init__(
        self, transport: HttpTransport | None = None, *, on_turn: OnTurn | None = None, **options: object
    ) -> None:
        _check(transport, "handle_request", on_turn)
        if iscoroutinefunction(on_turn):
            raise TypeError("on_turn is a coroutine function, which only AsyncTransport can wait for")
        self._settings = _settings_from(options)
        self._on_turn = on_turn
        self._routes = ProxyRoutes(transport, "Client")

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


class AsyncTransport(_AnyTransport):  # type: ignore[misc]
    """`Transport` for an async client. `on_turn` may be a coroutine function. Slow work runs in a thread."""

    def __init__(
        self, transport: HttpTransport | None = None, *, on_turn: OnTurn | None = None, **options: object
    ) -> None:
        _check(transport, "handle_async_request", on_turn)
        self._settings = _settings_from(options)
        self._on_turn = on_turn
        self._routes = ProxyRoutes(transport, "AsyncClient")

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


def _check(wrapped: object, method: str, on_turn: object) -> None:
    if wrapped is not None and not hasattr(wrapped, method):
        raise TypeError(f"the transport to wrap must have {method}, and {type(wrapped).__name__} has none")
    if on_turn is not None and not callable(on_turn):
        raise TypeError(f"on_turn must be a function, not {type(on_turn).__name__}")


def _settings_from(options: dict[str, object]) -> Settings:
    for name in _PROXY_ONLY:
        if name in options:
            raise ValueError(f"the option {name} is only for the proxy")
    return settings_from(options)


def _package_for(request: HttpRequest) -> ModuleType:
    httpx = package_of(request)
    if not httpx:
        raise TypeError(f"the request must be httpx's or httpx2's, not {type(request).__name__}")
    return httpx


def _protocol_of(request: HttpRequest) -> Protocol | None:
    return protocol_at(request.url.path) if request.method == "POST" else None
