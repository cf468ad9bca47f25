"""A framing knows where events end and where their JSON stands, and nothing of what they mean."""

from collections.abc import Callable

from dsml_lift.common.jsontext import Json, write_bytes

# The protocol's answer to whether an object is a whole reply, and not one event of it.
IsWhole = Callable[[Json], bool]


class Framing:
    """On its own it is an unstreamed reply: one event, which ends with the body."""

    # The media types under which it is streamed.
    media_types: tuple[str, ...] = ()
    # Bytes that a client skips between events, if there are any.
    filler = b""

    def fits(self, first_line: bytes, is_whole: IsWhole) -> bool:
        """Whether a reply that starts so is in this framing. Servers' Content-Type can't be relied on."""
        return True

    def event_end(self, data: bytearray, start: int, searched: int) -> int:
        """Where the event at `start` ends, or 0 if it has not. No end stands before `searched`."""
        return 0

    def encode(self, data: Json) -> bytes:
        """A new event."""
        return write_bytes(data)

    def with_payload(self, event: bytes, data: Json) -> bytes:
        """The event with other JSON, and all else that it has."""
        return write_bytes(data) + event[len(event.rstrip()) :]

    def payload(self, event: bytes) -> bytes:
        return event.strip()

    def reports_failure(self, event: bytes) -> bool:
        """Whether the event says that upstream failed, other than in its JSON."""
        return False
