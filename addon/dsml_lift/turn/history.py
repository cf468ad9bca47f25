"""Takes leaked markup out of a request's earlier assistant messages, so that the model stops imitating it."""

from dsml_lift.markup.pieces import Piece, Unread, without
from dsml_lift.markup.whole_text.forms import read
from dsml_lift.request.request import Request


def clean_history(request: Request) -> bool:
    """Changes the request's body, and says if it did. Each text is cleaned alone, so prompt caches stay valid."""
    texts = list(request.assistant_texts())
    # All are read first, so that a limit leaves the body as it was.
    found = [_leaks(holder[key], request) for holder, key in texts]
    emptied = []
    for (holder, key), leaks in zip(texts, found, strict=True):
        if not leaks:
            continue
        holder[key] = without(holder[key], leaks).rstrip()
        if not holder[key]:
            emptied.append(holder)
    request.drop_emptied(emptied)
    return any(found)


def holds_leak(text: str, request: Request) -> bool:
    return bool(_leaks(text, request))


def _leaks(text: str, request: Request) -> list[Piece]:
    pieces = (piece for block in read(text, request).blocks for piece in block)
    return [piece for piece in pieces if not isinstance(piece, Unread) or piece.reason.meant_as_call]
