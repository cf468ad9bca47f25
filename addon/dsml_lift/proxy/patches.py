"""Puts our functions in the place of mitmproxy's where it has no hook, and puts its own back."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import wraps
from typing import Any


class Patches:
    def __init__(self) -> None:
        self._undo = ExitStack()

    def replace(self, holder: object, name: str, function: object) -> None:
        self._undo.callback(setattr, holder, name, getattr(holder, name))
        setattr(holder, name, function)

    def surround(self, holder: object, name: str, context: Callable[..., AbstractContextManager[None]]) -> None:
        """`context` is given the function's arguments."""
        function = getattr(holder, name)

        @wraps(function)
        def surrounded(*arguments: Any) -> Any:
            with context(*arguments):
                return function(*arguments)

        self.replace(holder, name, surrounded)

    def undo(self) -> None:
        self._undo.close()
