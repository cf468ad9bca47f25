"""Keeps what mitmproxy saves with -w private: only its owner can read the file, and it holds no credential."""

import logging
import os
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from urllib.parse import parse_qsl

from mitmproxy import ctx, http
from mitmproxy.flow import Flow

from dsml_lift.proxy import credentials, options
from dsml_lift.wire.protocols import protocol_at

logger = logging.getLogger(__name__)

_OWNER_ONLY = 0o600


class Masking:
    """Masks a flow for as long as it takes mitmproxy to save it.

    The addon masks flows at model paths, and leaves other traffic alone. Behind `serve` and `run` the rest goes to
    the provider too, with the same key, so they add one of these for it.
    """

    def __init__(self, at_model_paths: bool) -> None:
        self.name = f"dsml_masking_{'model' if at_model_paths else 'other'}"
        self._at_model_paths = at_model_paths
        self._under_way: dict[str, http.HTTPFlow] = {}
        self._unmask: dict[str, Callable[[], None]] = {}

    def request(self, flow: http.HTTPFlow) -> None:
        if self._is_ours(flow):
            self._under_way[flow.id] = flow
            if ctx.options.server_replay:
                _replay_without_keys(flow.request)

    def response(self, flow: http.HTTPFlow) -> None:
        if not flow.websocket:
            self.error(flow)

    def error(self, flow: http.HTTPFlow) -> None:
        self._under_way.pop(flow.id, None)
        saves = ctx.options.save_stream_file and not options.read().keep_credentials
        if saves and self._is_ours(flow) and flow.id not in self._unmask:
            self._unmask[flow.id] = credentials.mask(flow)

    websocket_end = error

    def update(self, flows: Sequence[Flow]) -> None:
        """Runs after each hook has been through every addon, mitmproxy's own saving included."""
        for flow in flows:
            if unmask := self._unmask.pop(flow.id, None):
                unmask()

    def done(self) -> None:
        # mitmproxy is about to save the flows that are under way. When the script only reloads, they go on.
        if ctx.master.should_exit.is_set():
            for flow in list(self._under_way.values()):
                self.error(flow)

    def _is_ours(self, flow: http.HTTPFlow) -> bool:
        return bool(protocol_at(flow.request.path)) == self._at_model_paths


def _replay_without_keys(request: http.Request) -> None:
    """Server replay compares queries, and the saved one has a mask where this one has its key."""
    ignored = ctx.options.server_replay_ignore_params
    pairs = parse_qsl(credentials.masked_url(request.data.path).partition(b"?")[2].decode(errors="replace"))
    if names := {name for name, value in pairs if credentials.URL_MASK.decode() in value}.difference(ignored):
        ctx.options.server_replay_ignore_params = [*ignored, *sorted(names)]


class PrivateFiles:
    """mitmproxy makes its files as the umask allows, which is usually for all to read."""

    def __init__(self) -> None:
        self._done_for = ""

    def configure(self, updated: set[str]) -> None:
        if "save_stream_file" in updated:
            self._done_for = ""
            self.response(None)
        if "hardump" in updated and ctx.options.hardump not in ("", "-"):
            _make_private(ctx.options.hardump)

    def response(self, _: object) -> None:
        """A name with a date in it leads to a new file from time to time."""
        name = datetime.now().strftime((ctx.options.save_stream_file or "").removeprefix("+"))
        if name and name != self._done_for:
            self._done_for = name
            _make_private(name)

    # `update` covers a date that changes between this hook and mitmproxy's.
    error = websocket_end = update = response


def _make_private(name: str) -> None:
    path = Path(os.path.expanduser(name))
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(_OWNER_ONLY)
        elif path.is_file():  # Not a pipe or a device.
            path.chmod(_OWNER_ONLY)
    except OSError as error:
        logger.warning("dsml: %s can't be made private: %s", path, error.strerror)
