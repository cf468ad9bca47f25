"""Lifts a flow whose reply is all there: a saved one, a replayed one, or one that mitmproxy gathered."""

from typing import NamedTuple

from mitmproxy import http

from dsml_lift.common.settings import Settings
from dsml_lift.exchange.at_once import read_reply
from dsml_lift.exchange.exchange import Exchange
from dsml_lift.proxy import record
from dsml_lift.proxy.bodies import content_of
from dsml_lift.proxy.flow_log import announce
from dsml_lift.proxy.model_flow import NO_BODY, CannotLift, delivery, new_exchange


class Rewritten(NamedTuple):
    exchange: Exchange
    # Upstream's body, and what a client would get.
    original: bytes
    status: int
    sent: bytes


def rewrite(flow: http.HTTPFlow, settings: Settings) -> Rewritten:
    """The flow is not touched."""
    assert flow.response
    original = record.original_body(flow) if record.exists(flow) else content_of(flow.response, settings.max_record)
    if not original:
        raise CannotLift("the reply has no body, or mitmproxy streamed it past us" if flow.live else NO_BODY)
    exchange = new_exchange(flow, settings)
    return Rewritten(exchange, original, *read_reply(exchange, original))


def lift(flow: http.HTTPFlow, settings: Settings) -> None:
    assert flow.response
    exchange, original, status, sent = rewrite(flow, settings)
    report = exchange.report().with_delivery(delivery(flow, flow.client_conn.connected))
    record.restore(flow)
    replaced_body = replaced_status = None
    if sent != original:
        replaced_body = original
        flow.response.content = sent
    if status != 200:
        replaced_status = flow.response.status_code
        record.set_status(flow.response, status)
    record.store(flow, report, replaced_body, replaced_status)
    announce(flow, report)
