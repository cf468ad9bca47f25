"""Lifts a flow whose reply is all there: a saved one, a replayed one, or one that mitmproxy gathered."""

from mitmproxy import http

from dsml_lift.common.settings import LimitExceeded, Settings
from dsml_lift.exchange import DEAD_TURN_STATUS, Exchange
from dsml_lift.explain.causes import diagnosed
from dsml_lift.proxy import record
from dsml_lift.proxy.bodies import content_of
from dsml_lift.proxy.flow_log import announce
from dsml_lift.proxy.model_flow import NO_BODY, CannotLift, delivery, new_exchange


def rewrite(flow: http.HTTPFlow, settings: Settings) -> tuple[Exchange, bytes, bytes]:
    """Without touching the flow: the finished reply, upstream's body and the body to send."""
    assert flow.response
    original = record.original_body(flow) if record.exists(flow) else content_of(flow.response, settings.max_record)
    if not original:
        raise CannotLift("the reply has no body, or mitmproxy streamed it past us" if flow.live else NO_BODY)
    exchange = new_exchange(flow, settings)
    if len(original) > settings.max_record:
        exchange.stop(LimitExceeded("max_record", settings.max_record))
    sent = exchange.feed(original) + exchange.close()
    return exchange, original, original if exchange.fault else sent


def lift(flow: http.HTTPFlow, settings: Settings) -> None:
    assert flow.response
    exchange, original, sent = rewrite(flow, settings)
    report = diagnosed(exchange)
    report.delivery = delivery(flow, flow.client_conn.connected)
    record.restore(flow)
    replaced_body = replaced_status = None
    if sent != original:
        replaced_body = original
        flow.response.content = sent
    if exchange.is_error:
        replaced_status = flow.response.status_code
        record.set_status(flow.response, DEAD_TURN_STATUS)
    record.store(flow, report, replaced_body, replaced_status)
    announce(flow, report, exchange.fault)
