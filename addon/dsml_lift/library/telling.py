"""Tells the user how a transport's turn went: in the log, and through their callback."""

import logging
from collections.abc import Callable
from functools import partial
from inspect import isawaitable

from dsml_lift.common.printable import one_line
from dsml_lift.exchange.exchange import Exchange
from dsml_lift.explain.describe import describe, summary
from dsml_lift.explain.log_line import level_of, safe_address
from dsml_lift.library.httpx_family import HttpRequest
from dsml_lift.library.links import Link
from dsml_lift.turn.report import Outcome, Report

logger = logging.getLogger("dsml_lift.transport")

OnTurn = Callable[[Outcome, str], object]


class Telling:
    """Nothing here raises, so no reply is lost to its report."""

    def __init__(self, request: HttpRequest, on_turn: OnTurn | None) -> None:
        self._url = request.url
        self._on_turn = on_turn

    def log(self, level: int, message: str) -> None:
        logger.log(level, "dsml: %s [%s]", message, self._place)

    def log_fault(self, result: str, fault: Exception) -> None:
        self.log(logging.ERROR, f"{result} after a fault: {one_line(repr(fault))}")

    async def tell(self, report: Report, exchange: Exchange, link: Link) -> None:
        if report.outcome == "clean" and self._on_turn is None:
            return
        try:
            explanation = await link.run_aside(partial(self._sum_up, report, exchange))
        except Exception as fault:
            self.log_fault("made no report", fault)
            return
        try:
            result = None if self._on_turn is None else self._on_turn(report.outcome, explanation)
            if isawaitable(result):
                await result
        except Exception:
            logger.exception("dsml: on_turn raised, and the reply goes on [%s]", self._place)

    def _sum_up(self, report: Report, exchange: Exchange) -> str:
        """Log the turn, and word it for the callback. This may take long."""
        if report.outcome != "clean":
            logger.log(level_of(report), "%s [%s]", summary(report), self._place)
        return "" if self._on_turn is None else describe(report, exchange.request)

    @property
    def _place(self) -> str:
        return safe_address(self._url.host, self._url.raw_path.decode("ascii"))
