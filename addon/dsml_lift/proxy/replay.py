"""Keeps server replay offline to the end, and lets it match flows whose keys were masked."""

from urllib.parse import parse_qsl

from mitmproxy import ctx, http

from dsml_lift.proxy.credentials import URL_MASK, masked_url
from dsml_lift.proxy.lift import warn


class ServerReplay:
    """Once its last saved flow is served, mitmproxy forwards every request, whatever `server_replay_extra` says."""

    def request(self, flow: http.HTTPFlow) -> None:
        if ctx.options.server_replay:
            _ignore_keys_in_query(flow.request)
        extra = ctx.options.server_replay_extra
        is_open = flow.live and not (flow.response or flow.error or flow.is_replay)
        if not (ctx.options.server_replay and extra != "forward" and is_open):
            return
        if not ctx.master.commands.call("replay.server.count"):
            warn(flow, "not forwarded, because every saved flow has been served")
            if extra == "kill":
                flow.kill()
            else:
                flow.response = http.Response.make(int(extra))
                flow.is_replay = "response"


def _ignore_keys_in_query(request: http.Request) -> None:
    """Server replay compares queries, and the saved one has a mask where this one has its key."""
    ignored = ctx.options.server_replay_ignore_params
    pairs = parse_qsl(masked_url(request.data.path).partition(b"?")[2].decode(errors="replace"))
    if names := {name for name, value in pairs if URL_MASK.decode() in value}.difference(ignored):
        ctx.options.server_replay_ignore_params = [*ignored, *sorted(names)]
