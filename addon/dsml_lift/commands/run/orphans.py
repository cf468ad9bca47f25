"""Finds the processes that outlive the command of `dsml-lift run`, as the window of `code .` does."""

import ctypes
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from dsml_lift.common.printable import one_line

_PR_SET_CHILD_SUBREAPER = 36


class Orphans:
    """Make it before the command starts. Linux then makes each orphan our child, even one that has left the session."""

    def __init__(self, proxy_url: str) -> None:
        self._proxy = f"={proxy_url}\0".encode()
        self._children = Path(f"/proc/self/task/{os.getpid()}/children")
        self._ours: set[int] = set()
        self.are_known = sys.platform == "linux" and self._children.exists() and _adopt_orphans()

    def watch(self, *own_children: int) -> None:
        self._ours = set(own_children)
        if self.are_known:
            signal.signal(signal.SIGCHLD, lambda *_: self._reap())
            self._reap()

    def names(self) -> list[str]:
        """Of those that may use our proxy. One that is just forking or starting a program shows at a second look."""
        names = self._look()
        if self._adopted() and not names:
            time.sleep(0.2)
            return self._look()
        return names

    def _look(self) -> list[str]:
        names = set()
        for pid in self._adopted():
            with suppress(OSError):
                variables = Path(f"/proc/{pid}/environ").read_bytes()
                # Chromium, and so every Electron app, blanks what we can see of its variables.
                if self._proxy in variables or b"\0\0" in variables:
                    names.add(one_line(Path(f"/proc/{pid}/comm").read_text(errors="replace")))
        return sorted(names)

    def _adopted(self) -> set[int]:
        if not self.are_known:
            return set()
        return set(map(int, self._children.read_text().split())) - self._ours

    def _reap(self) -> None:
        """Or an agent would take a server that it has stopped for one that still runs."""
        for pid in self._adopted():
            with suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)


def _adopt_orphans() -> bool:
    return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0)
