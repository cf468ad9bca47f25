"""Stands before a real server, and keeps its replies on disk.

So a turn starts with the same reply with and without the proxy, and no request is paid for twice.
"""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.measure.real_model import installing, servers
from tests.support.proxy import post, sending

PATH = "/v1/chat/completions"
REPLIES = installing.CACHE / "real-replies"
SECONDS = 300


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        status, reply = self.server.answer(request)
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class _Relay(ThreadingHTTPServer):
    def __init__(self, name, upstream_url):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = 0
        self._upstream_url = upstream_url
        self._setting = [name, installing.VERSIONS, installing.WEIGHTS, servers.JINJA, servers.GO]

    def answer(self, request):
        self.requests += 1
        key = json.dumps([self._setting, request], sort_keys=True)
        file = REPLIES / hashlib.sha256(key.encode()).hexdigest()
        if not file.exists():
            with sending(self._upstream_url + PATH, request, timeout=SECONDS) as response:
                file.write_text(json.dumps([response.status, json.load(response)]))
        return json.loads(file.read_text())


@contextmanager
def relayed(name):
    REPLIES.mkdir(parents=True, exist_ok=True)
    with servers.SERVERS[name]() as url, _Relay(name, url) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()


def ask(server, request):
    """The model's message, from the relay or from a proxy before it. An error gives an empty one."""
    reply = json.loads(post(server.url + PATH, request, timeout=SECONDS))
    if "error" in reply:
        return {}
    return reply["choices"][0]["message"]
