"""Runs the transport's recipes as docs/library.md gives them."""

import os
import subprocess

from tests.support.cases import block, turn
from tests.support.manual import examples_in, page, section
from tests.support.proxy import KEY, ROOT
from tests.support.upstream import answer_for

SECTION = section("library.md", "Other clients")
_BEGINNING, *_PARTS = SECTION.split("\n### ")
RECIPES = {"openai": examples_in(page("library.md"))[0]} | {
    part.partition("\n")[0]: examples_in(_BEGINNING)[0] + examples_in(part)[0] for part in _PARTS
}
GREETING = "Hello from the tool."
LEAK = turn("I'll say it.\n\n" + block("say", text=GREETING))
DEAD = turn(LEAK["content"].partition(" the tool")[0])
TURNS = {"leak": [LEAK], "dead": [DEAD, LEAK]}


def answer_to(request, said, protocol="chat"):
    return answer_for(said, protocol, 5 if request.json.get("stream") else 0)


def run(python, code, url, *arguments, path=ROOT / "addon"):
    """What the program prints. `path` has the package."""
    environment = {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": str(path),
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_KEY": KEY,
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": KEY,
        "LITELLM_LOCAL_MODEL_COST_MAP": "true",  # Or else it fetches its prices.
    }
    program = code + "\nimport sys; assert 'mitmproxy' not in sys.modules"
    ran = subprocess.run(
        [python, "-c", program, *arguments], env=environment, capture_output=True, text=True, timeout=300
    )
    assert ran.returncode == 0, ran.stderr
    assert "Traceback" not in ran.stderr
    return ran.stdout


def check(python, code, upstream, turns, protocol="chat", path=ROOT / "addon"):
    """The tool runs once, and each broken turn is followed by the same request."""
    requests = []

    def model(request):
        requests.append(request)
        said = turns[len(requests) - 1] if len(requests) <= len(turns) else turn("All done.")
        return answer_to(request, said, protocol)

    url = upstream.url + upstream.serve(model)
    printed = run(python, code, url, path=path)
    assert printed.count(GREETING) == 1
    assert [each.body for each in requests[: len(turns)]] == [requests[0].body] * len(turns)
    after_the_call = requests[len(turns) :]
    runs_the_tool = "[say]" in code or "function_tool(say)" in code
    assert [b"Shown." in each.body for each in after_the_call] == ([True] if runs_the_tool else [])
