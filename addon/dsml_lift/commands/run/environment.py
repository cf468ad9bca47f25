"""Works out the variables that lead the agent to the proxy of `dsml-lift run`."""

from collections.abc import Mapping
from pathlib import Path

from dsml_lift.commands.launch.addresses import LOOPBACK, Host
from dsml_lift.commands.launch.outer_proxy import CannotChain, exemptions_in, exempts
from dsml_lift.commands.launch.trusted_roots import NODE_EXTRA, REPLACING, usual_roots, write_bundle
from dsml_lift.commands.run.handover import Routes
from dsml_lift.commands.run.own_proxy import OwnProxy


def certificate_variables(environ: Mapping[str, str], folder: Path) -> dict[str, str]:
    ours = str(folder / "mitmproxy-ca-cert.pem")
    return {
        name: write_bundle(folder / f"{name}.pem", [*_roots_behind(name, environ), ours])
        for name in (*REPLACING, NODE_EXTRA)
    }


def check_agent_can_be_led(own: OwnProxy, routes: Routes) -> None:
    """Raises CannotChain if settings that we can't undo would lead the agent past our proxy."""
    names = [name for name in own.fixed if name.lower() in ("https_proxy", "http_proxy")]
    if any(_hides_a_model_host(entry, routes) for entry in exemptions_in(own.fixed)):
        names += [name for name in own.fixed if name.lower() == "no_proxy"]
    if names:
        raise CannotChain(f"the agent's own {' and '.join(names)} would lead it past dsml-lift. {own.advice}")


def proxy_variables(routes: Routes, port: int, has_own_hosts: bool, reads_upper_case: bool) -> dict[str, str]:
    # An exemption that would hide a model host from us is obeyed by the proxy in the agent's place.
    entries = dict.fromkeys([*routes.outer.exemptions, *LOOPBACK])
    direct = [entry for entry in entries if not _hides_a_model_host(entry, routes)]
    # Qwen Code takes an empty variable for one that is not set, and fills it from its .env files.
    proxies = {"https_proxy": f"http://127.0.0.1:{port}", "no_proxy": ",".join(direct) or "none.invalid"}
    # Only a host of the user's own can speak plain HTTP.
    if has_own_hosts or "http" in routes.outer.urls:
        proxies["http_proxy"] = proxies["https_proxy"]
    variables = proxies | {name.upper(): value for name, value in proxies.items()}
    # curl and wget read only the lower-case name. Without it, they reach a dev server with no proxy in the way.
    if reads_upper_case and "http" not in routes.outer.urls:
        variables.pop("http_proxy", None)
    return variables | {"NODE_USE_ENV_PROXY": "1"}


def _hides_a_model_host(entry: str, routes: Routes) -> bool:
    return any(_overlap(entry, host) for host in routes.hosts)


def _overlap(entry: str, host: Host) -> bool:
    """Ports are left out of it, since many clients ignore them."""
    exempt_name = entry.lstrip("*.").partition(":")[0]
    if host._replace(port=None).includes(exempt_name, 1):
        return True
    # Any letter can stand for the region or account in a provider's name.
    return any(exempts(entry, name.replace("*", "x")) for name in host.names)


def _roots_behind(variable: str, environ: Mapping[str, str]) -> list[str]:
    """What a program that reads this variable trusted before we set it."""
    if environ.get(variable) and variable != "SSL_CERT_FILE":
        return [environ[variable]]
    return [] if variable == NODE_EXTRA else usual_roots(environ)
