"""A script that makes mitmdump a user's own proxy, behind which each .test name is this machine and no other exists."""

import logging


def http_connect(flow):
    logging.info(f"outer got {flow.request.host}:{flow.request.port}")


requestheaders = http_connect


def server_connect(data):
    name, port = data.server.address
    if name.endswith(".test"):
        data.server.address = ("127.0.0.1", port)
    else:
        data.server.error = "no such host"
