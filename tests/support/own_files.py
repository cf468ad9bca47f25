"""Writes each text file of this repository through a leaked call. Many of them hold tags or a bare marker."""

import subprocess
from pathlib import Path

from tests.support.cases import block, dsml, turn
from tests.support.inprocess import run

ROOT = Path(__file__).parents[2]


def contents():
    """Each file as it is, and once more with the marker where it has the shorthand for it."""
    names = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    for name in names.split("\0")[:-1]:
        if (ROOT / name).exists() and not name.endswith(".png"):
            text = (ROOT / name).read_bytes().decode(errors="replace")
            yield name, text
            yield from [(f"{name} with markers", dsml(text))] * ("§" in text)


def verdict(name, content):
    # block() would turn the shorthand into the marker, so the content goes in afterwards.
    markup = block("write_file", path=name, content="\0").replace("\0", content)
    seen, report = run(turn() | {"content": markup}, size=4096)
    if seen.calls == [{"name": "write_file", "arguments": {"path": name, "content": content}}]:
        return "exact"
    return "wrong" if seen.calls else "refused" if report.outcome == "unrecovered" else "silent"


def measure():
    return {name: verdict(name, content) for name, content in contents()}
