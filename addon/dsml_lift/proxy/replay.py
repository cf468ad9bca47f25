"""Keeps server replay offline to the end."""

from mitmproxy import ctx, http

from dsml_lift.proxy.lift import warn


class SpentReplay:
    """Once its last saved flow is served, mitmproxy forwards every request, whatever `server_replay_extra` says."""

    def request(self, flow: http.HTTPFlow) -> None:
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
