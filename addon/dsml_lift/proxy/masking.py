"""Masks the credentials of flows while they are saved or printed, and those in a line of the log."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote_to_bytes

from mitmproxy import http
from mitmproxy.flow import Flow

from dsml_lift.proxy import record
from dsml_lift.proxy.bodies import content_of, scan_content
from dsml_lift.proxy.own_keys import OwnKeys
from dsml_lift.wire import credentials
from dsml_lift.wire.protocols import protocol_at

MASK = b"[masked by dsml-lift]"
URL_MASK = credentials.MASKED_KEY.encode()
_BARE_KEY = re.compile(credentials.BARE_KEY.pattern.encode())
_PARAMETER = re.compile(rb"(?<=[?&;])(?P<name>[^=?&;\s]+)=[^&\s]+")
_USER_AND_PASSWORD = re.compile(rb"(?<=://)[^/@\s]+(?=@)")
# mitmproxy quotes a request that it can't read as Python writes bytes, so a line ends in a backslash and a letter.
_QUOTED_HEADER = re.compile(
    r"""
    (?<![\w-]) (?P<name> [\w-]+ )
    (?P<separator> :?[ ]+ | : )
    (?P<value> (?: [^\\\r\n] | \\[^rn] )* )
    """,
    re.VERBOSE,
)
_QUOTE_START = re.compile(r"""\bb['"]""")
# What a login or a renewal of a token sends and gets, in JSON or in a form.
_LOGIN_NAMES = rb"(?:access|refresh|id|subject)_?token|client_?secret|api_?key|password"
_LOGIN_IN_JSON = re.compile(rb'("(?:%s)"\s*:\s*")(?:[^"\\]|\\.)+' % _LOGIN_NAMES, re.IGNORECASE)
_LOGIN_IN_FORM = re.compile(rb"((?:^|&)(?:%s)=)[^&]+" % _LOGIN_NAMES, re.IGNORECASE)
# Logins and refusals are short, and searching a download for any key would hold up other streams.
_LONGEST_SEARCHED_BODY = 2**16
_URL_HEADERS = (b"referer", b"location")

Fields = tuple[tuple[bytes, bytes], ...]
Replacement = tuple[object, str, object]
_Message = TypeVar("_Message", bound=http.Message)


@contextmanager
def masked(flows: Iterable[Flow], with_bodies: bool = True) -> Iterator[None]:
    """The flows themselves are changed and then put right, so nothing inside may yield to the event loop."""
    with ExitStack() as undo:
        for flow in flows:
            for holder, name, value in list(_replacements(flow, with_bodies)):
                undo.callback(setattr, holder, name, getattr(holder, name))
                setattr(holder, name, value)
        yield


def is_masked(request: http.Request) -> bool:
    parts = [request.data.path, *(value for _, value in request.headers.fields)]
    if not protocol_at(request.path):
        parts.append(_short_body(request))
    return any(map(_has_mask, parts))


def drop_masked_fields(request: http.Request) -> None:
    """Removes the headers and query parameters that hold a mask."""
    request.headers.fields = tuple((name, value) for name, value in request.headers.fields if not _has_mask(value))
    path, _, query = request.data.path.partition(b"?")
    if _has_mask(query):
        query = b"&".join(pair for pair in query.split(b"&") if not _has_mask(pair))
        request.data.path = path + b"?" + query if query else path


def _has_mask(text: bytes) -> bool:
    return MASK in text or URL_MASK in text


def masked_url(url: bytes) -> bytes:
    url = _PARAMETER.sub(_masked_parameter, url)
    return _BARE_KEY.sub(URL_MASK, _USER_AND_PASSWORD.sub(URL_MASK, url))


def _masked_parameter(pair: re.Match[bytes]) -> bytes:
    if _is_credential(pair["name"]):
        return pair["name"] + b"=" + URL_MASK
    return pair[0]


def masked_line(line: str) -> str:
    """For mitmproxy's words about a connection, which may quote a request."""
    line = masked_url(line.encode("utf-8", "backslashreplace")).decode(errors="replace")
    if not (quote := _QUOTE_START.search(line)):
        return line
    before, quoted = line[: quote.end()], line[quote.end() :]
    return before + "\\n".join(map(_masked_quoted_header, quoted.split("\\n")))


def _masked_quoted_header(line: str) -> str:
    header = _QUOTED_HEADER.match(line)
    if header and credentials.is_credential(header["name"], header["value"]):
        return header["name"] + header["separator"] + MASK.decode() + line[header.end() :]
    return line


def _replacements(flow: Flow, with_bodies: bool) -> Iterator[Replacement]:
    """Each attribute that may hold a credential: whose it is, its name, and its masked value."""
    if not isinstance(flow, http.HTTPFlow):
        if flow.error:
            yield flow.error, "msg", masked_line(flow.error.msg)
        return
    own = OwnKeys(flow.request)
    if flow.error:
        yield flow.error, "msg", masked_line(own.masked_text(flow.error.msg))
    request, reply = flow.request, flow.response
    if with_bodies:
        request, reply = _with_masked_bodies(flow, own)
        yield flow, "metadata", _masked_metadata(record.masked_metadata(flow, reply, own))
        # Client replay keeps a whole copy of the flow, which is saved with it.
        yield flow, "_backup", _masked_state(flow._backup)
    yield flow, "comment", own.masked_text(flow.comment)
    yield flow.request.data, "path", masked_url(flow.request.data.path)
    yield from _message_replacements(flow.request, request, own)
    if flow.response and reply:
        yield flow.response.data, "reason", own.masked(reply.data.reason)
        yield from _message_replacements(flow.response, reply, own)
    if flow.websocket and with_bodies:
        for frame in flow.websocket.messages:
            if not frame.from_client:
                yield frame, "content", own.masked(frame.content)


def _message_replacements(message: http.Message, saved: http.Message, own: OwnKeys) -> Iterator[Replacement]:
    yield message.data, "content", saved.raw_content
    yield message.headers, "fields", _masked_fields(saved.headers.fields, own)
    if message.trailers:
        yield message.trailers, "fields", _masked_fields(message.trailers.fields, own)


def _with_masked_bodies(flow: http.HTTPFlow, own: OwnKeys) -> tuple[http.Request, http.Response | None]:
    """A model's prompt stays whole, and its reply loses only the request's own keys: they are what is being saved."""
    request, reply = flow.request, flow.response
    if reply and own and scan_content(reply, record.LONGEST_BODY, own.occur_in):
        reply = _changed(reply, content_of(reply, record.LONGEST_BODY) or b"", own.masked)
    if reply and reply.status_code >= 400:
        reply = _changed(reply, _short_body(reply), partial(_BARE_KEY.sub, URL_MASK))
    if not protocol_at(request.path):
        request = _changed(request, _short_body(request), _masked_login)
        reply = reply and _changed(reply, _short_body(reply), _masked_login)
    return request, reply


def _changed(message: _Message, body: bytes, mask: Callable[[bytes], bytes]) -> _Message:
    """A copy, if the mask changes its body."""
    safe = mask(body)
    if safe == body:
        return message
    copy = message.copy()
    copy.content = safe
    return copy


def _masked_login(body: bytes) -> bytes:
    for pattern in (_LOGIN_IN_JSON, _LOGIN_IN_FORM):
        body = pattern.sub(rb"\1" + URL_MASK, body)
    return body


def _short_body(message: http.Message) -> bytes:
    """Empty if it is long."""
    body = content_of(message, _LONGEST_SEARCHED_BODY) or b""
    return body if len(body) <= _LONGEST_SEARCHED_BODY else b""


def _is_credential(name: bytes, value: bytes = b"") -> bool:
    return credentials.is_credential(unquote_to_bytes(name).decode("latin-1"), value.decode("latin-1"))


def _masked_fields(fields: Fields, own: OwnKeys) -> Fields:
    return tuple((name, own.masked(_masked_value(name, value))) for name, value in fields)


def _masked_value(name: bytes, value: bytes) -> bytes:
    if _is_credential(name, value):
        return MASK
    if name.lower() in _URL_HEADERS:
        return masked_url(value)
    return _BARE_KEY.sub(URL_MASK, value)


def _masked_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """With the option `proxyauth`, mitmproxy notes the client's user and password here."""
    if "proxyauth" not in metadata:
        return metadata
    return metadata | {"proxyauth": (metadata["proxyauth"][0], MASK.decode())}


def _masked_state(state: Any) -> Any:
    if not state:
        return state
    flow = Flow.from_state(deepcopy(state))
    with masked([flow]):
        return flow.get_state()
