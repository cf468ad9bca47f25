"""What the proxy and the transports agree on when they log a turn: how loud it is, and how its address is shown."""

import logging

from dsml_lift.common.printable import one_line
from dsml_lift.turn.report import Report
from dsml_lift.wire.protocols import PROTOCOLS

# A key in a path may have any form, so only parts that can't be one are shown: known words, and those as short as "v1".
_PATH_WORDS = {"anthropic", "openai", "v1beta", *"".join(each.path for each in PROTOCOLS.values()).split("/")}
_TOO_SHORT_FOR_A_KEY = 5
_NO_TROUBLE = ("lifted", "mended", "cleaned", "rescued", "interrupted")


def level_of(report: Report) -> int:
    """For a turn that was not clean."""
    if "internal-error" in report.causes:
        return logging.ERROR
    return logging.INFO if report.outcome in _NO_TROUBLE else logging.WARNING


def safe_address(host: str, path: str) -> str:
    """The host and path, with nothing that could be a credential."""
    parts = path.partition("?")[0].split("/")
    return one_line(host + "/".join(map(_safe_part, parts)))


def _safe_part(part: str) -> str:
    is_safe = part in _PATH_WORDS or len(part) <= _TOO_SHORT_FOR_A_KEY
    return part if is_safe else "***"
