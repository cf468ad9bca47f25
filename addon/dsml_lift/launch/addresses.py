"""Hosts, ports and logins in an address: reading them, and telling whether one host stands for another."""

import re
from base64 import b64encode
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

    @property
    def pattern(self) -> str:
        """Matches `name:port`."""
        return rf"^{self._name_pattern}:{self.port or '[0-9]+'}$"

    @property
    def url_pattern(self) -> str:
        """Matches a URL that names the port, or whose scheme implies it."""
        with_port = rf"^https?://{self._name_pattern}:{self.port or '[0-9]+'}/"
        schemes = "|".join(scheme for scheme, port in _SCHEME_PORTS.items() if self.port in (None, port))
        if not schemes:
            return with_port
        return rf"{with_port}|^(?:{schemes})://{self._name_pattern}/"

    def includes(self, name: str, port: int) -> bool:
        return re.match(self.pattern, f"{name}:{port}", re.IGNORECASE) is not None

    @property
    def _name_pattern(self) -> str:
        names = "|".join(re.escape(name).replace(r"\*", r"[\w-]+") for name in self.names)
        subdomain = r"(?:[\w.-]+\.)?" if self.subdomains else ""
        return rf"{subdomain}\[?(?:{names})\]?"
