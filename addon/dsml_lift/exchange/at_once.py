"""Drives an exchange for callers that have no other stream to look after, or have the whole reply in hand."""

from collections.abc import Iterator

from dsml_lift.common.jsontext import write_bytes
from dsml_lift.exchange.actions import Action, Send, SendWhole, Work
from dsml_lift.exchange.events import Data, Drop, End, Event, Headers
from dsml_lift.exchange.exchange import Exchange
from dsml_lift.request.request import Request
from dsml_lift.wire.protocols import PROTOCOLS


def handled(exchange: Exchange, *events: Event) -> Iterator[Action]:
    """The actions that follow from these events, with all work done on the spot."""
    for event in events:
        for action in exchange.handle(event):
            if isinstance(action, Work):
                yield from action.job()
            else:
                yield action


def whole_reply(body: bytes, is_broken: bool = False) -> list[Event]:
    """The events of a reply that is all there, and decoded."""
    headers = {"content-length": str(len(body))}
    return [Headers(200, headers), Data(body), Drop("the connection broke") if is_broken else End()]


def read_reply(exchange: Exchange, body: bytes) -> tuple[int, bytes]:
    """The status and the body that a client would get."""
    status, parts = 200, []
    for action in handled(exchange, *whole_reply(body)):
        match action:
            case SendWhole(head, whole):
                status, parts = head.status, [whole]
            case Send(data):
                parts.append(data)
    return status, b"".join(parts)


def read_text(request: Request, text: str, reasoning: str, finish_reason: str | None, reply_id: str = "") -> Exchange:
    """Run a turn of which only the text is known, as the unstreamed reply that would have carried it."""
    exchange = Exchange(PROTOCOLS["chat"], request)
    # The turn may have had native calls. An annotation stands for them, so that no call is taken to be missing.
    message = {"content": text, "reasoning_content": reasoning, "annotations": ["unknown"]}
    read_reply(
        exchange, write_bytes({"id": reply_id, "choices": [{"message": message, "finish_reason": finish_reason}]})
    )
    return exchange
