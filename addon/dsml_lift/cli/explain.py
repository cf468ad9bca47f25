"""`dsml-lift explain`: reads its arguments and files, and prints the explanation of one reply."""

import argparse
import json
import re
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace

from dsml_lift.common.jsontext import Json, as_object, as_text, objects_in, read_value
from dsml_lift.common.keywords import settings_assigned
from dsml_lift.common.printable import one_line
from dsml_lift.common.report_names import Reason, Recovery
from dsml_lift.common.settings import LimitExceeded, Settings
from dsml_lift.exchange import Exchange, read_text
from dsml_lift.explain.causes import diagnosed
from dsml_lift.explain.describe import describe
from dsml_lift.explain.explanation import dialect_of, explain
from dsml_lift.explain.pasted.body import Body
from dsml_lift.explain.pasted.layout import unfenced
from dsml_lift.explain.pasted.paste import decoded, read_paste
from dsml_lift.markup.dialects import DIALECTS
from dsml_lift.turn.report import CallReport, Report
from dsml_lift.turn.request import Request
from dsml_lift.wire.any_request import DEFAULT_MODEL, body_for, request_of
from dsml_lift.wire.endings import ENDINGS
from dsml_lift.wire.protocols import PROTOCOLS

# A tag's own word is left out: as a tool, it would make a call of every wrapper.
_WORD = re.compile(r"(?<![\w<-])(?<!</)[A-Za-z_][\w-]*")
_NO_TOOLS = "No tools were given, so each name was taken as offered and no argument was checked. Use --tools."
_NO_ENDING = (
    "Text does not show how its turn ended. If the token limit ended it, add --finish-reason length. "
    "If you copied only a part, copy the rest."
)
_NO_LAST_EVENT = "The stream has no last event. If you copied only a part of it, copy the rest."
_LIVE = "To have this done as replies stream, start your agent with: dsml-lift run -- AGENT"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", nargs="?", default="-", help="text, a stream or a JSON reply; - is stdin"
    )
    parser.add_argument("--tools", metavar="FILE", help="JSON: an array of tools, or the whole request")
    parser.add_argument("--model", metavar="NAME", help="the model, in place of any that the input names")
    parser.add_argument(
        "--finish-reason", metavar="REASON", help="how a text's turn ended: stop (default), length, ..."
    )
    parser.add_argument("--set", action="append", default=[], metavar="dsml_NAME=VALUE", help="an option")
    parser.add_argument("--json", action="store_true", help="print JSON")


@dataclass(frozen=True)
class _Replay:
    """A reply with its request, which can be run under any settings."""

    content: Body | str
    request: Json
    finish_reason: str

    def run(self, settings: Settings) -> tuple[Report, Request]:
        if isinstance(self.content, str):
            request = request_of(self.request, settings)
            return diagnosed(read_text(request, self.content, "", self.finish_reason)), request
        protocol = self.content.protocol
        reply = Exchange(PROTOCOLS[protocol], PROTOCOLS[protocol].request(body_for(protocol, self.request), settings))
        reply.feed(self.content.data)
        reply.close()
        report = diagnosed(reply)
        if not (report.turns or report.fault):
            raise ValueError(f"these {protocol} events hold no turn. Copy the reply from its first event on")
        return report, reply.request

    def offering(self, tools: list[Json]) -> "_Replay":
        return replace(self, request=self.request | {"tools": tools})


