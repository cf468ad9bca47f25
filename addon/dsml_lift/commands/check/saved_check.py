"""Saves each request of a check as a flow. Only this part of the check loads mitmproxy."""

from pathlib import Path

from dsml_lift.commands.check import flow_writer
from dsml_lift.commands.check.endpoint import Endpoint
from dsml_lift.commands.check.posting import Answer


class SavedCheck:
    """Raises OSError if the file can't be made. A later failure is kept in `error`, and the check goes on."""

    def __init__(self, path: Path, endpoint: Endpoint) -> None:
        self.error: OSError | None = None
        self._file, self._endpoint = flow_writer.FlowFile(path), endpoint

    def keep(self, body: bytes, answer: Answer) -> None:
        if self.error:
            return
        flow = flow_writer.posted(self._endpoint.shown_url, self._endpoint.headers, body, answer.started)
        flow_writer.answer(flow, answer.status, answer.headers, answer.body, answer.ended, str(answer.error or ""))
        try:
            self._file.add(flow)
        except OSError as error:
            self.error = error

    def close(self) -> None:
        self._file.close()
