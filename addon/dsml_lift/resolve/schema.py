"""Asks a tool's JSON Schema which keys and types it takes. Any shape is tolerated, and nothing is ever fetched."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from dsml_lift.jsontext import Json, as_list, as_object, as_text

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
    kind = _TYPES[type(value)]
    return not types or kind in types or (kind == "integer" and "number" in types)


class Schema:
    def __init__(self, root: Json) -> None:
        self._root = root
        self.properties: dict[str, list[Any]] = {}
        # A schema that lists no properties says nothing about keys; one with an empty list takes none.
        self.is_known = False
        for node in self._reachable([root], ("allOf", *_CHOICES)):
            self.is_known |= isinstance(node.get("properties"), dict)
            for key, child in as_object(node.get("properties")).items():
                self.properties.setdefault(key, []).append(child)
        self.required = {
            key for node in self._reachable([root], ("allOf",)) for key in as_list(node.get("required")) if as_text(key)
        }

    def types(self, key: str) -> set[str]:
        types: set[str] = set()
        for node in self._reachable(self.properties.get(key, []), ("allOf", *_CHOICES)):
            stated = node.get("type")
            values = [node["const"]] if "const" in node else as_list(node.get("enum"))
            if stated:
                types.update(name for name in _TYPES.values() if name == stated or name in as_list(stated))
            elif values:
                types.update(_TYPES[type(value)] for value in values)
            elif "properties" in node:
                types.add("object")
            elif not (self._target(node) or any(word in node for word in ("allOf", *_CHOICES))):
                return set()
        if types and any(as_object(node).get("nullable") is True for node in self.properties[key]):
            types.add("null")
        return types

    def only_required_string(self) -> str | None:
        strings = [key for key in self.required if has_type("", self.types(key))]
        return strings[0] if len(strings) == 1 else None

    def fits(self, arguments: Json) -> bool:
        if not self.is_known:
            return True
        declared = self.required <= arguments.keys() <= self.properties.keys()
        return declared and all(has_type(value, self.types(key)) for key, value in arguments.items())

    def _reachable(self, nodes: list[Any], through: tuple[str, ...]) -> Iterator[Json]:
        """Each node once, so a cycle of references ends."""
        waiting, seen = list(nodes), set()
        while waiting:
            node = waiting.pop()
            if isinstance(node, dict) and id(node) not in seen:
                seen.add(id(node))
                yield node
                waiting += [self._target(node), *(child for word in through for child in as_list(node.get(word)))]

    def _target(self, node: Json) -> Any:
        reference = as_text(node.get("$ref"))
        if not reference.startswith("#"):
            return None
        target: Any = self._root
        for step in unquote(reference).split("/")[1:]:
            members = {str(n): item for n, item in enumerate(target)} if isinstance(target, list) else as_object(target)
            target = members.get(step.replace("~1", "/").replace("~0", "~"))
        return target
