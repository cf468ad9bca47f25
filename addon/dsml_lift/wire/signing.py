"""Tells whether a request is signed, so that any change to it would get it refused."""

from collections.abc import Mapping
from urllib.parse import parse_qsl

_HEADERS = frozenset(
    {
        # HTTP message signatures.
        "signature",
        "signature-input",
        # Digests of the body.
        "content-digest",
        "repr-digest",
        "digest",
        "content-md5",
        "x-amz-content-sha256",
    }
)
# AWS's SigV4 and SigV4a, and the draft that came before HTTP message signatures.
_SCHEMES = ("aws4-", "signature ")
_QUERY_KEY = "x-amz-signature"


def is_signed(headers: Mapping[str, str], url: str) -> bool:
    for name, value in headers.items():
        if name.lower() in _HEADERS:
            return True
        if name.lower() == "authorization" and value.lower().startswith(_SCHEMES):
            return True
    query = url.partition("?")[2]
    return any(key.lower() == _QUERY_KEY for key, _ in parse_qsl(query))
