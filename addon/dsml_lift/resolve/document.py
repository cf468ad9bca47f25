"""What all parts of one tool's schema share: where its references lead, and what its patterns match."""

import re
from contextlib import suppress
from functools import cached_property
from typing import Any

import re2
from referencing import Registry
from referencing.jsonschema import DRAFT202012, specification_with

from dsml_lift.common.jsontext import Json, as_text

_LONGEST_PATTERN = 10_000
_ESCAPE = re.compile(r"\\(?:u([0-9A-Fa-f]{4})|.)", re.DOTALL)
_OPTIONS = re2.Options()
_OPTIONS.log_errors = False
_OPTIONS.never_capture = True
_OPTIONS.max_mem = 2**20


class Document:
    def __init__(self, root: Json) -> None:
        self._root = root
        self._targets: dict[str, Any] = {}
        self._patterns: dict[str, Any] = {}

    def target(self, node: Json) -> Any:
        """What the node's `$ref` leads to, or None."""
        reference = as_text(node.get("$ref"))
        if reference and reference not in self._targets:
            self._targets[reference] = self._look_up(reference)
        return self._targets.get(reference)

    def matches(self, pattern: str, key: str) -> bool:
        """RE2 takes linear time. A pattern that it can't read, such as one with a lookahead, matches nothing."""
        if pattern not in self._patterns:
            self._patterns[pattern] = _compiled(pattern)
        compiled = self._patterns[pattern]
        return bool(compiled and compiled.search(key.encode(errors="replace")))

    def _look_up(self, reference: str) -> Any:
        try:
            return self._resolver.lookup(reference).contents
        except Exception:  # The library expects a valid schema, and raises all kinds for others.
            return None

    @cached_property
    def _resolver(self) -> Any:
        draft = specification_with(as_text(self._root.get("$schema")), default=DRAFT202012)
        resource, address = draft.create_resource(self._root), as_text(self._root.get("$id"))
        # A registry that is given no way to retrieve anything fetches nothing.
        registry = Registry[Any]().with_resource(address, resource)
        with suppress(Exception):  # As above. Without this, each `$anchor` would be searched for anew.
            registry = registry.crawl()
        return registry.resolver(address)


def _compiled(pattern: str) -> Any:
    if len(pattern) > _LONGEST_PATTERN:
        return None
    # JavaScript and RE2 spell a code point differently.
    spelled = _ESCAPE.sub(lambda escape: rf"\x{{{escape[1]}}}" if escape[1] else escape[0], pattern)
    try:
        return re2.compile(spelled.encode(errors="replace"), _OPTIONS)
    except re2.error:
        return None
