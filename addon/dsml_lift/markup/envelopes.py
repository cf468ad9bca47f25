"""An *envelope* is a call that is written as one object, with the tool's name and its arguments as members."""

from typing import Any

from dsml_lift.common.jsontext import Json, as_object, as_text, read_value
from dsml_lift.markup.tags import GROUPS

NAME_MEMBERS = ("name", "tool", "tool_name", "function")
_ARGUMENT_MEMBERS = GROUPS | {"input"}
_LIST_MEMBERS = ("tool_uses", "tool_calls")
ENVELOPE_KEYS = frozenset({*NAME_MEMBERS, *_ARGUMENT_MEMBERS, *_LIST_MEMBERS, "id", "call_id", "index", "type"})


def listed(body: Any) -> list[Any]:
    """The envelopes in a value that is one, or a list of them. OpenAI's own form has each under `function`."""
    lists = [body, *map(as_object(body).get, _LIST_MEMBERS)]
    items = next((each for each in lists if isinstance(each, list)), [body])
    return [as_object(as_object(item).get("function")) or item for item in items]


def name_and_arguments(members: Any) -> tuple[str, Json] | None:
    """Those of an envelope, or None if it is no such thing."""
    if not isinstance(members, dict):
        return None
    name = next(filter(None, (as_text(members.get(key)).strip() for key in NAME_MEMBERS)), "")
    if not name:
        return None
    if len(members) == 1:
        return name, {}
    groups = members.keys() & _ARGUMENT_MEMBERS
    if len(groups) != 1:
        return None
    arguments = members[groups.pop()]
    for _ in range(2):  # It may be encoded twice.
        if isinstance(arguments, str):
            arguments = read_value(arguments)
    return (name, arguments) if isinstance(arguments, dict) else None
