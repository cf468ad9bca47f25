"""Starts the real servers on loopback, with one thread, each with a model that recites a text."""

import json
import os
import subprocess
import urllib.request
from contextlib import contextmanager, suppress
from urllib.error import URLError

from tests.servers.reciter import ANSWERED, END, NOTED, write_reciter
from tests.support.cases import MODEL
from tests.support.proxy import free_port, running, wait_until

# The model starts its text anew after a tool's result that is UNFINISHED. A user's message other than PROMPT is a note.
PROMPT, UNFINISHED = "Go on.", "unfinished"
# Each server learns from its template that a thought stands in <think> and a call in <tool_call>, and parses those.
_JINJA = f"""
{{%- for tool in tools or [] %}}{{{{ tool.function.name }}}} {{% endfor %}}
{{%- for message in messages %}}<|im_start|>{{{{ message.role }}}}
{{% if message.reasoning_content %}}<think>{{{{ message.reasoning_content }}}}</think>{{% endif %}}
{{{{- message.content or "" }}}}
{{%- for call in message.tool_calls or [] %}}<tool_call>{{"name": "{{{{ call.function.name }}}}", "arguments": \
{{{{ call.function.arguments | tojson }}}}}}</tool_call>{{% endfor %}}{END}
{{%- endfor %}}
{{%- if add_generation_prompt %}}<|im_start|>assistant
{{% if messages[-1].role == "tool" and messages[-1].content != "{UNFINISHED}" %}}{ANSWERED}{{% endif %}}
{{%- if messages[-1].role == "user" and messages[-1].content != "{PROMPT}" %}}{NOTED}{{% endif %}}
{{%- endif %}}"""
_GO = f"""
{{{{- $answered := false }}}}{{{{ $noted := false }}}}{{{{ range .Tools }}}}{{{{ .Function.Name }}}} {{{{ end }}}}
{{{{- range .Messages }}}}{{{{ $answered = and (eq .Role "tool") (ne .Content "{UNFINISHED}") }}}}
{{{{- $noted = and (eq .Role "user") (ne .Content "{PROMPT}") }}}}<|im_start|>{{{{ .Role }}}}
{{{{ if .Thinking }}}}<think>{{{{ .Thinking }}}}</think>{{{{ end }}}}{{{{ .Content }}}}
{{{{- if .ToolCalls }}}}<tool_call>{{{{ range .ToolCalls }}}}{{"name": "{{{{ .Function.Name }}}}", "arguments": \
{{{{ .Function.Arguments }}}}}}{{{{ end }}}}</tool_call>{{{{ end }}}}{END}
{{{{- end }}}}<|im_start|>assistant
{{{{ if $answered }}}}{ANSWERED}{{{{ end }}}}{{{{ if $noted }}}}{NOTED}{{{{ end }}}}"""


def _is_healthy(url):
    with suppress(URLError), urllib.request.urlopen(f"{url}/health") as reply:
        return json.load(reply)["status"] == "ok"


@contextmanager
def llama_server(folder, text, after_note=""):
    model, port = write_reciter(folder / "model.gguf", text, _JINJA, after_note), free_port()
    command = ["llama-server", "--model", model, "--alias", MODEL, "--host", "127.0.0.1", "--port", str(port)]
    with running([*command, "--offline", "--threads", "1", "--parallel", "1"], port) as server:
        wait_until(lambda: _is_healthy(server.url))
        yield server.url


@contextmanager
def ollama_server(folder, text, after_note=""):
    model, port = write_reciter(folder / "model.gguf", text, _JINJA, after_note), free_port()
    (folder / "Modelfile").write_text(f'FROM {model}\nPARAMETER num_thread 1\nTEMPLATE """{_GO}"""\n')
    variables = {"HOME": str(folder), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    with running(["ollama", "serve"], port, env=variables) as server:
        create = ["ollama", "create", MODEL, "--file", folder / "Modelfile"]
        subprocess.run(create, env=os.environ | variables, check=True, capture_output=True, timeout=60)
        yield server.url


SERVERS = {"llama-cpp": llama_server, "ollama": ollama_server}
