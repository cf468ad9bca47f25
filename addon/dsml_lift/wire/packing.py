"""Decompresses a body up to a limit. mitmproxy and httpx have none, and a small body can unpack to gigabytes."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BytesIO

import brotli
import zstandard

_PIECE = 2**18
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_GZIP_START = b"\x1f\x8b"
# Brotli before 1.2 can't limit its output, and a dozen bytes can stand for 16 MiB.
_OLD_BROTLI_PIECE = 16


def is_packed(coding: str) -> bool:
    return coding.lower() not in ("", "identity", "none")


def unpacked_or_as_is(body: bytes, coding: str, limit: int) -> bytes:
    """As `unpack`, for a body that may be plain, or not what its Content-Encoding says."""
    if is_packed(coding):
        with suppress(ValueError):
            return unpack(body, coding, limit)
    return body


def unpack(packed: bytes, coding: str, limit: int) -> bytes:
    """A longer body is cut one byte past the limit. Raises ValueError."""
    body = BytesIO()
    body.writelines(unpacked_pieces(packed, coding, limit))
    return body.getvalue()


def unpacked_pieces(packed: bytes, coding: str, limit: int) -> Iterator[bytes]:
    """As `unpack`, for a reader that need not hold the whole."""
    decoder = _DECODERS.get(coding.lower())
    if not decoder:
        raise ValueError(f"unknown content encoding {coding!r}")
    room = limit + 1
    try:
        for piece in decoder(packed):
            yield piece[:room]
            room -= len(piece)
            if room <= 0:
                return
    except (zlib.error, brotli.error, zstandard.ZstdError) as error:
        raise ValueError(f"not valid {coding}: {error}") from error


def _inflate(packed: bytes, window: int = _GZIP_OR_ZLIB) -> Iterator[bytes]:
    """Like mitmproxy, it tolerates a missing trailer."""
    inflater = zlib.decompressobj(window)
    for data in _pieces(packed, _PIECE):
        while data:
            if inflater.eof:
                if not _GZIP_START.startswith(data[:2]):
                    return
                inflater = zlib.decompressobj(window)  # gzip may have several members.
            yield inflater.decompress(data, _PIECE)
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    yield inflater.flush()


def _deflate(packed: bytes) -> Iterator[bytes]:
    """Some servers leave out zlib's header."""
    try:
        zlib.decompressobj().decompress(packed[:2])
    except zlib.error:
        return _inflate(packed, -zlib.MAX_WBITS)
    return _inflate(packed)


def _brotli(packed: bytes) -> Iterator[bytes]:
    decoder = brotli.Decompressor()
    if hasattr(decoder, "can_accept_more_data"):
        yield decoder.process(packed, output_buffer_limit=_PIECE)
        while not decoder.is_finished() and (piece := decoder.process(b"", output_buffer_limit=_PIECE)):
            yield piece
    else:
        yield from map(decoder.process, _pieces(packed, _OLD_BROTLI_PIECE))
    if packed and not decoder.is_finished():
        raise brotli.error("it is cut off")


def _pieces(data: bytes, size: int) -> Iterator[bytes]:
    return (data[start : start + size] for start in range(0, len(data), size))


def _zstd(packed: bytes) -> Iterator[bytes]:
    reader = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
    while piece := reader.read(_PIECE):
        yield piece


_DECODERS: dict[str, Callable[[bytes], Iterator[bytes]]] = {
    "gzip": _inflate,
    "deflate": _deflate,
    "deflateraw": _deflate,
    "br": _brotli,
    "zstd": _zstd,
}
