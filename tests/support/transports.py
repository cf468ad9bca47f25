"""Sends a request through a transport, in the same words for httpx and httpx2, blocking and async."""

import asyncio
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import dsml_lift
from tests.support.asking import runs
from tests.support.cases import LEAK, PATHS, request_for, turn
from tests.support.upstream import Script, answer_for

# Python 3.11 has the SDKs that were made for httpx, so httpx2 is not installed there.
PACKAGES = [import_module(name) for name in ("httpx", "httpx2") if find_spec(name)]
DEAD = turn(LEAK["content"].partition("s</")[0])
NATIVE = runs("ls")


def dead_then(*answers, protocol="chat", size=8):
    return Script(answer_for(DEAD, protocol, size), *answers)


@dataclass
class Got:
    response: object = None
    body: bytes = b""
    error: Exception | None = None
    # What `on_turn` was given.
    turns: list = field(default_factory=list)

    @property
    def outcomes(self):
        return [outcome for outcome, _ in self.turns]


@dataclass
class Way:
    httpx: ModuleType
    is_async: bool

    def __str__(self):
        return f"{self.httpx.__name__}-{'async' if self.is_async else 'blocking'}"

    @property
    def transport_class(self):
        return dsml_lift.AsyncTransport if self.is_async else dsml_lift.Transport

    def ask(self, upstream, answer, protocol="chat", size=8, case=LEAK, query="", options=None, **request):
        url = upstream.url + upstream.serve(answer) + PATHS[protocol] + query
        return self.send(url, options, json=request_for(case, protocol, size > 0), **request)

    def send(self, url, options=None, method="POST", leaves=lambda body: False, timeout=30, **request):
        """The client reads until `leaves` is true of what it has. An error of httpx's is returned."""
        got = Got()
        transport = self.transport_class(**{"on_turn": lambda *turn: got.turns.append(turn)} | (options or {}))

        def blocking():
            with (
                self.httpx.Client(transport=transport, timeout=timeout) as client,
                client.stream(method, url, **request) as got.response,
            ):
                for chunk in got.response.iter_bytes():
                    got.body += chunk
                    if leaves(got.body):
                        break

        async def on_a_loop():
            async with (
                self.httpx.AsyncClient(transport=transport, timeout=timeout) as client,
                client.stream(method, url, **request) as got.response,
            ):
                async for chunk in got.response.aiter_bytes():
                    got.body += chunk
                    if leaves(got.body):
                        break

        try:
            asyncio.run(on_a_loop()) if self.is_async else blocking()
        except self.httpx.HTTPError as error:
            got.error = error
        return got


WAYS = [Way(package, is_async) for package in PACKAGES for is_async in (False, True)]
# For what does not depend on the package. Together they still use both.
TWO_WAYS = [WAYS[0], WAYS[-1]]
