"""A long native call streams to real agents as it does with no proxy, and one that goes wrong on the way never runs."""

import json
import os
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.agents.model import Model, leaked, native, proof_in
from tests.agents.programs import SETUPS, opencode, run_agent
from tests.agents.python_agents import PYTHON
from tests.agents.writing import EARLY_STARTERS, LINES, file_in, shell_call, stream_of, write_call
from tests.support.cases import MODEL
from tests.support.proxy import KEY, wait_until
from tests.support.upstream import Answer

with_and_without = pytest.mark.parametrize("is_proxied", [False, True], ids=["direct", "proxied"])


class Gate:
    """A part of an answer. Upstream waits here for a condition, and notes whether it came."""

    def __init__(self, condition):
        self._condition, self.has_opened = condition, False

    def __call__(self):
        with suppress(AssertionError):
            self.has_opened = bool(wait_until(self._condition))


def with_gate_halfway(events, gate):
    half = len(events) // 2
    return Answer([*events[:half], gate, *events[half:]])


@contextmanager
def overheard(port):
    """Yields a URL that leads to the port, and the bytes that have reached its clients so far."""
    heard = bytearray()

    def copy(source, target, kept):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
                kept += data
            target.shutdown(socket.SHUT_WR)

    def relay(client, *_):
        with socket.create_connection(("127.0.0.1", port)) as server:
            threading.Thread(target=copy, args=(client, server, bytearray()), daemon=True).start()
            copy(server, client, heard)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), relay) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_address[1]}", heard
        finally:
            listener.shutdown()


def has_heard_a_third(heard, events):
    return events[len(events) // 3] in heard


@with_and_without
@pytest.mark.parametrize(("agent", "protocol"), [*EARLY_STARTERS, (opencode, "responses"), (opencode, "messages")])
def test_a_command_starts_while_a_file_is_still_arriving(proxy, upstream, tmp_path, agent, protocol, is_proxied):
    events = stream_of([shell_call(agent, "echo one >> proof.txt"), write_call(agent, tmp_path, LINES)], protocol)
    with overheard((proxy if is_proxied else upstream).port) as (url, heard):
        gate = Gate(lambda: proof_in(tmp_path) and has_heard_a_third(heard, events))
        model = Model(upstream, protocol, with_gate_halfway(events, gate))
        result = run_agent(agent, tmp_path, url + model.prefix, protocol)
    assert gate.has_opened
    assert (proof_in(tmp_path), file_in(tmp_path), len(model.requests)) == ("one\n", LINES, 2), result.stderr


@with_and_without
@pytest.mark.parametrize(("prefix", "protocol"), [("openai-chat", "chat"), ("openai-responses", "responses")])
def test_pydantic_ai_gets_partial_results(proxy, upstream, tmp_path, prefix, protocol, is_proxied):
    steps, file = LINES.splitlines(), tmp_path / "counts"

    def counts():
        return set(map(int, file.read_text().split())) if file.exists() else set()

    events = stream_of([{"name": "final_result", "arguments": json.dumps({"steps": steps})}], protocol)
    gate = Gate(lambda: len(counts()) > len(steps) // 3)
    model = Model(upstream, protocol, with_gate_halfway(events, gate))
    variables = {
        "OPENAI_BASE_URL": f"{(proxy if is_proxied else upstream).url}{model.prefix}/v1",
        "OPENAI_API_KEY": KEY,
    }
    command = [PYTHON, Path(__file__).with_name("pydantic_ai_program.py"), f"{prefix}:{MODEL}", file]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert gate.has_opened
    assert counts() >= set(range(1, len(steps) + 1))


@pytest.mark.parametrize(("agent", "protocol"), SETUPS)
def test_a_file_that_runs_on_into_a_call_is_not_written(proxy, upstream, tmp_path, agent, protocol):
    opener = leaked(agent, "echo spoiled >> proof.txt").partition("</")[0]
    events = stream_of([write_call(agent, tmp_path, f"{LINES}Next I look.\n\n{opener}")], protocol)
    with overheard(proxy.port) as (url, heard):
        gate = Gate(lambda: has_heard_a_third(heard, events))
        model = Model(upstream, protocol, with_gate_halfway(events, gate), native(agent, "echo two >> proof.txt"))
        result = run_agent(agent, tmp_path, url + model.prefix, protocol)
    assert gate.has_opened, "the call did not stream"
    assert file_in(tmp_path) is None
    assert (result.returncode, proof_in(tmp_path), len(model.requests)) == (0, "two\n", 3), result.stderr
