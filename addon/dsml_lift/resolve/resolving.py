"""Resolves a raw call against the offered tools."""

from dataclasses import dataclass, field
from functools import cached_property

from dsml_lift.common.jsontext import Json, write_value
from dsml_lift.common.settings import Settings
from dsml_lift.markup.pieces import NotACall, RawCall
from dsml_lift.resolve.arguments import freeform_input, missing_nulls, resolve_arguments
from dsml_lift.resolve.changes import Changes
from dsml_lift.resolve.names import find_tool, is_shell
from dsml_lift.resolve.tools import Offer, Tool


@dataclass
class ResolvedCall:
    tool: Tool
    # A freeform tool's text stands under "input".
    arguments: Json
    offered: bool
    changes: Changes
    id: str = ""
    # The keys that the model left out, and that were filled with null.
    filled: set[str] = field(default_factory=set)
    dialect: str = "dsml"

    @property
    def written(self) -> Json:
        """The arguments that the model gave."""
        return {key: value for key, value in self.arguments.items() if key not in self.filled}

    @cached_property
    def payload(self) -> str:
        """The arguments as the wire carries them."""
        return str(self.arguments["input"]) if self.tool.kind == "freeform" else write_value(self.arguments)


def resolve(raw: RawCall, offer: Offer, settings: Settings) -> ResolvedCall:
    """Raises NotACall if the arguments can't be read without a guess."""
    match = find_tool(raw.name, offer, settings)
    if isinstance(match, str):
        return _unoffered(raw, match, settings)
    call = _fitting_call(raw, match.tool, settings) if match.must_fit else _call(raw, match.tool, True, settings)
    if not call:
        return _unoffered(raw, f"the arguments do not fit {match.tool.full_name}", settings)
    if match.how:
        call.changes.recoveries.add(match.how)
        call.changes.steps.insert(0, f"name {raw.name} -> {match.tool.full_name} ({match.how})")
    return call


def _fitting_call(raw: RawCall, tool: Tool, settings: Settings) -> ResolvedCall | None:
    try:
        call = _call(raw, tool, True, settings)
    except NotACall:
        return None
    return call if tool.shape.fits(call.arguments) else None


def _unoffered(raw: RawCall, why: str, settings: Settings) -> ResolvedCall:
    """The call keeps its name, so that the agent's error makes the model try again."""
    call = _call(raw, Tool(name=raw.name), False, settings)
    call.changes.steps.insert(0, f"name {raw.name} kept: {why}")
    return call


def _call(raw: RawCall, tool: Tool, offered: bool, settings: Settings) -> ResolvedCall:
    changes = Changes(set(raw.repaired))
    if tool.kind == "freeform":
        return ResolvedCall(tool, {"input": freeform_input(raw.arguments)}, offered, changes, dialect=raw.dialect)
    runs_commands = is_shell(tool.name.rpartition("__")[2], settings)
    arguments = resolve_arguments(raw.arguments, tool.shape, runs_commands, changes)
    nulls = missing_nulls(arguments, tool.shape, changes)
    return ResolvedCall(tool, arguments | nulls, offered, changes, filled=set(nulls), dialect=raw.dialect)
