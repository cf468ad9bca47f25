"""Ordinary answers that hold code, JSON, logs and XML. None of them means a call."""

import random
import re
import sysconfig
from functools import cache
from pathlib import Path

from tests.support.cases import tool, turn
from tests.support.inprocess import run
from tests.support.proxy import ROOT

TOOLS = [
    tool("read", path="string!", limit="integer"),
    tool("write", path="string!", content="string!"),
    tool("search", query="string!"),
    tool("test", name="string"),
]
MODELS = ("deepseek-flash", "house-model", "qwen3", "glm-5", "gemma-4", "kimi-k3", "minimax-m3")
_SUFFIXES = {".py", ".md", ".txt", ".rst", ".json", ".xml", ".html", ".toml", ".conf", ".css", ".log", ".plist"}
# A text that spells out a call's markup is no ordinary answer.
_MARKUP = re.compile(r"DSML|§|invoke|parameter[ =]|tool_call|<function=|arg_(key|value)|<[|｜]|minimax")
# A line at which the rules could go wrong.
_TEMPTING = re.compile(r"\A\W*(read|write|search|test)|[}>]\W{0,3}\Z")


@cache
def _files():
    library = Path(sysconfig.get_path("stdlib"))
    found = [
        *library.rglob("*"),
        *ROOT.glob("*"),
        *ROOT.glob("docs/*"),
        *ROOT.glob("addon/**/*"),
        *ROOT.glob("tests/*/*"),
    ]
    return sorted(path for path in found if path.suffix in _SUFFIXES and "site-packages" not in path.parts)


def answers(rng):
    """Stretches of real files, with no fence and no indent, each ending in a tempting line."""
    while True:
        lines = rng.choice(_files()).read_text("utf-8", "replace").split("\n")
        ends = [number for number, line in enumerate(lines, 1) if _TEMPTING.search(line)]
        for end in rng.sample(ends, min(3, len(ends))):
            text = "\n".join(line.strip() for line in lines[max(0, end - rng.choice([1, 3, 30])) : end])
            if not _MARKUP.search(text):
                yield rng.choice(["", "Here it is.\n\n"]) + text


def measure(count, seed):
    """The turns that were not clean, each with its report, and the number of all."""
    rng, touched = random.Random(seed), []
    for _, text in zip(range(count), answers(rng), strict=False):
        case = turn(tools=TOOLS, model=rng.choice(MODELS)) | {"content": text}
        seen, report = run(case, size=rng.choice([0, 40]))
        # A line of code may end in a colon, which is a sign of its own.
        if seen.text != text or (report.outcome != "clean" and report.problem != "announced-call"):
            touched.append((case, report))
    return touched, count
