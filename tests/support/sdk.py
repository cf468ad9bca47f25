"""Asks through the official SDKs, and lets them put the reply together. They are slow to import, so that waits.

python -m tests.support.sdk URL PROTOCOL    prints the calls, as a program behind `dsml-lift run` sees them
"""

import json
import ssl
import sys
from importlib import import_module

from tests.support.cases import LEAK, request_for
from tests.support.reading import from_body, from_lines

_OPTIONS = {"api_key": "sk-dummy-0123456789", "max_retries": 0, "timeout": 30}
# With none, a client loads every authority, which takes longer than its request.
_UNUSED_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def client_for(protocol, url, **http):
    sdk = import_module("anthropic" if protocol == "messages" else "openai")
    kind = sdk.Anthropic if protocol == "messages" else sdk.OpenAI
    if url.startswith("http:"):
        http["verify"] = _UNUSED_TLS
    return kind(base_url=url, http_client=sdk.DefaultHttpxClient(**http), **_OPTIONS)


def ask_sdk(client, prefix, protocol, request):
    base = str(client.base_url).rstrip("/") + prefix
    client = client.with_options(base_url=base if protocol == "messages" else f"{base}/v1")
    fields = {key: value for key, value in request.items() if key != "stream"}
    reply = {"chat": _chat, "responses": _responses, "messages": _messages}[protocol](client, fields, request["stream"])
    return from_body(reply.to_dict(warnings=False, exclude_none=True), protocol)


def ask_ollama(url, request):
    client = import_module("ollama").Client(url, timeout=60)
    reply = client.chat(**request)
    return from_lines([each.model_dump(exclude_none=True) for each in (reply if request["stream"] else [reply])])


def _chat(client, fields, stream):
    if not stream:
        return client.chat.completions.create(**fields)
    state = import_module("openai.lib.streaming.chat").ChatCompletionStreamState()
    for chunk in client.chat.completions.create(**fields, stream=True):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def _responses(client, fields, stream):
    if not stream:
        return client.responses.create(**fields)
    with client.responses.stream(model=fields["model"], input=fields["input"], extra_body=fields) as events:
        return list(events)[-1].response


def _messages(client, fields, stream):
    if not stream:
        return client.messages.create(**fields)
    with client.messages.stream(**fields) as events:
        return events.get_final_message()


if __name__ == "__main__":
    url, protocol = sys.argv[1:]
    print(json.dumps(ask_sdk(client_for(protocol, url), "", protocol, request_for(LEAK, protocol)).calls))
