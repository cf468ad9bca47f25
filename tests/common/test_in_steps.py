import random
import re

import pytest

from dsml_lift.common import in_steps
from dsml_lift.common.jsontext import read_object, write_bytes, write_long

PATTERNS = [r"<tag>", r"`+", r"(?<![^\n])<\w+>", r"<tag(?!>)", r"<t\w*\Z"]


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(in_steps, "_STEP", 16)
    monkeypatch.setattr(in_steps, "_REACH", 8)


def random_texts():
    rng = random.Random(1)
    parts = ["<tag>", "<tag ", "\n", " ", "`", "`" * 40, "-" * 23, "-" * 70, '"\\', "\ud800", "｜"]
    return ["".join(rng.choices(parts, k=rng.randrange(30))) + rng.choice(["", "<ta"]) for _ in range(300)]


@pytest.mark.parametrize("pattern", [re.compile(each) for each in PATTERNS], ids=PATTERNS)
def test_it_finds_what_one_search_finds(pattern):
    for text in random_texts():
        for bounds in [(), (len(text) // 5, len(text) * 4 // 5)]:
            found = [match.span() for match in in_steps.find_all(pattern, text, *bounds)]
            assert found == [match.span() for match in pattern.finditer(text, *bounds)], text


def test_spaces_go_wherever_a_step_ends():
    for text in random_texts():
        assert in_steps.without_spaces(text) == "".join(text.split())


def test_json_in_pieces_is_the_same_json():
    value = {text: [text, {"empty": [[], {}, ""]}, None, 1.5, (True, 2)] for text in random_texts()}
    assert write_long(value) == write_bytes(value)


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"], ids=["plain", "byte order mark"])
def test_very_long_json_is_read_as_short_json_is(monkeypatch, start):
    value = {f"é🙂{text}": [text, "\\｜ 🙂"] for text in random_texts()}
    monkeypatch.setattr("dsml_lift.common.jsontext._VERY_LONG", 5)
    assert read_object(start + write_bytes(value)) == value
    assert read_object(start + b'{"a": "\xff"}') is None
