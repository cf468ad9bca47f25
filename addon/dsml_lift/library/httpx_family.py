"""httpx and httpx2 have the same names but refuse each other's objects. This finds the one that is in use.

Neither is imported here, so their objects have no types.
"""

import sys
from functools import cache
from threading import Lock
from types import ModuleType
from typing import Any, TypeAlias

HttpRequest: TypeAlias = Any
HttpResponse: TypeAlias = Any
HttpTransport: TypeAlias = Any

# Those of the openai and anthropic SDKs. httpx does not pass a client's limits to a transport that it is given.
_LIMITS = {"max_connections": 1000, "max_keepalive_connections": 100}


def package_of(thing: object) -> ModuleType | None:
    """httpx or httpx2, if the thing's class comes from one."""
    for kind in type(thing).__mro__:
        name = kind.__module__.partition(".")[0]
        if name in ("httpx", "httpx2"):
            return sys.modules[name]
    return None


@cache
def with_base(kind: type, base: type) -> type:
    """A client takes only a body that derives from its own package's class."""
    return type(kind.__name__, (kind, base), {})


class ProxyRoutes:
    """Where requests go: to the wrapped transport, or else where a client with no transport would send them."""

    def __init__(self, wrapped: HttpTransport | None, client_class: str) -> None:
        self._wrapped = wrapped
        self._client_class = client_class
        self._clients: dict[ModuleType, Any] = {}
        self._lock = Lock()

    def is_ready(self, httpx: ModuleType) -> bool:
        """If not, `transport_for` will first load certificates, which is slow."""
        return self._wrapped is not None or httpx in self._clients

    def transport_for(self, httpx: ModuleType, request: HttpRequest) -> HttpTransport:
        if self._wrapped is not None:
            return self._checked_wrapped(httpx)
        client = self._clients.get(httpx) or self._add_client(httpx)
        # A client that is given a transport ignores the proxy variables, so one of our own has to read them.
        # Its public `send` would log every request a second time, and keep cookies.
        return client._transport_for_url(request.url)

    def take_all(self) -> list[Any]:
        """What has to be closed. A later request gets new connections."""
        if self._wrapped is not None:
            return [self._wrapped]
        with self._lock:
            clients, self._clients = self._clients, {}
        return list(clients.values())

    def _add_client(self, httpx: ModuleType) -> Any:
        with self._lock:
            if httpx not in self._clients:
                self._clients[httpx] = getattr(httpx, self._client_class)(limits=httpx.Limits(**_LIMITS))
            return self._clients[httpx]

    def _checked_wrapped(self, httpx: ModuleType) -> HttpTransport:
        package = package_of(self._wrapped)
        if package and package is not httpx:
            raise TypeError(f"the wrapped transport is from {package.__name__}, but the client uses {httpx.__name__}")
        return self._wrapped
