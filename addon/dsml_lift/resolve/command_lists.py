"""Some shell tools take one command, and some a list of them. One command and a list of one stand for each other.

Only the key `commands` is such a list. An array under `command` holds the words of one command.
"""

from dsml_lift.common.jsontext import read_value, write_value
from dsml_lift.common.report_names import Recovery
from dsml_lift.resolve.calls import Changes, Encoding, RawArgument
from dsml_lift.resolve.schema import Schema

COMMAND_KEYS = {"cmd", "command"}
_LIST_KEY = "commands"


def fit_command(arguments: list[RawArgument], schema: Schema, changes: Changes) -> list[RawArgument]:
    """The arguments, with their command in the form that the tool takes."""
    commands = [each for each in arguments if each.key in (*COMMAND_KEYS, _LIST_KEY, None)]
    if len(commands) != 1 or commands[0].tree is not None:
        return arguments
    (command,) = commands
    fitted = _as_list(command) if _takes_only_a_list(schema) else _as_text(command, schema)
    if not fitted:
        return arguments
    changes.add(Recovery.TYPE_CONVERTED, f"key {command.key or '(none)'} -> {fitted.key}, as the tool takes it")
    return [fitted if each is command else each for each in arguments]


def _takes_only_a_list(schema: Schema) -> bool:
    types = schema.types(_LIST_KEY)
    return "array" in types and "string" not in types and not any(map(schema.declares, COMMAND_KEYS))


def _as_list(command: RawArgument) -> RawArgument | None:
    text = read_value(command.text) if command.encoding is Encoding.JSON else command.text
    # What starts with a bracket may be a list already, or a broken one.
    if not isinstance(text, str) or text.lstrip().startswith("["):
        return None
    return RawArgument(_LIST_KEY, write_value([text]), Encoding.JSON)


def _as_text(command: RawArgument, schema: Schema) -> RawArgument | None:
    key = schema.only_required_string()
    if command.key != _LIST_KEY or schema.takes(_LIST_KEY) or not key:
        return None
    match read_value(command.text):
        case [str(text)]:
            return RawArgument(key, text, Encoding.TEXT)
    return None
