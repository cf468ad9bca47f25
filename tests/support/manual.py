"""Reads the pages in docs/."""

import re

from tests.support.proxy import ROOT


def page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def section(name, heading):
    _, text = page(name).split(f"\n## {heading}\n")
    return text.partition("\n## ")[0]


def examples_in(text):
    return re.findall(r"```python\n(.*?)```", text, re.S)
