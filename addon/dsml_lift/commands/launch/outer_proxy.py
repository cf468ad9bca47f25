"""The user's own proxy, as HTTPS_PROXY and its like give it. `run` and `serve` go on through it."""

from collections.abc import Mapping
from ipaddress import ip_address, ip_network
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import BaseModel

from dsml_lift.commands.launch.addresses import Host, basic_login, is_this_machine

# In the order in which HTTPS takes them.
_URL_VARIABLES = ("https_proxy", "all_proxy", "http_proxy")
PROXY_VARIABLES = (*_URL_VARIABLES, "no_proxy")
# For an entry that names none, and so matches all.
_ANY_PORT = 1


class CannotChain(Exception):
    """Going around the user's proxy could send prompts where they must not go."""


class Exemption(NamedTuple):
    """One entry of NO_PROXY: `*`, a network, or a name with its subdomains and perhaps a port."""

    text: str

    def includes(self, name: str, port: int | None = None) -> bool:
        """With no port, whether it includes any."""
        if self.text == "*":
            return True
        try:
            if "/" in self.text:
                return ip_address(name) in ip_network(self.text, strict=False)
            host = Host.parse(self.text.lstrip("*."))
        except ValueError:
            return False
        if not port:
            port = host.port or _ANY_PORT
        return host.includes(name, port)


class OuterProxy(BaseModel):
    # For each scheme that has a proxy, its URL with the password.
    urls: dict[str, str] = {}
    exemptions: list[Exemption] = []

    @classmethod
    def from_variables(cls, environ: Mapping[str, str]) -> Self:
        """Raises CannotChain."""
        stated = [name for name in _URL_VARIABLES if _variable(environ, name)]
        urls = {"https": _proxy_url(environ, stated[0])} if stated else {}
        if "http_proxy" in stated:
            urls["http"] = _proxy_url(environ, "http_proxy")
        elif "all_proxy" in stated:
            # Desktop proxies offer SOCKS beside an HTTP port that leads to the same place.
            urls["http"] = urls["https"] if _is_socks(environ, "all_proxy") else _proxy_url(environ, "all_proxy")
        return cls(urls=urls, exemptions=exemptions_in(environ))

    def url_for(self, scheme: str, name: str, port: int) -> str | None:
        """None means directly."""
        return None if _is_direct(self.exemptions, name, port) else self.urls.get(scheme)


def names_a_proxy(environ: Mapping[str, str]) -> bool:
    return any(_variable(environ, name) for name in _URL_VARIABLES)


def proxy_for(url: str, environ: Mapping[str, str]) -> str | None:
    """The proxy that leads to one server, or None for directly. Raises CannotChain only if one is needed."""
    name, port, _ = Host.serving(url)
    scheme = urlsplit(url).scheme
    if _is_direct(exemptions_in(environ), name, port or 0):
        return None
    has_plain_proxy = _variable(environ, "http_proxy") or _variable(environ, "all_proxy")
    if scheme == "http" and not has_plain_proxy:
        return None
    return OuterProxy.from_variables(environ).urls.get(scheme)


def without_password(proxy: str) -> str:
    url = urlsplit(proxy)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}"


def authorization(proxy: str) -> bytes | None:
    """The value of Proxy-Authorization, if the URL has a user."""
    login = basic_login(urlsplit(proxy))
    return f"Basic {login}".encode() if login else None


def _is_direct(exemptions: list[Exemption], name: str, port: int) -> bool:
    # What an outer proxy calls localhost is not this machine.
    return is_this_machine(name) or any(each.includes(name, port) for each in exemptions)


def exemptions_in(environ: Mapping[str, str]) -> list[Exemption]:
    return [Exemption(entry) for entry in _variable(environ, "no_proxy").replace(",", " ").split()]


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
