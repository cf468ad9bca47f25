"""What the benchmark sends."""

import json
import random
import re
from itertools import cycle, islice, product
from pathlib import Path

from tests.servers.scripts import ROUTES, recorded_events
from tests.support.cases import MODEL, PROTOCOLS, block, dsml, tool, turn
from tests.support.proxy import SCRIPT, mitmdump
from tests.support.replies import stream_for

STREAM_ONLY = Path(__file__).with_name("stream_only.py")
UNKNOWN_MODEL = "house-model"
_PROSE = "The cache is stale, so a rebuild should fix it. 先看一下文件。 We check the tests next.\n\n"
_CODE = (
    "Use `Vec<T>` here:\n```rust\nfn f(a: &[u8]) -> Option<u8> {\n    for i in 0..n { if a[i] < max { x <<= 1; } }\n"
    '    html!(<div class="row">{x}</div>)\n}\n```\n'
)


def _tokens(text, count):
    return list(islice(cycle(re.findall(r" ?\w{1,6}|\s+| ?[^\w\s]{1,2}", text)), count))


def clean_stream(kind, protocol, count):
    """`count` events of about one token each."""
    if kind == "native":
        pieces = ['{"path": "a", "content": "', *(json.dumps(token)[1:-1] for token in _tokens(_CODE, count)), '"}']
        case = turn(native_calls=[{"name": "write_file", "arguments": "".join(pieces)}], finish_reason="tool_calls")
    else:
        pieces = _tokens(_PROSE if kind == "prose" else _CODE, count)
        case = turn("".join(pieces))
    return stream_for(case, protocol, map(len, pieces).__next__)


def recorded_stream(server, protocol, count):
    """A real server's clean reply, with its deltas of text repeated until there are `count`."""
    events = recorded_events(server, protocol, "clean")
    first, last = (next(n for n, event in enumerate(events) if sign in event) for sign in (b'"The"', rb'\n\n"'))
    return [*events[:first], *islice(cycle(events[first:last]), count), *events[last:]]


def clean_streams(count):
    """The name, protocol and events of each stream whose CPU time is measured."""
    for kind, protocol in product(("prose", "code", "native"), PROTOCOLS):
        yield kind, protocol, clean_stream(kind, protocol, count)
    for kind in ("prose", "code"):
        events = [event.replace(MODEL.encode(), UNKNOWN_MODEL.encode()) for event in clean_stream(kind, "chat", count)]
        yield f"{kind} from {UNKNOWN_MODEL}", "chat", events
    for server, protocol in ROUTES:
        yield f"recorded from {server}", protocol, recorded_stream(server, protocol, count)


def argument(size):
    return block("write_file", path="a", content=(_CODE * (size // len(_CODE) + 1))[:size])


def _flood(unit, before="", after=""):
    return lambda size: dsml(before + unit * (size // len(dsml(unit))) + after)


_VALUE = '<§invoke name="bash">\n<§parameter name="command" string="true">'
FLOODS = {
    "one argument": argument,
    "`<`": _flood("<"),
    "openers": _flood('<§invoke name="bash">\n'),
    "wrappers": _flood("<§tool_calls>\n"),
    "closers": _flood("</§invoke>\n"),
    "backticks": _flood("`` `", after="\n<§tool_calls>"),
    "quoted tags": _flood("`<§invoke>` "),
    "unmarked openers": _flood("<tool_calls>\n"),
    "nesting, 60 deep": _flood('<§invoke name="a">' * 60 + "</§invoke>" * 60, _VALUE, "x</§parameter></§invoke>"),
    "damaged calls": _flood(_VALUE + "ls</§>\n"),
}


def large_request():
    """About 5 MB, with 500 tools."""
    rng = random.Random(0)
    tools = [tool(f"tool_{n}", path="string!", limit="integer") | {"description": _PROSE * 5} for n in range(499)]
    history = [
        {"role": role, "content": (_CODE + _PROSE) * 20 + f"It calls {rng.random()}"}
        for role in ("assistant", "user") * 480
    ]
    return {"tools": [*tools, tool("bash", command="string!")], "history": history}


def both_proxies(upstream_url):
    """The baseline and the addon. Bytes are compared, so a slow machine must not add keep-alive events."""
    bare = mitmdump(upstream_url, "-q", scripts=[STREAM_ONLY])
    return bare, mitmdump(upstream_url, "-q", "--set", "dsml_keepalive=0", scripts=[SCRIPT])
