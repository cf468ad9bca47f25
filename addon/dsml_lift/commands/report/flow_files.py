"""Reads as many turns as it can in a mitmproxy flow file or a HAR file, and says what is wrong with the rest."""

import codecs
import json
import os
import re
from collections.abc import Callable, Iterator
from io import BufferedReader
from typing import Any
from urllib.parse import urlsplit

from mitmproxy import http, io
from mitmproxy.flow import Flow
from pydantic_core import from_json

from dsml_lift.commands.report.tally import FileProblem, SavedTurn
from dsml_lift.common.jsontext import Json, as_object, as_text
from dsml_lift.common.printable import counted
from dsml_lift.common.settings import Settings
from dsml_lift.proxy import har, record
from dsml_lift.proxy.inspection import examine
from dsml_lift.proxy.model_flow import CannotLift, has_turn, protocol_of
from dsml_lift.wire.protocols import protocol_at

# A flow's length, then the length of its first key.
_FLOW_START = re.compile(rb"(\d{1,12}):(?=\d*(?:[:;]|\Z))")
_FOREIGN = "it is neither a mitmproxy flow file nor a HAR file"
_CUT_OFF = "it is cut off"


class _LimitedFile(BufferedReader):
    """A flow is read in one piece, and so is a HAR file. Neither may be longer than the limits let one turn be."""

    def __init__(self, file: Any, settings: Settings) -> None:
        super().__init__(file)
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


def read_turns(
    file: BufferedReader, settings: Settings, progress: Callable[[float], None]
) -> Iterator[SavedTurn | FileProblem]:
    """Raises FileProblem where the file can be read no further."""
    seen = set()
    with _LimitedFile(file, settings) as limited:
        for number, flow in enumerate(_flows(limited, os.fstat(file.fileno()).st_size, progress), 1):
            if isinstance(flow, FileProblem):
                yield flow
            elif isinstance(flow, http.HTTPFlow) and has_turn(flow):
                # mitmproxy saves a flow twice if it has both a response and an error.
                identity = flow.id, flow.request.timestamp_start
                if identity not in seen:
                    seen.add(identity)
                    yield _turn(number, flow, settings)


def _turn(number: int, flow: http.HTTPFlow, settings: Settings) -> SavedTurn | FileProblem:
    protocol = protocol_of(flow)
    assert protocol
    try:
        found = examine(flow, settings)
    except (CannotLift, record.UnreadableRecord) as reason:
        return FileProblem(f"flow {number}: {reason}")
    if not found.report.turns and not found.report.fault:
        return FileProblem(f"flow {number}: its reply is not {protocol.name} JSON or events in UTF-8")
    host, model = flow.request.pretty_host, found.request.model
    return SavedTurn(f"flow {number}", host, model, found.report, number, protocol.name, found.recorded)


def _flows(file: BufferedReader, size: int, progress: Callable[[float], None]) -> Iterator[Flow | FileProblem | None]:
    """One item for each flow or entry, so that they can be counted."""
    if not _FLOW_START.match(file.peek(16)):
        yield from _har_flows(file.read(), progress)
        return
    count = position = 0
    try:
        for flow in io.FlowReader(file).stream():
            count += 1
            if file.seekable():
                position = file.tell()
            progress(position / max(1, size))
            yield flow
    except FileProblem:
        raise
    except Exception as error:  # mitmproxy's reader raises all kinds.
        raise FileProblem(_diagnose(file, position, size, count, error)) from error


def _diagnose(file: BufferedReader, position: int, size: int, count: int, error: Exception) -> str:
    file.seek(position)
    if _is_cut_off(file.read(16), size - position):
        return f"it is cut off after {counted(count, 'whole flow')}"
    return f"flow {count + 1} is damaged or from a newer mitmproxy: {error}"


def _is_cut_off(head: bytes, bytes_left: int) -> bool:
    if head.isdigit():
        return True
    length = _FLOW_START.match(head)
    return length is not None and length.end() + int(length[1]) >= bytes_left


def _har_flows(data: bytes, progress: Callable[[float], None]) -> Iterator[Flow | FileProblem | None]:
    archive, is_cut_off = _har_in(data)
    entries = as_object(archive.get("log")).get("entries")
    if not isinstance(entries, list):
        raise FileProblem(_CUT_OFF if is_cut_off and "log" in archive else _FOREIGN)
    for number, entry in enumerate(entries, 1):
        progress(number / len(entries))
        found = _har_flow(number, entry)
        is_cut_entry = is_cut_off and number == len(entries)
        if is_cut_entry and isinstance(found, FileProblem):  # The cut explains it.
            break
        yield found
    if is_cut_off:
        raise FileProblem(_CUT_OFF)


def _har_in(data: bytes) -> tuple[Json, bool]:
    """As much of it as can be read, and whether it is cut off."""
    try:
        return as_object(json.loads(data)), False
    except (ValueError, RecursionError) as error:
        problem = f"it is a HAR file that is not valid JSON: {error}" if b'"entries"' in data else _FOREIGN
    try:
        return as_object(from_json(data.removeprefix(codecs.BOM_UTF8), allow_partial=True)), True
    except ValueError:
        raise FileProblem(problem) from None


def _har_flow(number: int, entry: Any) -> Flow | FileProblem | None:
    """None for other traffic, which mitmproxy can't always read and we need not."""
    request, response = (as_object(as_object(entry).get(side)) for side in ("request", "response"))
    bodies = {"request": request.get("postData"), "reply": response.get("content")}
    try:
        is_for_model = request["method"] == "POST" and protocol_at(urlsplit(request["url"]).path)
        has_turn = response["status"] == 200 or har.FIELD in entry
        if not (is_for_model and has_turn):
            return None
        for side, body in bodies.items():
            if not as_text(as_object(body).get("text")):
                return FileProblem(f"entry {number}: its {side} was saved with no body. Export the HAR with content")
        return har.flow_of(entry)
    except KeyError as error:
        return FileProblem(f"entry {number} is not a valid HAR entry: it lacks the field {error}")
    except Exception as error:  # As above.
        return FileProblem(f"entry {number} is not a valid HAR entry: {error}")
