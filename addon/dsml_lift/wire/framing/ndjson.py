"""One JSON object on each line."""

from dsml_lift.common.jsontext import Json, read_object, write_bytes
from dsml_lift.wire.framing.base import Framing, IsWhole


class JsonLines(Framing):
    media_types = (
        "application/x-ndjson",
        "application/ndjson",
        "application/jsonl",
        "application/jsonlines",
        "application/x-jsonlines",
        "application/stream+json",
    )

    def fits(self, first_line: bytes, is_whole: IsWhole) -> bool:
        data = read_object(first_line) if first_line.endswith((b"\r", b"\n")) else None
        return data is not None and not is_whole(data)

    def event_end(self, data: bytearray, start: int, searched: int) -> int:
        return data.find(b"\n", max(start, searched)) + 1

    def encode(self, data: Json) -> bytes:
        return write_bytes(data) + b"\n"

    def with_payload(self, event: bytes, data: Json) -> bytes:
        return self.encode(data)
