"""Reads and sets the body of one of mitmproxy's messages, within a limit and safely from any thread."""

from typing import TypeVar

from mitmproxy import http
from mitmproxy.net import encoding

from dsml_lift.wire.packing import is_packed, unpacked_or_as_is

_Message = TypeVar("_Message", bound=http.Message)


def is_compressed(message: http.Message) -> bool:
    return is_packed(message.headers.get("content-encoding", ""))


def content_of(message: http.Message, limit: int) -> bytes | None:
    """A compressed body that is longer is cut one byte past the limit."""
    if not message.raw_content:
        return message.raw_content
    return unpacked_or_as_is(message.raw_content, message.headers.get("content-encoding", ""), limit)


def decoded(message: _Message, limit: int) -> _Message:
    """The message, or if it is compressed a copy with the body that `content_of` gives."""
    if not is_compressed(message):
        return message
    plain = message.copy()
    plain.raw_content = content_of(message, limit)
    del plain.headers["content-encoding"]
    return plain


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
