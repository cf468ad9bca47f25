"""The tokens of Kimi K2."""

from dsml_lift.markup.dialects.form import Dialect

_ID = "functions.{name}:{index}"

DIALECT = Dialect(
    name="kimi",
    models="kimi|moonshot",
    wrapper=("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"),
    openers=(f"<|tool_call_begin|>\n{_ID}\n<|tool_call_argument_begin|>\n{{",),
    closer="<|tool_call_end|>",
    id_form=_ID,
)
