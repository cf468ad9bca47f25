"""Tells whether a request is signed, and which headers with it, since a change would get it refused."""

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
# Other clouds have copied SigV4 under names of their own, and all list their headers like this.
_HEADER_LIST = "signedheaders="


def is_signed(headers: Mapping[str, str], url: str) -> bool:
    for name, value in headers.items():
        if name.lower() in _HEADERS:
            return True
        if name.lower() == "authorization" and _is_signature(value.lower()):
            return True
    query = url.partition("?")[2]
    return any(key.lower() == _QUERY_KEY for key, _ in parse_qsl(query))


def signs_header(headers: Mapping[str, str], url: str, header: str) -> bool:
    """Every scheme names the headers that it covers, in or beside its signature. `header` is in lower case."""
    for name, value in (*headers.items(), *parse_qsl(url.partition("?")[2])):
        may_list_headers = name.lower() == "authorization" or "sign" in name.lower()
        if may_list_headers and header in value.lower():
            return True
    return False


def _is_signature(authorization: str) -> bool:
    return authorization.startswith(_SCHEMES) or _HEADER_LIST in authorization
