"""Installs the project in a clean environment outside the checkout, and runs the commands and a transport there.

python -m tests.check_install WHEEL_OR_URL...
"""

import json
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from tests.support import recipes
from tests.support.cases import LEAK, LS, request_for
from tests.support.proxy import CONFDIR, free_port, post, running
from tests.support.reading import read
from tests.support.upstream import Upstream, answer_for


def check(source, folder):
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


if __name__ == "__main__":
    for each in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as name:
            check(each, Path(name).resolve())
