"""Runs a pasted reply as if it had just come, and reads the request that the user gave with it."""

import json
from dataclasses import dataclass, replace
from typing import Self

from dsml_lift.commands.explain.body import Body
from dsml_lift.commands.explain.layout import unfenced
from dsml_lift.commands.explain.paste import decoded
from dsml_lift.common.jsontext import Json, as_object, objects_in
from dsml_lift.common.settings import Settings
from dsml_lift.exchange.at_once import read_reply, read_text
from dsml_lift.exchange.exchange import Exchange
from dsml_lift.turn.report import Report
from dsml_lift.turn.request import Request
from dsml_lift.wire.any_request import body_for, request_of
from dsml_lift.wire.protocols import PROTOCOLS


@dataclass(frozen=True)
class Rerun:
    """A reply with its request, which can be run under any settings."""

    content: Body | str
    request: Json
    finish_reason: str

    def written_by(self, model: str) -> Self:
        return replace(self, request=self.request | {"model": model})

    def offering(self, tools: list[Json]) -> Self:
        return replace(self, request=self.request | {"tools": tools})

    def report(self, settings: Settings) -> Report:
        return self.run(settings)[0]

    def run(self, settings: Settings) -> tuple[Report, Request]:
        if isinstance(self.content, str):
            request = request_of(self.request, settings)
            return read_text(request, self.content, "", self.finish_reason).report(), request
        protocol = PROTOCOLS[self.content.protocol]
        exchange = Exchange(protocol, protocol.request(body_for(protocol.name, self.request), settings))
        read_reply(exchange, self.content.data)
        report = exchange.report()
        if not (report.turns or report.fault):
            raise ValueError(f"these {protocol.name} events hold no turn. Copy the reply from its first event on")
        return report, exchange.request


def request_in(data: bytes) -> Json:
    """From a whole request, an array of tools or one tool. Raises ValueError."""
    try:
        given = json.loads(unfenced(decoded(data)))
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON: {error}") from None
    request = as_object(given)
    if not request.keys() & {"tools", "messages", "input"}:
        is_one_tool = request.keys() & {"name", "function"}
        request = {"tools": [given] if is_one_tool else given}
    tools = request.get("tools") or []
    if not isinstance(tools, list) or tools != objects_in(tools):
        raise ValueError("it is neither an array of tools nor a request")
    body_for("chat", request)  # A tool with no name is this file's fault.
    return request
