"""Knows credentials in a flow's headers and URL, and masks them until they are put back."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote_to_bytes

from mitmproxy import http

MASK = b"[masked by dsml-lift]"
URL_MASK = b"masked-by-dsml-lift"
_CREDENTIAL = re.compile(
    # No letter may follow, because a count of tokens is no credential. Azure Functions calls its key `code`.
    rb"authorization|cookie|api[-_]?key|^code$"
    rb"|(?:key|token|secret|password|signature|credential|(?<![a-z])(?:auth|jwt|sig|pass|pwd))(?![a-z])",
    re.IGNORECASE,
)
# A key in a path has no name, so it is known by how providers begin theirs.
_BARE_KEY = re.compile(rb"(?<![\w-])(?:sk[-_]|hf_|gsk_|nvapi-|AIza)[\w-]{12,}")
_PARAMETER = re.compile(rb"(?<=[?&;])([^=?&;]+)=([^&]+)")
_URL_HEADERS = (b"referer", b"location")

Fields = tuple[tuple[bytes, bytes], ...]


def mask(flow: http.HTTPFlow) -> Callable[[], None]:
    """Returns the function that puts them back."""
    messages = [(message, message.headers.fields) for message in (flow.request, flow.response) if message]
    path = flow.request.data.path
    # Client replay keeps a whole copy of the flow, which is saved with it.
    backup: Any = flow._backup
    for message, fields in messages:
        message.headers.fields = _masked(fields)
    flow.request.data.path = masked_url(path)
    flow._backup = _masked_state(backup)

    def unmask() -> None:
        for message, fields in messages:
            message.headers.fields = fields
        flow.request.data.path = path
        flow._backup = backup

    return unmask


def is_masked(request: http.Request) -> bool:
    return URL_MASK in request.data.path or any(value == MASK for _, value in request.headers.fields)


def masked_url(url: bytes) -> bytes:
    named = _PARAMETER.sub(lambda pair: pair[1] + b"=" + URL_MASK if _is_credential(pair[1]) else pair[0], url)
    return _BARE_KEY.sub(URL_MASK, named)


def _is_credential(name: bytes) -> bool:
    return _CREDENTIAL.search(unquote_to_bytes(name)) is not None


def _masked(fields: Fields) -> Fields:
    return tuple(
        (name, MASK if _is_credential(name) else masked_url(value) if name.lower() in _URL_HEADERS else value)
        for name, value in fields
    )


def _masked_state(state: Any) -> Any:
    if not state:
        return state
    sides = {
        side: state[side] | {"headers": _masked(state[side]["headers"])}
        for side in ("request", "response")
        if state.get(side)
    }
    sides["request"]["path"] = masked_url(sides["request"]["path"])
    return state | sides | {"backup": _masked_state(state.get("backup"))}
