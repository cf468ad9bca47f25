"""Reads and sets the body of one of mitmproxy's messages, within a limit and safely from any thread."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from mitmproxy import http
from mitmproxy.net import encoding

from dsml_lift.wire.packing import is_packed, unpacked_or_as_is, unpacked_pieces

T = TypeVar("T")


def is_compressed(message: http.Message) -> bool:
    return is_packed(message.headers.get("content-encoding", ""))


def content_of(message: http.Message, limit: int) -> bytes | None:
    """A compressed body that is longer is cut one byte past the limit."""
    if not message.raw_content:
        return message.raw_content
    return unpacked_or_as_is(message.raw_content, message.headers.get("content-encoding", ""), limit)


def scan_content(message: http.Message, limit: int, scan: Callable[[Iterable[bytes]], T]) -> T:
    """Gives `scan` the bytes of `content_of` piece by piece, so that they are never all in memory."""
    body = message.raw_content or b""
    if is_compressed(message):
        with suppress(ValueError):
            return scan(unpacked_pieces(body, message.headers["content-encoding"], limit))
    return scan([body])


def set_content(message: http.Message, body: bytes) -> None:
    """As setting `content`, which no thread may do: mitmproxy keeps the last body that it coded in one global."""
    coding = message.headers.get("content-encoding", "").lower()
    if coding in encoding.custom_encode:
        body = encoding.custom_encode[coding](body)
    else:
        message.headers.pop("content-encoding", None)
    message.raw_content = body
    if "transfer-encoding" not in message.headers:
        message.headers["content-length"] = str(len(body))
