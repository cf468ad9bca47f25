"""Knows which headers and URL parts hold a credential, and tells by them whose a request is."""

import re
from collections.abc import Mapping
from hashlib import sha256
from urllib.parse import parse_qsl, urlsplit

_CREDENTIAL = re.compile(
    r"""
    authori[sz]ation | authentication | credential | cookie | secret | passw(?:or)?d | passphrase | bearer
    | (?:api|access)[-_]?key
    | (?:keys?|token|signature) (?![a-z])  # A count of tokens is no credential.
    | (?<![a-z]) (?:auth[nz]?|jwt|sig|pass|pwd|creds?) (?![a-z])
    | ^code$  # Azure Functions
    """,
    re.IGNORECASE | re.VERBOSE,
)
# These change from one request of a client to its next.
_PASSING = re.compile(r"idempotency|sec-websocket|signature|cookie", re.IGNORECASE)
# A key in a path has no name, so it is known by how providers begin theirs.
BARE_KEY = re.compile(r"(?<![\w-])(?:sk[-_]|hf_|gsk_|nvapi-|xai-|AIza)[\w-]{12,}", re.ASCII)
# What stands for a key in a URL or a body.
MASKED_KEY = "masked-by-dsml-lift"
# A shorter value, such as the dummy key "ollama", may well be a word of the text.
SHORTEST_KEY = 12
_SCHEMES = ("bearer ", "basic ")


def is_credential(name: str, value: str = "") -> bool:
    """For a header or a query parameter."""
    if name.lower() == "access-control-allow-credentials":  # It is only "true", and a browser needs it.
        return False
    return bool(_CREDENTIAL.search(name)) or value.lower().startswith(_SCHEMES)


def owner_of(headers: Mapping[str, str], url: str) -> str:
    """A digest that is the same for requests to one host with the same credentials. `url` is the whole URL."""
    parts = urlsplit(url)
    fields = [(name.lower(), value) for name, value in (*headers.items(), *parse_qsl(parts.query))]
    keys = [(name, value) for name, value in fields if _is_lasting_key(name, value)]
    keys += [("", key) for key in BARE_KEY.findall(parts.path)]
    if not keys:
        keys = [(name, value) for name, value in fields if name == "cookie"]
    return digest(repr((parts.scheme, parts.netloc, sorted(keys))))


def _is_lasting_key(name: str, value: str) -> bool:
    if _PASSING.search(name):
        return False
    return is_credential(name, value) or bool(BARE_KEY.search(value))


def digest(secret: str) -> str:
    return sha256(secret.encode("utf-8", "backslashreplace")).hexdigest()


def however_escaped(key: str) -> str:
    """A pattern. A sign such as "/" or "=" may be escaped for a URL, for JSON, or for JSON within JSON."""

    def spellings(sign: re.Match[str]) -> str:
        in_url = "".join(f"%{byte:02x}" for byte in sign[0].encode("utf-8", "surrogateescape"))
        return rf"(?:\\*{re.escape(sign[0])}|(?i:{in_url}|\\+u{ord(sign[0]):04x}))"

    return re.sub(r"[^A-Za-z0-9_-]", spellings, key)
