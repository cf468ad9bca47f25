"""Prints a measure as a Markdown table."""

import argparse
from collections import Counter

from tests.measure import first_attempt, healthy, ordinary, whole_turn
from tests.measure.real_model import comparing, relay, servers, tasks, wordings
from tests.support import mutations, own_files


def _row(*cells):
    print("|", " | ".join(f"{cell:,}" if isinstance(cell, int) else cell for cell in cells), "|", flush=True)


def _head(*titles):
    _row(*titles)
    _row(*["---"] * len(titles))


def _first_attempt(options):
    failures = []
    _head("dialect", "damage", *first_attempt.VERDICTS)
    for dialect in options.dialects:
        for generator in first_attempt.GENERATORS:
            totals, failed = first_attempt.measure(dialect, generator, options.count, options.seed)
            _row(dialect, generator, *(totals[verdict] for verdict in first_attempt.VERDICTS))
            failures += [(dialect, generator, each) for each in failed]
    for dialect, generator, failure in failures:
        print(f"\n{failure.verdict}: {dialect}, {generator}")
        print(f"\n    text {failure.content!r}\n    owed {failure.owed}\n    sent {failure.sent}")


def _whole_turn(options):
    endings = whole_turn.ENDINGS.values()
    _head("dialect", *endings, "requests per turn", "set aside")
    for dialect in options.dialects:
        totals = whole_turn.measure(dialect, options.count, options.seed)
        requests = f"{totals['requests'] / options.count:.2f}"
        _row(dialect, *(totals[ending] for ending in endings), requests, totals["set aside"])


def _known_damage(options):
    totals, _ = mutations.measure(options.count, options.seed)
    _head(*totals)
    _row(*totals.values())


def _own_files(_):
    verdicts = own_files.measure()
    totals = Counter(verdicts.values())
    _head(*totals)
    _row(*totals.values())
    print(*(f"\n{verdict}: {name}" for name, verdict in verdicts.items() if verdict != "exact"))


def _real_model(options):
    # They stand far apart, so that a later request, which changes its seed, never gets another turn's first reply.
    seeds = [options.seed + 1000 * number for number in range(options.samples)]
    leaks = {}
    _head("server", "proxy", *comparing.COLUMNS, "calls that are wrong or repeats")
    for name in options.servers or servers.SERVERS:
        with relay.relayed(name) as server:
            direct, proxied, leaks[name] = comparing.measure(server, options.tasks, seeds)
        for label, row in [("without", direct), ("with", proxied)]:
            _row(name, label, *(row[column] for column in comparing.COLUMNS), comparing.wrong_share(row))
    print()
    _head("server", *comparing.LEAK_COLUMNS)
    for name, row in leaks.items():
        _row(name, *(row[column] for column in comparing.LEAK_COLUMNS))


def _note_wordings(options):
    _head("server", "turn", "note", "replies", *wordings.COLUMNS)
    for name in options.servers or ["llama-cpp"]:
        with relay.relayed(name) as server:
            totals = wordings.measure(server, options.tasks, options.notes, options.seed)
        for labels, row in sorted(totals.items()):
            _row(name, *labels, row.total(), *(row[column] for column in wordings.COLUMNS))


def _ordinary(options):
    touched, total = ordinary.measure(options.count, options.seed)
    _head("answers", "lifted", "otherwise not clean")
    lifted = sum(bool(report.calls) for _, report in touched)
    _row(total, lifted, len(touched) - lifted)
    print(*(f"\n{report.outcome}, {case['model']}: {case['content'][-200:]!r}" for case, report in touched))


def _healthy(options):
    if not options.file:
        parser.error("healthy needs --file")
    turns, totals, touched = healthy.measure(options.file)
    _head("turns", *healthy.COLUMNS)
    _row(turns, *(totals[column] for column in healthy.COLUMNS))
    print(*touched)


MEASURES = {
    "healthy": _healthy,
    "ordinary": _ordinary,
    "first-attempt": _first_attempt,
    "whole-turn": _whole_turn,
    "known-damage": _known_damage,
    "own-files": _own_files,
    "real-model": _real_model,
    "note-wordings": _note_wordings,
}
parser = argparse.ArgumentParser(prog="python -m tests.measure", description=__doc__)
parser.add_argument("measure", choices=MEASURES)
parser.add_argument("--count", type=int, default=2000, help="turns for each row")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--dialects", nargs="+", choices=first_attempt.FORMS, default=list(first_attempt.FORMS))
parser.add_argument("--file", help="for healthy: turns in the form of tests/cases/, packed with xz")
real = parser.add_argument_group("on the real model")
real.add_argument("--servers", nargs="+", choices=servers.SERVERS, help="all for real-model, else llama-cpp")
real.add_argument("--tasks", choices=tasks.TASKS, default="held-out")
real.add_argument("--samples", type=int, default=10, help="seeds for each turn of real-model")
real.add_argument("--notes", nargs="+", choices=wordings.NAMES, default=wordings.NAMES)
arguments = parser.parse_args()
MEASURES[arguments.measure](arguments)
