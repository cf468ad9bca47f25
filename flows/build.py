"""Builds the flows in this folder from test cases. They are synthetic: no provider sent them.

python -m flows.build    (from the project's root, with the test extra)
"""

import json
import time
import uuid
from pathlib import Path

from mitmproxy import connection, http

from dsml_lift.common.settings import Settings
from dsml_lift.exchange.actions import Pause, SendWhole
from dsml_lift.exchange.at_once import handled, whole_reply
from dsml_lift.exchange.events import Tick
from dsml_lift.proxy import record
from dsml_lift.proxy.model_flow import new_exchange
from tests.support.cases import CASES, LEAK, PATHS, request_for
from tests.support.proxy import save_flows
from tests.support.replies import body_for, stream_for

_TIME = 1790000000.0
# File name: case, protocol, streamed.
FLOWS = {
    "garbled-wrapper": ("live-garbled-wrapper", "chat", True),
    "well-formed": ("v41-spaced-calls", "chat", True),
    "damaged-closer": ("nameless-parameter-closer", "chat", True),
    "lost-marker": ("no-marker-function-calls", "chat", True),
    "json-body": ("json-body-v41", "chat", False),
    "old-tokens": ("v31-tokens", "chat", True),
    "in-reasoning": ("block-ends-reasoning-empty-content", "chat", True),
    "native-twin": ("native-empty-arguments-content-has-them", "chat", True),
    "stray-tags": ("three-closers-after-prose", "chat", True),
    "unoffered-tool": ("undeclared-tool", "chat", True),
    "cut-off": ("cut-inside-value", "chat", True),
    "quoted": ("backtick-fence", "chat", True),
    "echoed": ("echo-of-the-request", "chat", True),
    "responses-apply-patch": ("codex-custom-tool", "responses", True),
    "messages-nameless-command": ("loose-command-to-capitalised-bash", "messages", True),
}


def make_flow(case, protocol, streamed=True, name="flow"):
    def identity(part):
        return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{name}/{part}"))

    client = connection.Client(id=identity("client"), peername=("127.0.0.1", 50000), sockname=("127.0.0.1", 8080))
    client.timestamp_start = _TIME
    flow = http.HTTPFlow(client, connection.Server(id=identity("server"), address=("provider.invalid", 443)))
    body = json.dumps(request_for(case, protocol, streamed), ensure_ascii=False).encode()
    flow.request = http.Request.make(
        "POST", "https://provider.invalid" + PATHS[protocol], body, {"content-type": "application/json"}
    )
    reply = b"".join(stream_for(case, protocol, 12)) if streamed else body_for(case, protocol)
    flow.response = http.Response.make(
        200, reply, {"content-type": "text/event-stream" if streamed else "application/json"}
    )
    flow.id, flow.timestamp_created = identity("flow"), _TIME
    for message in (flow.request, flow.response):
        message.timestamp_start = message.timestamp_end = _TIME
    return flow


def make_asked_again():
    """As the proxy records it: the first reply stops inside a value, and the second has the whole call."""
    broken = LEAK | {"content": LEAK["content"].partition("s</")[0]}
    flow = make_flow(broken, "chat", name="asked-again")
    first, second = flow.response.content, b"".join(stream_for(LEAK, "chat", 12))
    exchange = new_exchange(flow, Settings(), can_ask=True)
    actions = list(handled(exchange, *whole_reply(first)))
    time.sleep(next(action.seconds for action in actions if isinstance(action, Pause)))
    actions += handled(exchange, Tick(), *whole_reply(second))
    flow.response.content = next(action.body for action in actions if isinstance(action, SendWhole))
    record.store(flow, exchange.report().with_delivery("sent"), first)
    return flow


def build(folder):
    save_flows(folder / "asked-again.flow", [make_asked_again()])
    for name, (case, protocol, streamed) in FLOWS.items():
        save_flows(folder / f"{name}.flow", [make_flow(CASES[case], protocol, streamed, name)])
    (folder / "garbled-wrapper.txt").write_text(CASES["live-garbled-wrapper"]["content"] + "\n", "utf-8")


if __name__ == "__main__":
    build(Path(__file__).parent)
