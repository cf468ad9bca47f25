"""The client's side of an exchange: when its headers leave, and what keeps it waiting."""

from dsml_lift.common.settings import Settings
from dsml_lift.exchange.actions import Action, Head, Send, SendWhole, Start
from dsml_lift.exchange.attempt import Attempt

_JSON = "application/json"


class Outlet:
    """Until it has started, the body is gathered, so that its status and length can still be set."""

    def __init__(self, first: Attempt, settings: Settings, actions: list[Action]) -> None:
        self.has_started = False
        self._first = first
        self._may_end_in_error = settings.dead_turn == "error"
        self._actions = actions
        self._gathered: list[bytes] = []
        self._status: int | None = None
        self._content_type = ""

    def begin(self) -> None:
        """The first reply's headers are in."""
        if self._first.is_stream and self._may_start():
            self._start()

    def pass_on(self, data: bytes) -> None:
        """For bytes that come before the verdict. A body with a length keeps it, unless it passes unread."""
        self.write(data)
        if self.has_started:
            return
        if self._first.reply.fault or (self._may_start() and "content-length" not in self._first.headers):
            self._start()

    def write(self, data: bytes) -> None:
        if data and self.has_started:
            self._actions.append(Send(data))
        elif data:
            self._gathered.append(data)

    def keep_alive(self, is_changed: bool) -> None:
        """An unstreamed reply may get white space only if it `is_changed` anyway."""
        if not (self.has_started or self._may_start()):
            return
        sign = self._first.reply.keep_alive(is_changed)
        self.pass_on(sign)
        if sign and not self.has_started:
            self._start()

    def replace(self, status: int, content_type: str) -> None:
        """What follows is another reply than the first. Once started, the client has had only white space."""
        if not self.has_started:
            self._gathered.clear()
            self._status, self._content_type = status, content_type

    def make_error(self, status: int) -> None:
        """What is gathered is an error of ours."""
        self._status, self._content_type = status, _JSON

    def finish(self) -> None:
        if self.has_started or not self._head().status:
            return
        head, body = self._head(), b"".join(self._gathered)
        if self._status is None and body == self._first.unpacked:
            head.is_decoded, body = False, bytes(self._first.packed)
        self._actions.append(SendWhole(head, body))

    def _may_start(self) -> bool:
        first = self._first
        if first.status != 200 or first.is_packed:
            return False
        return first.is_stream or not self._may_end_in_error

    def _start(self) -> None:
        self.has_started = True
        self._actions.append(Start(self._head()))
        self.write(b"".join(self._gathered))
        self._gathered.clear()

    def _head(self) -> Head:
        return Head(self._status or self._first.status, self._content_type, self._first.unpacked is not None)
