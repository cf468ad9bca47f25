"""Keeps credentials out of what mitmproxy prints, and keeps a log on a full disk from ending it."""

import errno
import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from mitmproxy import ctx
from mitmproxy.flow import Flow

from dsml_lift.proxy import masking
from dsml_lift.proxy.patches import Patches

# These quote requests. Server replay writes to the root. mitmweb's is left out: its link needs its token.
_QUOTING_LOGGERS = ("", "mitmproxy.proxy.server", "mitmproxy.addons.clientplayback")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# From this `flow_detail` on, mitmdump prints bodies.
_DETAIL_OF_BODIES = 3


def patch(patches: Patches) -> None:
    for name in _QUOTING_LOGGERS:
        logging.getLogger(name).addFilter(_mask_record)
    if dumper := ctx.master.addons.get("dumper"):
        for name in ("echo_flow", "websocket_message"):
            patches.surround(dumper, name, _masked_for_printing)
    if terminal := ctx.master.addons.get("termlog"):
        patches.surround(terminal.logger, "emit", _dropped_if_no_room)


def _masked_for_printing(flow: Flow) -> AbstractContextManager[None]:
    """Searching a long body holds up other streams, so one that is not printed is left out."""
    return masking.masked([flow], with_bodies=ctx.options.flow_detail >= _DETAIL_OF_BODIES)


def _mask_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = masking.masked_line(record.getMessage()), None
    return True


@contextmanager
def _dropped_if_no_room(_: logging.LogRecord) -> Iterator[None]:
    """mitmproxy exits if it can't print a line, which is right only when its reader has gone."""
    try:
        yield
    except SystemExit as leaving:
        cause = leaving.__context__
        if not (isinstance(cause, OSError) and cause.errno in _NO_ROOM):
            raise
