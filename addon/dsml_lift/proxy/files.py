"""Reads the turns in a flow or HAR file, as many as can be read."""

import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from io import BufferedReader, FileIO
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mitmproxy import http, io
from mitmproxy.flow import Flow
from mitmproxy.io.har import request_to_flow
from pydantic_core import from_json

from dsml_lift.common.jsontext import as_object, as_text
from dsml_lift.common.settings import Settings
from dsml_lift.proxy import record
from dsml_lift.proxy.inspection import examine
from dsml_lift.proxy.lift import CannotLift, has_turn, protocol_of
from dsml_lift.turn.report import Report
from dsml_lift.wire.protocols import protocol_at

# A flow's length, then the length of its first key.
_FLOW_START = re.compile(rb"(\d{1,12}):(?=\d*(?:[:;]|\Z))")
_FOREIGN = "it is neither a mitmproxy flow file nor a HAR file"


@dataclass
class SavedTurn:
    number: int
    host: str
    model: str
    protocol: str
    report: Report
    # If the addon did not see it, the report says what it would have done.
    recorded: bool


class FileProblem(Exception):
    pass


class _LimitedFile(BufferedReader):
    """A flow is read in one piece, and so is a HAR file. Neither may be longer than the limits let one turn be."""

    def __init__(self, path: Path, settings: Settings) -> None:
        super().__init__(FileIO(path))
        self._limit = settings.max_request + settings.max_record

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size >= 0:
            self._check(size, "a flow in it")
            return super().read(size)
        self._check(os.fstat(self.fileno()).st_size, "it")
        data = super().read(self._limit + 1)
        self._check(len(data), "it")  # A pipe has no size to go by.
        return data

    def _check(self, size: int, what: str) -> None:
        if size > self._limit:
            raise FileProblem(f"{what} is over the limit of {self._limit} bytes, dsml_max_request plus dsml_max_record")


def read_turns(path: Path, settings: Settings, progress: Callable[[float], None]) -> Iterator[SavedTurn | FileProblem]:
    seen = set()
    try:
        with _LimitedFile(path, settings) as file:
            for number, flow in enumerate(_flows(file, path.stat().st_size, progress), 1):
                if isinstance(flow, FileProblem):
                    yield flow
                # mitmproxy saves a flow twice if it has both a response and an error.
                elif (
                    isinstance(flow, http.HTTPFlow)
                    and has_turn(flow)
                    and (flow.id, flow.request.timestamp_start) not in seen
                ):
                    seen.add((flow.id, flow.request.timestamp_start))
                    yield _turn(number, flow, settings)
    except OSError as error:
        yield FileProblem(f"it can't be read: {error.strerror}")
    except FileProblem as problem:
        yield problem


def _turn(number: int, flow: http.HTTPFlow, settings: Settings) -> SavedTurn | FileProblem:
    protocol = protocol_of(flow)
    assert protocol
    try:
        found = examine(flow, settings)
    except (CannotLift, record.UnreadableRecord) as reason:
        return FileProblem(f"flow {number}: {reason}")
    if not found.report.turns and not found.report.fault:
        return FileProblem(f"flow {number}: its reply is not {protocol.name} JSON or events in UTF-8")
    return SavedTurn(number, flow.request.pretty_host, found.request.model, protocol.name, found.report, found.recorded)


def _flows(file: BufferedReader, size: int, progress: Callable[[float], None]) -> Iterator[Flow | FileProblem | None]:
    """One item for each flow or entry, so that they can be counted."""
    start = file.peek(16)
    if not start:
        raise FileProblem("it is empty")
    if not _FLOW_START.match(start):
        yield from _har_flows(file.read(), progress)
        return
    count = position = 0
    try:
        for flow in io.FlowReader(file).stream():
            count, position = count + 1, file.tell() if file.seekable() else 0
            progress(position / max(1, size))
            yield flow
    except FileProblem:
        raise
    except Exception as error:  # mitmproxy's reader raises all kinds.
        raise FileProblem(_diagnose(file, position, size, count, error)) from error


def _diagnose(file: BufferedReader, position: int, size: int, count: int, error: Exception) -> str:
    file.seek(position)
    head = file.read(16)
    length = _FLOW_START.match(head)
    if head.isdigit() or (length and position + length.end() + int(length[1]) >= size):
        return f"it is cut off after {count} whole flow{'s' * (count != 1)}"
    return f"flow {count + 1} is damaged or from a newer mitmproxy: {error}"


def _har_flows(data: bytes, progress: Callable[[float], None]) -> Iterator[Flow | FileProblem | None]:
    problem = ""
    try:
        har: Any = json.loads(data)
    except (ValueError, RecursionError) as error:
        try:
            har, problem = from_json(data.removeprefix(b"\xef\xbb\xbf"), allow_partial=True), "it is cut off"
        except ValueError:
            is_har = b'"entries"' in data
            raise FileProblem(f"it is a HAR file that is not valid JSON: {error}" if is_har else _FOREIGN) from error
    entries = as_object(as_object(har).get("log")).get("entries")
    if not isinstance(entries, list):
        raise FileProblem(problem if problem and "log" in as_object(har) else _FOREIGN)
    for number, entry in enumerate(entries, 1):
        progress(number / len(entries))
        found = _har_flow(number, entry)
        if not (problem and number == len(entries) and isinstance(found, FileProblem)):
            yield found
    if problem:
        raise FileProblem(problem)


def _har_flow(number: int, entry: Any) -> Flow | FileProblem | None:
    """None for other traffic, which mitmproxy can't always read and we need not."""
    request, response = (as_object(as_object(entry).get(side)) for side in ("request", "response"))
    bodies = {"request": request.get("postData"), "reply": response.get("content")}
    try:
        if request["method"] != "POST" or not protocol_at(urlsplit(request["url"]).path) or response["status"] != 200:
            return None
        for side, body in bodies.items():
            if not as_text(as_object(body).get("text")):
                return FileProblem(f"entry {number}: its {side} was saved with no body. Export the HAR with content")
        return request_to_flow(entry)
    except KeyError as error:
        return FileProblem(f"entry {number} is not a valid HAR entry: it lacks the field {error}")
    except Exception as error:  # As above.
        return FileProblem(f"entry {number} is not a valid HAR entry: {error}")
