"""Drives an exchange that may ask again, against a script of replies."""

import json
from dataclasses import dataclass
from typing import NamedTuple

from tests.support.cases import dsml, options_of, turn
from tests.support.reading import read
from tests.support.replies import body_for, stream_for
from tests.support.wire import start


class Refusal(NamedTuple):
    status: int
    body: bytes = b'{"error": {"message": "no"}}'
    headers: tuple = ()


REFUSED = Refusal(402)


def runs(*commands, content="", **fields):
    return native(*(json.dumps({"command": each}, ensure_ascii=False) for each in commands), content=content, **fields)


def native(*arguments, content="", name="bash", **fields):
    calls = [{"name": dsml(name), "arguments": dsml(each)} for each in arguments]
    return turn(content, native_calls=calls, finish_reason="tool_calls", **fields)


@dataclass
class Played:
    exchange: object
    requests: list
    sent: bytes

    @property
    def seen(self):
        return read(self.sent, self.exchange.protocol.name)

    @property
    def report(self):
        return self.exchange.report()

    @property
    def commands(self):
        arguments = [call["arguments"] for call in self.seen.calls]
        return [each["command"] for each in arguments if "command" in each]

    @property
    def notes(self):
        return [body != self.requests[0] for body in self.requests[1:]]


def chunks_for(reply, protocol, size):
    return stream_for(reply, protocol, size) if size else [body_for(reply, protocol)]


def play(replies, protocol="chat", size=5, fields=(), request=None, **keywords):
    """The last reply repeats. The request is the first reply's unless one is given."""
    exchange = start(request or replies[0], protocol, fields, **{"can_ask": True} | keywords)
    requests, sent = [], b""
    while not requests or exchange.asks_again:
        reply = replies[min(len(requests), len(replies) - 1)]
        requests.append(exchange.request_body())
        if isinstance(reply, Refusal):
            exchange.start(reply.status, dict(reply.headers))
            reply = [reply.body]
        chunks = reply if isinstance(reply, list) else chunks_for(reply, protocol, size)
        sent += b"".join(map(exchange.feed, chunks)) + exchange.close()
    assert exchange.fault is None
    return Played(exchange, requests, sent)


def assert_asks_as_expected(case, protocol):
    """For a case that `dsml.export` made of a turn that was asked again."""
    later = [
        Refusal(each["status"]) if "status" in each else case | {"native_calls": [], "reasoning": ""} | each
        for each in case["asked_again"]["replies"]
    ]
    played = play([case, *later], protocol, user_agent=case.get("user_agent", ""), **options_of(case))
    assert {"calls": played.seen.calls, "requests": len(played.requests)} == case["asked_again"]["expect"]
