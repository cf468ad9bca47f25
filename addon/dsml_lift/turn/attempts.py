"""Counts the failed attempts at each request. The count lives in this process, and is bounded in size and age."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from threading import Lock
from time import monotonic
from typing import Any, NamedTuple

from xxhash import xxh3_128, xxh3_128_intdigest

from dsml_lift.turn.agents import Agent
from dsml_lift.turn.request import Request

# pi gives up, with exit status 1, at the fourth error.
RETRIES = 3
MOST_REQUESTS = 1024
# A model may think for many minutes between two attempts.
SECONDS_KEPT = 3600

# What a request asks, and in which session. How it wants the answer may change: Claude Code stops streaming.
_ASKED = ("model", "system", "instructions", "messages", "input", "tools")
_SESSION = ("prompt_cache_key", "previous_response_id", "metadata", "user")
# Agents move cache marks, and turn a string into a list of parts.
_LAYOUT = ("cache_control", "role", "type")


class _Count(NamedTuple):
    failures: int
    time: float
    # Of the last attempt's bytes.
    digest: int


class Attempts:
    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        # Oldest first. It holds no text.
        self._counts: OrderedDict[int, _Count] = OrderedDict()
        self._lock = Lock()

    def fail(self, request: Request, agent: Agent) -> int:
        """Count a failed attempt, and return its number. The one after the last retry ends the count."""
        identity = _identity(request, agent)
        with self._lock:
            self._expire()
            earlier = self._counts.pop(identity, None)
            failures = earlier.failures + 1 if earlier else 1
            if failures <= RETRIES:
                self._counts[identity] = _Count(failures, self._clock(), xxh3_128_intdigest(request.raw))
            if len(self._counts) > MOST_REQUESTS:
                self._counts.popitem(last=False)
        return failures

    def succeed(self, request: Request) -> None:
        """End the count, so that the same prompt has all its retries in a later run. This parses nothing."""
        with self._lock:
            self._expire()
            digest = xxh3_128_intdigest(request.raw) if self._counts else None
            for identity in [identity for identity, count in self._counts.items() if count.digest == digest]:
                del self._counts[identity]

    def _expire(self) -> None:
        while self._counts and self._clock() - next(iter(self._counts.values())).time > SECONDS_KEPT:
            self._counts.popitem(last=False)


ATTEMPTS = Attempts()


def _identity(request: Request, agent: Agent) -> int:
    digest = xxh3_128(agent.name.encode())
    for text in _texts([request.body.get(key) for key in (*_ASKED, *_SESSION)]):
        if kept := (agent.asides.sub("", text) if agent.asides else text).strip():
            digest.update(kept.encode("utf-8", "surrogatepass") + b"\0")
    return digest.intdigest()


def _texts(value: Any) -> Iterator[str]:
    """All but the model's own words, since Codex and Claude Code send back parts of a failed attempt."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, list):
            waiting += value
        elif isinstance(value, dict) and value.get("role") != "assistant" and value.get("type") != "reasoning":
            waiting += (value[key] for key in sorted(value) if key not in _LAYOUT)
