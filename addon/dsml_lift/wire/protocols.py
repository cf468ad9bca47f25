"""Which protocol a request speaks."""

from typing import NamedTuple

from dsml_lift.settings import Settings
from dsml_lift.turn.request import Request
from dsml_lift.wire.chat import ChatReply, ChatRequest
from dsml_lift.wire.messages import MessagesReply, MessagesRequest
from dsml_lift.wire.reply import Reply
from dsml_lift.wire.responses import ResponsesReply, ResponsesRequest


class Protocol(NamedTuple):
    name: str
    path: str
    # Other APIs end in the same words. A model request has one of these keys.
    keys: tuple[bytes, ...]
    request: type[Request]
    reply: type[Reply]

    def start(self, body: bytes, settings: Settings) -> Reply:
        return self.reply(self.request(body, settings))


PROTOCOLS = {
    each.name: each
    for each in (
        Protocol("chat", "/chat/completions", (b'"model"', b'"messages"'), ChatRequest, ChatReply),
        Protocol("responses", "/responses", (b'"model"', b'"input"'), ResponsesRequest, ResponsesReply),
        Protocol("messages", "/messages", (b'"model"',), MessagesRequest, MessagesReply),
    )
}


def protocol_at(path: str) -> Protocol | None:
    endpoint = path.partition("?")[0].rstrip("/")
    return next((protocol for protocol in PROTOCOLS.values() if endpoint.endswith(protocol.path)), None)
