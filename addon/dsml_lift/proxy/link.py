"""What a live reply can ask of its link, which is whatever gives it the flow's two connections.

tap.py has the full link, and stream_slots.py a lesser one for a mitmproxy that allows no tap.
"""

from collections.abc import Callable
from typing import Protocol

from mitmproxy import http


class Client(Protocol):
    def start(self) -> None:
        """Send the flow's response headers."""

    def send(self, data: bytes) -> None: ...


class FlowLink(Client, Protocol):
    """The connections of one flow."""

    can_ask: bool

    def run_aside(self, work: Callable[[], None]) -> None:
        """Run slow work where no other stream waits for it. No `on_` method is called until it has ended."""

    def wake_in(self, seconds: float) -> None:
        """Call `on_timer` then, or sooner. This replaces any earlier timer."""

    def ask(self, request: http.Request) -> None: ...

    def leave_upstream(self) -> None: ...

    def finish(self) -> None:
        """End the reply well. If it has not started, the flow's response goes out whole."""

    def break_off(self, why: str) -> None: ...

    def step_aside(self) -> None:
        """Leave the rest of the flow to mitmproxy."""
