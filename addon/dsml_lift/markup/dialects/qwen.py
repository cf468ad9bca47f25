"""The XML of Qwen3-Coder, and of Qwen 3.5 and later."""

import re

from dsml_lift.markup.dialects.form import Dialect, Parameters

_FRAMED = re.compile(r"(?:(?P<crlf>\r\n)|\n)?(?P<value>.*?)(?:(?(crlf)\r?)\n[ \t]*+)?", re.DOTALL)
# What stands between a tag and its line break may be the tag's, unless it is the whole value.
_SPILLED = re.compile(r"\A[^\r\n]++\r?\n.*\n[ \t]*+\Z|\n<[^\n>]{0,24}\Z", re.DOTALL)


def _unframe(text: str) -> str | None:
    framed = _FRAMED.fullmatch(text)
    return framed["value"] if framed and not _SPILLED.search(text) else None


DIALECT = Dialect(
    name="qwen",
    models="qwen",
    wrapper=("<tool_call>", "</tool_call>"),
    openers=("<function={name}>",),
    closer="</function>",
    parameters=Parameters("<parameter={name}>", "</parameter>", _unframe),
)
