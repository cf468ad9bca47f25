"""Hosts, ports and logins in an address: reading them, and telling whether one host stands for another."""

import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple, Self
from urllib.parse import SplitResult, unquote, urlsplit

LOOPBACK = ("localhost", "127.0.0.1", "::1")
# A server that listens on every interface is often given to its clients by that address too.
THIS_MACHINE = (*LOOPBACK, "0.0.0.0", "::")
_SCHEME_PORTS = {"http": 80, "https": 443}
_NAME = re.compile(r"[\w.:%*-]+")


def is_this_machine(name: str) -> bool:
    with suppress(ValueError):
        return ip_address(name).is_loopback or ip_address(name).is_unspecified
    return name.lower() == "localhost"


def basic_login(url: SplitResult) -> str:
    """The URL's user and password as Basic authorization writes them, or nothing if it has neither."""
    if not (url.username or url.password):
        return ""
    return b64encode(unquote(f"{url.username}:{url.password or ''}").encode()).decode()


def bracketed(name: str) -> str:
    """As it stands in a URL."""
    return f"[{name}]" if ":" in name else name


class Host(NamedTuple):
    # In a provider's name, * stands for a region or an account.
    name: str
    port: int | None = None
    subdomains: bool = True

    @classmethod
    def parse(cls, text: str) -> Self:
        """From NAME, NAME:PORT or a URL. Raises ValueError."""
        if "://" not in text:
            is_bare_ipv6 = text.count(":") > 1 and "[" not in text
            text = f"//[{text}]" if is_bare_ipv6 else f"//{text}"
        url = urlsplit(text)
        if not (url.hostname and _NAME.fullmatch(url.hostname)):
            raise ValueError("no host name")
        return cls(url.hostname, url.port)

    @classmethod
    def serving(cls, url: str) -> Self:
        """The one server that an http or https URL names. Raises ValueError."""
        name, port, _ = cls.parse(url)
        return cls(name, port or _SCHEME_PORTS[urlsplit(url).scheme], subdomains=False)

    @property
    def names(self) -> tuple[str, ...]:
        return THIS_MACHINE if self.name in THIS_MACHINE else (self.name,)

    def includes(self, name: str, port: int) -> bool:
        return re.match(address_pattern([self]), f"{name}:{port}", re.IGNORECASE) is not None


def address_pattern(hosts: Iterable[Host]) -> str:
    """Matches the `name:port` of any of these hosts."""
    return "|".join(rf"^{names}:{port or '[0-9]+'}$" for names, port in _names_by_port(hosts))


def url_pattern(hosts: Iterable[Host]) -> str:
    """Matches a URL of any of these hosts. It may name the port, or leave it to its scheme."""
    patterns = []
    for names, port in _names_by_port(hosts):
        if port is None:
            patterns.append(rf"^https?://{names}(?::[0-9]+)?/")
            continue
        patterns.append(rf"^https?://{names}:{port}/")
        patterns += [rf"^{scheme}://{names}/" for scheme, usual in _SCHEME_PORTS.items() if port == usual]
    return "|".join(patterns)


def _names_by_port(hosts: Iterable[Host]) -> Iterator[tuple[str, int | None]]:
    """Hosts that differ only in name share one pattern, because mitmproxy is slow to read a long filter."""
    groups = defaultdict[tuple[int | None, bool], list[str]](list)
    for host in hosts:
        groups[host.port, host.subdomains] += host.names
    for (port, subdomains), names in groups.items():
        any_name = "|".join(re.escape(name).replace(r"\*", r"[\w-]+") for name in names)
        subdomain = r"(?:[\w.-]+\.)?" if subdomains else ""
        yield rf"{subdomain}\[?(?:{any_name})\]?", port
