"""Sends one request and takes down the answer. It follows no redirect and never tries again."""

import time
import urllib.request
from dataclasses import dataclass, field
from functools import cache
from http.client import HTTPException, HTTPResponse, IncompleteRead
from urllib.error import URLError

from dsml_lift.commands.check.endpoint import Endpoint
from dsml_lift.commands.launch.addresses import is_this_machine
from dsml_lift.common.faults import LimitExceeded

_CHUNK = 2**16


@dataclass
class Answer:
    started: float = field(default_factory=time.time)
    ended: float = 0
    # 0 if no reply began.
    status: int = 0
    # The names are in lower case.
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    # Why there is no reply, or only a part of one.
    error: BaseException | None = None


def send(endpoint: Endpoint, body: bytes, timeout: float, max_bytes: int) -> Answer:
    answer, received = Answer(), bytearray()
    deadline = time.monotonic() + timeout
    request = urllib.request.Request(endpoint.url, body, endpoint.headers)
    try:
        with _opener(endpoint.host).open(request, timeout=timeout) as response:
            answer.status = response.status
            answer.headers = {name.lower(): value for name, value in response.headers.items()}
            _read(response, received, deadline, max_bytes)
    except URLError as error:
        answer.error = error.reason if isinstance(error.reason, BaseException) else error
    except (OSError, HTTPException, LimitExceeded, ValueError) as error:
        answer.error = error
    answer.body, answer.ended = bytes(received), time.time()
    return answer


def _read(response: HTTPResponse, received: bytearray, deadline: float, max_bytes: int) -> None:
    while chunk := response.read1(_CHUNK):
        received += chunk
        if len(received) > max_bytes:
            raise LimitExceeded("max_record", max_bytes)
        if time.monotonic() > deadline:  # Keep-alives would hold off the socket's own timeout for ever.
            raise TimeoutError
    if response.length:
        raise IncompleteRead(b"", response.length)


@cache  # Loading the trusted certificates is slow.
def _opener(host: str) -> urllib.request.OpenerDirector:
    """With none of the usual handlers for redirects and errors, every status is simply returned."""
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler())
    opener.add_handler(urllib.request.UnknownHandler())
    if not is_this_machine(host):
        opener.add_handler(urllib.request.ProxyHandler())
    return opener
