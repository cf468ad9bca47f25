"""The user's own proxy, as HTTPS_PROXY and its like give it. `run` and `serve` go on through it."""

from collections.abc import Mapping
from ipaddress import ip_address, ip_network
from typing import Self
from urllib.parse import urlsplit

from pydantic import BaseModel

from dsml_lift.commands.launch.addresses import Host, is_this_machine

# In the order in which each scheme takes them.
_URL_VARIABLES = {"https": ("https_proxy", "all_proxy", "http_proxy"), "http": ("http_proxy", "all_proxy")}
PROXY_VARIABLES = (*_URL_VARIABLES["https"], "no_proxy")
# For an entry that names none, and so matches all.
_ANY_PORT = 1


class CannotChain(Exception):
    """The agent would go around our proxy, or we around the user's, which could send prompts astray."""


class OuterProxy(BaseModel):
    # For each scheme that has a proxy, its URL with the password.
    urls: dict[str, str] = {}
    # The entries of NO_PROXY.
    exemptions: list[str] = []

    @classmethod
    def from_variables(cls, environ: Mapping[str, str]) -> Self:
        """Raises CannotChain."""
        urls = {scheme: url for scheme in _URL_VARIABLES if (url := _proxy_of_scheme(environ, scheme))}
        return cls(urls=urls, exemptions=exemptions_in(environ))

    def url_for(self, scheme: str, name: str, port: int) -> str | None:
        """None means directly."""
        return None if _is_direct(self.exemptions, name, port) else self.urls.get(scheme)


def names_a_proxy(environ: Mapping[str, str]) -> bool:
    return any(_variable(environ, name) for name in _URL_VARIABLES["https"])


def proxy_for(url: str, environ: Mapping[str, str]) -> str | None:
    """The proxy that leads to one server, or None for directly. Raises CannotChain only if one is needed."""
    name, port, _ = Host.serving(url)
    if _is_direct(exemptions_in(environ), name, port):
        return None
    return _proxy_of_scheme(environ, urlsplit(url).scheme)


def without_password(proxy: str) -> str:
    url = urlsplit(proxy)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}"


def exemptions_in(environ: Mapping[str, str]) -> list[str]:
    return _variable(environ, "no_proxy").replace(",", " ").split()


def exempts(entry: str, name: str, port: int | None = None) -> bool:
    """An entry of NO_PROXY is `*`, a network, or a name with its subdomains and perhaps a port.
    With no `port`, any of the host's ports counts."""
    if entry == "*":
        return True
    try:
        if "/" in entry:
            return ip_address(name) in ip_network(entry, strict=False)
        host = Host.parse(entry.lstrip("*."))
    except ValueError:
        return False
    return host.includes(name, port or host.port or _ANY_PORT)


def _is_direct(exemptions: list[str], name: str, port: int | None) -> bool:
    # What an outer proxy calls localhost is not this machine.
    return is_this_machine(name) or any(exempts(entry, name, port) for entry in exemptions)


def _proxy_of_scheme(environ: Mapping[str, str], scheme: str) -> str | None:
    name = next((name for name in _URL_VARIABLES[scheme] if _variable(environ, name)), None)
    if not name:
        return None
    if name == "all_proxy" and _is_socks(environ, name) and _variable(environ, "https_proxy"):
        name = "https_proxy"  # Desktop proxies offer SOCKS beside an HTTP port that leads to the same place.
    return _proxy_url(environ, name)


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
