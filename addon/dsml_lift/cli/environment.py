"""The proxy's settings and the agent's variables for `dsml-lift run`."""

import ssl
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

import certifi

from dsml_lift.proxy.routes import LOOPBACK, Exemption, Host, Routes, without_password

# Each of these replaces a program's trusted roots, so it must hold the usual ones as well as ours.
_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "CODEX_CA_CERTIFICATE")
_NODE_EXTRA = "NODE_EXTRA_CA_CERTS"


class CannotChain(Exception):
    """Going around the user's proxy could send prompts where they must not go."""


def routes_for(hosts: list[Host], environ: Mapping[str, str]) -> Routes:
    stated = [name for name in ("https_proxy", "all_proxy", "http_proxy") if _variable(environ, name)]
    outer = {"https": _proxy_url(environ, stated[0])} if stated else {}
    if "http_proxy" in stated:
        outer["http"] = _proxy_url(environ, "http_proxy")
    elif "all_proxy" in stated:
        # Desktop proxies offer SOCKS beside an HTTP port that leads to the same place.
        outer["http"] = outer["https"] if _is_socks(environ, "all_proxy") else _proxy_url(environ, "all_proxy")
    entries = _variable(environ, "no_proxy").replace(",", " ").split()
    return Routes(hosts=hosts, outer=outer, exemptions=list(map(Exemption, entries)))


def proxy_settings(routes: Routes, environ: Mapping[str, str], folder: Path) -> dict[str, object]:
    trusted = _bundle(folder / "upstream.pem", [_usual_roots(environ), *map(environ.get, (*_BUNDLES, _NODE_EXTRA))])
    mode = f"upstream:{without_password(routes.outer['https'])}" if routes.outer else "regular"
    return {
        "allow_hosts": [routes.pattern],
        "ssl_verify_upstream_trusted_ca": trusted,
        "connection_strategy": "lazy",
        "mode": [f"{mode}@127.0.0.1:0"],
    }


def certificate_variables(environ: Mapping[str, str], folder: Path) -> dict[str, str]:
    ours = str(folder / "mitmproxy-ca-cert.pem")
    added = {
        name: _bundle(folder / f"{name}.pem", [environ.get(name) or _usual_roots(environ), ours]) for name in _BUNDLES
    }
    return added | {_NODE_EXTRA: _bundle(folder / "node.pem", [environ.get(_NODE_EXTRA), ours])}


def proxy_variables(routes: Routes, port: int, has_own_hosts: bool, reads_upper_case: bool) -> dict[str, str]:
    # An exemption that would hide a model host from us is obeyed by the proxy in the agent's place.
    entries = dict.fromkeys([*routes.exemptions, *map(Exemption, LOOPBACK)])
    direct = [entry.text for entry in entries if not any(_overlap(entry, host) for host in routes.hosts)]
    proxies = {"https_proxy": f"http://127.0.0.1:{port}", "no_proxy": ",".join(direct)}
    # Only a host of the user's own can speak plain HTTP.
    if has_own_hosts or "http" in routes.outer:
        proxies["http_proxy"] = proxies["https_proxy"]
    variables = proxies | {name.upper(): value for name, value in proxies.items()}
    # curl and wget read only the lower-case name. Without it, they reach a dev server with no proxy in the way.
    if reads_upper_case and "http" not in routes.outer:
        variables.pop("http_proxy", None)
    return variables | {"NODE_USE_ENV_PROXY": "1"}


def _variable(environ: Mapping[str, str], name: str) -> str:
    return (environ.get(name) or environ.get(name.upper()) or "").strip()


def _is_socks(environ: Mapping[str, str], name: str) -> bool:
    return _variable(environ, name).lower().startswith("socks")


def _proxy_url(environ: Mapping[str, str], name: str) -> str:
    # No message repeats the URL, which may hold a password.
    text = _variable(environ, name)
    text = text if "://" in text else f"http://{text}"
    try:
        Host.parse(text)
    except ValueError:
        raise CannotChain(f"{name.upper()} is not a URL with a host name and a valid port") from None
    if urlsplit(text).scheme not in ("http", "https"):
        kind = "a SOCKS proxy" if _is_socks(environ, name) else "neither an http:// nor an https:// URL"
        raise CannotChain(
            f"{name.upper()} is {kind}, and mitmproxy can go on only through an HTTP proxy. "
            f"Give that proxy's HTTP port, or unset {name.upper()} and {name} to connect directly"
        )
    return text


def _overlap(entry: Exemption, host: Host) -> bool:
    """Ports are left out of it, since many clients ignore them."""
    inside = host._replace(port=None).includes(entry.text.lstrip("*.").partition(":")[0], 1)
    return inside or any(entry.includes(name.replace("*", "x")) for name in host.names)


def _usual_roots(environ: Mapping[str, str]) -> str:
    return environ.get("SSL_CERT_FILE") or ssl.get_default_verify_paths().cafile or certifi.where()


def _bundle(target: Path, sources: list[str | None]) -> str:
    files = [Path(source) for source in dict.fromkeys(sources) if source]
    target.write_bytes(b"\n".join(file.read_bytes() for file in files if file.is_file()))
    return str(target)
