"""Takes the user's own credentials out of what a server sends, before it is printed or saved."""

import re

from dsml_lift.wire.credentials import BARE_KEY, MASKED_KEY, SHORTEST_KEY, however_escaped

_LONG_WORD = re.compile(rf"[\w-]{{{SHORTEST_KEY},}}", re.ASCII)


class Secrets:
    """`suspects` may be credentials or may be names, as the parts of a path are."""

    def __init__(self, known: list[str], suspects: list[str]) -> None:
        # The longest first, since one may hold another.
        self._all = sorted(filter(None, [*known, *suspects]), key=len, reverse=True)
        self._long = [secret for secret in self._all if secret in known and len(secret) >= SHORTEST_KEY]

    def hidden_in_reply(self, text: str) -> str:
        for secret in self._long:
            text = re.sub(however_escaped(secret), MASKED_KEY, text)
        return text

    def hidden_in_error(self, text: str) -> str:
        """A server may quote a key whole, or its first or last part."""
        text = self.hidden_in_reply(text)
        for secret in self._all:
            text = re.sub(rf"(?<![A-Za-z0-9]){however_escaped(secret)}(?![A-Za-z0-9])", MASKED_KEY, text)
        return BARE_KEY.sub(MASKED_KEY, _LONG_WORD.sub(self._unless_part_of_key, text))

    def _unless_part_of_key(self, word: re.Match[str]) -> str:
        return MASKED_KEY if any(word[0] in secret for secret in self._all) else word[0]
