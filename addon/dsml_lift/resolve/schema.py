"""Asks a tool's JSON Schema which keys and types it takes. Any shape is tolerated, and nothing is ever fetched."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from referencing import Registry
from referencing.jsonschema import DRAFT202012, specification_with

from dsml_lift.jsontext import Json, as_list, as_object, as_text

# bool stands before int, of which it is a kind.
_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_CHOICES = ("anyOf", "oneOf")


def has_type(value: Any, types: set[str]) -> bool:
    """An empty set of types allows anything."""
    return not types or _type_of(value) in _widened(types)


class Schema:
    def __init__(self, root: Json, nodes: list[Any] | None = None) -> None:
        """`nodes` are the parts of the root that it stands for, if not the whole."""
        self._root = root
        self._nodes = [root] if nodes is None else nodes
        self._targets: dict[str, Any] = {}
        objects = list(self._reachable(("allOf", *_CHOICES)))
        self.properties = _members(objects, "properties")
        self._patterns = _members(objects, "patternProperties")
        # `true` and `{}` give no type. They say that other keys are tolerated, not that the tool obeys them.
        self._other_types = self._types_of_any([node.get("additionalProperties") for node in objects])
        # A schema that lists no properties says nothing about keys; one with an empty list takes none.
        self.is_known = bool(self._patterns) or any(isinstance(node.get("properties"), dict) for node in objects)
        listed = [key for node in self._reachable(("allOf",)) for key in as_list(node.get("required")) if as_text(key)]
        # Strict mode can't leave a key out, so it writes an optional key as required and nullable.
        self.null_if_absent = [key for key in dict.fromkeys(listed) if "null" in self.types(key)]
        self.required = set(listed).difference(self.null_if_absent)

    def declares(self, key: str) -> bool:
        """Whether it names the key, outright or by a pattern."""
        return bool(self._declarations(key))

    def takes(self, key: str) -> bool:
        return bool(self._other_types) or self.declares(key)

    def types(self, key: str) -> set[str]:
        declarations = self._declarations(key)
        return self._types_of_any(declarations) if declarations else set(self._other_types)

    def own_types(self) -> set[str]:
        return self._types_of_any(self._nodes)

    def part(self, key: str) -> "Schema":
        """The schema of this key's value."""
        return Schema(self._root, self._declarations(key))

    def items(self) -> "Schema":
        """The schema of an array's items."""
        return Schema(self._root, [node.get("items") for node in self._reachable(("allOf", *_CHOICES))])

    def only_required_string(self) -> str | None:
        strings = [key for key in self.required if has_type("", self.types(key))]
        return strings[0] if len(strings) == 1 else None

    def fits(self, arguments: Json) -> bool:
        if self.is_known and not (self.required <= arguments.keys() and all(map(self.takes, arguments))):
            return False
        return all(has_type(value, self.types(key)) for key, value in arguments.items())

    def _declarations(self, key: str) -> list[Any]:
        return self.properties.get(key) or [
            node for pattern, nodes in self._patterns.items() if _matches(pattern, key) for node in nodes
        ]

    def _types_of_any(self, nodes: list[Any]) -> set[str]:
        known: dict[int, set[str]] = {}
        try:
            types = set[str]().union(*(self._types_of(node, known) for node in nodes))
        except RecursionError:
            return set()
        return types - {"integer"} if "number" in types else types

    def _types_of(self, node: Any, known: dict[int, set[str]]) -> set[str]:
        """What all of the node's parts allow. A part that names no type has no say."""
        if not isinstance(node, dict):
            return set()
        if id(node) not in known:
            known[id(node)] = set()  # A cycle of references ends here.
            parts = [
                _widened(_own_types(node)),
                *(self._types_of(part, known) for part in [self._target(node), *as_list(node.get("allOf"))]),
                *(_either([self._types_of(each, known) for each in as_list(node.get(word))]) for word in _CHOICES),
            ]
            if stated := [part for part in parts if part]:
                known[id(node)] = set.intersection(*stated) | ({"null"} if node.get("nullable") is True else set())
        return known[id(node)]

    def _reachable(self, through: tuple[str, ...]) -> Iterator[Json]:
        """The root and its parts, each once, so a cycle of references ends."""
        waiting, seen = list(self._nodes), set()
        while waiting:
            node = waiting.pop()
            if isinstance(node, dict) and id(node) not in seen:
                seen.add(id(node))
                yield node
                waiting += [self._target(node), *(child for word in through for child in as_list(node.get(word)))]

    def _target(self, node: Json) -> Any:
        reference = as_text(node.get("$ref"))
        if reference and reference not in self._targets:
            self._targets[reference] = _look_up(reference, self._root)
        return self._targets.get(reference)


def _look_up(reference: str, root: Json) -> Any:
    draft = specification_with(as_text(root.get("$schema")), default=DRAFT202012)
    try:
        # An empty registry has no way to retrieve anything.
        return Registry[Any]().resolver_with_root(draft.create_resource(root)).lookup(reference).contents
    except Exception:  # The library expects a valid schema, and raises all kinds for others.
        return None


def _members(nodes: Iterable[Json], keyword: str) -> dict[str, list[Any]]:
    members: dict[str, list[Any]] = {}
    for node in nodes:
        for key, child in as_object(node.get(keyword)).items():
            members.setdefault(key, []).append(child)
    return members


def _matches(pattern: str, key: str) -> bool:
    try:
        return re.search(pattern, key) is not None
    except (re.error, OverflowError, RecursionError):
        return False


def _type_of(value: Any) -> str:
    return next(name for kind, name in _TYPES.items() if isinstance(value, kind))


def _widened(types: set[str]) -> set[str]:
    return types | {"integer"} if "number" in types else types


def _own_types(node: Json) -> set[str]:
    if stated := node.get("type"):
        return {name for name in _TYPES.values() if name == stated or name in as_list(stated)}
    if values := [node["const"]] if "const" in node else as_list(node.get("enum")):
        return set(map(_type_of, values))
    return {"object"} if "properties" in node else set()


def _either(branches: list[set[str]]) -> set[str]:
    types = set[str]().union(*branches)
    # An optional value of any type is written as a branch with no type, beside null.
    return set(_TYPES.values()) if types == {"null"} and not all(branches) else types
