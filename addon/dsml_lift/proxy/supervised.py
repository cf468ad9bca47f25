"""Runs inside the proxy of `dsml-lift run`: tells the command what happens, and ends when the command does."""

import os
import sys
import threading
from pathlib import Path
from typing import Any

from mitmproxy import ctx, http

from dsml_lift.proxy.lift import has_turn, protocol_of

PORT_FILE = "port"
OUTCOMES_FILE = "outcomes"


class Supervised:
    def running(self) -> None:
        master: Any = ctx.master
        threading.Thread(target=_shut_down_at_end_of_input, args=(master,), daemon=True).start()
        port = master.addons.get("proxyserver").listen_addrs()[0][1]
        _file(PORT_FILE + ".new").write_text(str(port))
        _file(PORT_FILE + ".new").replace(_file(PORT_FILE))

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        # Plain HTTP to other hosts can't be tunnelled, so it must at least not be gathered.
        if flow.response and flow.response.raw_content is None and not protocol_of(flow):
            flow.response.stream = flow.response.stream or True

    def response(self, flow: http.HTTPFlow) -> None:
        if has_turn(flow):
            with _file(OUTCOMES_FILE).open("a") as outcomes:
                print(flow.metadata.get("dsml_outcome", "clean"), file=outcomes)

    # Agents hang up as soon as they have read the last event.
    error = response


def _file(name: str) -> Path:
    return Path(os.environ["DSML_LIFT_RUN"], name)


def _shut_down_at_end_of_input(master: Any) -> None:
    """The command holds the other end of the pipe, so this also happens if it is killed."""
    os.read(sys.stdin.fileno(), 1)
    master.shutdown()
