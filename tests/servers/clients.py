"""Asks a server through the official clients."""

from tests.support.reading import from_response_events
from tests.support.sdk import ask_ollama, ask_sdk, client_for


def ask(url, protocol, request):
    if protocol == "ollama":
        return ask_ollama(url, request)
    client = client_for(protocol, url)
    if protocol == "responses" and request["stream"]:
        # The SDK's helper needs the indexes that llama.cpp leaves out, with or without us.
        events = client.with_options(base_url=f"{url}/v1").responses.create(**request)
        return from_response_events([event.to_dict(warnings=False) for event in events])
    return ask_sdk(client, "", protocol, request)


def followed_by(request, history):
    key = "input" if "input" in request else "messages"
    return request | {key: request[key] + history}
