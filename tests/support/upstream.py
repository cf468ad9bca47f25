"""A scripted model server on loopback: HTTP/1.1, with or without TLS, and HTTP/2."""

import itertools
import json
import socket
import socketserver
import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from email.parser import BytesHeaderParser

import h2.config
import h2.connection
import h2.events
from cryptography.hazmat.primitives import serialization
from cryptography.x509 import DNSName
from mitmproxy.certs import CertStore

from tests.support.replies import body_for, stream_for

DROP = object()
NDJSON = "application/x-ndjson"


@dataclass
class Answer:
    """`parts` are bytes to write, functions to call in between, or DROP to break the connection."""

    parts: list
    content_type: str = "text/event-stream"
    status: int = 200
    headers: dict = field(default_factory=dict)
    with_length: bool = False
    # Only over HTTP/1: the body has neither a length nor chunks.
    ends_by_closing: bool = False
    # Only over HTTP/2.
    trailers: dict = field(default_factory=dict)

    def all_headers(self):
        headers = {"content-type": self.content_type} | self.headers
        if self.with_length:
            headers["content-length"] = str(sum(len(part) for part in self.parts if isinstance(part, bytes)))
        return headers


def answer_for(case, protocol, size=4):
    if size:
        return Answer(stream_for(case, protocol, size), NDJSON if protocol == "ollama" else Answer.content_type)
    return Answer([body_for(case, protocol)], "application/json", with_length=True)


class Silence:
    """A part or a whole answer: the server says nothing more, and waits for its request to be cancelled."""

    def __init__(self):
        self.has_begun, self.was_cancelled = threading.Event(), threading.Event()


class Script:
    """Answers each request with the next answer. The last one repeats."""

    def __init__(self, *answers):
        self.answers, self.requests = answers, []

    def __call__(self, request):
        self.requests.append(request)
        return self.answers[min(len(self.requests), len(self.answers)) - 1]


@dataclass
class Received:
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def tls_context(folder, protocols=("http/1.1",)):
    """A server context for localhost, and the file of the authority that signed it."""
    store = CertStore.from_store(folder, "upstream", 2048)
    entry = store.get_cert("localhost", [DNSName("localhost")])
    key = entry.privatekey.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "localhost.pem").write_bytes(key + entry.cert.to_pem())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "localhost.pem")
    context.set_alpn_protocols(protocols)
    return context, folder / "upstream-ca-cert.pem"


class Upstream(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.tls, self.port = tls, self.server_address[1]
        self.url = f"https://localhost:{self.port}" if tls else f"http://127.0.0.1:{self.port}"
        self.received = []
        self.keeps_requests = True
        self._answers, self._numbers = {}, itertools.count()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def serve(self, answer):
        """Returns the path prefix under which this answer, or this function of the request, is served."""
        prefix = f"/r{next(self._numbers)}"
        self._answers[prefix] = answer
        return prefix

    def answer(self, request):
        self.received += [request] * self.keeps_requests
        answer = self._answers.get("/" + request.path.split("/")[1], Answer([b"{}"], "application/json", 404))
        return answer(request) if callable(answer) else answer

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):  # Clients hang up on purpose.
            tls = self.server.tls
            with tls.wrap_socket(self.request, server_side=True) if tls else self.request as peer:
                (self._http2 if tls and peer.selected_alpn_protocol() == "h2" else self._http1)(peer)

    def _http1(self, peer):
        with peer.makefile("rb") as reader:
            while line := reader.readline():
                head = b"".join(itertools.takewhile(bytes.strip, reader))
                headers = {name.lower(): value for name, value in BytesHeaderParser().parsebytes(head).items()}
                body = reader.read(int(headers.get("content-length", 0)))
                while "transfer-encoding" in headers and (piece := reader.read(int(reader.readline(), 16) + 2)[:-2]):
                    body += piece
                answer = self.server.answer(Received(line.split()[1].decode(), headers, body))
                if answer is DROP:
                    return
                if isinstance(answer, Silence):
                    self._keep_silent(peer, answer)
                    return
                if answer.ends_by_closing:
                    head = f"HTTP/1.1 200 X\r\ncontent-type: {answer.content_type}\r\nconnection: close\r\n\r\n"
                    peer.sendall(head.encode() + b"".join(answer.parts))
                    return
                fields = answer.all_headers() | ({} if answer.with_length else {"transfer-encoding": "chunked"})
                head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
                peer.sendall(f"HTTP/1.1 {answer.status} X\r\n{head}\r\n".encode())
                for kind, group in itertools.groupby(itertools.chain(answer.parts, [b""]), type):
                    parts = list(group)
                    if kind is bytes:
                        chunks = (b"%x\r\n%s\r\n" % (len(part), part) for part in parts)
                        peer.sendall(b"".join(parts if answer.with_length else chunks))
                        continue
                    for part in parts:
                        if part is DROP:
                            return
                        if isinstance(part, Silence):
                            self._keep_silent(peer, part)
                            return
                        part()

    def _keep_silent(self, peer, silence):
        silence.has_begun.set()
        with suppress(OSError):
            peer.recv(1)
        silence.was_cancelled.set()

    def _http2(self, peer):
        link = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False, header_encoding="utf-8"))
        link.initiate_connection()
        requests, self._silences = {}, {}
        while data := peer.recv(65536):
            for event in link.receive_data(data):
                if isinstance(event, h2.events.RequestReceived):
                    headers = dict(event.headers)
                    requests[event.stream_id] = Received(headers[":path"], headers, b"")
                elif isinstance(event, h2.events.DataReceived):
                    requests[event.stream_id].body += event.data
                    link.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                elif isinstance(event, h2.events.StreamEnded):
                    self._answer_http2(peer, link, event.stream_id, self.server.answer(requests[event.stream_id]))
                elif isinstance(event, h2.events.StreamReset) and event.stream_id in self._silences:
                    self._silences[event.stream_id].was_cancelled.set()
            peer.sendall(link.data_to_send())

    def _answer_http2(self, peer, link, stream, answer):
        if isinstance(answer, Answer):
            link.send_headers(stream, [(":status", str(answer.status)), *answer.all_headers().items()])
        for part in answer.parts if isinstance(answer, Answer) else [answer]:
            peer.sendall(link.data_to_send())
            if part is DROP:
                link.reset_stream(stream, error_code=2)
                return
            if isinstance(part, Silence):
                self._silences[stream] = part
                part.has_begun.set()
                return
            part() if callable(part) else link.send_data(stream, part)
        if answer.trailers:
            link.send_headers(stream, answer.trailers.items(), end_stream=True)
        else:
            link.end_stream(stream)
