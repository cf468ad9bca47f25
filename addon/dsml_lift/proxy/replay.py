"""Replays flows whose credentials were masked, and keeps server replay offline to the end."""

from collections.abc import Callable
from functools import partial

from mitmproxy import ctx, http

from dsml_lift.proxy import masking
from dsml_lift.proxy.flow_log import warn
from dsml_lift.proxy.patches import Patches

_MASKED = "this flow's credentials were masked when it was saved, so it is {}. Save with dsml_keep_credentials=true"

_Finder = Callable[[http.HTTPFlow], http.HTTPFlow | None]


class Replay:
    def requestheaders(self, flow: http.HTTPFlow) -> None:
        """In client replay, a mask is never sent in the place of a key. A server that needs no key still answers."""
        is_being_replayed = flow.is_replay == "request" and flow.live
        if not (is_being_replayed and masking.is_masked(flow.request)):
            return
        masking.drop_masked_fields(flow.request)
        if masking.is_masked(flow.request):
            warn(flow, _MASKED.format("not sent"))
            flow.kill()
        else:
            warn(flow, _MASKED.format("sent without them"))

    def request(self, flow: http.HTTPFlow) -> None:
        """Once its last saved flow is served, mitmproxy forwards every request, whatever `server_replay_extra` says."""
        extra = ctx.options.server_replay_extra
        if not ctx.options.server_replay or extra == "forward":
            return
        is_settled = flow.response or flow.error or flow.is_replay
        if is_settled or not flow.live:
            return
        if ctx.master.commands.call("replay.server.count"):
            return
        warn(flow, "not forwarded, because every saved flow has been served")
        if extra == "kill":
            flow.kill()
        else:
            flow.response = http.Response.make(int(extra))
            flow.is_replay = "response"


def patch(patches: Patches) -> None:
    if playback := ctx.master.addons.get("serverplayback"):
        patches.replace(playback, "next_flow", partial(_find_saved, playback.next_flow))


def _find_saved(find: _Finder, flow: http.HTTPFlow) -> http.HTTPFlow | None:
    """The saved request may have a mask where this one has its key."""
    if saved := find(flow):
        return saved
    with masking.masked([flow]):
        return find(flow)
