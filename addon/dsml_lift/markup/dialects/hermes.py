"""The JSON of Hermes, Qwen 2.5 and Qwen 3."""

from dsml_lift.jsontext import Json
from dsml_lift.markup.dialects.form import Dialect


def _open_envelope(members: Json) -> tuple[str, Json] | None:
    match members:
        case {"name": str(name), "arguments": dict(arguments), **others} if not others:
            return name, arguments
    return None


DIALECT = Dialect(
    name="hermes",
    models="hermes|qwen|qwq",
    openers=('<tool_call>\n{\n"name"\n:\n"{name}"', '<tool_call>\n{\n"arguments"'),
    closer="</tool_call>",
    open_envelope=_open_envelope,
    trace=r'[<>][^<>`\n]{0,40}?\s*+\{\s*+"name"\s*+:\s*+"([\w.:-]++)"\s*+,\s*+"arguments"',
)
