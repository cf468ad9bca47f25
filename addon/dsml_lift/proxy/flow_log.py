"""Writes the lines of the log that are about one flow. Each ends in its address, with no credential.

Each record carries its flow, from which `serve` takes the model and the request's id.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from mitmproxy import http

from dsml_lift.common.faults import LimitExceeded
from dsml_lift.common.printable import one_line
from dsml_lift.explain.describe import summary
from dsml_lift.explain.log_line import level_of, safe_address
from dsml_lift.proxy.model_flow import CannotLift
from dsml_lift.proxy.own_keys import OwnKeys
from dsml_lift.turn.report import Report

logger = logging.getLogger(__name__)


def announce(flow: http.HTTPFlow, report: Report) -> None:
    if report.outcome == "clean":
        return
    say(flow, level_of(report), summary(OwnKeys(flow.request).masked_report(report)))


def say(flow: http.HTTPFlow, level: int, line: str) -> None:
    logger.log(level, "%s [%s]", line, place(flow), extra={"flow": flow})


def warn(flow: http.HTTPFlow, message: str) -> None:
    say(flow, logging.WARNING, f"dsml: {message}")


def log_fault(flow: http.HTTPFlow, result: str, fault: Exception) -> None:
    words = OwnKeys(flow.request).masked_text(repr(fault))
    say(flow, logging.ERROR, f"dsml: {result} after a fault: {one_line(words)}")


@contextmanager
def contained(flow: http.HTTPFlow) -> Iterator[None]:
    """Whatever goes wrong, the flow goes on, and one line says why."""
    try:
        yield
    except (CannotLift, LimitExceeded) as reason:
        warn(flow, f"left unchanged: {reason}")
    except Exception as fault:
        log_fault(flow, "left unchanged", fault)


def place(flow: http.HTTPFlow) -> str:
    return safe_address(flow.request.pretty_host, flow.request.path)
