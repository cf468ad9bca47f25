"""Tells when a JSON object that arrives in pieces has ended, without parsing it at each brace of its own."""

import re

_TOKEN = re.compile(r'\\.?|["{}]', re.DOTALL)


class Braces:
    def __init__(self) -> None:
        self._depth = 0
        self._is_in_string = False
        self._is_after_backslash = False

    def end_in(self, piece: str, start: int = 0) -> int:
        """Where in this next piece the object ends, or 0 if it goes on."""
        if self._is_after_backslash and start < len(piece):
            self._is_after_backslash, start = False, start + 1
        for token in _TOKEN.finditer(piece, start):
            mark = token[0]
            if mark == '"':
                self._is_in_string = not self._is_in_string
            elif mark == "\\":
                self._is_after_backslash = True
            elif mark in ("{", "}") and not self._is_in_string:
                self._depth += 1 if mark == "{" else -1
                if self._depth <= 0:
                    return token.end()
        return 0
