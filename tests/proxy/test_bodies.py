"""Compressed bodies, with mitmproxy's own coders as the judge."""

import gzip
import random
import tracemalloc
import zlib
from functools import partial

import brotli
import pytest
import zstandard
from mitmproxy import http
from mitmproxy.net import encoding

from dsml_lift.proxy.bodies import content_of, scan_content, set_content
from dsml_lift.wire.packing import unpack

CODINGS = ["gzip", "deflate", "br", "zstd"]
# mitmproxy's coders take seconds for a bomb.
QUICK_PACKERS = {
    "gzip": partial(gzip.compress, compresslevel=1),
    "deflate": partial(zlib.compress, level=1),
    "br": partial(brotli.compress, quality=2),
    "zstd": zstandard.compress,
}
BODY = random.Random(0).randbytes(100_000) + b"a" * 1_000_000


@pytest.mark.parametrize("coding", CODINGS)
def test_a_body_is_whole_up_to_the_limit_and_cut_one_byte_past_it(coding):
    packed = encoding.encode(BODY, coding)
    assert unpack(packed, coding.upper(), len(BODY)) == BODY
    assert unpack(packed, coding, 500_000) == BODY[:500_001]


@pytest.mark.parametrize("coding", CODINGS)
def test_a_bomb_is_not_inflated(coding):
    packed = QUICK_PACKERS[coding](bytes(100 * 2**20))
    tracemalloc.start()
    try:
        assert unpack(packed, coding, 1000) == bytes(1001)
        assert tracemalloc.get_traced_memory()[1] < 40 * 2**20
    finally:
        tracemalloc.stop()


def test_gzip_of_several_members_and_deflate_with_no_header():
    assert unpack(gzip.compress(BODY) + gzip.compress(b"more"), "gzip", 10**7) == BODY + b"more"
    assert unpack(encoding.encode(BODY, "deflate")[2:-4], "deflate", 10**7) == BODY


@pytest.mark.parametrize("coding", [*CODINGS, "unknown"])
def test_a_body_that_cannot_be_decoded_stays_as_it_came(coding):
    response = http.Response.make()
    response.headers["content-encoding"], response.raw_content = coding, b"\xff" * 50
    assert content_of(response, 1000) == b"\xff" * 50


@pytest.mark.parametrize("coding", [*CODINGS, "identity", "unknown"])
@pytest.mark.parametrize("limit", [0, 2**18 - 1, 2**18, len(BODY)])
def test_a_scan_gets_the_same_bytes(coding, limit):
    """The digests in saved flows depend on it."""
    response = http.Response.make()
    response.headers["content-encoding"] = coding
    packed = QUICK_PACKERS.get(coding, bytes)(BODY)
    for body in (None, b"", packed, packed[:-20], packed[:-20] + b"\xff" * 20):
        response.raw_content = body
        assert scan_content(response, limit, b"".join) == (content_of(response, limit) or b"")


@pytest.mark.parametrize("coding", [*CODINGS, "identity", "unknown"])
def test_setting_a_body(coding):
    ours, theirs = (http.Response.make(headers={"content-encoding": coding}) for _ in "ab")
    ours.headers["content-encoding"] = theirs.headers["content-encoding"] = coding
    set_content(ours, b"body")
    theirs.content = b"body"
    assert (ours.content, dict(ours.headers)) == (b"body", dict(theirs.headers))
