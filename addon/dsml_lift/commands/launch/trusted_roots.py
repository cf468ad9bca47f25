"""The certificate authorities that the user trusts, as SSL_CERT_FILE and its like name them."""

import os
import re
import ssl
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import certifi

# Each of these names a file that replaces a program's usual roots.
REPLACING = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "CODEX_CA_CERTIFICATE", "HERMES_CA_BUNDLE")
NODE_EXTRA = "NODE_EXTRA_CA_CERTS"
FOLDERS = "SSL_CERT_DIR"
ROOT_VARIABLES = (*REPLACING, NODE_EXTRA, FOLDERS)
_CERTIFICATE = re.compile(rb"-----BEGIN ((?:TRUSTED )?CERTIFICATE)-----[^-]+-----END \1-----")


def usual_roots(environ: Mapping[str, str]) -> list[str]:
    """The files that a program reads when it has no variable of its own."""
    files = [environ.get("SSL_CERT_FILE") or ssl.get_default_verify_paths().cafile or certifi.where()]
    for folder in filter(None, environ.get(FOLDERS, "").split(os.pathsep)):
        files += map(str, sorted(Path(folder).glob("*")))
    return files


def all_roots(environ: Mapping[str, str]) -> list[str]:
    """The proxy connects in the place of any program, so it trusts what any of them would."""
    return usual_roots(environ) + [environ[name] for name in (*REPLACING, NODE_EXTRA) if environ.get(name)]


def write_bundle(target: Path, files: Iterable[str]) -> str:
    """Writes each certificate once, and nothing else: a folder may hold private keys too. Returns the path."""
    certificates = dict.fromkeys(each for file in files for each in _certificates_in(Path(file)))
    target.write_bytes(b"".join(each + b"\n" for each in certificates))
    return str(target)


def _certificates_in(file: Path) -> Iterator[bytes]:
    # TLS libraries pass over what they can't read, too.
    with suppress(OSError):
        if file.is_file():
            yield from (match[0] for match in _CERTIFICATE.finditer(file.read_bytes()))
