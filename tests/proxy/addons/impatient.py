"""Makes mitmproxy close a connection after one idle second, in place of ten minutes."""

from mitmproxy import ctx
from mitmproxy.proxy import server


def running():
    if "tcp_timeout" in ctx.options:
        ctx.options.tcp_timeout = 1
    else:
        server.TCP_TIMEOUT = 1
