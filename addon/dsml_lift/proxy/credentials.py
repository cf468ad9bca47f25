"""Masks the credential headers of a model flow for as long as it takes mitmproxy to save it."""

import re
from collections.abc import Callable
from typing import Any

from mitmproxy import http

MASK = b"[masked by dsml-lift]"
_CREDENTIAL = re.compile(
    rb"authorization|cookie|api[-_]?key|(?:^|-)(?:key|token|auth|secret|password|jwt)(?:-|$)", re.I
)

Fields = tuple[tuple[bytes, bytes], ...]


def mask(flow: http.HTTPFlow) -> Callable[[], None]:
    """Returns the function that puts them back."""
    messages = [(message, message.headers.fields) for message in (flow.request, flow.response) if message]
    # Client replay keeps a whole copy of the flow, which is saved with it.
    backup: Any = flow._backup
    for message, fields in messages:
        message.headers.fields = _masked(fields)
    flow._backup = _masked_state(backup)

    def unmask() -> None:
        for message, fields in messages:
            message.headers.fields = fields
        flow._backup = backup

    return unmask


def is_masked(request: http.Request) -> bool:
    return any(value == MASK for _, value in request.headers.fields)


def _masked(fields: Fields) -> Fields:
    return tuple((name, MASK if _CREDENTIAL.search(name) else value) for name, value in fields)


def _masked_state(state: Any) -> Any:
    if not state:
        return state
    sides = {
        side: state[side] | {"headers": _masked(state[side]["headers"])}
        for side in ("request", "response")
        if state.get(side)
    }
    return state | sides | {"backup": _masked_state(state.get("backup"))}
