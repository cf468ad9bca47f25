"""Starts the real servers on loopback, with the real model on one thread."""

import json
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tests.measure.real_model import installing
from tests.support.proxy import free_port, running, wait_until

MODEL = "smollm2"
CONTEXT = 2048


def _said(role, text):
    return f"<|im_start|>{role}\n{text}<|im_end|>\n"


def _example_call(name, result, **arguments):
    call = json.dumps({"name": name, "arguments": arguments})
    response = f"<tool_response>\n{result}\n</tool_response>"
    return _said("assistant", f"<tool_call>\n{call}\n</tool_call>") + _said("user", response)


_RULES = "You are a coding agent. Do each step of the task with a tool call. These are the tools:"
# The model calls tools only once it has seen some calls. They stand in the template and not in the request, so that
# the proxy sees a first step as it would from a real agent: with no call in the history.
EXAMPLES = "".join(
    [
        _said("user", "Run uname -a."),
        _example_call("bash", "Linux", command="uname -a"),
        _said("assistant", "The system is Linux."),
        _said("user", "Read todo.txt."),
        _example_call("read_file", "Buy milk", path="todo.txt"),
        _said("assistant", "It says to buy milk."),
        _said("user", "Run mkdir out, then run du -sh out."),
        _example_call("bash", "exit code 0", command="mkdir out"),
        _example_call("bash", "4K out", command="du -sh out"),
        _said("assistant", "I made the folder, and it takes 4K."),
    ]
)
# Both templates write the Hermes format, and each server learns from its own how to parse a call.
JINJA = (
    f"<|im_start|>system\n{_RULES}\n"
    "{% for tool in tools or [] %}{{ tool.function | tojson }}\n{% endfor %}<|im_end|>\n"
    f"{EXAMPLES}"
    "{% for message in messages %}{% if message.role == 'tool' %}"
    "<|im_start|>user\n<tool_response>\n{{ message.content }}\n</tool_response>"
    "{% else %}<|im_start|>{{ message.role }}\n{{ message.content or '' }}"
    "{% for call in message.tool_calls or [] %}<tool_call>\n"
    '{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}\n</tool_call>'
    "{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
GO = (
    f"<|im_start|>system\n{_RULES}\n"
    "{{ range .Tools }}{{ json .Function }}\n{{ end }}<|im_end|>\n"
    f"{EXAMPLES}"
    '{{ range .Messages }}{{ if eq .Role "tool" }}'
    "<|im_start|>user\n<tool_response>\n{{ .Content }}\n</tool_response>"
    "{{ else }}<|im_start|>{{ .Role }}\n{{ .Content }}"
    "{{ if .ToolCalls }}<tool_call>\n{{ range .ToolCalls }}"
    '{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}\n{{ end }}</tool_call>'
    "{{ end }}{{ end }}<|im_end|>\n{{ end }}"
    "<|im_start|>assistant\n"
)


@contextmanager
def _llama_cpp(*options):
    port = free_port()
    command = [installing.program("llama.cpp", "llama-server"), "--model", installing.model(), "--alias", MODEL]
    command += ["--host", "127.0.0.1", "--port", str(port), "--offline", "--jinja", "--chat-template", JINJA]
    command += ["--threads", "1", "--parallel", "1", "--ctx-size", str(CONTEXT), "--cache-ram", "0"]
    # A batch of 32 tokens or more would go to BLAS, which is slower than our CPU library.
    command += ["--ubatch-size", "24", *options]
    with running(command, port, env={"LD_PRELOAD": str(installing.cpu_library())}) as server:
        wait_until(lambda: "server is listening" in server.log)
        yield server.url


@contextmanager
def _ollama():
    parameters = f"PARAMETER num_thread 1\nPARAMETER num_ctx {CONTEXT}"
    modelfile = f'FROM {installing.model()}\n{parameters}\nTEMPLATE """{GO}"""\n'
    with tempfile.TemporaryDirectory() as folder, installing.ollama_with(Path(folder), MODEL, modelfile) as url:
        yield url


SERVERS = {
    "llama-cpp": _llama_cpp,
    "llama-cpp-no-parser": partial(_llama_cpp, "--skip-chat-parsing"),
    "ollama": _ollama,
}
