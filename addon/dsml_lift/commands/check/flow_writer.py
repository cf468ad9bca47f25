"""Writes requests that did not go through mitmproxy to a flow file, which is private and holds no credential."""

import os
import stat
from pathlib import Path

from mitmproxy import connection, flow, http, io

from dsml_lift.proxy.masking import masked
from dsml_lift.proxy.saving import OWNER_ONLY


class FlowFile:
    """Its methods raise OSError."""

    def __init__(self, path: Path) -> None:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, OWNER_ONLY)
        # With no buffer, each flow is in the file at once.
        self._file = os.fdopen(descriptor, "wb", buffering=0)
        if stat.S_ISREG(os.fstat(descriptor).st_mode):  # It may have been there before.
            path.chmod(OWNER_ONLY)

    def add(self, saved: http.HTTPFlow) -> None:
        with masked([saved]):
            io.FlowWriter(self._file).add(saved)

    def close(self) -> None:
        self._file.close()


def posted(url: str, headers: dict[str, str], body: bytes, started: float) -> http.HTTPFlow:
    request = http.Request.make("POST", url, body, http.Headers(_fields(headers)))
    request.timestamp_start = request.timestamp_end = started
    client = connection.Client(peername=("127.0.0.1", 0), sockname=("127.0.0.1", 0), timestamp_start=started)
    made = http.HTTPFlow(client, connection.Server(address=(request.host, request.port)))
    made.request = request
    return made


def answer(made: http.HTTPFlow, status: int, headers: dict[str, str], body: bytes, ended: float, error: str) -> None:
    """A `status` of 0 says that no reply began."""
    if error:
        made.error = flow.Error(error, ended)
    if not status:
        return
    made.response = http.Response.make(status)
    made.response.headers, made.response.raw_content = http.Headers(_fields(headers)), body
    if "content-length" in headers:  # Masking may have changed it.
        made.response.headers["content-length"] = str(len(body))
    made.response.timestamp_start = made.response.timestamp_end = ended


def _fields(headers: dict[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers.items()]
