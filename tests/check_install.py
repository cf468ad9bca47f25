"""Installs the project in clean environments outside the checkout, and uses it there.

python -m tests.check_install WHEEL_OR_URL...   with pip: the commands and a transport
python -m tests.check_install pipx uv           as the README says: each `dsml-lift` command of the manual
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from tests.support import recipes
from tests.support.cases import LEAK, LS, request_for
from tests.support.proxy import CONFDIR, KEY, ROOT, free_port, post, running
from tests.support.reading import read
from tests.support.upstream import Upstream, answer_for

INSTALLS = {"pipx": "pipx install", "uv": "uv tool install"}
ADDITIONS = {"pipx": "pipx inject mitmproxy .", "uv": "uv tool install mitmproxy --with ."}
PROGRAMS = ("mitmdump", "mitmproxy", "mitmweb")
# It stands for each agent that the manual names, and fails unless its call is lifted.
AGENT = """#!{python}
from urllib.request import Request, urlopen
reply = urlopen(Request("{url}/chat/completions", {body!r}, {{"content-type": "application/json"}})).read()
assert b"DSML" not in reply and b"tool_calls" in reply, reply
"""


class Leaking(Upstream):
    def answer(self, request):
        return recipes.answer_to(request, LEAK)


def check_pip(source, folder):
    venv.create(folder, with_pip=True)
    subprocess.run([folder / "bin" / "pip", "install", "-q", source], check=True, cwd=folder)
    command, port = folder / "bin" / "dsml-lift", free_port()

    def output(*arguments):
        return subprocess.run([command, *arguments], check=True, cwd=folder, stdout=subprocess.PIPE, text=True).stdout

    assert Path(output("script").strip()).is_relative_to(folder)
    with Upstream() as upstream:
        base = upstream.serve(answer_for(LEAK, "chat"))
        with running(
            [command, "serve", upstream.url, "--port", str(port), *CONFDIR, "-w", "saved"], port, cwd=folder
        ) as proxy:
            assert read(post(f"{proxy.url}{base}/chat/completions", request_for(LEAK, "chat")), "chat").calls == [LS]
    assert json.loads(output("report", "saved", "--json"))["outcomes"] == {"lifted": 1}
    assert output("run", "--", "echo", "ran") == "ran\n"
    subprocess.run([folder / "bin" / "pip", "install", "-q", "openai"], check=True, cwd=folder)
    with Upstream() as upstream:
        recipes.check(folder / "bin" / "python", recipes.RECIPES["openai"], upstream, recipes.TURNS["dead"], path="")
    print(f"{source}: serve, report, run, script and the transport work")


def commands_in_the_manual():
    pages = [path.read_text("utf-8") for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))]
    shell = "".join(block for page in pages for block in re.findall(r"```sh\n(.*?)```", page, re.S))
    lines = [line.partition(" #")[0].strip(" &") for line in shell.replace("\\\n", "").splitlines()]
    assert [line for line in lines if line.startswith(PROGRAMS)] == [], "the install gives no such command"
    return [line for line in lines if line.startswith("dsml-lift ")]


class Home:
    """A new user's, with a clone. Only the installer's commands and the agents are added to the system's PATH."""

    def __init__(self, folder, upstream):
        self.bin, self.clone, self.upstream = folder / "bin", folder / "clone", upstream
        shutil.copytree(ROOT, self.clone, ignore=shutil.ignore_patterns(".*", "tests", "__pycache__"))
        self.bin.mkdir()
        body = json.dumps(request_for(LEAK, "chat")).encode()
        for agent in ("codex", "claude", "opencode", "pi", "python"):
            (self.bin / agent).write_text(AGENT.format(python=sys.executable, url=upstream.url, body=body))
            (self.bin / agent).chmod(0o755)
        places = {"PIPX_HOME": folder / "pipx", "PIPX_MAN_DIR": folder / "man", "UV_TOOL_DIR": folder / "uv"}
        places |= {"PIPX_BIN_DIR": self.bin, "UV_TOOL_BIN_DIR": self.bin}
        # pipx would hand its work to uv, if that is there.
        self.installing = os.environ | places | {"PYTHONPATH": "", "PIPX_DEFAULT_BACKEND": "pip"}
        self.using = {
            "HOME": str(folder),
            "PATH": f"{self.bin}:{os.defpath}",
            "PYTHONPATH": "",
            "DEEPSEEK_API_KEY": KEY,
        }

    def output(self, command, status=0, env=None):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        ran = subprocess.run(["bash", "-c", command], cwd=self.clone, env=env or self.using, timeout=240, **streams)
        assert ran.returncode == status, f"{command}\n{ran.stdout}"
        assert "Traceback" not in ran.stdout, f"{command}\n{ran.stdout}"
        return ran.stdout

    def follow(self, command):
        """Runs a command of the manual, with the mock for each server, a sample for each file, and free ports."""
        name, port = command.split()[1], free_port()
        command = re.sub(r"https?://[\w.-]+(:\d+)?", self.upstream.url, command)
        command = re.sub(r" ~/\S+", " flows/well-formed.flow", command)
        command = re.sub(r"(--metrics-port) \d+", rf"\1 {free_port()}", command)
        command = re.sub(r"\b8080\b", str(port), command)
        if name == "COMMAND":
            for each in re.search(r"{(.*?)}", self.output("dsml-lift --help"))[1].split(","):
                # mitmproxy ends its own help with status 1.
                assert "usage:" in self.output(command.replace("COMMAND", each), status=int(each in PROGRAMS))
        elif name == "run":
            self.output(command.replace(" run ", f" run --host 127.0.0.1:{self.upstream.port} ", 1))
        elif name == "check":
            assert "server has no parser" in self.output(command, status=1)
        elif name == "serve":
            self.start(f"{command} --port {port}", port, lifts="--server-replay" not in command)
        elif name == "mitmweb":
            self.start(f"{command} --web-port {port} --no-web-open-browser", port, lifts=False)
        elif "--mode" in command:
            self.start(command, port, lifts=True)
        else:
            self.output(command)

    def start(self, command, port, lifts):
        with running(["bash", "-c", f"exec {command}"], port, cwd=self.clone, env=self.using) as proxy:
            if lifts:
                assert read(post(f"{proxy.url}/v1/chat/completions", request_for(LEAK, "chat")), "chat").calls == [LS]
            assert "Traceback" not in proxy.log, proxy.log


