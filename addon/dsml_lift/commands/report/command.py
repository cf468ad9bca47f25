"""`dsml-lift report`: reads sessions and saved flows, and prints what became of their turns."""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from dsml_lift.commands.report.files import files_in, read_file
from dsml_lift.commands.report.tally import Tally
from dsml_lift.commands.terminal import say, settings_in, take_options
from dsml_lift.common.jsontext import Json
from dsml_lift.common.printable import counted, one_line, table
from dsml_lift.common.settings import Settings
from dsml_lift.explain.cost import Cost
from dsml_lift.explain.explanation import meaning_of
from dsml_lift.explain.glossary import PROBLEMS, REASONS

# From so many bytes on, progress is shown.
_LARGE = 10 * 2**20
# With more turns than this, the clean ones would bury the others.
_MOST_LISTED = 100


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="PATH", nargs="+", type=Path, help="a session, flow or HAR file, or a folder")
    parser.add_argument("--all", action="store_true", help=f"list clean turns too, even of over {_MOST_LISTED} turns")
    take_options(parser, "an option for turns with no record")


def main(options: argparse.Namespace) -> int:
    settings = settings_in(options)
    tally = Tally()
    for path in options.files:
        _read(path, settings, tally)
    summary = tally.summary()
    print(json.dumps(summary, indent=2) if options.json else _in_words(summary, options.all), flush=True)
    # These come last, so that a long table does not hide them.
    for problem in tally.problems:
        say(f"{problem['file']}: {problem['message']}")
    return 1 if tally.problems else 0


def _read(path: Path, settings: Settings, tally: Tally) -> None:
    files = files_in(path, tally) if os.path.isdir(path) else [path]
    sizes = [file.stat().st_size if os.path.isfile(file) else 0 for file in files]
    total, done, shown = sum(sizes), 0, 0

    def show(size: int, share: float) -> None:
        nonlocal shown
        tenths = int(10 * (done + share * size) / total) if total > _LARGE else 0
        if tenths > shown:
            shown = tenths
            end = "\r" if sys.stderr.isatty() and tenths < 10 else "\n"
            print(one_line(f"dsml-lift: reading {path.name}: {tenths * 10}%"), end=end, file=sys.stderr, flush=True)

    for file, size in zip(files, sizes, strict=True):
        read_file(file, file == path, settings, partial(show, size), tally)
        if file != path:
            show(size, 1)
        done += size


def _in_words(summary: Json, lists_all: bool) -> str:
    """The answer comes last, where it stays on the screen."""
    listed = summary["turns"]
    if len(listed) > _MOST_LISTED and not lists_all:
        listed = [turn for turn in listed if turn["outcome"] != "clean"]
    parts = [*_turns_by_file(listed), *_tables(summary), "\n".join(_closing_lines(summary, len(listed)))]
    return "\n\n".join(parts)


def _turns_by_file(turns: list[Json]) -> Iterator[str]:
    head = ("Turn", "Model", "Dialect", "Outcome", "Calls and reasons")
    for file, its_turns in groupby(turns, lambda turn: turn["file"]):
        rows = [(t["place"], t["model"], t["dialect"], _outcome(t), _details(t)) for t in its_turns]
        yield f"{one_line(file, 1000)}\n{table([head, *rows])}"


def _closing_lines(summary: Json, listed: int) -> Iterator[str]:
    totals = summary["totals"]
    yield from summary["notes"]
    if listed < totals["turns"]:
        yield f"Not listed: {counted(totals['turns'] - listed, 'clean turn')}. Add --all to see them."
    if totals["unfinished"]:
        yield f"Not counted: {counted(totals['unfinished'], 'turn')} that the user or an error broke off."
    if totals["passed_over"]:
        yield f"Passed over: {counted(totals['passed_over'], 'file')} in no format that we know."
    if summary["extra"]["requests"]:
        yield f"Asking again cost {Cost(**summary['extra'])}."
    if not totals["turns"]:
        yield "No model turn could be read." if summary["problems"] else "No model turns found."
        return
    line = f"{totals['leaked']} of {counted(totals['turns'], 'turn')} leaked ({totals['rate']:.1%})."
    if totals["leaked"]:
        verb = "lifted" if all(turn["recorded"] for turn in summary["turns"] if turn["leaked"]) else "would have lifted"
        line += f" dsml-lift {verb} {totals['lifted']} of them without asking again."
    if summary["problems"]:
        line += " Some input could not be read, so there may be more."
    yield line


def _tables(summary: Json) -> list[str]:
    rates = [
        (r["model"], r["host"], r["turns"], r["leaked"], f"{r['rate']:.1%}", r["lifted"]) for r in summary["leak_rates"]
    ]
    reasons = [(name, count, REASONS[name]) for name, count in summary["reasons"].items()]
    broken = [(name, count, PROBLEMS[name]) for name, count in summary["broken_attempts"].items()]
    recoveries = [(name, count, meaning_of(name)) for name, count in summary["recoveries"].items()]
    causes = []
    for name, advice in summary["advice"].items():
        causes.append((name, summary["causes"][name], advice["why"]))
        causes.append(("", "", advice["step"]))
    tables: dict[tuple[str, ...], list[Any]] = {
        ("File", "Flow", "Attempt", "Note", "Result", "Why", "Tokens in", "Tokens out"): _attempts(summary["turns"]),
        ("Outcome", "Turns"): list(summary["outcomes"].items()),
        ("Reason", "Turns", "Meaning"): reasons,
        ("Problem", "Attempts", "Meaning"): broken,
        ("Recovery", "Turns", "Meaning"): recoveries,
        ("Likely cause", "Turns", "Why, and what to change"): causes,
        ("Model", "Host", "Turns", "Leaked", "Rate", "Lifted"): rates,
    }
    return [table([head, *rows]) for head, rows in tables.items() if rows]


def _attempts(turns: list[Json]) -> list[tuple[object, ...]]:
    """A row for each attempt of the turns that had several."""
    return [
        (Path(turn["file"]).name, turn["flow"], *_attempt_cells(attempt))
        for turn in turns
        if turn["extra"]["requests"]
        for attempt in turn["attempts"]
    ]


def _attempt_cells(attempt: Json) -> tuple[object, ...]:
    why = attempt["failure"] or attempt["problem"]
    if attempt["reasons"]:
        why += f" ({', '.join(attempt['reasons'])})"
    tokens = ("?" if attempt[key] is None else attempt[key] for key in ("input_tokens", "output_tokens"))
    return attempt["number"], "yes" if attempt["has_note"] else "no", attempt["result"], why.strip(), *tokens


def _outcome(turn: Json) -> str:
    flags = (flag.replace("_", " ") for flag in ("retried", "gave_up", "stripped") if turn[flag])
    return ", ".join([turn["outcome"], *flags])


def _details(turn: Json) -> str:
    details = ", ".join(turn["calls"] + turn["reasons"])
    if turn["causes"]:
        details += f" ({turn['causes'][0]})"
    return details.strip()
