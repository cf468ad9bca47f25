"""The log of `dsml-lift serve`: one line for each event, as text or as JSON."""

import json
import logging
from datetime import UTC, datetime

from mitmproxy import http
from mitmproxy.utils.human import format_address

from dsml_lift.common.jsontext import as_object, as_text, read_object
from dsml_lift.common.printable import one_line, printable
from dsml_lift.proxy.bodies import content_of
from dsml_lift.proxy.masking import masked_line
from dsml_lift.proxy.own_keys import OwnKeys

# A gateway's own id comes first, since its log is the next one to look in.
_ID_HEADERS = (
    *("x-litellm-call-id", "x-request-id", "request-id", "x-ds-trace-id"),
    *("x-generation-id", "x-amzn-requestid", "apim-request-id", "cf-ray"),
)
_ROUTINE = ("client connect", "client disconnect", "server connect ", "server disconnect ", "Loading script ")
# Parsing a longer request would hold up other streams.
_LONGEST_PARSED = 2**26


class LineFormat(logging.Formatter):
    is_json = False

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = record.getMessage()
        if record.exc_info:
            message += "\n" + masked_line(self.formatException(record.exc_info))
        fields = _fields(record)
        if self.is_json:
            return json.dumps({"time": time, "level": record.levelname, **fields, "message": printable(message)})
        # Others choose these values, so they are quoted, and nothing may begin a new line.
        pairs = [f"{name}={json.dumps(value)}" for name, value in fields.items()]
        return " ".join([time, record.levelname, *pairs, printable(message).replace("\n", "\\n")])


def quieten_routine_lines() -> None:
    for name in ("mitmproxy.proxy.server", "mitmproxy.addons.script"):
        logging.getLogger(name).addFilter(_demote_if_routine)


def model_in(request: http.Request) -> str:
    body = content_of(request, _LONGEST_PARSED) or b""
    if len(body) > _LONGEST_PARSED:
        return ""
    return as_text(as_object(read_object(body)).get("model"))


def _demote_if_routine(record: logging.LogRecord) -> bool:
    if record.levelno == logging.INFO and record.getMessage().startswith(_ROUTINE):
        record.levelno, record.levelname = logging.DEBUG, "DEBUG"
    return True


def _fields(record: logging.LogRecord) -> dict[str, str]:
    if client := getattr(record, "client", None):
        return {"client": format_address(client)}
    flow: http.HTTPFlow | None = getattr(record, "flow", None)
    if not flow:
        return {}
    headers = flow.response.headers if flow.response else http.Headers()
    request_id = next((headers[name] for name in _ID_HEADERS if name in headers), "")
    fields = {"model": model_in(flow.request), "request_id": request_id}
    own = OwnKeys(flow.request)
    return {name: one_line(masked_line(own.masked_text(value)[:1000])) for name, value in fields.items() if value}
