"""Runs an exchange with no proxy around it."""

import json

from dsml_lift.common.keywords import settings_from
from dsml_lift.exchange import Exchange
from dsml_lift.explain.causes import likely_causes
from dsml_lift.explain.left_by_options import note_dialects_off
from dsml_lift.wire.protocols import PROTOCOLS
from tests.support.cases import options_of, request_for
from tests.support.reading import read
from tests.support.replies import body_for, stream_for


class Driven(Exchange):
    """Judges as soon as it is due, and reports with causes, as every real driver does."""

    def feed(self, chunk):
        sent = super().feed(chunk)
        return sent + self.judge() if self.is_due else sent

    def report(self):
        report = super().report()
        note_dialects_off(report, self.request)
        report.causes = likely_causes(self.request, report)
        return report

    @property
    def outcome(self):
        return self.report().outcome


def exchange_for(protocol, request, shortcuts=True, user_agent="", can_ask=False, is_signed=False, **options):
    body = request if isinstance(request, bytes) else json.dumps(request).encode()
    parsed = PROTOCOLS[protocol].request(body, settings_from(options), user_agent)
    exchange = Driven(PROTOCOLS[protocol], parsed, can_ask, is_signed)
    exchange._first.uses_fast_path = shortcuts
    return exchange


def start(case, protocol="chat", **keywords):
    given = {"user_agent": case.get("user_agent", "")} | options_of(case) | keywords
    return exchange_for(protocol, request_for(case, protocol), **given)


def pump(reply, chunks):
    sent = b"".join(map(reply.feed, chunks)) + reply.close()
    if reply.fault:
        raise reply.fault
    return sent


def run(case, protocol="chat", size=0, **options):
    """What the client sees, and the report. A size of 0 means not streamed."""
    reply = start(case, protocol, **options)
    sent = pump(reply, stream_for(case, protocol, size) if size else [body_for(case, protocol)])
    return read(sent, protocol), reply.report()


def calls_of(case, **options):
    return run(case, **options)[0].calls
