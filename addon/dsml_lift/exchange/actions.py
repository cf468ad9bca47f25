"""What an exchange tells its driver to do, in order.

The client gets either `Start` and any number of `Send`, or one `SendWhole`. `Close` is always the last action.
"""

from collections.abc import Callable, MutableMapping
from dataclasses import dataclass

from dsml_lift.turn.report import Report


@dataclass(slots=True)
class Head:
    """How the client's response differs from upstream's first."""

    status: int
    # Nothing if upstream's stands.
    content_type: str = ""
    # The body is no longer compressed.
    is_decoded: bool = False

    def change(self, headers: MutableMapping[str, str], length: int | None) -> None:
        if self.content_type:
            headers["content-type"] = self.content_type
        if self.is_decoded:
            headers.pop("content-encoding", None)
        if length is None:
            headers.pop("content-length", None)
        elif "content-length" in headers:
            headers["content-length"] = str(length)


@dataclass(slots=True)
class Start:
    """Send the client its headers, for a body of unknown length."""

    head: Head


@dataclass(slots=True)
class Send:
    """Send the client these bytes. They are never empty."""

    data: bytes


@dataclass(slots=True)
class SendWhole:
    """This is the client's whole response."""

    head: Head
    body: bytes


@dataclass(slots=True)
class Pause:
    """Leave the request in flight. The next one is due in so many seconds."""

    seconds: float


@dataclass(slots=True)
class Ask:
    """Send upstream the first request again, with this body if there is one."""

    body: bytes | None
    is_signed: bool

    def change(self, headers: MutableMapping[str, str]) -> None:
        """Make it a new sample, which no cache answers."""
        if self.is_signed:
            return
        headers.pop("idempotency-key", None)
        headers["cache-control"] = "no-cache"
        if headers.get("x-openrouter-cache", "").lower() == "true":
            headers["x-openrouter-cache-clear"] = "true"
        if self.body is not None:
            describe_body(headers, self.body)


@dataclass(slots=True)
class WakeIn:
    """Give `Tick` then. This replaces any earlier timer."""

    seconds: float


@dataclass(slots=True)
class Work:
    """Run this where no other stream waits for it, and then do what it returns. Give no event meanwhile."""

    job: Callable[[], list["Action"]]


@dataclass(slots=True)
class Done:
    """The turn's outcome is settled. This comes before its calls, and not at all for an error that holds no turn."""

    report: Report


@dataclass(slots=True)
class Close:
    """Leave upstream, and end the client's response. After a `failure`, it must not be taken for whole."""

    failure: str = ""


Action = Start | Send | SendWhole | Pause | Ask | WakeIn | Work | Done | Close


def describe_body(headers: MutableMapping[str, str], body: bytes) -> None:
    """For a request whose body we have written."""
    headers.pop("content-encoding", None)
    headers.pop("transfer-encoding", None)
    headers["content-length"] = str(len(body))
