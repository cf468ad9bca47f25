"""Works out where the probes go and with which headers, from a URL as people type it."""

import re
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlsplit

from dsml_lift.commands.check.hiding import Secrets
from dsml_lift.commands.launch.addresses import basic_login, is_this_machine
from dsml_lift.explain.log_line import safe_address
from dsml_lift.wire.credentials import BARE_KEY, is_credential
from dsml_lift.wire.protocols import PROTOCOLS, Protocol, protocol_at

_VERSION = re.compile(r"/(?:v\d\w*|beta)(?:/|$)")
_HEADER_SAFE = re.compile(r"[ -~]+")
_HOST = re.compile(r"[\w.:-]+", re.ASCII)
_URL_SAFE = "%/:@!$&'()*+,;=?"
# The URL is not quoted, because it may hold a key.
_NOT_A_URL = "the URL should look like http://127.0.0.1:8000/v1 or https://api.deepseek.com"


@dataclass(frozen=True)
class Endpoint:
    protocol: Protocol
    host: str
    # With nothing that could be a credential.
    shown_url: str
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    secrets: Secrets = field(repr=False)
    sends_key: bool


def endpoint_at(typed: str, protocol_name: str | None, key: str) -> Endpoint:
    """Raises ValueError, which never quotes the URL or the key."""
    if key and not _HEADER_SAFE.fullmatch(key):
        raise ValueError("the key has a line break or another character that a header can't carry")
    parts = _split(typed.strip(), has_key=bool(key))
    protocol = _protocol(parts.path.rstrip("/"), protocol_name)
    path, query = quote(_path(parts.path.rstrip("/"), protocol), _URL_SAFE), quote(parts.query, _URL_SAFE)
    origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    login = basic_login(parts)
    if key and login:
        raise ValueError("the URL has a login and --key-env gives a key, but a request can carry only one")
    in_url = [value for name, value in parse_qsl(query) if is_credential(name, value)] + BARE_KEY.findall(path)
    words = [*path.split("/"), *(value for _, value in parse_qsl(query))]
    suspects = [word for word in words if safe_address("", word) != word]
    return Endpoint(
        protocol,
        host=parts.hostname or "",
        shown_url=safe_address(origin, path),
        url=origin + path + (f"?{query}" if query else ""),
        headers=_headers(protocol, key, login),
        secrets=Secrets([key, login, unquote(parts.password or parts.username or ""), *in_url], suspects),
        sends_key=bool(key or login or in_url),
    )


def _split(typed: str, has_key: bool) -> SplitResult:
    try:
        parts = urlsplit(typed if "://" in typed else f"//{typed}")
        host, port = parts.hostname or "", parts.port
        host.encode("idna")
    except ValueError:
        raise ValueError(_NOT_A_URL) from None
    if parts.scheme not in ("", "http", "https") or not _HOST.fullmatch(host):
        raise ValueError(_NOT_A_URL)
    if parts.scheme:
        return parts
    if is_this_machine(host):
        return parts._replace(scheme="http")
    if has_key or parts.username or parts.query:  # A guess never sends a key over the network in the clear.
        return parts._replace(scheme="https")
    return parts._replace(scheme="https" if port in (None, 443) else "http")


def _protocol(path: str, asked_for: str | None) -> Protocol:
    if named := protocol_at(path):
        if asked_for not in (None, named.name):
            raise ValueError(f"the URL ends in {named.path}, which is not --protocol {asked_for}")
        return named
    return PROTOCOLS[asked_for or ("messages" if path.endswith("/anthropic") else "chat")]


def _path(path: str, protocol: Protocol) -> str:
    if path.endswith(protocol.path):
        return path
    if protocol.name == "ollama":
        return path.removesuffix("/v1").removesuffix("/api") + protocol.path
    # Anthropic's clients add the version to any base URL, and OpenAI's expect it somewhere in theirs.
    has_version = path.endswith("/v1") if protocol.name == "messages" else _VERSION.search(path)
    return path + ("" if has_version else "/v1") + protocol.path


def _headers(protocol: Protocol, key: str, login: str) -> dict[str, str]:
    headers = {"Content-Type": "application/json", "Accept-Encoding": "identity", "User-Agent": "dsml-lift-check"}
    if key or login:
        headers["Authorization"] = f"Bearer {key}" if key else f"Basic {login}"
    if protocol.name == "messages":
        headers["Anthropic-Version"] = "2023-06-01"
        if key:  # Servers differ in which of the two they read.
            headers["X-Api-Key"] = key
    return headers
