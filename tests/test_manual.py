"""The manual's links lead somewhere, and its reference has the names that the code has."""

import re

import pytest

from dsml_lift.common.report_names import DIALECT_NAMES, Problem, Reason, Recovery
from dsml_lift.common.settings import Settings
from dsml_lift.explain.advice import CAUSES
from dsml_lift.explain.glossary import OUTCOMES
from dsml_lift.proxy import record
from tests.support.manual import section
from tests.support.proxy import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def prose_of(path):
    return re.sub(r"^```.*?^```", "", path.read_text("utf-8"), flags=re.S | re.M)


def anchors_in(path):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(path), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, path):
    file, _, anchor = link.partition("#")
    target = path.parent / file if file else path
    return target.exists() and (not anchor or anchor in anchors_in(target))


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_every_relative_link_resolves(path):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(path))
    assert [link for link in links if not leads_somewhere(link, path)] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((\S+\.md)\)", prose_of(PAGES[0]), re.M)
    assert {ROOT / each for each in listed} == set(PAGES[1:])


@pytest.mark.parametrize(
    ("heading", "names"), [("Outcomes", OUTCOMES), ("Problems", Problem), ("Recoveries", Recovery)]
)
def test_each_name_has_a_row(heading, names):
    rows = re.findall(r"^[|-] `([a-z-]+)`", section("reference.md", heading), re.M)
    assert sorted(rows) == sorted(names)


@pytest.mark.parametrize(("heading", "names"), [("Reasons", Reason), ("Causes", CAUSES)])
def test_each_name_is_in_a_group(heading, names):
    groups = section("reference.md", heading).partition("\n- ")[2]
    assert sorted(re.findall(r"`([a-z-]+)`", groups)) == sorted(names)


def test_each_option_is_shown_with_its_default():
    shown = set(re.findall(r"`dsml_(\w+)=(\w*)`", section("reference.md", "Options")))
    defaults = {name: field.default for name, field in Settings.model_fields.items()}
    assert {
        (name, str(default).lower() if default in (True, False) else default or "")
        for name, default in defaults.items()
    } <= shown


def test_each_key_of_the_flow_record_is_shown():
    shown = set(re.findall(r"`(dsml_\w+)`", section("reference.md", "The flow record")))
    assert shown == {*record._KEYS, record._RESTORED}


def test_each_dialect_is_named():
    assert set(re.findall(r"`([\w-]+)`", section("agents.md", "Other models"))) == set(DIALECT_NAMES)
