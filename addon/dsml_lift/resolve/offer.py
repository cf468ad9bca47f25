"""The tools that a request offers: what they tell about a name or a key, and the call that a raw one means."""

from collections import defaultdict
from collections.abc import Iterable

from dsml_lift.common.jsontext import write_value
from dsml_lift.common.settings import Settings
from dsml_lift.resolve.arguments import freeform_input, matching_keys, missing_nulls, resolve_arguments
from dsml_lift.resolve.calls import Changes, NotACall, RawArgument, ToolCall
from dsml_lift.resolve.names import find_tool, is_shell
from dsml_lift.resolve.tools import Tool, spelling


class Offer:
    def __init__(self, tools: Iterable[Tool], settings: Settings) -> None:
        # Of two with one name, the later one counts, and the client's own before a hosted one.
        hosted_first = sorted(tools, key=lambda tool: not tool.is_hosted)
        self._by_name = {tool.full_name: tool for tool in hosted_first if tool.name}
        self.tools = list(self._by_name.values())
        self.names = [tool.name for tool in self.tools]
        self._settings = settings
        self._declared: dict[tuple[str | None, str], bool | None] = {}
        self._by_spelling = defaultdict(list)
        self._by_local_name = defaultdict(list)
        for tool in self.tools:
            self._by_spelling[spelling(tool.full_name)].append(tool)
            if tool.namespace:
                self._by_local_name[spelling(tool.name)].append(tool)

    def named(self, name: str) -> list[Tool]:
        """The tool with exactly this name, else those that differ from it only in spelling."""
        if name in self._by_name:
            return [self._by_name[name]]
        loose = spelling(name)
        return self._by_spelling.get(loose) or self._by_local_name.get(loose, [])

    def has(self, name: str) -> bool:
        return bool(self.named(name))

    def tool_like(self, called: Tool) -> Tool:
        """The offered tool that a native call names, with its schema, if there is one."""
        return next(iter(self.named(called.full_name)), called)

    def keys_of(self, tool: str) -> set[str]:
        return {key for each in self.named(tool) for key in each.shape.properties}

    def declares(self, tool: str | None, key: str) -> bool | None:
        """Whether the tool (any tool, for None) takes this key. None when there is no schema to ask."""
        if (tool, key) not in self._declared:
            tools = self.tools if tool is None else self.named(tool)
            schemas = [each.shape for each in tools if each.shape.is_known]
            takes = (matching_keys(key, schema) for schema in schemas)
            self._declared[tool, key] = any(takes) if schemas else None
        return self._declared[tool, key]

    def wants_text(self, tool: str, key: str | None) -> bool:
        """Whether the schema says that this key's value is a string."""
        for each in self.named(tool):
            for declared in matching_keys(key or "", each.shape):
                if each.shape.types(declared) - {"null"} == {"string"}:
                    return True
        return False

    def fits(self, name: str, arguments: list[RawArgument]) -> bool:
        """Whether the call fits the schema of the tool that it resolves to. With no such tool, any does."""
        call = self.try_resolve(name, arguments)
        return call is not None and call.fits

    def only_tool_for(self, arguments: list[RawArgument]) -> str:
        """The tool whose schema these arguments fit, if there is exactly one."""
        declaring = [
            name for name in self._by_name if all(each.key and self.declares(name, each.key) for each in arguments)
        ]
        fitting = [name for name in declaring if arguments and self.fits(name, arguments)]
        return fitting[0] if len(fitting) == 1 else ""

    def try_resolve(self, name: str, arguments: list[RawArgument]) -> ToolCall | None:
        try:
            return self.resolve(name, arguments)
        except NotACall:
            return None

    def resolve(self, name: str, arguments: list[RawArgument]) -> ToolCall:
        """Raises NotACall if the arguments can't be read without a guess."""
        match = find_tool(name, self.named(name), self.tools, self._settings)
        if isinstance(match, str):
            return self._unoffered(name, arguments, match)
        call = self._fitting_call(match.tool, arguments) if match.must_fit else self._call(match.tool, arguments)
        if not call:
            return self._unoffered(name, arguments, f"the arguments do not fit {match.tool.full_name}")
        if match.how:
            call.changes.recoveries.add(match.how)
            call.changes.steps.insert(0, f"name {name} -> {match.tool.full_name} ({match.how})")
        return call

    def _fitting_call(self, tool: Tool, arguments: list[RawArgument]) -> ToolCall | None:
        try:
            call = self._call(tool, arguments)
        except NotACall:
            return None
        return call if call.fits else None

    def _unoffered(self, name: str, arguments: list[RawArgument], why: str) -> ToolCall:
        """The call keeps its name, so that the agent's error makes the model try again."""
        call = self._call(Tool(name), arguments)
        call.offered = False
        call.changes.steps.insert(0, f"name {name} kept: {why}")
        return call

    def _call(self, tool: Tool, arguments: list[RawArgument]) -> ToolCall:
        if tool.kind == "freeform":
            text = freeform_input(arguments)
            return ToolCall(tool, text, "lifted", written={"input": text})
        changes = Changes()
        runs_commands = is_shell(tool.name.rpartition("__")[2], self._settings)
        written = resolve_arguments(arguments, tool.shape, runs_commands, changes)
        payload = write_value(written | missing_nulls(written, tool.shape, changes))
        return ToolCall(tool, payload, "lifted", written=written, changes=changes)
