"""Starts a flow's exchange and logs how it went. Lifts a flow whose reply is all there: saved or replayed."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from mitmproxy import http

from dsml_lift.common.printable import one_line
from dsml_lift.common.settings import LimitExceeded, Settings
from dsml_lift.exchange import Exchange
from dsml_lift.explain.causes import diagnosed
from dsml_lift.explain.log_line import level_of, safe_address
from dsml_lift.proxy import record
from dsml_lift.proxy.bodies import content_of, is_compressed
from dsml_lift.turn.report import Delivery, Report
from dsml_lift.wire.keys import owner_of
from dsml_lift.wire.protocols import Protocol, protocol_at
from dsml_lift.wire.reply import SHORT_REQUEST
from dsml_lift.wire.signing import is_signed

logger = logging.getLogger(__name__)

NO_BODY = (
    "the flow was saved with no body, as mitmproxy does with streamed ones. "
    "To capture one, record with this addon loaded: mitmdump -s addon/dsml.py --listen-host 127.0.0.1 -w FILE"
)
DEAD_TURN_STATUS = 502


class CannotLift(Exception):
    """A model flow that has to be left as it is, and why."""


def protocol_of(flow: http.HTTPFlow) -> Protocol | None:
    """The protocol of a model request. While its body is not there, or inflates far, the path alone decides."""
    protocol = protocol_at(flow.request.path) if flow.request.method == "POST" else None
    body = content_of(flow.request, SHORT_REQUEST) if protocol else None
    if not protocol or body is None:
        return protocol
    is_cut = is_compressed(flow.request) and len(body) > SHORT_REQUEST
    return protocol if is_cut or any(key in body for key in protocol.keys) else None


def has_long_request(flow: http.HTTPFlow) -> bool:
    return len(content_of(flow.request, SHORT_REQUEST) or b"") > SHORT_REQUEST


def has_turn(flow: http.HTTPFlow) -> bool:
    """Whether upstream answered a model request with something other than an error."""
    answered = flow.response and (flow.response.status_code == 200 or "dsml_original_status" in flow.metadata)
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


def start_reply(flow: http.HTTPFlow, settings: Settings, can_ask: bool = False) -> Exchange:
    protocol, body = protocol_of(flow), content_of(flow.request, settings.max_request)
    if not protocol:
        raise CannotLift("it is not a model request")
    if body is None:
        raise CannotLift("the request's body was streamed past us, so its tools are unknown" if flow.live else NO_BODY)
    request = protocol.request(body, settings, user_agent(flow))
    headers, url = flow.request.headers, flow.request.pretty_url
    return Exchange(protocol, request, can_ask=can_ask, is_signed=is_signed(headers, url), owner=owner_of(headers, url))


def rewrite(flow: http.HTTPFlow, settings: Settings) -> tuple[Exchange, bytes, bytes]:
    """Without touching the flow: the finished reply, upstream's body and the body to send."""
    assert flow.response
    original = record.original_body(flow) if record.exists(flow) else content_of(flow.response, settings.max_record)
    if not original:
        raise CannotLift("the reply has no body, or mitmproxy streamed it past us" if flow.live else NO_BODY)
    reply = start_reply(flow, settings)
    if len(original) > settings.max_record:
        reply.stop(LimitExceeded("max_record", settings.max_record))
    sent = reply.feed(original) + reply.close()
    return reply, original, original if reply.fault else sent


def lift(flow: http.HTTPFlow, settings: Settings) -> None:
    assert flow.response
    reply, original, sent = rewrite(flow, settings)
    report = diagnosed(reply)
    report.delivery = delivery(flow, flow.client_conn.connected)
    record.restore(flow)
    changed, status = sent != original, flow.response.status_code
    if changed:
        flow.response.content = sent
    if reply.is_error:
        record.set_status(flow.response, DEAD_TURN_STATUS)
    record.store(flow, report, original if changed else None, status if reply.is_error else None)
    announce(flow, report, reply.fault)


def announce(flow: http.HTTPFlow, report: Report, fault: Exception | None = None) -> None:
    if report.outcome == "clean":
        return
    logger.log(level_of(report, fault), "%s [%s]", record.summary(report), place(flow))


def warn(flow: http.HTTPFlow, message: str) -> None:
    logger.warning("dsml: %s [%s]", message, place(flow))


def log_fault(flow: http.HTTPFlow, result: str, fault: Exception) -> None:
    logger.error("dsml: %s after a fault: %s [%s]", result, one_line(repr(fault)), place(flow))


@contextmanager
def contained(flow: http.HTTPFlow) -> Iterator[None]:
    """Whatever goes wrong, the flow goes on, and one line says why."""
    try:
        yield
    except (CannotLift, LimitExceeded) as reason:
        warn(flow, f"left unchanged: {reason}")
    except Exception as fault:
        log_fault(flow, "left unchanged", fault)


def place(flow: http.HTTPFlow) -> str:
    return safe_address(flow.request.pretty_host, flow.request.path)
