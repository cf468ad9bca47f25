"""Takes leaked markup out of a request's earlier assistant messages, so that the model stops imitating it."""

from dsml_lift.common.jsontext import write_bytes
from dsml_lift.markup.pieces import Piece, Unread, without
from dsml_lift.markup.reader import read
from dsml_lift.turn.request import Request


def cleaned_request(request: Request) -> bytes | None:
    """The body without the markup, or None if there is none. Each text is cleaned alone, so caches stay valid."""
    changed = [
        (holder, key, leaks) for holder, key in request.assistant_texts() if (leaks := _leaks(holder[key], request))
    ]
    for holder, key, leaks in changed:
        holder[key] = without(holder[key], leaks).rstrip()
    request.drop_emptied([holder for holder, key, _ in changed if not holder[key]])
    return write_bytes(request.body) if changed else None


def holds_leak(text: str, request: Request) -> bool:
    return bool(_leaks(text, request))


def _leaks(text: str, request: Request) -> list[Piece]:
    pieces = (piece for block in read(text, request).blocks for piece in block)
    return [piece for piece in pieces if not isinstance(piece, Unread) or piece.reason.meant_as_call]
