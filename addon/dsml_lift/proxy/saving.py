"""Stands around each way in which mitmproxy saves a flow: no credential leaves, and files are private.

Every flow is masked, because a request may be saved before anything shows that its host serves models. mitmproxy
has no hook for saving, so its own functions are wrapped.
"""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from mitmproxy import ctx
from mitmproxy.addons.save import Save
from mitmproxy.flow import Flow

from dsml_lift.common.printable import one_line
from dsml_lift.proxy import masking
from dsml_lift.proxy.patches import Patches

logger = logging.getLogger(__name__)

OWNER_ONLY = 0o600
# The last argument of each is a path.
_FILE_COMMANDS = ("save.file", "save.har", "export.file", "cut.save")
_TEXT_COMMANDS = ("export", "export.clip", "cut", "cut.clip")


def patch(patches: Patches) -> None:
    addons, commands = ctx.master.addons, ctx.master.commands.commands
    for name in commands.keys() & _FILE_COMMANDS:
        patches.surround(commands[name], "func", _writing_file)
    for name in commands.keys() & _TEXT_COMMANDS:
        patches.surround(commands[name], "func", _masked_arguments)
    if save := addons.get("save"):
        patches.replace(save, "save_flow", partial(_append, save))
        patches.surround(save, "maybe_rotate_to_new_file", partial(_opening_stream, save))
        patches.surround(save, "done", partial(_closing_stream, save))
        if save.current_path:  # It was opened before we were loaded.
            _make_private(save.current_path)
    if har := addons.get("savehar"):
        patches.surround(har, "done", partial(_dumping_har, har))
    if web := sys.modules.get("mitmproxy.tools.web.app"):
        patches.surround(web.DumpFlows, "get", lambda download: _masked(download.view))


def _masked(flows: Sequence[Flow]) -> AbstractContextManager[None]:
    return nullcontext() if ctx.options.dsml_keep_credentials else masking.masked(flows)


def _masked_arguments(*arguments: Any) -> AbstractContextManager[None]:
    """A command takes one flow or a sequence of them."""
    given: list[Any] = []
    for argument in arguments:
        is_many = isinstance(argument, Sequence) and not isinstance(argument, str)
        given += argument if is_many else [argument]
    return _masked([each for each in given if isinstance(each, Flow)])


@contextmanager
def _writing_file(*arguments: Any) -> Iterator[None]:
    _make_private(arguments[-1].removeprefix("+"))
    with _private_new_files(), _masked_arguments(*arguments):
        yield


@contextmanager
def _dumping_har(har: Any) -> Iterator[None]:
    if ctx.options.hardump not in ("", "-"):
        _make_private(ctx.options.hardump)
    with _private_new_files(), _masked(har.flows):
        yield


@contextmanager
def _closing_stream(save: Save) -> Iterator[None]:
    """The flows that are under way are saved too."""
    for flow in list(save.active_flows):
        _append(save, flow, may_rotate=False)
    yield


def _append(save: Save, flow: Flow, may_rotate: bool = True) -> None:
    """Saves a flow for -w. mitmproxy's own function ends the program if it can't."""
    if not save.stream:
        return
    whole_size = None
    try:
        if may_rotate:
            save.maybe_rotate_to_new_file()
        if save.stream.fo.seekable():
            whole_size = save.stream.fo.tell()
        with _masked([flow]):
            save.stream.add(flow)
    except OSError as error:
        _stop_saving(save, error, whole_size)
    save.active_flows.discard(flow)


def _stop_saving(save: Save, error: OSError, whole_size: int | None) -> None:
    path = save.current_path
    if save.stream:
        with suppress(OSError):  # It closes even though it can't write what is left.
            save.stream.fo.close()
    if path and whole_size is not None:
        with suppress(OSError):  # Half a flow would hide all that is appended later.
            os.truncate(path, whole_size)
    save.stream = save.current_path = None
    save.active_flows.clear()
    problem = one_line(f"{error.filename or path} can't be written: {error.strerror}", 1000)
    if _only_works_through_files():
        sys.exit(f"dsml: {problem}")
    logger.warning("dsml: saving has stopped, and serving goes on. %s", problem)
    ctx.options.update(save_stream_file=None)


def _only_works_through_files() -> bool:
    """Then the saved file is the whole result, and the exit status must say that it is incomplete."""
    if not ctx.master.addons.get("keepserving") or ctx.options.keepserving:
        return False
    return bool(ctx.options.rfile or ctx.options.client_replay)


@contextmanager
def _opening_stream(save: Save) -> Iterator[None]:
    """A name with a date in it leads to a new file from time to time."""
    before = save.current_path
    with _private_new_files():
        yield
    if save.current_path and save.current_path != before:
        _make_private(save.current_path)


@contextmanager
def _private_new_files() -> Iterator[None]:
    before = os.umask(0o077)
    try:
        yield
    finally:
        os.umask(before)


def _make_private(name: str) -> None:
    path = Path(os.path.expanduser(name))
    try:
        if path.is_file():  # Not a pipe or a device.
            path.chmod(OWNER_ONLY)
    except OSError as error:
        logger.warning("dsml: %s can't be made private: %s", path, error.strerror)
