"""Tells whether a flow is a model request, and who waits for its reply. Makes the exchange that reads it."""

from mitmproxy import http

from dsml_lift.common.settings import Settings
from dsml_lift.exchange.exchange import Exchange
from dsml_lift.proxy.bodies import content_of, is_compressed
from dsml_lift.request.request import Request
from dsml_lift.turn.report import Delivery
from dsml_lift.wire.protocols import Protocol, protocol_at
from dsml_lift.wire.reply import SHORT_REQUEST

NO_BODY = (
    "the flow was saved with no body, as mitmproxy does with streamed ones. "
    "To capture one, record with this addon loaded: dsml-lift mitmdump --listen-host 127.0.0.1 -w FILE"
)


class CannotLift(Exception):
    """A model flow that has to be left as it is, and why."""


def protocol_of(flow: http.HTTPFlow) -> Protocol | None:
    """The protocol of a model request. While its body is not there, or inflates far, the path alone decides."""
    if flow.request.method != "POST":
        return None
    protocol = protocol_at(flow.request.path)
    if not protocol:
        return None
    body = content_of(flow.request, SHORT_REQUEST)
    if body is None:
        return protocol
    is_cut = is_compressed(flow.request) and len(body) > SHORT_REQUEST
    if is_cut or any(key in body for key in protocol.keys):
        return protocol
    return None


def has_turn(flow: http.HTTPFlow) -> bool:
    """Whether upstream answered a model request with something other than an error."""
    if not flow.response:
        return False
    answered = flow.response.status_code == 200 or "dsml_version" in flow.metadata
    return bool(answered and protocol_of(flow))


def user_agent(flow: http.HTTPFlow) -> str:
    return flow.request.headers.get("user-agent") or ""


def has_client(flow: http.HTTPFlow) -> bool:
    """Whether a program is waiting for the reply. None is for a saved flow, or in client replay."""
    return flow.live and flow.is_replay != "request"


def delivery(flow: http.HTTPFlow, is_whole: bool) -> Delivery:
    if has_client(flow):
        return "sent" if is_whole else "broken"
    return "" if flow.live else "offline"


def new_exchange(flow: http.HTTPFlow, settings: Settings, can_ask: bool = False) -> Exchange:
    return Exchange(*model_request(flow, settings), can_ask)


def model_request(flow: http.HTTPFlow, settings: Settings) -> tuple[Protocol, Request]:
    protocol = protocol_of(flow)
    if not protocol:
        raise CannotLift("it is not a model request")
    body = content_of(flow.request, settings.max_request)
    if body is None:
        raise CannotLift("the request's body was streamed past us, so its tools are unknown" if flow.live else NO_BODY)
    return protocol, protocol.read_request(body, flow.request.headers, flow.request.pretty_url, settings)
