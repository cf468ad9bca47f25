"""What a driver tells an exchange. All but the last two are about the request to upstream that is in flight."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal


@dataclass(slots=True)
class Headers:
    """The reply begins. A header's name must be found in lower case."""

    status: int
    headers: Mapping[str, str]


@dataclass(slots=True)
class Data:
    """The next bytes of its body, cut anywhere."""

    data: bytes


class End:
    """Its body has ended."""


@dataclass(slots=True)
class Drop:
    """The request could not be sent, or its connection broke."""

    why: str


class Timeout:
    """Upstream was silent until the deadline. This is for a driver that can't give `Tick` while it reads."""


class Tick:
    """The time that `WakeIn` named has come. One that comes sooner does no harm, and the first starts the timer."""


@dataclass(slots=True)
class HangUp:
    """The client has gone, or the driver is being shut down."""

    why: Literal["hung-up", "shut-down"] = "hung-up"


Event = Headers | Data | End | Drop | Timeout | Tick | HangUp
