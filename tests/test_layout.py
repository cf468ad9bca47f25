"""The layout that docs/design.md describes."""

import ast
import re
from collections import Counter

from dsml_lift.common.report_names import DIALECT_NAMES
from dsml_lift.markup.dialects import DIALECTS
from tests.support.proxy import ROOT

PACKAGE = ROOT / "addon" / "dsml_lift"
# In the manual's order. Each may import only those above it.
ROOMS = re.findall(r"^  (\w+)(?:/|\.py) ", (ROOT / "docs" / "design.md").read_text("utf-8"), re.MULTILINE)
MODULES = {path.relative_to(PACKAGE): ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}


def room_of(path):
    return path.parts[0].removesuffix(".py")


def imports():
    for path, module in MODULES.items():
        for node in ast.walk(module):
            if isinstance(node, ast.Import):
                yield from ((path, each.name) for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ((path, f"{node.module}.{each.name}") for each in node.names)


def test_the_manual_lists_every_room():
    assert set(ROOMS) == {room_of(path) for path in MODULES} - {"__init__", "__main__"}


def test_imports_point_one_way():
    for path, name in imports():
        if name.startswith("dsml_lift.") and room_of(path) in ROOMS:
            allowed = ROOMS[: ROOMS.index(room_of(path)) + 1]
            assert name.split(".")[1] in allowed, f"{path} imports {name}"


def test_nothing_above_the_proxy_imports_mitmproxy():
    users = {room_of(path) for path, name in imports() if name.startswith("mitmproxy")}
    assert users.isdisjoint(ROOMS[: ROOMS.index("proxy")])


def test_no_two_classes_share_a_name():
    nodes = (node for module in MODULES.values() for node in ast.walk(module))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_each_module_says_what_it_owns():
    assert [str(path) for path, module in MODULES.items() if not ast.get_docstring(module)] == []


def test_each_dialect_that_can_be_chosen_has_a_table():
    assert tuple(DIALECTS) == DIALECT_NAMES


def test_no_two_modules_share_a_name():
    names = Counter(path.stem for path in MODULES if path.stem not in ("__init__", "command"))
    assert [name for name, count in names.items() if count > 1] == []


def test_nothing_tunes_the_process_that_it_shares():
    assert [str(path) for path, name in imports() if name.partition(".")[0] == "gc"] == []
    assert [str(path) for path, module in MODULES.items() if "setswitchinterval" in ast.dump(module)] == []
