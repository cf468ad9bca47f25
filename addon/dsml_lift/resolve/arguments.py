"""Moves a call's values to the keys that a schema declares, and gives them its types."""

import re
from collections import Counter
from decimal import Decimal
from typing import Any

from dsml_lift.common.jsontext import INVALID, Json, read_value
from dsml_lift.common.report_names import Reason, Recovery
from dsml_lift.resolve.calls import Changes, Encoding, NotACall, RawArgument, raw_arguments
from dsml_lift.resolve.command_lists import COMMAND_KEYS, fit_command
from dsml_lift.resolve.schema import Schema, has_type

WRAPPER_KEYS = frozenset({"arguments", "args", "input", "parameters", "params", "tool_params", "tool_input"})
_SYNONYMS = [
    COMMAND_KEYS,
    {"path", "filepath", "file", "filename"},
    {"workdir", "cwd", "workingdirectory", "workingdir"},
    {"content", "contents", "filetext"},
    {"oldstring", "oldstr", "oldtext"},
    {"newstring", "newstr", "newtext"},
]
_SHORT_NUMBER = re.compile(r"\s*[-.\d]{1,40}(?:[eE][-+]?\d{1,3})?\s*")
# Such as NaN or 30s: the model meant it, and the agent will say what it wants instead.
_PLAIN_WORDS = re.compile(r"[\w.+-][\w.+ -]*")
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_SEPARATORS = re.compile(r"[\s_.-]+")


def matching_keys(key: str, schema: Schema) -> list[str]:
    """The declared keys that a key may mean."""
    if schema.declares(key):
        return [key]
    loose = _loose(key)
    synonyms = next((group for group in _SYNONYMS if loose in group), set())
    alike = [declared for declared in schema.properties if _loose(declared) == loose]
    return alike or [declared for declared in schema.properties if _loose(declared) in synonyms]


def resolve_arguments(arguments: list[RawArgument], schema: Schema, is_shell: bool, changes: Changes) -> Json:
    arguments = _unwrap(arguments, schema, is_shell, changes)
    if is_shell:
        arguments = fit_command(arguments, schema, changes)
    written = {argument.key for argument in arguments}
    targets = [_target(argument.key, written, schema, is_shell) for argument in arguments]
    claims = Counter(targets)
    resolved = {}
    for argument, target in zip(arguments, targets, strict=True):
        key = target if claims[target] == 1 else argument.key
        if key is None:
            raise NotACall(Reason.BAD_ARGUMENTS, "a value has no key, and the tool has no single place for it")
        if key != argument.key:
            renamed = argument.key is not None and key in matching_keys(argument.key, schema)
            recovery = Recovery.KEY_RENAMED if renamed else Recovery.KEY_ASSIGNED
            changes.add(recovery, f"key {argument.key or '(none)'} -> {key}")
        if argument.tree is None:
            resolved[key] = _typed(key, argument, schema.types(key), changes)
        else:
            resolved[key] = _typed_tree(key, argument.tree, schema.types(key), schema.part(key))
        if resolved[key] is None and key not in schema.required and not has_type(None, schema.types(key)):
            del resolved[key]
            changes.add(Recovery.NULL_DROPPED, f"key {key} left out, as it can't be null")
    return resolved


def missing_nulls(arguments: Json, schema: Schema, changes: Changes) -> Json:
    """Null for each optional key that the schema wants written all the same."""
    # A foreign key may be meant for one of them, and a null there would let the call run without its value.
    missing = [key for key in schema.null_if_absent if key not in arguments]
    if not missing or not all(map(schema.takes, arguments)):
        return {}
    changes.add(Recovery.NULL_FILLED, f"key {', '.join(missing)} filled with null")
    return dict.fromkeys(missing)


def freeform_input(arguments: list[RawArgument]) -> str:
    if len(arguments) != 1:
        raise NotACall(Reason.BAD_ARGUMENTS, f"a freeform tool takes one value, and the call has {len(arguments)}")
    (argument,) = arguments
    value = read_value(argument.text) if argument.encoding is Encoding.JSON else None
    if argument.key in WRAPPER_KEYS and isinstance(value, dict) and value.keys() == {"input"}:
        return freeform_input(raw_arguments(value))
    return value if isinstance(value, str) else argument.text


def _loose(key: str) -> str:
    return _SEPARATORS.sub("", key).lower()


def _unwrap(arguments: list[RawArgument], schema: Schema, is_shell: bool, changes: Changes) -> list[RawArgument]:
    """Takes off each layer such as {"arguments": ...} that the tool does not declare."""
    while len(arguments) == 1:
        (wrapper,) = arguments
        inner = _inside(wrapper, schema, is_shell)
        if inner is None:
            break
        changes.add(Recovery.ARGUMENTS_UNWRAPPED, f"key {wrapper.key} unwrapped")
        arguments = inner
    return arguments


