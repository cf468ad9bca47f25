"""The tags of GLM 4.6 and 4.7."""

from dsml_lift.markup.dialects.form import Dialect, Parameters

DIALECT = Dialect(
    name="glm",
    models="glm",
    openers=("<tool_call>\n{name}",),
    closer="</tool_call>",
    parameters=Parameters("<arg_key>{name}</arg_key>\n<arg_value>", "</arg_value>"),
)