def main(options: argparse.Namespace) -> int:
    try:
        settings = settings_assigned(options.set)
        ending = (options.finish_reason or "stop").lower()
        if ending not in ENDINGS:
            raise ValueError(f"the finish reason {options.finish_reason!r} is none of {', '.join(ENDINGS)}")
        if options.file == options.tools == "-":
            raise ValueError("only one of the reply and the tools can come from standard input")
    except ValueError as error:
        return _refuse(str(error), 2)
    source = options.tools
    try:
        given = _request_in(_read(source, settings, "max_request")) if source else {}
        source = options.file
        paste = read_paste(_read(source, settings, "max_event"))
        named = paste.content.model if isinstance(paste.content, Body) else ""
        model = options.model or as_text(given.get("model")) or named

        def written_by(name: str) -> _Replay:
            trial = _Replay(paste.content, given | {"model": name}, ending)
            return trial if options.tools else _with_assumed_tools(trial, settings)

        assumed = model or _assumed_model(written_by, settings)
        report, request = written_by(assumed).run(settings)
    except (ValueError, OSError, RecursionError, LimitExceeded) as error:
        return _refuse(f"{'standard input' if source == '-' else source}: {_cause(error)}", 1)
    is_text = isinstance(paste.content, str)
    caveats = {
        _NO_TOOLS: not options.tools and report.leaked,
        _NO_ENDING: is_text and not options.finish_reason and "incomplete" in _reasons(report),
        _NO_LAST_EVENT: any(turn.ending == "dropped" for turn in report.turns),
    }
    notes = paste.notes + [note for note, applies in caveats.items() if applies]
    facts = {"Meanwhile": _LIVE * any(call.origin != "native" for call in report.calls)}
    facts |= {} if model == assumed else {"Model": f"taken to be {assumed}"}
    facts |= {} if options.tools else {"Offered": ""}
    shown = describe(report, request, notes, facts)
    print(json.dumps(_as_json(report, notes, shown), indent=2) if options.json else shown, flush=True)
    return 0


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


def _request_in(data: bytes) -> Json:
    try:
        given = json.loads(unfenced(decoded(data)))
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON: {error}") from None
    request = as_object(given)
    if not request.keys() & {"tools", "messages", "input"}:
        request = {"tools": [given] if request.keys() & {"name", "function"} else given}
    tools = request.get("tools") or []
    if not isinstance(tools, list) or tools != objects_in(tools):
        raise ValueError("it is neither an array of tools nor a request")
    body_for("chat", request)  # A tool with no name is this file's fault.
    return request


def _with_every_dialect(settings: Settings) -> Settings:
    return settings.model_copy(update={"dialects": ",".join(DIALECTS)})


def _assumed_model(written_by: Callable[[str], _Replay], settings: Settings) -> str:
    """DeepSeek, or none if the markup reads at least as well as another model's."""
    other = written_by("").run(_with_every_dialect(settings))[0]
    if dialect_of(other) not in DIALECTS or Recovery.LOST_MARKER in other.recoveries:
        return DEFAULT_MODEL
    is_other = other.calls or not written_by(DEFAULT_MODEL).run(settings)[0].calls
    return "" if is_other else DEFAULT_MODEL


def _with_assumed_tools(trial: _Replay, settings: Settings) -> _Replay:
    """With no word of what was offered, the likeliest is what the model called."""
    settings = settings if settings.models.search(trial.request["model"]) else _with_every_dialect(settings)
    report = trial.run(settings)[0]
    if not report.calls:
        # Markup with no marker counts only if it calls an offered tool, and any word may be that tool's name.
        words = {word for turn in report.turns for word in _WORD.findall(f"{turn.text} {turn.reasoning}")}
        generous = trial.offering([{"name": word} for word in sorted(words)])
        wider = generous.run(settings)[0]
        if dialect_of(wider) in DIALECTS or Reason.OTHER_MODEL in _reasons(wider):
            return generous
        report = wider if report.outcome == "clean" else report
    keys: dict[str, Json] = {}
    for call in report.calls:
        keys.setdefault(call.name, {}).update({key: {} for key in as_object(read_value(call.arguments))})
    tools = [{"name": name, "parameters": {"type": "object", "properties": each}} for name, each in keys.items()]
    # Some tool was offered, or the lack of one would be named as the cause.
    return trial.offering(tools or [{"name": "?"}])


def _reasons(report: Report) -> list[str]:
    return list(dict.fromkeys(str(left.reason) for left in report.unrecovered))


def _as_json(report: Report, notes: list[str], shown: str) -> Json:
    found = asdict(explain(report, notes))
    del found["agent_got"]  # No agent is waiting.
    return found | {
        "text": report.turns[0].text if report.turns else "",
        "calls": list(map(_call, report.calls)),
        "reasons": _reasons(report),
        "recoveries": report.recoveries,
        "causes": report.causes,
        "explanation": shown,
    }


def _call(call: CallReport) -> Json:
    arguments = read_value(call.arguments or "{}")
    return call.model_dump(include={"id", "name", "origin", "offered"}) | {
        "arguments": arguments if isinstance(arguments, dict) else call.arguments
    }
