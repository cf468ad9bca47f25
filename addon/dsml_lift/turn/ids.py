"""Call ids in the form that the model expects to see again."""

import string

from xxhash import xxh3_64_intdigest, xxh3_128_intdigest

from dsml_lift.markup.dialects import DIALECTS
from dsml_lift.resolve.calls import ToolCall
from dsml_lift.turn.turn import Turn

_ALPHABET = string.ascii_letters + string.digits
_LENGTH = 20
_INDEXES = 10**9


def give_ids(calls: list[ToolCall], turn: Turn, first: Turn) -> None:
    """The ids must agree with the reasoning that the client's turn starts with, which is the `first` attempt's."""
    has_reasoning = bool(first.reasoning.length)
    loses_reasoning = bool(turn.reasoning.length) and not has_reasoning
    # DeepSeek's own ids say whether their turn had reasoning.
    renames_natives = loses_reasoning and turn.request.is_deepseek
    numbered = [(number, call) for number, call in enumerate(calls) if call.origin == "lifted" or renames_natives]
    if not numbered:
        return
    seed = xxh3_64_intdigest(turn.request.raw)
    for number, call in numbered:
        call.stored_id = call.id
        call.id = _call_id(call, number, has_reasoning, seed, turn.reply_id)


def _call_id(call: ToolCall, number: int, has_reasoning: bool, seed: int, reply_id: str) -> str:
    """`seed` stands for the request, so a replay gives the same id."""
    dialect = DIALECTS.get(call.dialect)
    if dialect and dialect.id_form:
        # The model's own count starts again after a compaction or a retry, and an id must not come twice.
        first = xxh3_64_intdigest(reply_id.encode("utf-8", "surrogatepass"), seed) % _INDEXES
        return dialect.id_form.format(name=call.tool.name, index=first + number)
    return _deepseek_id(number, has_reasoning, seed, f"{reply_id} {call.tool.full_name} {call.payload}")


def _deepseek_id(number: int, has_reasoning: bool, seed: int, identity: str) -> str:
    digest = xxh3_128_intdigest(f"{number} {identity}".encode("utf-8", "surrogatepass"), seed)
    body = "".join(_ALPHABET[digest // len(_ALPHABET) ** place % len(_ALPHABET)] for place in range(_LENGTH))
    # DeepSeek refuses a turn with calls and no reasoning, unless the ids say that its thinking was empty.
    stem = f"call_{number:02}_{'' if has_reasoning else 'ET_'}{body}"
    return f"{stem}{xxh3_64_intdigest(stem.replace('_', '').encode()) % 10000:04}"
