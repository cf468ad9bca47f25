"""What the real servers are made to say, over which protocols, and where their replies are recorded."""

from pathlib import Path

from tests.support.cases import LEAK, tool, turn
from tests.support.wire import PROTOCOLS

RECORDED = Path(__file__).with_name("recorded")
ROUTES = [
    (server, protocol)
    for server in ("llama-cpp", "ollama")
    for protocol in PROTOCOLS
    if (server, protocol) != ("llama-cpp", "ollama")
]
# With a required key, llama.cpp's grammar would not let the model write an empty call.
CASE = turn(tools=[tool("bash", command="string")])
_THOUGHT = "<think>Let me look.</think>"
PROSE = (
    'The cache is stale, so a rebuild should fix it. 先看一下文件。 If a < b, say "done" & check the tests next.\n\n'
)


def _call(arguments):
    """In the form that the servers parse themselves."""
    return f'<tool_call>{{"name": "bash", "arguments": {arguments}}}</tool_call>'


SCRIPTS = {
    "clean": _THOUGHT + PROSE + _call('{"command": "ls"}'),
    "leak": _THOUGHT + LEAK["content"],
    "twin": LEAK["content"] + _call("{}"),
}


def recording(server, protocol, script):
    return RECORDED / f"{server}-{script}-{protocol}.{'ndjson' if protocol == 'ollama' else 'sse'}"


def recorded_events(server, protocol, script):
    end = b"\n" if protocol == "ollama" else b"\n\n"
    return [event + end for event in recording(server, protocol, script).read_bytes().split(end) if event]
