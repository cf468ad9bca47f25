"""`dsml-lift run`: reads its arguments, runs the agent and prints the last line."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from dsml_lift.commands.launch.addresses import Host
from dsml_lift.commands.launch.outer_proxy import CannotChain
from dsml_lift.commands.run.processes import AgentFailed, ProxyFailed, run_behind_proxy
from dsml_lift.commands.run.traffic import Missed, Traffic
from dsml_lift.common.printable import printable

# As `env` and shells use them.
_PROXY_FAILED, _NOT_EXECUTABLE, _NOT_FOUND, _SIGNALLED = 125, 126, 127, 128
_MISSED = {
    Missed.OTHER_HOST: "Model requests to {} were passed on unread: name that with --host",
    Missed.WEBSOCKET: "The WebSocket to {} was passed on unread",
    Missed.UNTRUSTED: "A client refused the proxy's certificate for {}: have it read SSL_CERT_FILE",
    Missed.FAILED: "Model requests failed: {}",
    Missed.FILTERED: "dsml_filter left out the turns at {}",
    Missed.OTHER_PATH: "Requests went to a path that dsml-lift does not read: {}",
    Missed.TUNNELLED: "Tunnelled unread: {}. If the model is there, name it with --host",
}
# The others are part of a good run too.
_ALWAYS_SAID = (Missed.OTHER_HOST, Missed.WEBSOCKET)
_NO_REQUESTS = (
    "No model request reached the proxy. If the agent made one, it ignores the proxy in HTTPS_PROXY, "
    "or its server is local or plain HTTP and must be named with --host"
)


def declare(parser: ArgumentParser) -> None:
    parser.usage = "dsml-lift run [--host HOST] [MITMPROXY_ARGUMENT ...] -- AGENT [ARGUMENT ...]"
    parser.add_argument(
        "--host", action="append", default=[], type=_host, help="another model host: NAME, NAME:PORT or a URL"
    )


def main(options: Namespace, arguments: list[str], agent: list[str]) -> int:
    try:
        finished = run_behind_proxy(agent, options.host, arguments)
    except CannotChain as reason:
        _say(f"the proxy did not start: {reason}")
        return _PROXY_FAILED
    except ProxyFailed as log:
        _say(f"the proxy did not start:\n{log}")
        return _PROXY_FAILED
    except AgentFailed as reason:
        _say(f"can't run {agent[0]}: {reason}")
        return _NOT_FOUND if isinstance(reason.__cause__, FileNotFoundError) else _NOT_EXECUTABLE
    line = _summary(finished.traffic, finished.unread_settings, finished.advice)
    if finished.proxy_ended_early:
        line += "; the proxy ended before the agent"
    _say(line)
    return finished.status if finished.status >= 0 else _SIGNALLED - finished.status


def _host(text: str) -> Host:
    try:
        return Host.parse(text)
    except ValueError:
        raise ArgumentTypeError("give a host name, with a port if you like") from None


def _summary(traffic: Traffic, unread_settings: list[str], advice: str) -> str:
    outcomes = traffic.totals.outcomes.keys()
    has_helped = bool(outcomes - {"clean"})
    worth_saying = _ALWAYS_SAID if has_helped else _MISSED
    sentences = [_MISSED[why].format(", ".join(traffic.missed[why])) for why in worth_saying if why in traffic.missed]
    if not outcomes:
        if advice:
            sentences.insert(0, advice)
        if not sentences:
            sentences.append(_NO_REQUESTS)
        sentences += [f"No hosts could be read from {problem}" for problem in unread_settings]
    return ". ".join([str(traffic.totals), *sentences])


def _say(message: str) -> None:
    print(f"dsml-lift: {printable(message)}", file=sys.stderr)
