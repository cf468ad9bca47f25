"""Which protocol a request speaks."""

from collections.abc import Mapping
from typing import NamedTuple

from dsml_lift.common.settings import Settings
from dsml_lift.turn.request import Request
from dsml_lift.wire.chat import ChatReader, ChatRequest
from dsml_lift.wire.keys import owner_of
from dsml_lift.wire.messages import MessagesReader, MessagesRequest
from dsml_lift.wire.ollama import OllamaReader, OllamaRequest
from dsml_lift.wire.reader import Reader
from dsml_lift.wire.responses import ResponsesReader, ResponsesRequest
from dsml_lift.wire.signing import is_signed


class Protocol(NamedTuple):
    name: str
    path: str
    # Other APIs end in the same words. A model request has one of these keys.
    keys: tuple[bytes, ...]
    request: type[Request]
    reader: type[Reader]
    # A server may keep its replies, so that the next request only refers to them.
    may_store: bool = False

    def read_request(self, body: bytes, headers: Mapping[str, str], url: str, settings: Settings) -> Request:
        """`headers` must find a name in any case."""
        user_agent = headers.get("user-agent", "")
        return self.request(body, settings, user_agent, owner_of(headers, url), is_signed(headers, url))


PROTOCOLS = {
    each.name: each
    for each in (
        Protocol("chat", "/chat/completions", (b'"model"', b'"messages"'), ChatRequest, ChatReader),
        Protocol("responses", "/responses", (b'"model"', b'"input"'), ResponsesRequest, ResponsesReader, True),
        Protocol("messages", "/messages", (b'"model"',), MessagesRequest, MessagesReader),
        Protocol("ollama", "/api/chat", (b'"model"',), OllamaRequest, OllamaReader),
    )
}


def protocol_at(path: str) -> Protocol | None:
    endpoint = path.partition("?")[0].rstrip("/")
    return next((protocol for protocol in PROTOCOLS.values() if endpoint.endswith(protocol.path)), None)
