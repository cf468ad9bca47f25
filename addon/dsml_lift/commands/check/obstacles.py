"""Names what kept a probe from being answered, in the server's own words where it gave some."""

import re
import socket
import ssl
from enum import StrEnum
from typing import Any, NamedTuple

from dsml_lift.commands.check.endpoint import Endpoint
from dsml_lift.commands.check.posting import Answer
from dsml_lift.common.faults import LimitExceeded
from dsml_lift.common.jsontext import as_object, as_text, read_object
from dsml_lift.common.printable import one_line
from dsml_lift.exchange.exchange import Exchange
from dsml_lift.wire.endings import PARSER_FAILED


class Obstacle(StrEnum):
    NO_CONNECTION = "no-connection"
    TLS = "tls"
    TIMEOUT = "timeout"
    KEY_REFUSED = "key-refused"
    KEY_NEEDED = "key-needed"
    NO_CREDIT = "no-credit"
    UNKNOWN_MODEL = "unknown-model"
    WRONG_PATH = "wrong-path"
    REDIRECT = "redirect"
    NOT_A_REPLY = "not-a-reply"
    TOO_LARGE = "too-large"
    RATE_LIMIT = "rate-limit"
    SERVER_ERROR = "server-error"
    BROKE_OFF = "broke-off"
    REFUSED = "refused"
    # The model did answer, so this counts as a spoiled call.
    PARSER_FAILED = "parser-failed"

    @property
    def may_pass(self) -> bool:
        """Whether the next probe may well fare better."""
        return self in (Obstacle.RATE_LIMIT, Obstacle.SERVER_ERROR, Obstacle.BROKE_OFF, Obstacle.REFUSED)


class Failure(NamedTuple):
    obstacle: Obstacle
    detail: str


_UNKNOWN_MODEL = re.compile(
    r"""
    model .{0,40}? (?:not[ _]found | not[ _]exist | doesn't[ ]exist | not[ ]available)
    | (?:unknown | invalid | not[ ]a[ ]valid | no[ ]such | unsupported | supported[ ]api) [ _]model
    """,
    re.IGNORECASE | re.VERBOSE,
)
_ABOUT_TOOLS = re.compile("tool|function", re.IGNORECASE)
_LONGEST_SEARCHED = 2**16
_WIDTH = 300


def failure_of(answer: Answer, exchange: Exchange, endpoint: Endpoint) -> Failure:
    """For an answer in which the exchange found no finished turn."""
    if answer.error and answer.status in (0, 200):
        obstacle, words = _connection_failure(answer, answer.error)
    elif exchange.fault:
        obstacle = Obstacle.TOO_LARGE if isinstance(exchange.fault, LimitExceeded) else Obstacle.NOT_A_REPLY
        words = exchange.report().fault
    else:
        obstacle, words = _refusal(answer, exchange, endpoint.sends_key)
    return Failure(obstacle, one_line(endpoint.secrets.hidden_in_error(words), _WIDTH))


def _connection_failure(answer: Answer, error: BaseException) -> tuple[Obstacle, str]:
    words = getattr(error, "strerror", None) or str(error)
    if isinstance(error, TimeoutError):
        return Obstacle.TIMEOUT, "the reply did not end in time" if answer.status else "no reply began in time"
    if isinstance(error, LimitExceeded):
        return Obstacle.TOO_LARGE, words
    if answer.status:
        return Obstacle.BROKE_OFF, "the connection closed in the middle of the reply"
    if isinstance(error, ssl.SSLError):
        return Obstacle.TLS, words
    if isinstance(error, socket.gaierror):
        return Obstacle.NO_CONNECTION, f"the host was not found: {words}"
    return Obstacle.NO_CONNECTION, words


def _refusal(answer: Answer, exchange: Exchange, sends_key: bool) -> tuple[Obstacle, str]:
    status, text = answer.status, answer.body[-_LONGEST_SEARCHED:].decode(errors="replace")
    if 300 <= status < 400:
        return Obstacle.REDIRECT, f"HTTP {status} to {answer.headers.get('location', '').partition('?')[0]}"
    message = _message_in(text)
    if status == 200 and not message:
        if exchange.turns:
            return Obstacle.BROKE_OFF, f"the turn did not finish ({exchange.report().turns[0].ending})"
        return Obstacle.NOT_A_REPLY, f"HTTP 200: {text or 'an empty body'}"
    message = message or text
    # A model's name may hold any word.
    without_name = re.sub(rf"(?<!\w){re.escape(exchange.request.model)}(?!\w)", "", message)
    return _obstacle(status, without_name, sends_key), f"HTTP {status}: {message}".removesuffix(": ")


def _obstacle(status: int, message: str, sends_key: bool) -> Obstacle:
    if status in (401, 403):
        return Obstacle.KEY_REFUSED if sends_key else Obstacle.KEY_NEEDED
    if status == 402:
        return Obstacle.NO_CREDIT
    if status == 429:
        return Obstacle.RATE_LIMIT
    if PARSER_FAILED.search(message):
        return Obstacle.PARSER_FAILED
    if _ABOUT_TOOLS.search(message):  # OpenRouter says so with 404, and llama.cpp with 500.
        return Obstacle.REFUSED
    if _UNKNOWN_MODEL.search(message):
        return Obstacle.UNKNOWN_MODEL
    if status in (404, 405):
        return Obstacle.WRONG_PATH
    return Obstacle.REFUSED if 400 <= status < 500 else Obstacle.SERVER_ERROR


def _message_in(text: str) -> str:
    """The error in a JSON body, or in the last event of a stream that has one."""
    for piece in (text, *reversed(text.split("\n"))):
        data = read_object(piece.removeprefix("data:").removeprefix("error:").encode()) or {}
        if message := _message(data) or _message(as_object(data.get("response")).get("error")):
            return message
    return ""


def _message(error: Any) -> str:
    if not isinstance(error, dict):
        return as_text(error)
    places = (
        as_object(error.get("error")).get("message"),
        error.get("error"),
        error.get("message"),
        error.get("detail"),
    )
    return next(filter(None, map(as_text, places)), "")
