"""Tells from a model's name that it writes no markup which we are reading."""

import re

from dsml_lift.markup.dialects import chosen
from dsml_lift.turn.request import Request

_FAMILIES = re.compile(
    r"""(?<![a-z])(?:
        claude | sonnet | opus | haiku | gpt | chatgpt | codex | o[134](?![0-9]) | gemini | gemma | grok
      | llama(?![._-]?cpp) | mistral | mixtral | codestral | devstral | magistral | ministral | command-[ar]
      | phi | granite | nemotron | qwen | qwq | hermes | glm | minimax | kimi | moonshot
    )(?![a-z])""",
    re.IGNORECASE | re.VERBOSE,
)


def is_other_family(request: Request) -> bool:
    """An unknown name may be a gateway's alias for a model that we do read."""
    if request.trusts_unmarked:
        return False
    if any(dialect in request.dialects for dialect in chosen("auto", request.model_names)):
        return False
    return _FAMILIES.search(request.model) is not None
