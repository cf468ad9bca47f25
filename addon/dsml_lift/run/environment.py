"""The proxy's settings and the agent's variables for `dsml-lift run`."""

import ssl
from collections.abc import Mapping
from pathlib import Path

import certifi

from dsml_lift.proxy.addresses import LOOPBACK, Host
from dsml_lift.proxy.outer_proxy import Exemption, without_password
from dsml_lift.run.routes import Routes

# Each of these replaces a program's trusted roots, so it must hold the usual ones as well as ours.
_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "CODEX_CA_CERTIFICATE")
_NODE_EXTRA = "NODE_EXTRA_CA_CERTS"


def proxy_settings(routes: Routes, environ: Mapping[str, str], folder: Path) -> dict[str, object]:
    trusted = _bundle(folder / "upstream.pem", [_usual_roots(environ), *map(environ.get, (*_BUNDLES, _NODE_EXTRA))])
    mode = f"upstream:{without_password(routes.outer.urls['https'])}" if routes.outer.urls else "regular"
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
    entries = dict.fromkeys([*routes.outer.exemptions, *map(Exemption, LOOPBACK)])
    direct = [entry.text for entry in entries if not any(_overlap(entry, host) for host in routes.hosts)]
    proxies = {"https_proxy": f"http://127.0.0.1:{port}", "no_proxy": ",".join(direct)}
    # Only a host of the user's own can speak plain HTTP.
    if has_own_hosts or "http" in routes.outer.urls:
        proxies["http_proxy"] = proxies["https_proxy"]
    variables = proxies | {name.upper(): value for name, value in proxies.items()}
    # curl and wget read only the lower-case name. Without it, they reach a dev server with no proxy in the way.
    if reads_upper_case and "http" not in routes.outer.urls:
        variables.pop("http_proxy", None)
    return variables | {"NODE_USE_ENV_PROXY": "1"}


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
