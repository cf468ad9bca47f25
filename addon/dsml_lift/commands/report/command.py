"""`dsml-lift report`: reads saved flows, and prints what became of their turns."""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dsml_lift.commands.report.file_formats import FileProblem
from dsml_lift.commands.report.files import read_turns
from dsml_lift.commands.report.tally import Tally
from dsml_lift.common.jsontext import Json
from dsml_lift.common.keywords import settings_assigned
from dsml_lift.common.printable import one_line, table
from dsml_lift.explain.attempts import AttemptSummary
from dsml_lift.explain.cost import Cost
from dsml_lift.explain.explanation import repair
from dsml_lift.explain.glossary import PROBLEMS, REASONS

_LARGE_FILE = 10 * 2**20


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", type=Path)
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    parser.add_argument(
        "--set", action="append", default=[], metavar="dsml_NAME=VALUE", help="an option for turns with no record"
    )


def main(options: argparse.Namespace) -> int:
    try:
        settings = settings_assigned(options.set)
    except ValueError as error:
        print(f"dsml-lift: {error}", file=sys.stderr)
        return 2
    tally = Tally()
    for file in options.files:
        for found in read_turns(file, settings, _progress(file)):
            if isinstance(found, FileProblem):
                tally.add_problem(file, found)
                print(one_line(f"dsml-lift: {file}: {found}", 1000), file=sys.stderr)
            else:
                tally.add_turn(file, found)
    summary = tally.summary()
    print(json.dumps(summary, indent=2) if options.json else _tables(summary), flush=True)
    return 1 if summary["problems"] else 0


def _progress(file: Path) -> Callable[[float], None]:
    shown = 0

    def show(share: float) -> None:
        nonlocal shown
        tenths = int(share * 10)
        if tenths > shown and file.stat().st_size > _LARGE_FILE:
            shown = tenths
            end = "\r" if sys.stderr.isatty() and tenths < 10 else "\n"
            print(one_line(f"dsml-lift: reading {file.name}: {tenths * 10}%"), end=end, file=sys.stderr, flush=True)

    return show


def _tables(summary: Json) -> str:
    if not summary["turns"]:
        return "No model turn could be read." if summary["problems"] else "No model turns found."
    turns = [
        (Path(t["file"]).name, t["flow"], t["protocol"], t["model"], t["dialect"], _outcome(t), _details(t))
        for t in summary["turns"]
    ]
    rates = [(r["model"], r["host"], r["turns"], r["leaked"], f"{r['rate']:.1%}") for r in summary["leak_rates"]]
    reasons = [(name, count, REASONS[name]) for name, count in summary["reasons"].items()]
    broken = [(name, count, PROBLEMS[name]) for name, count in summary["broken_attempts"].items()]
    recoveries = [(name, count, repair(name)) for name, count in summary["recoveries"].items()]
    causes = []
    for name, advice in summary["advice"].items():
        causes.append((name, summary["causes"][name], advice["why"]))
        causes.append(("", "", advice["step"]))
    tables: dict[tuple[str, ...], list[Any]] = {
        ("File", "Flow", "Protocol", "Model", "Dialect", "Outcome", "Calls and reasons"): turns,
        ("File", "Flow", "Attempt", "Note", "Result", "Why", "Tokens in", "Tokens out"): _attempts(summary["turns"]),
        ("Model", "Host", "Turns", "Leaked", "Rate"): rates,
        ("Outcome", "Turns"): list(summary["outcomes"].items()),
        ("Reason", "Turns", "Meaning"): reasons,
        ("Problem", "Attempts", "Meaning"): broken,
        ("Recovery", "Turns", "Meaning"): recoveries,
        ("Likely cause", "Turns", "Why, and what to change"): causes,
    }
    parts = [table([head, *rows]) for head, rows in tables.items() if rows]
    if summary["extra"]["requests"]:
        parts.append(f"Asking again cost {Cost(**summary['extra'])}.")
    return "\n\n".join(parts)


def _attempts(turns: list[Json]) -> list[tuple[object, ...]]:
    """A row for each attempt of the turns that had several."""
    return [
        (Path(turn["file"]).name, turn["flow"], *_attempt_cells(AttemptSummary(**attempt)))
        for turn in turns
        if turn["extra"]["requests"]
        for attempt in turn["attempts"]
    ]


def _attempt_cells(attempt: AttemptSummary) -> tuple[object, ...]:
    why = attempt.failure or attempt.problem
    if attempt.reasons:
        why += f" ({', '.join(attempt.reasons)})"
    tokens = ("?" if count is None else count for count in (attempt.input_tokens, attempt.output_tokens))
    return attempt.number, "yes" if attempt.has_note else "no", attempt.result, why.strip(), *tokens


def _outcome(turn: Json) -> str:
    flags = (flag.replace("_", " ") for flag in ("retried", "gave_up", "stripped") if turn[flag])
    return ", ".join([turn["outcome"], *flags])


def _details(turn: Json) -> str:
    details = ", ".join(turn["calls"] + turn["reasons"])
    if turn["causes"]:
        details += f" ({turn['causes'][0]})"
    return details.strip()
