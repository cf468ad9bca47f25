"""Reads the flows in a mitmproxy flow file or a HAR file, and says what is wrong with a file that is damaged."""

import codecs
import json
import os
import re
from collections.abc import Callable, Iterator
from io import BufferedReader
from typing import Any
from urllib.parse import urlsplit

from mitmproxy import io
from mitmproxy.flow import Flow
from pydantic_core import from_json

from dsml_lift.common.jsontext import Json, as_object, as_text
from dsml_lift.common.settings import Settings
from dsml_lift.explain.cost import counted
from dsml_lift.proxy import har
from dsml_lift.wire.protocols import protocol_at

# A flow's length, then the length of its first key.
_FLOW_START = re.compile(rb"(\d{1,12}):(?=\d*(?:[:;]|\Z))")
_FOREIGN = "it is neither a mitmproxy flow file nor a HAR file"
_CUT_OFF = "it is cut off"


class FileProblem(Exception):
    pass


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


def read_flows(
    file: BufferedReader, settings: Settings, progress: Callable[[float], None]
) -> Iterator[Flow | FileProblem | None]:
    """One item for each flow or entry, so that they can be counted. A problem with the whole file comes last."""
    try:
        with _LimitedFile(file, settings) as limited:
            yield from _flows(limited, os.fstat(file.fileno()).st_size, progress)
    except FileProblem as problem:
        yield problem


def _flows(file: BufferedReader, size: int, progress: Callable[[float], None]) -> Iterator[Flow | FileProblem | None]:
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