def check_tool(tool, folder):
    assert f"{INSTALLS[tool]} ." in (ROOT / "README.md").read_text("utf-8")
    with Leaking() as upstream:
        home = Home(folder, upstream)
        home.output(f"{INSTALLS[tool]} mitmproxy", env=home.installing)
        own = [(home.bin / program).resolve() for program in PROGRAMS]
        home.output(f"{INSTALLS[tool]} .", env=home.installing)
        assert [(home.bin / program).resolve() for program in PROGRAMS] == own

        commands = commands_in_the_manual()
        for command in commands:
            home.follow(command)
        assert '"lifted"' in home.output("dsml-lift report out.flow --json")

        for program in ("mitmdump", "mitmweb --no-web-open-browser"):
            for script in ("addon/dsml.py", "$(dsml-lift script)"):
                said = home.output(f"{program} -n -s {script}", status=1)
                assert said.count("can't run in this mitmproxy") == 1, said
        assert f"`{ADDITIONS[tool]}`" in said
        home.output(ADDITIONS[tool], env=home.installing)
        assert "dsml: lifted" in home.output("mitmdump -s addon/dsml.py -nr flows/garbled-wrapper.flow")
        versions = home.output("dsml-lift mitmdump --version").splitlines()[:2]
    print(f"{tool}: the manual's {len(commands)} commands work ({' '.join(' '.join(versions).split())})")


if __name__ == "__main__":
    for each in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as name:
            check = check_tool if each in INSTALLS else check_pip
            check(each, Path(name).resolve())
