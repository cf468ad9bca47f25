"""Saves the requests of a check in a flow file, which is private and holds no credential.

Only this part of the check loads mitmproxy.
"""

import os
from pathlib import Path

from mitmproxy import connection, flow, http, io

from dsml_lift.commands.check.endpoint import Endpoint
from dsml_lift.commands.check.posting import Answer
from dsml_lift.commands.terminal import BAD_USAGE, Refusal
from dsml_lift.proxy.masking import masked
from dsml_lift.proxy.saving import OWNER_ONLY


class SavedCheck:
    """If the file can't be written to the end, the check goes on."""

    def __init__(self, path: Path, endpoint: Endpoint) -> None:
        self._path, self._endpoint = path, endpoint
        self._error: OSError | None = None
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, OWNER_ONLY)
            if path.is_file():  # It may have been there before.
                path.chmod(OWNER_ONLY)
        except OSError as error:
            raise Refusal(f"{path} can't be written: {error.strerror}", BAD_USAGE) from None
        # With no buffer, each flow is in the file at once.
        self.file = os.fdopen(descriptor, "wb", buffering=0)

    def keep(self, body: bytes, answer: Answer) -> None:
        if self._error:
            return
        made = _flow(self._endpoint, body, answer)
        try:
            with masked([made]):
                io.FlowWriter(self.file).add(made)
        except OSError as error:
            self._error = error

    @property
    def last_line(self) -> str:
        if self._error:
            return f"dsml-lift: {self._path} is incomplete: {self._error.strerror}"
        return f"The flows are in {self._path}."


def _flow(endpoint: Endpoint, body: bytes, answer: Answer) -> http.HTTPFlow:
    request = http.Request.make("POST", endpoint.shown_url, body, _as_headers(endpoint.headers))
    request.timestamp_start = request.timestamp_end = answer.started
    client = connection.Client(peername=("127.0.0.1", 0), sockname=("127.0.0.1", 0), timestamp_start=answer.started)
    made = http.HTTPFlow(client, connection.Server(address=(request.host, request.port)))
    made.request = request
    if answer.error:
        made.error = flow.Error(str(answer.error), answer.ended)
    if answer.status:
        made.response = http.Response.make(answer.status)
        made.response.headers = _as_headers(answer.headers)
        made.response.raw_content = answer.body
        made.response.timestamp_start = made.response.timestamp_end = answer.ended
        if "content-length" in answer.headers:  # Masking may have changed it.
            made.response.headers["content-length"] = str(len(answer.body))
    return made


def _as_headers(headers: dict[str, str]) -> http.Headers:
    return http.Headers((name.encode("latin-1"), value.encode("latin-1")) for name, value in headers.items())
