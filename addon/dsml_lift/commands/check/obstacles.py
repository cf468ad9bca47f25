"""Names what kept a probe from being answered, in the server's own words where it gave some."""

import re
import socket
import ssl

from dsml_lift.commands.check.endpoint import Endpoint
from dsml_lift.commands.check.posting import Answer
from dsml_lift.common.faults import LimitExceeded
from dsml_lift.common.printable import one_line
from dsml_lift.exchange.exchange import Exchange
from dsml_lift.wire.endings import PARSER_FAILED, message_in

# After these, the next probe may well fare better. The words for each obstacle are in wording.py.
MAY_PASS = ("rate-limit", "server-error", "broke-off", "refused")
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


def failure_of(answer: Answer, exchange: Exchange, endpoint: Endpoint) -> tuple[str, str]:
    """The obstacle and a line about it, for an answer in which the exchange found no finished turn."""
    if answer.error and answer.status in (0, 200):
        obstacle, words = _connection_failure(answer, answer.error)
    elif exchange.fault:
        obstacle = "too-large" if isinstance(exchange.fault, LimitExceeded) else "not-a-reply"
        words = exchange.report().fault
    else:
        obstacle, words = _refusal(answer, exchange, endpoint.sends_key)
    return obstacle, one_line(endpoint.secrets.hidden_in_error(words), _WIDTH)


def _connection_failure(answer: Answer, error: BaseException) -> tuple[str, str]:
    words = getattr(error, "strerror", None) or str(error)
    if isinstance(error, TimeoutError):
        return "timeout", "the reply did not end in time" if answer.status else "no reply began in time"
    if isinstance(error, LimitExceeded):
        return "too-large", words
    if answer.status:
        return "broke-off", "the connection closed in the middle of the reply"
    if isinstance(error, ssl.SSLError):
        return "tls", words
    if isinstance(error, socket.gaierror):
        return "no-connection", f"the host was not found: {words}"
    return "no-connection", words


def _refusal(answer: Answer, exchange: Exchange, sends_key: bool) -> tuple[str, str]:
    status, text = answer.status, answer.body[-_LONGEST_SEARCHED:].decode(errors="replace")
    if 300 <= status < 400:
        return "redirect", f"HTTP {status} to {answer.headers.get('location', '').partition('?')[0]}"
    message = _message_in(text)
    if status == 200 and not message:
        if exchange.turns:
            return "broke-off", f"the turn did not finish ({exchange.report().turns[0].ending})"
        return "not-a-reply", f"HTTP 200: {text or 'an empty body'}"
    message = message or text
    # A model's name may hold any word.
    without_name = re.sub(rf"(?<!\w){re.escape(exchange.request.model)}(?!\w)", "", message)
    return _obstacle(status, without_name, sends_key), f"HTTP {status}: {message}".removesuffix(": ")


def _obstacle(status: int, message: str, sends_key: bool) -> str:
    if status in (401, 403):
        return "key-refused" if sends_key else "key-needed"
    if status == 402:
        return "no-credit"
    if status == 429:
        return "rate-limit"
    if PARSER_FAILED.search(message):
        return "parser-failed"
    if _ABOUT_TOOLS.search(message):  # OpenRouter says so with 404, and llama.cpp with 500.
        return "refused"
    if _UNKNOWN_MODEL.search(message):
        return "unknown-model"
    if status in (404, 405):
        return "wrong-path"
    return "refused" if 400 <= status < 500 else "server-error"


def _message_in(text: str) -> str:
    """The error in a JSON body, or in the last event of a stream that has one."""
    pieces = (text, *reversed(text.split("\n")))
    messages = (message_in(piece.removeprefix("data:").removeprefix("error:").encode()) for piece in pieces)
    return next(filter(None, messages), "")
