"""A tool, in one form for every protocol."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from dsml_lift.common.jsontext import as_object
from dsml_lift.resolve.schema import Schema

Kind = Literal["function", "freeform", "tool_search"]
# Models write this in front of tools that have no namespace, and Codex puts plain tools in it.
_DEFAULT_NAMESPACE = "functions"
_JOINS = re.compile(r"[_:./-]+")


def spelling(name: str) -> str:
    """A name without regard to case or to how its namespace is joined."""
    return _JOINS.sub("_", name.lower()).removeprefix(f"{_DEFAULT_NAMESPACE}_")


@dataclass
class Tool:
    name: str
    namespace: str = ""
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
