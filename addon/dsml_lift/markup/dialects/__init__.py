"""Other models' markup. A dialect is one file that fills in a `Dialect`, and one row here."""

import re

from dsml_lift.markup.dialects import glm, hermes, kimi, minimax, qwen
from dsml_lift.markup.dialects.form import Dialect

DIALECTS = {
    "qwen": qwen.DIALECT,
    "hermes": hermes.DIALECT,
    "glm": glm.DIALECT,
    "minimax": minimax.DIALECT,
    "kimi": kimi.DIALECT,
}


def parse_choice(text: str) -> str:
    """The value of dsml_dialects in its plain form: off, auto, or names with commas."""
    words = list(dict.fromkeys(text.lower().replace(",", " ").split())) or ["off"]
    if words not in (["off"], ["auto"]) and not DIALECTS.keys() >= set(words):
        raise ValueError(f"choose off, auto, or any of {', '.join(DIALECTS)}")
    return ",".join(words)


def chosen(choice: str, model: str) -> tuple[Dialect, ...]:
    if choice == "auto":
        return tuple(each for each in DIALECTS.values() if re.search(each.models, model, re.IGNORECASE))
    return tuple(each for name, each in DIALECTS.items() if name in choice.split(","))
