"""The proxy's settings and the agent's variables for `dsml-lift run`."""

import re
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import certifi

# Each stands for its subdomains too.
MODEL_HOSTS = (
    "api.deepseek.com",
    "openrouter.ai",
    "opencode.ai",
    "api.together.xyz",
    "api.together.ai",
    "api.fireworks.ai",
    "api.deepinfra.com",
    "api.novita.ai",
    "api.siliconflow.cn",
    "api.siliconflow.com",
    "integrate.api.nvidia.com",
    "router.huggingface.co",
    "ollama.com",
    "ai-gateway.vercel.sh",
    "dashscope.aliyuncs.com",
    "dashscope-intl.aliyuncs.com",
)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
# Each of these replaces a program's trusted roots, so it must hold the usual ones as well as ours.
_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "CODEX_CA_CERTIFICATE")
_NODE_EXTRA = "NODE_EXTRA_CA_CERTS"


class Host(NamedTuple):
    name: str
    port: int | None = None

    @property
    def pattern(self) -> str:
        return rf"^(.+\.)?{re.escape(self.name)}:{self.port or '[0-9]+'}$"


def proxy_settings(hosts: list[Host], environ: Mapping[str, str], folder: Path) -> dict[str, object]:
    every_host = [*map(Host, MODEL_HOSTS), *hosts]
    names = "|".join(re.escape(host.name) for host in every_host)
    trusted = _bundle(folder / "upstream.pem", [_usual_roots(environ), *map(environ.get, (*_BUNDLES, _NODE_EXTRA))])
    settings: dict[str, object] = {
        "allow_hosts": [host.pattern for host in every_host],
        "dsml_filter": "~d " + _filter_string(rf"(^|\.)({names})$"),
        "ssl_verify_upstream_trusted_ca": trusted,
        "connection_strategy": "lazy",
        "mode": ["regular@127.0.0.1:0"],
    }
    if outer := environ.get("https_proxy") or environ.get("HTTPS_PROXY"):
        url = urlsplit(outer if "://" in outer else f"http://{outer}")
        settings["mode"] = [f"upstream:{url.scheme}://{url.netloc.rpartition('@')[2]}@127.0.0.1:0"]
        if url.username:
            settings["upstream_auth"] = f"{unquote(url.username)}:{unquote(url.password or '')}"
    return settings


def agent_environment(hosts: list[Host], environ: Mapping[str, str], folder: Path, port: int) -> dict[str, str]:
    ours = str(folder / "mitmproxy-ca-cert.pem")
    added = {
        name: _bundle(folder / f"{name}.pem", [environ.get(name) or _usual_roots(environ), ours]) for name in _BUNDLES
    }
    added[_NODE_EXTRA] = _bundle(folder / "node.pem", [environ.get(_NODE_EXTRA), ours])
    added["NODE_USE_ENV_PROXY"] = "1"
    exempt = (environ.get("no_proxy") or environ.get("NO_PROXY") or "").replace(",", " ").split()
    names = [*MODEL_HOSTS, *(host.name for host in hosts)]
    direct = [
        entry for entry in dict.fromkeys([*exempt, *_LOOPBACK]) if not any(_covers(entry, name) for name in names)
    ]
    proxies = {"https_proxy": f"http://127.0.0.1:{port}", "no_proxy": ",".join(direct)}
    if hosts:  # Only a host of the user's own can speak plain HTTP.
        proxies["http_proxy"] = proxies["https_proxy"]
    return {**environ, **added, **proxies, **{name.upper(): value for name, value in proxies.items()}}


def _covers(entry: str, name: str) -> bool:
    domain = re.sub(r"(?<!:):\d+$", "", entry).lstrip("*.").lower()
    # Some clients take any one loopback name for all of them.
    return domain in ("", name) or name.endswith(f".{domain}") or (domain in _LOOPBACK and name in _LOOPBACK)


def _filter_string(pattern: str) -> str:
    return '"' + pattern.replace("\\", "\\\\") + '"'


def _usual_roots(environ: Mapping[str, str]) -> str:
    return environ.get("SSL_CERT_FILE") or ssl.get_default_verify_paths().cafile or certifi.where()


def _bundle(target: Path, sources: list[str | None]) -> str:
    files = [Path(source) for source in dict.fromkeys(sources) if source]
    target.write_bytes(b"\n".join(file.read_bytes() for file in files if file.is_file()))
    return str(target)
