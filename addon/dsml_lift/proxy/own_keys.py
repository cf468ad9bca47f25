"""Finds a request's own credentials in what came back. A provider may quote the key that it refuses."""

import json
import re
from base64 import b64decode
from collections.abc import Iterable, Iterator
from contextlib import suppress

from mitmproxy import http

from dsml_lift.common.jsontext import write_bytes
from dsml_lift.turn.report import Report
from dsml_lift.wire import credentials

# A long body is searched in stretches. They overlap by more than any key's length, however it is escaped.
_STRETCH = 2**22
_OVERLAP = 2**18


class OwnKeys:
    def __init__(self, request: http.Request) -> None:
        found = {key for key in _keys_of(request) if len(key) >= credentials.SHORTEST_KEY}
        # The longest first, since one may hold another.
        patterns = map(credentials.however_escaped, sorted(found, key=len, reverse=True))
        self._patterns = [re.compile(each.encode("utf-8", "surrogateescape")) for each in patterns]

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def occur_in(self, pieces: Iterable[bytes]) -> bool:
        stretch = bytearray()
        for piece in pieces:
            if len(stretch) > _STRETCH:
                if self._match(stretch):
                    return True
                del stretch[:-_OVERLAP]
            stretch += piece
        return self._match(stretch)

    def masked(self, data: bytes) -> bytes:
        for pattern in self._patterns:
            data = pattern.sub(credentials.MASKED_KEY.encode(), data)
        return data

    def masked_text(self, text: str) -> str:
        return self.masked(text.encode("utf-8", "surrogatepass")).decode("utf-8", "surrogatepass")

    def masked_report(self, report: Report) -> Report:
        """For making a line of it, which could cut a key so that it is no longer found."""
        written = write_bytes(report.model_dump())
        safe = self.masked(written)
        return report if safe == written else Report.model_validate(json.loads(safe))

    def _match(self, data: bytearray) -> bool:
        return any(pattern.search(data) for pattern in self._patterns)


def _keys_of(request: http.Request) -> Iterator[str]:
    yield from credentials.BARE_KEY.findall(request.path)
    yield from request.cookies.values()
    for name, value in (*request.headers.items(multi=True), *request.query.items(multi=True)):
        yield from credentials.BARE_KEY.findall(value)
        scheme, _, key = value.rpartition(" ")
        if credentials.is_credential(name, value):
            yield key
        if scheme.lower() == "basic":
            with suppress(ValueError):
                yield from b64decode(key).decode().split(":", 1)
