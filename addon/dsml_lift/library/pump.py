"""`Pump`: one request's reply, bytes in and bytes out, for a gateway that does its own I/O."""

from collections.abc import Mapping
from time import monotonic
from typing import Any

from dsml_lift.common.jsontext import write_bytes
from dsml_lift.common.keywords import settings_from
from dsml_lift.exchange import Exchange
from dsml_lift.explain.causes import diagnosed
from dsml_lift.explain.describe import describe
from dsml_lift.turn.report import Outcome
from dsml_lift.wire.keys import digest
from dsml_lift.wire.protocols import PROTOCOLS


class Pump:
    """Lifts the calls out of one reply, streamed or not, as its bytes arrive.

    `protocol` is "chat", "responses", "messages" or "ollama", and `request` is the client's JSON body.
    `user_agent` is its User-Agent header. `options` are the `dsml_` options without that prefix.
    `owner` is any text that tells clients apart, such as the API key: a call that is remembered for
    `previous_response_id` goes only to the same owner.
    Raises ValueError or TypeError for a bad argument.

    Send `request_body()` upstream. Give `feed` each chunk of the decoded reply, call `close` at its end, and send
    the client what they return. With `ask_again=True`, do all that again for as long as `asks_again` is true.
    """

    def __init__(
        self,
        protocol: str,
        request: bytes | str | Mapping[str, Any],
        *,
        user_agent: str = "",
        ask_again: bool = False,
        owner: str = "",
        **options: object,
    ) -> None:
        if protocol not in PROTOCOLS:
            raise ValueError(f"the protocol {protocol!r} is none of {', '.join(PROTOCOLS)}")
        if not isinstance(owner, str):
            raise TypeError(f"the owner must be a string, not {type(owner).__name__}")
        settings = settings_from(options)
        parsed = PROTOCOLS[protocol].request(_as_bytes(request), settings, user_agent)
        self._exchange = Exchange(PROTOCOLS[protocol], parsed, can_ask=ask_again, owner=digest(owner))
        self._keepalive = settings.keepalive
        self._quiet_since: float | None = None

    def request_body(self) -> bytes:
        """The body to send upstream. While `asks_again`, this starts the next attempt."""
        return self._exchange.request_body()

    def feed(self, chunk: bytes) -> bytes:
        """Take the reply's next bytes, cut anywhere. Returns what the client may have now, which may be nothing."""
        if not isinstance(chunk, bytes | bytearray | memoryview):
            raise TypeError(f"feed takes the reply's bytes, with their line ends, not {type(chunk).__name__}")
        sent = self._exchange.feed(bytes(chunk))
        if self._exchange.is_due:
            sent += self._exchange.judge()
        if sent:
            self._quiet_since = None
        return sent or self._keep_alive()

    def close(self, broken: bool = False) -> bytes:
        """The reply has ended, or its connection is `broken`. Unless `asks_again`, these are the last bytes."""
        return self._exchange.close(broken)

    def give_up(self, why: str = "upstream refused it") -> bytes:
        """A later request got no reply with status 200. Returns the rest of the first reply."""
        return self._exchange.give_up(why)

    @property
    def asks_again(self) -> bool:
        """After `close`: the turn was broken, and the gateway should send `request_body()` upstream."""
        return self._exchange.asks_again

    @property
    def is_error(self) -> bool:
        """After `close`: an unstreamed reply was replaced by an error, which should go out with status 502."""
        return self._exchange.is_error

    @property
    def outcome(self) -> Outcome:
        """After `close`: one word for what happened."""
        return self._exchange.report().outcome

    @property
    def explanation(self) -> str:
        """After `close`: what happened, for people. It may be reworded."""
        return describe(diagnosed(self._exchange), self._exchange.request)

    def _keep_alive(self) -> bytes:
        now = monotonic()
        if self._quiet_since is None:
            self._quiet_since = now
        if not 0 < self._keepalive <= now - self._quiet_since:
            return b""
        self._quiet_since = now
        return self._exchange.keep_alive()


def _as_bytes(request: bytes | str | Mapping[str, Any]) -> bytes:
    if isinstance(request, Mapping):
        return write_bytes(dict(request))
    if isinstance(request, str):
        return request.encode("utf-8", "backslashreplace")
    if not isinstance(request, bytes | bytearray):
        raise TypeError(f"the request must be bytes, a string or a dictionary, not {type(request).__name__}")
    return bytes(request)
