"""Tells the user how a transport's turn went: in the log, and through their callback."""

import logging
from collections.abc import Callable
from inspect import isawaitable

from dsml_lift.common.printable import one_line
from dsml_lift.exchange import Exchange
from dsml_lift.explain.causes import diagnosed
from dsml_lift.explain.describe import describe, summary
from dsml_lift.explain.log_line import level_of, safe_address
from dsml_lift.library.httpx_family import HttpRequest
from dsml_lift.turn.report import Outcome

logger = logging.getLogger("dsml_lift.transport")

OnTurn = Callable[[Outcome, str], object]


class Telling:
    """Nothing here raises, so no reply is lost to its report."""

    def __init__(self, request: HttpRequest, on_turn: OnTurn | None) -> None:
        self._url = request.url
        self._on_turn = on_turn
        self._is_summed_up = False
        self._news: tuple[Outcome, str] | None = None

    def log(self, level: int, message: str) -> None:
        logger.log(level, "dsml: %s [%s]", message, self._place)

    def log_fault(self, result: str, fault: Exception) -> None:
        self.log(logging.ERROR, f"{result} after a fault: {one_line(repr(fault))}")

    def sum_up(self, exchange: Exchange, is_whole: bool) -> None:
        """Log the turn once, and word it for `call_back`. This may take long."""
        if self._is_summed_up:
            return
        self._is_summed_up = True
        try:
            report = diagnosed(exchange)
            report.delivery = "sent" if is_whole else "broken"
            if report.outcome != "clean":
                logger.log(level_of(report, exchange.fault), "%s [%s]", summary(report), self._place)
            if self._on_turn is not None:
                self._news = report.outcome, describe(report, exchange.request)
        except Exception as fault:
            self.log_fault("made no report", fault)

    async def call_back(self) -> None:
        news, self._news = self._news, None
        if self._on_turn is None or news is None:
            return
        try:
            result = self._on_turn(*news)
            if isawaitable(result):
                await result
        except Exception:
            logger.exception("dsml: on_turn raised, and the reply goes on [%s]", self._place)

    @property
    def _place(self) -> str:
        return safe_address(self._url.host, self._url.raw_path.decode("ascii"))
