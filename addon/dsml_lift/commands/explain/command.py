"""`dsml-lift explain`: reads its arguments and files, and prints the explanation of one reply."""

import argparse
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict

from dsml_lift.commands.explain.paste import read_paste, request_in
from dsml_lift.commands.explain.reading import assumptions, guessed_tools, run
from dsml_lift.common.faults import LimitExceeded
from dsml_lift.common.jsontext import Json, as_text, read_value
from dsml_lift.common.keywords import settings_assigned
from dsml_lift.common.printable import one_line
from dsml_lift.common.settings import Settings
from dsml_lift.exchange.exchange import Exchange
from dsml_lift.explain.describe import describe
from dsml_lift.explain.explanation import explain, reasons_of
from dsml_lift.turn.report import CallReport, Report
from dsml_lift.wire.endings import ENDINGS

_LIVE = "To have this done as replies stream, start your agent with: dsml-lift run -- AGENT"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", nargs="?", default="-", help="plain text or a raw reply; - is stdin")
    parser.add_argument("--tools", metavar="FILE", help="JSON: an array of tools, or the whole request")
    parser.add_argument("--model", metavar="NAME", default="", help="the model, in place of any that the input names")
    parser.add_argument(
        "--finish-reason", metavar="REASON", default="", help="how a text's turn ended: stop (default), length, ..."
    )
    parser.add_argument("--set", action="append", default=[], metavar="dsml_NAME=VALUE", help="an option")
    parser.add_argument("--json", action="store_true", help="print JSON")


class _BadInput(Exception):
    pass


def main(options: argparse.Namespace) -> int:
    try:
        settings = settings_assigned(options.set)
        _check_usage(options)
    except ValueError as error:
        return _refuse(str(error), 2)
    try:
        exchange, notes = _run_inputs(options, settings)
    except _BadInput as error:
        return _refuse(str(error), 1)
    report = exchange.report()
    shown = describe(report, exchange.request, notes, _facts(report, options))
    if options.json:
        shown = json.dumps(_as_json(report, notes, shown), indent=2)
    print(shown, flush=True)
    return 0


def _check_usage(options: argparse.Namespace) -> None:
    if options.finish_reason and options.finish_reason.lower() not in ENDINGS:
        raise ValueError(f"the finish reason {options.finish_reason!r} is none of {', '.join(ENDINGS)}")
    if options.file == options.tools == "-":
        raise ValueError("only one of the reply and the tools can come from standard input")


def _run_inputs(options: argparse.Namespace, settings: Settings) -> tuple[Exchange, list[str]]:
    """The finished exchange, and what was assumed for it."""
    request: Json = {}
    if options.tools:
        with _blaming(options.tools):
            request = request_in(_read(options.tools, settings, "max_request"))
    has_tools, finish_reason = bool(request), options.finish_reason.lower()
    with _blaming(options.file):
        paste = read_paste(_read(options.file, settings, "max_event"))
        request["model"] = options.model or as_text(request.get("model")) or paste.model
        if not has_tools:
            request["tools"] = guessed_tools(paste, request, finish_reason, settings)
        exchange = run(paste, request, finish_reason, settings)
    return exchange, list(assumptions(paste, exchange.report(), has_tools, finish_reason))


@contextmanager
def _blaming(source: str) -> Iterator[None]:
    """What goes wrong inside is the fault of this file."""
    try:
        yield
    except (ValueError, OSError, RecursionError, LimitExceeded) as error:
        name = "standard input" if source == "-" else source
        raise _BadInput(f"{name}: {_cause(error)}") from None


def _facts(report: Report, options: argparse.Namespace) -> dict[str, str]:
    """Further lines, by label. An empty one hides the usual line."""
    facts = {}
    if any(call.origin != "native" for call in report.calls):
        facts["Meanwhile"] = _LIVE
    if not options.tools:
        facts["Offered"] = ""
    return facts


def _cause(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"it can't be read: {error.strerror}"
    return "its JSON nests too deeply" if isinstance(error, RecursionError) else str(error)


def _refuse(message: str, status: int) -> int:
    print(one_line(f"dsml-lift: {message}", 1000), file=sys.stderr)
    return status


def _read(source: str, settings: Settings, limit_name: str) -> bytes:
    limit = getattr(settings, limit_name)
    if source == "-" and sys.stdin.isatty():
        print("Paste the text, then press Ctrl-D on a line of its own.", file=sys.stderr)
    with nullcontext(sys.stdin.buffer) if source == "-" else open(source, "rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise LimitExceeded(limit_name, limit)
    return data


def _as_json(report: Report, notes: list[str], shown: str) -> Json:
    found = asdict(explain(report, notes))
    del found["agent_got"]  # No agent is waiting.
    return found | {
        "text": report.turns[0].text if report.turns else "",
        "calls": list(map(_call, report.calls)),
        "reasons": reasons_of(report),
        "recoveries": report.recoveries,
        "causes": report.causes,
        "explanation": shown,
    }


def _call(call: CallReport) -> Json:
    arguments = read_value(call.arguments or "{}")
    if not isinstance(arguments, dict):
        arguments = call.arguments
    return call.model_dump(include={"id", "name", "origin", "offered"}) | {"arguments": arguments}
