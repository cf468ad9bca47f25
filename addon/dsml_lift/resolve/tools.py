"""The tools that a request offers, in one form for every protocol."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator

from dsml_lift.common.jsontext import as_object, as_text
from dsml_lift.resolve.schema import Schema

Kind = Literal["function", "freeform", "tool_search"]
# Models write this in front of tools that have no namespace, and Codex puts plain tools in it.
_DEFAULT_NAMESPACE = "functions"
_JOINS = re.compile(r"[_:./-]+")


def spelling(name: str) -> str:
    """A name without regard to case or to how its namespace is joined."""
    return _JOINS.sub("_", name.lower()).removeprefix(f"{_DEFAULT_NAMESPACE}_")


class Tool(BaseModel):
    name: Annotated[str, BeforeValidator(as_text)]
    namespace: Annotated[str, BeforeValidator(as_text)] = ""
    kind: Kind = "function"
    parameters: Any = None
    # The server runs it itself, so the client has nothing to run.
    is_hosted: bool = False

    @cached_property
    def shape(self) -> Schema:
        return Schema(as_object(self.parameters))

    @property
    def full_name(self) -> str:
        return self.name if self.namespace in ("", _DEFAULT_NAMESPACE) else f"{self.namespace}::{self.name}"


class Offer:
    def __init__(self, tools: Iterable[Tool]) -> None:
        # Of two with one name, the later one counts, and the client's own before a hosted one.
        hosted_first = sorted(tools, key=lambda tool: not tool.is_hosted)
        self._by_name = {tool.full_name: tool for tool in hosted_first if tool.name}
        self.tools = list(self._by_name.values())
        self._by_spelling = defaultdict(list)
        self._by_local_name = defaultdict(list)
        for tool in self.tools:
            self._by_spelling[spelling(tool.full_name)].append(tool)
            self._by_local_name[spelling(tool.name)].append(tool)

    def named(self, name: str) -> list[Tool]:
        """The tool with exactly this name, else those that differ from it only in spelling."""
        if name in self._by_name:
            return [self._by_name[name]]
        loose = spelling(name)
        return self._by_spelling.get(loose) or self._by_local_name.get(loose, [])
