"""Asks a tool's JSON Schema which keys and types it takes. Any shape is tolerated, and nothing is ever fetched."""

from collections.abc import Iterable, Iterator
from typing import Any

from dsml_lift.common.jsontext import Json, as_list, as_object, as_text
from dsml_lift.resolve.document import Document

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


class _Shared:
    """What is worked out once for a whole schema. A node is known by its `id`."""

    def __init__(self, root: Json) -> None:
        self.document = Document(root)
        self.types: dict[int, set[str]] = {}
        self.parts: dict[tuple[int, ...], Schema] = {}


class Schema:
    def __init__(self, root: Json, nodes: list[Any] | None = None, shared: _Shared | None = None) -> None:
        """`nodes` are the parts of the root that it stands for, if not the whole."""
        self._root = root
        self._nodes = [root] if nodes is None else nodes
        self._shared = shared or _Shared(root)
        self._document = self._shared.document
        self._declared: dict[str, list[Any]] = {}
        self._key_types: dict[str, set[str]] = {}
        objects = list(self._reachable(("allOf", *_CHOICES)))
        self.properties = _members(objects, "properties")
        self._items = [node["items"] for node in objects if "items" in node]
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
        if key not in self._key_types:
            declarations = self._declarations(key)
            self._key_types[key] = self._types_of_any(declarations) if declarations else self._other_types
        return set(self._key_types[key])

    def own_types(self) -> set[str]:
        return self._types_of_any(self._nodes)

    def part(self, key: str) -> "Schema":
        """The schema of this key's value."""
        return self._part_for(self._declarations(key))

    def items(self) -> "Schema":
        """The schema of an array's items."""
        return self._part_for(self._items)

    def only_required_string(self) -> str | None:
        strings = [key for key in self.required if has_type("", self.types(key))]
        return strings[0] if len(strings) == 1 else None

    def fits(self, arguments: Json) -> bool:
        if self.is_known and not self.required <= arguments.keys():
            return False
        return self.fits_so_far(arguments)

    def fits_so_far(self, arguments: Json) -> bool:
        """Whether they have no foreign key and no wrong type."""
        if self.is_known and not all(map(self.takes, arguments)):
            return False
        return all(has_type(value, self.types(key)) for key, value in arguments.items())

    def _part_for(self, nodes: list[Any]) -> "Schema":
        parts, name = self._shared.parts, tuple(map(id, nodes))
        if name not in parts:
            parts[name] = Schema(self._root, nodes, self._shared)
        return parts[name]

    def _declarations(self, key: str) -> list[Any]:
        if key in self.properties:
            return self.properties[key]
        if key not in self._declared:
            matching = [nodes for pattern, nodes in self._patterns.items() if self._document.matches(pattern, key)]
            self._declared[key] = [node for nodes in matching for node in nodes]
        return self._declared[key]

    def _types_of_any(self, nodes: list[Any]) -> set[str]:
        try:
            types = set[str]().union(*map(self._types_of, nodes))
        except RecursionError:
            return set()
        return types - {"integer"} if "number" in types else types

    def _types_of(self, node: Any) -> set[str]:
        """What all of the node's parts allow. A part that names no type has no say."""
        if not isinstance(node, dict):
            return set()
        known = self._shared.types
        if id(node) not in known:
            known[id(node)] = set()  # A cycle of references ends here.
            parts = [
                _widened(_own_types(node)),
                *(self._types_of(part) for part in [self._document.target(node), *as_list(node.get("allOf"))]),
                *(_either([self._types_of(each) for each in _branches(node, word)]) for word in _CHOICES),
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
                waiting += [
                    self._document.target(node),
                    *(child for word in through for child in as_list(node.get(word))),
                ]


def _members(nodes: Iterable[Json], keyword: str) -> dict[str, list[Any]]:
    members: dict[str, list[Any]] = {}
    for node in nodes:
        for key, child in as_object(node.get(keyword)).items():
            members.setdefault(key, []).append(child)
    return members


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


def _branches(node: Json, word: str) -> list[Any]:
    return [each for each in as_list(node.get(word)) if _allows_something(each)]


def _allows_something(node: Any) -> bool:
    """Zod writes `undefined` as a branch that only says "not anything"."""
    return node.keys() != {"not"} if isinstance(node, dict) else node is True


def _either(branches: list[set[str]]) -> set[str]:
    types = set[str]().union(*branches)
    # Beside branches that have a type, one with none allows all the others.
    return set(_TYPES.values()) if types and not all(branches) else types