def _inside(wrapper: RawArgument, schema: Schema, is_shell: bool) -> list[RawArgument] | None:
    """The arguments that it holds, or None if it is no wrapper."""
    if wrapper.key not in WRAPPER_KEYS or schema.declares(wrapper.key):
        return None
    # With no schema `input` may be the tool's own key, and only `arguments` is sure to be a wrapper.
    if not schema.properties and wrapper.key != "arguments":
        return None
    decoded = read_value(wrapper.text)
    text = decoded if isinstance(decoded, str) else wrapper.text
    inner = read_value(text)
    if isinstance(inner, dict):
        return raw_arguments(inner)
    if text.lstrip().startswith("{"):
        if wrapper.key == "input":  # It may hold a command that starts with a brace.
            return None
        raise NotACall(Reason.BAD_ARGUMENTS, f"{wrapper.key!r} holds an object that is not valid JSON")
    if isinstance(inner, list) or not schema.properties:
        return None
    if not _sole_string(schema, is_shell):
        return None
    return [RawArgument(None, wrapper.text, wrapper.encoding)]


def _sole_string(schema: Schema, is_shell: bool) -> str | None:
    return "cmd" if is_shell and not schema.is_known else schema.only_required_string()


def _target(key: str | None, written: set[str | None], schema: Schema, is_shell: bool) -> str | None:
    if key is None:
        return _sole_string(schema, is_shell)
    if schema.declares(key):
        return key
    matches = matching_keys(key, schema)
    is_command = is_shell and key in COMMAND_KEYS
    if is_command and not matches:
        sole = schema.only_required_string()
        matches = [sole] if sole else []
    if schema.takes(key):  # It is valid as it stands, so only a key that must be filled has a claim to it.
        matches = [match for match in matches if match in schema.required]
    unfilled = [match for match in matches if match not in written]
    return unfilled[0] if len(unfilled) == 1 else key


def _typed(key: str, argument: RawArgument, types: set[str], changes: Changes) -> Any:
    text = argument.text
    stated = read_value(text) if argument.encoding is Encoding.JSON else text
    if stated is not INVALID and (has_type(stated, types) or stated is None):
        return stated
    value = _converted(stated if isinstance(stated, str) else text, types)
    if value is INVALID:
        if types and types <= {"array", "object", "null"} and read_value(text) is INVALID:
            raise NotACall(Reason.BAD_ARGUMENTS, f"{key!r} must be an array or object and is not valid JSON")
        if stated is INVALID and not _PLAIN_WORDS.fullmatch(text.strip()):
            raise NotACall(Reason.BAD_ARGUMENTS, f"{key!r} is marked as JSON and is not valid JSON")
        return text if stated is INVALID else stated
    if argument.encoding is not Encoding.UNSTATED:
        changes.add(Recovery.TYPE_CONVERTED, f"key {key} read as {' or '.join(sorted(types)) or 'string'}")
    return value


def _typed_tree(key: str, tree: Any, types: set[str], schema: Schema) -> Any:
    """Nested elements mark no type, and an empty string, array and object all look the same."""
    if isinstance(tree, list) and not has_type(tree, types) and len(tree) == 1:
        tree = {"item": tree[0]}
    if isinstance(tree, list):
        items = schema.items()
        return [_typed_tree(key, item, items.own_types(), items) for item in tree]
    if isinstance(tree, dict):
        return {name: _typed_tree(name, each, schema.types(name), schema.part(name)) for name, each in tree.items()}
    if not tree and not has_type("", types):
        if "array" in types:
            tree = "[]"
        elif "object" in types:
            tree = "{}"
    return _typed(key, RawArgument(key, tree), types, Changes())


def _converted(text: str, types: set[str]) -> Any:
    """The text as one of the types, where that loses nothing."""
    value = read_value(_PYTHON_WORDS.get(text.strip(), text))
    if isinstance(value, float):
        value = _exact_number(value, text)
    if value is not INVALID and not isinstance(value, str) and has_type(value, types):
        return value
    return text if has_type(text, types) else INVALID


def _exact_number(number: float, text: str) -> Any:
    """INVALID if the number is not quite what the text says. A whole one becomes an integer."""
    if not _SHORT_NUMBER.fullmatch(text) or Decimal(repr(number)) != Decimal(text.strip()):
        return INVALID
    if number.is_integer() and abs(number) < 2**53:
        return int(number)
    return number
