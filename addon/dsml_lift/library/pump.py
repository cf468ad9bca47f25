"""`Pump`: one request's reply, bytes in and bytes out, for a gateway that does its own I/O."""

from collections.abc import Mapping
from time import monotonic
from typing import Any

from dsml_lift.common.jsontext import write_bytes
from dsml_lift.common.settings import settings_from
from dsml_lift.exchange.actions import Ask, Head, Pause, Send, SendWhole, Start, describe_body
from dsml_lift.exchange.at_once import handled
from dsml_lift.exchange.events import Data, Drop, End, Event, Headers, Tick
from dsml_lift.exchange.exchange import DEAD_TURN_STATUS, Exchange
from dsml_lift.exchange.preparing import prepare
from dsml_lift.explain.describe import describe
from dsml_lift.turn.report import Outcome
from dsml_lift.wire.credentials import digest
from dsml_lift.wire.protocols import PROTOCOLS

# The gateway decodes what it feeds, and the length may change.
_OF_THE_WIRE = ("content-encoding", "content-length")


class Pump:
    """Lifts the calls out of one reply, streamed or not, as its bytes arrive.

    `protocol` is "chat", "responses", "messages" or "ollama", and `request` is the client's JSON body.
    `user_agent` is its User-Agent header. `options` are the `dsml_` options without that prefix.
    `owner` is any text that tells clients apart, such as the API key: a call that is remembered for
    `previous_response_id` goes only to the same owner.
    Raises ValueError or TypeError for a bad argument.

    Send `request_body()` upstream. Give `start` the reply's status and headers, give `feed` each chunk of its decoded
    body, call `close` at its end, and send the client what they return. With `ask_again=True`, do all that again for
    as long as `asks_again` is true, each time after `wait` seconds.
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
        parsed = PROTOCOLS[protocol].request(_as_bytes(request), settings_from(options), user_agent, digest(owner))
        prepare(PROTOCOLS[protocol], parsed)
        # The gateway does the waiting, so the exchange is told that its pauses have passed.
        self._skipped = 0.0
        self._exchange = Exchange(PROTOCOLS[protocol], parsed, ask_again, lambda: monotonic() + self._skipped)
        self._pause: Pause | None = None
        self._ask: Ask | None = None
        self._has_headers = False
        self._first_type = ""
        self._head = Head(200)

    def request_body(self) -> bytes:
        """The body to send upstream. While `asks_again`, this starts the next attempt."""
        if self._pause:
            self._skipped += self._pause.seconds
            self._handle(Tick())
        return (self._ask and self._ask.body) or self._exchange.request.raw

    def request_headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        """Given the client's headers, those to send with `request_body()`. A later request must get past caches."""
        body = self.request_body()
        changed = {name.lower(): value for name, value in headers.items()} | {"accept-encoding": "identity"}
        if self._ask:
            self._ask.change(changed)
        describe_body(changed, body)
        return changed

    def start(self, status: int, headers: Mapping[str, str]) -> None:
        """A reply begins. Without this, its status is taken to be 200."""
        kept = {name.lower(): value for name, value in headers.items() if name.lower() not in _OF_THE_WIRE}
        if not self._ask:
            self._first_type = kept.get("content-type", "")
        self._has_headers = True
        self._handle(Headers(status, kept))

    def feed(self, chunk: bytes) -> bytes:
        """Take the reply's next bytes, cut anywhere. Returns what the client may have now, which may be nothing."""
        if not isinstance(chunk, bytes | bytearray | memoryview):
            raise TypeError(f"feed takes the reply's bytes, with their line ends, not {type(chunk).__name__}")
        if not self._has_headers:
            self.start(200, {})
        return self._handle(Data(bytes(chunk)))

    def close(self, broken: bool = False) -> bytes:
        """The reply has ended, or its connection is `broken`. Unless `asks_again`, these are the last bytes."""
        if not self._has_headers:
            self.start(200, {})
        if self.asks_again:
            return b""
        return self._handle(Drop("the connection failed") if broken else End())

    def give_up(self, why: str = "upstream refused it") -> bytes:
        """A later request could not be made. Returns the rest of the first reply."""
        self._pause = None
        return self._handle(Drop(why))

    @property
    def asks_again(self) -> bool:
        """After `close`: the turn was broken, and the gateway should send `request_body()` upstream."""
        return self._pause is not None

    @property
    def wait(self) -> float:
        """While `asks_again`: the seconds to wait first."""
        return self._pause.seconds if self._pause else 0

    @property
    def status(self) -> int:
        """That of the client's response, once there are bytes for it."""
        return self._head.status

    @property
    def content_type(self) -> str:
        """The same. It is known only if `start` was called."""
        return self._head.content_type or self._first_type

    @property
    def is_error(self) -> bool:
        """After `close`: an unstreamed reply was replaced by an error, which should go out with status 502."""
        return self.status == DEAD_TURN_STATUS and bool(self._head.content_type)

    @property
    def outcome(self) -> Outcome:
        """After `close`: one word for what happened."""
        return self._exchange.report().outcome

    @property
    def explanation(self) -> str:
        """After `close`: what happened, for people. It may be reworded."""
        request = self._exchange.request
        return describe(self._exchange.report(), request)

    def _handle(self, event: Event) -> bytes:
        sent = []
        for action in handled(self._exchange, event):
            match action:
                case Send():
                    sent.append(action.data)
                case Start(head):
                    self._head = head
                case SendWhole(head, body):
                    self._head = head
                    sent.append(body)
                case Pause():
                    self._pause = action
                case Ask():
                    self._ask, self._pause, self._has_headers = action, None, False
        return b"".join(sent)


def _as_bytes(request: bytes | str | Mapping[str, Any]) -> bytes:
    if isinstance(request, Mapping):
        return write_bytes(dict(request))
    if isinstance(request, str):
        return request.encode("utf-8", "backslashreplace")
    if not isinstance(request, bytes | bytearray):
        raise TypeError(f"the request must be bytes, a string or a dictionary, not {type(request).__name__}")
    return bytes(request)
