"""dsml-lift report"""

import json
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from dsml_lift.jsontext import Json
from dsml_lift.printable import one_line
from dsml_lift.proxy.files import FileProblem, SavedTurn, read_turns
from dsml_lift.settings import Settings, parse_settings
from dsml_lift.turn.causes import ADVICE

_LARGE_FILE = 10 * 2**20


def report(files: list[Path], as_json: bool, assignments: list[str]) -> int:
    try:
        settings = _settings(assignments)
    except ValueError as error:
        print(f"dsml-lift: {error}", file=sys.stderr)
        return 2
    turns, problems = [], []
    for file in files:
        for found in read_turns(file, settings, _progress(file)):
            if isinstance(found, FileProblem):
                problems.append({"file": str(file), "message": str(found)})
                print(one_line(f"dsml-lift: {file}: {found}", 1000), file=sys.stderr)
            else:
                turns.append(_row(file, found))
    summary = _summarise(turns) | {"problems": problems}
    print(json.dumps(summary, indent=2) if as_json else _tables(summary), flush=True)
    return 1 if problems else 0


def _settings(assignments: list[str]) -> Settings:
    values: Json = {}
    for assignment in assignments:
        name, _, value = assignment.partition("=")
        field = name.removeprefix("dsml_")
        values[field] = [*values.get(field, []), value] if field == "shell_names" else value
    return parse_settings(values)


def _progress(file: Path) -> Callable[[float], None]:
    shown = 0

    def show(share: float) -> None:
        nonlocal shown
        if (tenths := int(share * 10)) > shown and file.stat().st_size > _LARGE_FILE:
            shown = tenths
            end = "\r" if sys.stderr.isatty() and tenths < 10 else "\n"
            print(one_line(f"dsml-lift: reading {file.name}: {tenths * 10}%"), end=end, file=sys.stderr, flush=True)

    return show


def _row(file: Path, turn: SavedTurn) -> Json:
    found = turn.report
    return {
        "file": str(file),
        "flow": turn.number,
        "host": turn.host,
        "model": turn.model,
        "protocol": turn.protocol,
        "outcome": found.outcome,
        "leaked": found.leaked,
        "recorded": turn.recorded,
        "calls": [call.name for call in found.calls if call.origin != "native"],
        "reasons": list(dict.fromkeys(str(left.reason) for left in found.unrecovered)),
        "recoveries": found.recoveries,
        "causes": found.causes,
    }


def _summarise(turns: list[Json]) -> Json:
    leaks = defaultdict(list)
    for turn in turns:
        leaks[turn["model"], turn["host"]].append(turn["leaked"])
    return {
        "turns": turns,
        "leak_rates": [
            {"model": model, "host": host, "turns": len(each), "leaked": sum(each), "rate": sum(each) / len(each)}
            for (model, host), each in sorted(leaks.items())
        ],
        "outcomes": _counts(turn["outcome"] for turn in turns),
        "recoveries": _counts(name for turn in turns for name in turn["recoveries"]),
        "causes": _counts(name for turn in turns for name in turn["causes"]),
    }


def _counts(names: Iterable[str]) -> dict[str, int]:
    return dict(Counter(names).most_common())


def _tables(summary: Json) -> str:
    if not summary["turns"]:
        return "No model turns found."
    turns = [
        (Path(t["file"]).name, t["flow"], t["protocol"], t["model"], t["outcome"], ", ".join(t["calls"] + t["reasons"]))
        for t in summary["turns"]
    ]
    rates = [(r["model"], r["host"], r["turns"], r["leaked"], f"{r['rate']:.1%}") for r in summary["leak_rates"]]
    causes = [(name, count, ADVICE.get(name, "")) for name, count in summary["causes"].items()]
    tables: dict[tuple[str, ...], list[Any]] = {
        ("File", "Flow", "Protocol", "Model", "Outcome", "Calls and reasons"): turns,
        ("Model", "Host", "Turns", "Leaked", "Rate"): rates,
        ("Outcome", "Turns"): list(summary["outcomes"].items()),
        ("Recovery", "Turns"): list(summary["recoveries"].items()),
        ("Likely cause", "Turns", "What to change"): causes,
    }
    return "\n\n".join(_table([head, *rows]) for head, rows in tables.items() if rows)


def _table(rows: list[tuple[Any, ...]]) -> str:
    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
