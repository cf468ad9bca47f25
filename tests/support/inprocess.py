"""Runs the rewriter with no proxy around it."""

import json

from dsml_lift.settings import parse_settings
from dsml_lift.wire.pump import Pump
from tests.support.cases import request_for
from tests.support.reading import read
from tests.support.replies import body_for, stream_for


def start(case, protocol="chat", shortcuts=True, user_agent="", **options):
    request = json.dumps(request_for(case, protocol)).encode()
    reply = Pump(protocol, request, user_agent=user_agent, settings=parse_settings(options))
    reply.takes_shortcuts = shortcuts
    return reply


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
