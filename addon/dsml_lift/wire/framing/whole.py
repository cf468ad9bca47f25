"""An unstreamed reply: one event, which ends with the body."""

from dsml_lift.common.jsontext import Json, write_bytes
from dsml_lift.wire.framing.base import Framing, IsWhole


class WholeBody(Framing):
    def fits(self, first_line: bytes, is_whole: IsWhole) -> bool:
        return True

    def event_end(self, data: bytearray, start: int, searched: int) -> int:
        return 0

    def encode(self, data: Json) -> bytes:
        return write_bytes(data)

    def with_payload(self, event: bytes, data: Json) -> bytes:
        return write_bytes(data) + event[len(event.rstrip()) :]
