"""Takes the stream as late as we do, and writes into it what we take each empty chunk for."""

from dsml_lift.proxy.live import _body_has_ended


def update(flows):
    for flow in flows:
        if flow.response and flow.response.raw_content is None and not flow.response.stream:
            flow.response.stream = lambda chunk: chunk.upper() or (b"[end]" if _body_has_ended() else b"[empty]")
