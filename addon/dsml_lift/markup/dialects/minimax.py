"""The XML of MiniMax M2."""

from dsml_lift.markup.dialects.form import Dialect, Parameters

DIALECT = Dialect(
    name="minimax",
    models="minimax",
    wrapper=("<minimax:tool_call>", "</minimax:tool_call>"),
    openers=('<invoke name="{name}">',),
    closer="</invoke>",
    parameters=Parameters('<parameter name="{name}">', "</parameter>", is_common_xml=True),
)
