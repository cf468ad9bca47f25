"""Makes the response that the client gets from upstream's, with headers that are true of the new body."""

from types import ModuleType

from dsml_lift.library.httpx_family import HttpResponse
from dsml_lift.library.sending import BODY_HEADERS

_CODINGS_THAT_HTTPX_UNDOES = {"gzip", "deflate", "br", "zstd"}


def unknown_codings(upstream: HttpResponse) -> set[str]:
    return _codings(upstream) - _CODINGS_THAT_HTTPX_UNDOES


def streamed_response(httpx: ModuleType, upstream: HttpResponse, body: object) -> HttpResponse:
    headers = upstream.headers.copy()
    headers.pop("content-encoding", None)
    headers.pop("content-length", None)
    return httpx.Response(200, headers=headers, stream=body, extensions=upstream.extensions)


def whole_response(httpx: ModuleType, upstream: HttpResponse, body: bytes) -> HttpResponse:
    headers = upstream.headers.copy()
    if _codings(upstream):
        del headers["content-encoding"]
    if "content-length" in headers:
        headers["content-length"] = str(len(body))
    return httpx.Response(200, headers=headers, stream=httpx.ByteStream(body), extensions=upstream.extensions)


def error_response(httpx: ModuleType, upstream: HttpResponse | None, body: bytes, status: int) -> HttpResponse:
    """Upstream's headers stay, since they hold the request's id."""
    headers = upstream.headers.copy() if upstream else httpx.Headers()
    for name in BODY_HEADERS:
        headers.pop(name, None)
    headers.update({"content-type": "application/json", "content-length": str(len(body))})
    return httpx.Response(status, headers=headers, stream=httpx.ByteStream(body))


def _codings(upstream: HttpResponse) -> set[str]:
    named = upstream.headers.get_list("content-encoding", split_commas=True)
    return {coding.lower() for coding in named} - {"", "identity", "none"}
