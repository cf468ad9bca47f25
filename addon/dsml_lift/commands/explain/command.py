"""`dsml-lift explain`: reads its arguments and files, and explains a reply, or a session's broken turns."""

import argparse
import io
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from dsml_lift.commands.explain.paste import read_paste, request_in
from dsml_lift.commands.explain.reading import assumptions, guessed_tools, refuse_misreading, run
from dsml_lift.commands.sessions.agent_formats import read_session
from dsml_lift.commands.sessions.rerun import judged_turns
from dsml_lift.commands.sessions.transcript import Transcript
from dsml_lift.commands.terminal import BAD_USAGE, Refusal, say, settings_in, take_options
from dsml_lift.common.faults import LimitExceeded
from dsml_lift.common.jsontext import Json, as_text, read_value
from dsml_lift.common.printable import counted
from dsml_lift.common.settings import Settings
from dsml_lift.explain.attempts import attempts_as_json
from dsml_lift.explain.describe import describe
from dsml_lift.explain.explanation import diagnosis, happened, meaning_of, problems, repaired_tag, start_of_markup
from dsml_lift.explain.glossary import REASONS
from dsml_lift.markup.pieces import Place
from dsml_lift.turn.report import CallReport, Report
from dsml_lift.wire.endings import ENDINGS

_LIVE = "To have this done as replies stream, start your agent with: dsml-lift run -- AGENT"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", nargs="?", default="-", help="text, a raw reply or a session; - is stdin"
    )
    parser.add_argument("--tools", metavar="FILE", help="JSON: an array of tools, or the whole request")
    parser.add_argument("--model", metavar="NAME", default="", help="the model, in place of any that the input names")
    parser.add_argument(
        "--finish-reason", metavar="REASON", default="", help="how a text's turn ended: stop (default), length, ..."
    )
    take_options(parser, "an option")


def main(options: argparse.Namespace) -> int:
    settings = settings_in(options)
    if options.finish_reason and options.finish_reason.lower() not in ENDINGS:
        raise Refusal(f"the finish reason {options.finish_reason!r} is none of {', '.join(ENDINGS)}", BAD_USAGE)
    if options.file == options.tools == "-":
        raise Refusal("only one of the reply and the tools can come from standard input", BAD_USAGE)
    request = _given_request(options, settings)
    with _blaming(options.file):
        given = _session_or_bytes(options.file, settings)
    if isinstance(given, Transcript):
        return _explain_session(given, request, options, settings)
    return _explain_reply(given, request, options, settings)


def _given_request(options: argparse.Namespace, settings: Settings) -> Json:
    if not options.tools:
        return {"model": options.model}
    with _blaming(options.tools):
        request = request_in(_read(options.tools, settings, "max_request"))
    return request | {"model": options.model or as_text(request.get("model"))}


def _session_or_bytes(source: str, settings: Settings) -> Transcript | bytes:
    if os.path.isdir(source):
        raise ValueError("it is a folder. dsml-lift report reads one, and names the files that have broken turns")
    if source != "-" and os.path.isfile(source):  # A session may be far longer than a reply.
        with open(source, "rb") as file:
            return read_session(file, settings) or _read(source, settings, "max_event")
    data = _read(source, settings, "max_event")
    return read_session(io.BufferedReader(io.BytesIO(data)), settings) or data


def _explain_reply(data: bytes, request: Json, options: argparse.Namespace, settings: Settings) -> int:
    finish_reason = options.finish_reason.lower()
    with _blaming(options.file):
        paste = read_paste(data)
        request["model"] = request["model"] or paste.model
        if not options.tools:
            request["tools"] = guessed_tools(paste, request, finish_reason, settings)
        exchange = run(paste, request, finish_reason, settings)
        report = exchange.report()
        refuse_misreading(paste, report)
    notes = list(assumptions(paste, report, bool(options.tools), finish_reason))
    shown = describe(report, exchange.request, notes, _facts(report, options))
    print(json.dumps(_as_json(report, notes, shown), indent=2) if options.json else shown, flush=True)
    return 0


def _explain_session(session: Transcript, request: Json, options: argparse.Namespace, settings: Settings) -> int:
    turns, broken = list(judged_turns(session, request, settings)), []
    for each in turns:
        if each.request:
            report = each.report
            shown = describe(report, each.request, each.notes, _facts(report, options))
            broken.append({"place": each.turn.place, "model": each.request.model} | _as_json(report, each.notes, shown))
    if options.json:
        print(json.dumps({"turns": len(turns), "broken_turns": broken, "unread": session.problems}, indent=2))
    else:
        for turn in broken:
            print(f"==== The turn at {turn['place']} ====\n{turn['explanation']}\n")
        print(f"Broken: {len(broken)} of {counted(len(turns), 'finished turn')} that could be read.")
    sys.stdout.flush()
    for problem in session.problems:
        say(_about(options.file, problem))
    return 1 if session.problems else 0


@contextmanager
def _blaming(source: str) -> Iterator[None]:
    """What goes wrong inside is the fault of this file."""
    try:
        yield
    except OSError as error:
        raise Refusal(_about(source, f"it can't be read: {error.strerror}"), 1) from None
    except RecursionError:
        raise Refusal(_about(source, "its JSON nests too deeply"), 1) from None
    except (ValueError, LimitExceeded) as error:
        raise Refusal(_about(source, error), 1) from None


def _about(source: str, problem: object) -> str:
    return f"{'standard input' if source == '-' else source}: {problem}"


def _facts(report: Report, options: argparse.Namespace) -> dict[str, str]:
    """Further lines, by label. An empty one hides the usual line."""
    facts = {}
    if any(call.origin != "native" for call in report.calls):
        facts["Meanwhile"] = _LIVE
    if not options.tools:
        facts["Offered"] = ""
    return facts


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
    return {
        "outcome": report.outcome,
        "happened": list(happened(report)),
        "dialect": report.dialect,
        "where": _where(start_of_markup(report)),
        "attempts": attempts_as_json(report),
        "problems": [
            {"reason": left.reason, "meaning": REASONS[left.reason], "detail": left.detail, "where": _where(place)}
            for left, place in problems(report)
        ],
        "repairs": [
            {"recovery": name, "meaning": meaning_of(name), "where": _where(repaired_tag(name, report))}
            for name in report.recoveries
        ],
        "diagnoses": [{"cause": cause, **diagnosis(cause, report)._asdict()} for cause in report.causes],
        "notes": notes,
        "text": report.turns[0].text if report.turns else "",
        "calls": list(map(_call, report.calls)),
        "reasons": report.reasons,
        "recoveries": report.recoveries,
        "causes": report.causes,
        "explanation": shown,
    }


def _where(place: Place | None) -> Json | None:
    return place._asdict() if place else None


def _call(call: CallReport) -> Json:
    arguments = read_value(call.arguments or "{}")
    if not isinstance(arguments, dict):
        arguments = call.arguments
    return call.model_dump(include={"id", "name", "origin", "offered"}) | {"arguments": arguments}
