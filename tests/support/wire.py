"""Every protocol that the pump reads, Ollama's included, whose requests are those of Chat Completions."""

from tests.support import cases
from tests.support.inprocess import exchange_for

PROTOCOLS = (*cases.PROTOCOLS, "ollama")
PATHS = cases.PATHS | {"ollama": "/api/chat"}


def request_for(case, protocol, stream=True):
    return cases.request_for(case, "chat" if protocol == "ollama" else protocol, stream)


def start(case, protocol, fields=(), **keywords):
    """`fields` are added to the case's request."""
    return exchange_for(protocol, request_for(case, protocol) | dict(fields), **keywords)


def sent_by(pump, chunks):
    """What the client gets, also after a fault."""
    return b"".join(map(pump.feed, chunks)) + pump.close()
