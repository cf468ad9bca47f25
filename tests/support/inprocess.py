"""Runs an exchange with no proxy around it."""

import json

from dsml_lift import Pump
from dsml_lift.exchange.events import Tick
from tests.support.cases import options_of, request_for
from tests.support.reading import read
from tests.support.replies import body_for, stream_for


class OpenPump(Pump):
    """A pump that shows its exchange."""

    @property
    def request(self):
        return self._exchange.request

    @property
    def protocol(self):
        return self._exchange.protocol

    @property
    def fault(self):
        return self._exchange.fault

    def report(self):
        return self._exchange.report()

    def keep_alive(self):
        """What the client gets if upstream now stays silent for a while."""
        self._skipped += self.request.settings.keepalive
        return self._handle(Tick())


def exchange_for(protocol, request, shortcuts=True, can_ask=False, is_signed=False, **keywords):
    pump = OpenPump(
        protocol, request if isinstance(request, bytes) else json.dumps(request), ask_again=can_ask, **keywords
    )
    pump.request.is_signed = is_signed
    pump._exchange._first.reply.uses_fast_path = shortcuts
    return pump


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
