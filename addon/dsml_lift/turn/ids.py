"""Call ids in DeepSeek's own form."""

import string

from xxhash import xxh3_64_intdigest, xxh3_128_intdigest

_ALPHABET = string.ascii_letters + string.digits
_LENGTH = 20


def call_id(number: int, has_reasoning: bool, seed: int, identity: str) -> str:
    """`seed` stands for the request and `identity` for the reply, so a replay gives the same id."""
    digest = xxh3_128_intdigest(f"{number} {identity}".encode("utf-8", "surrogatepass"), seed)
    body = "".join(_ALPHABET[digest // len(_ALPHABET) ** place % len(_ALPHABET)] for place in range(_LENGTH))
    # DeepSeek refuses a turn with calls and no reasoning, unless the ids say that its thinking was empty.
    stem = f"call_{number:02}_{'' if has_reasoning else 'ET_'}{body}"
    return f"{stem}{xxh3_64_intdigest(stem.replace('_', '').encode()) % 10000:04}"
