"""Which protocol a request speaks."""

from collections.abc import Mapping
from typing import NamedTuple

from dsml_lift.common.settings import Settings
from dsml_lift.request.request import Request
from dsml_lift.wire.chat import ChatCodec, ChatRequest
from dsml_lift.wire.codec import Codec
from dsml_lift.wire.credentials import owner_of
from dsml_lift.wire.messages import MessagesCodec, MessagesRequest
from dsml_lift.wire.ollama import OllamaCodec, OllamaRequest
from dsml_lift.wire.responses import ResponsesCodec, ResponsesRequest
from dsml_lift.wire.signing import is_signed


class Protocol(NamedTuple):
    name: str
    path: str
    # Other APIs end in the same words. A model request has one of these keys.
    keys: tuple[bytes, ...]
    request: type[Request]
    codec: type[Codec]
    # A server may keep its replies, so that the next request only refers to them.
    may_store: bool = False

    def read_request(self, body: bytes, headers: Mapping[str, str], url: str, settings: Settings) -> Request:
        """`headers` must find a name in any case."""
        user_agent = headers.get("user-agent", "")
        return self.request(body, settings, user_agent, owner_of(headers, url), is_signed(headers, url))


PROTOCOLS = {
    each.name: each
    for each in (
        Protocol("chat", "/chat/completions", (b'"model"', b'"messages"'), ChatRequest, ChatCodec),
        Protocol("responses", "/responses", (b'"model"', b'"input"'), ResponsesRequest, ResponsesCodec, True),
        Protocol("messages", "/messages", (b'"model"',), MessagesRequest, MessagesCodec),
        Protocol("ollama", "/api/chat", (b'"model"',), OllamaRequest, OllamaCodec),
    )
}


def protocol_at(path: str) -> Protocol | None:
    endpoint = path.partition("?")[0].rstrip("/")
    return next((protocol for protocol in PROTOCOLS.values() if endpoint.endswith(protocol.path)), None)
