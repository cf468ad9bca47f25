"""Starts the real mitmdump on loopback, and talks to it."""

import http.client
import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from mitmproxy import io

from tests.support import effort
from tests.support.cases import PATHS, request_for
from tests.support.forked import PROGRAMS, Forked

ROOT = Path(__file__).parent.parent.parent
SCRIPT = ROOT / "addon" / "dsml.py"
FLOWS = ROOT / "flows"
BIN = Path(sys.executable).parent
KEY = "sk-dummy-0123456789"
# One authority for all proxies of a test run, because making one takes longer than most tests.
_HOME = tempfile.TemporaryDirectory(prefix="dsml-tests-")
CONFDIR = ["--set", f"confdir={_HOME.name}"]
AUTHORITY = Path(_HOME.name, "mitmproxy-ca-cert.pem")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def as_options(options):
    return [word for name, value in options.items() for word in ("--set", f"{name}={value}")]


@dataclass
class Proxy:
    port: int
    process: subprocess.Popen | Forked
    log_file: Path

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return self.log_file.read_text("utf-8")

    def said(self, words=""):
        """Our own log lines that hold these words."""
        return [line for line in self.log.splitlines() if "dsml: " in line and words in line]


def cap_memory_and_time(megabytes, seconds):
    resource.setrlimit(resource.RLIMIT_DATA, (megabytes * 2**20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (seconds,) * 2)


def _start(command, fresh=False, **popen):
    """`fresh` is for a test that depends on how Python starts."""
    if fresh or effort.is_exhaustive or command[0] not in [BIN / name for name in PROGRAMS]:
        return subprocess.Popen(command, **popen)
    return Forked(command, **popen)


def run_to_end(command, input=None, env=os.environ, **popen):
    with ExitStack() as stack:
        stdin, stdout, stderr = (
            stack.enter_context(tempfile.NamedTemporaryFile("w+", encoding="utf-8")) for _ in range(3)
        )
        Path(stdin.name).write_text(input or "", "utf-8")
        process = _start(command, stdin=stdin, stdout=stdout, stderr=stderr, env=env, **popen)
        stack.callback(process.kill)
        status = process.wait(120)
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(command, status, stdout.read(), stderr.read())


@contextmanager
def running(command, port, **popen):
    with tempfile.TemporaryDirectory() as folder:
        log_file = Path(folder, "log")
        with log_file.open("wb") as log, open(os.devnull) as nothing:
            environment = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"} | popen.pop("env", {})
            process = _start(command, stdin=nothing, stdout=log, stderr=log, env=environment, **popen)
        try:
            wait_until(lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None, log_file.read_text()
            yield Proxy(port, process, log_file)
        finally:
            process.terminate()
            process.wait(30)


def mitmdump(upstream_url, *arguments, scripts=(SCRIPT,), popen=None, mode="regular", **options):
    """A reverse proxy, or one in `mode` if there is no URL."""
    port = free_port()
    mode = f"reverse:{upstream_url}" if upstream_url else mode
    command = [BIN / "mitmdump", *CONFDIR, "--mode", f"{mode}@127.0.0.1:{port}", *as_options(options), *arguments]
    return running(command + [word for script in scripts for word in ("-s", script)], port, **popen or {})


def offline(*arguments, **options):
    """Run mitmdump with no server until it ends."""
    command = [BIN / "mitmdump", *CONFDIR, "-n", "-s", SCRIPT, *as_options(options), *arguments]
    return run_to_end(command, env=os.environ | {"PYTHONUTF8": "1"})


def dsml_lift(*arguments, **run):
    return run_to_end([BIN / "dsml-lift", *map(str, arguments)], **run)


@contextmanager
def sending(url, body, headers=None, method="POST", timeout=30):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=timeout)
    try:
        sent = {"content-type": "application/json", "authorization": f"Bearer {KEY}", "accept-encoding": "gzip"}
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method, url.removeprefix(f"http://{parts.netloc}"), data, sent | (headers or {}))
        with connection.getresponse() as response:
            yield response
    finally:
        connection.close()


def post(url, body, headers=None, timeout=30):
    with sending(url, body, headers, timeout=timeout) as response:
        return response.read()


def ask(proxy, upstream, case, protocol, answer):
    """The bytes that a client gets for this answer to the case's request."""
    return post(proxy.url + upstream.serve(answer) + PATHS[protocol], request_for(case, protocol))


def read_until(response, sign):
    received = b""
    while sign not in received:
        received += (line := response.readline())
        assert line, f"the reply ended without {sign}"
    return received


def saved_flows(path):
    with open(path, "rb") as file:
        return list(io.FlowReader(file).stream())


def save_flows(path, flows):
    with open(path, "wb") as file:
        for flow in flows:
            io.FlowWriter(file).add(flow)
    return path
