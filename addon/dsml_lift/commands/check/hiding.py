"""Takes the user's own credentials out of what a server sends, before it is printed or saved."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote

from dsml_lift.wire.credentials import BARE_KEY, MASKED_KEY, SHORTEST_KEY

_LONG_WORD = re.compile(rf"[\w-]{{{SHORTEST_KEY},}}", re.ASCII)


class Secrets:
    """`suspects` may be credentials or may be names, as the parts of a path are."""

    def __init__(self, known: list[str], suspects: list[str]) -> None:
        self._known = _spellings(known)
        self._all = _spellings([*known, *suspects])

    def hidden_in_reply(self, text: str) -> str:
        for secret in self._known:
            if len(secret) >= SHORTEST_KEY:
                text = text.replace(secret, MASKED_KEY)
        return text

    def hidden_in_error(self, text: str) -> str:
        """A server may quote a key whole, or its first or last part."""
        text = self.hidden_in_reply(text)
        for secret in self._all:
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])", MASKED_KEY, text)
        return BARE_KEY.sub(MASKED_KEY, _LONG_WORD.sub(self._unless_part_of_key, text))

    def _unless_part_of_key(self, word: re.Match[str]) -> str:
        return MASKED_KEY if any(word[0] in secret for secret in self._all) else word[0]


def _spellings(secrets: Iterable[str]) -> list[str]:
    """As each stands in plain text, in a URL and in JSON. The longest come first."""
    spellings = set()
    for secret in filter(None, secrets):
        in_json = json.dumps(secret)[1:-1]
        spellings |= {secret, quote(secret, safe=""), in_json, in_json.replace("/", r"\/")}
    return sorted(spellings, key=len, reverse=True)
