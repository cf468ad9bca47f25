"""Someone else's addon, which does what a request's x-meddle header says."""

import asyncio

slow_clients = set()


def request(flow):
    way = flow.request.headers.get("x-meddle")
    if way == "redact":
        flow.request.content = flow.request.content.replace(b"secret", b"******")
    if way == "slow connections":
        slow_clients.add(flow.client_conn.id)


async def server_connect(data):
    if data.client.id in slow_clients:
        await asyncio.sleep(0.7)


async def responseheaders(flow):
    way = flow.request.headers.get("x-meddle")
    if way == "wait":
        await asyncio.sleep(0.3)
    if way == "kill":
        flow.kill()
    if way == "raise":
        flow.response.stream = lambda chunk: 1 / 0
