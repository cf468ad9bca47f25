"""`dsml-lift check`: reads its arguments, and prints how each request went and the conclusion."""

import argparse
import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from dsml_lift.commands.check.conclusion import Conclusion, conclusion_of
from dsml_lift.commands.check.endpoint import endpoint_at
from dsml_lift.commands.check.judging import Saved, Trial
from dsml_lift.commands.check.posting import Answer
from dsml_lift.commands.check.session import Check
from dsml_lift.commands.check.wording import SAVED, what_came_back
from dsml_lift.commands.terminal import BAD_USAGE, Refusal, settings_in, take_options
from dsml_lift.common.jsontext import Json
from dsml_lift.common.printable import one_line, table
from dsml_lift.wire.protocols import PROTOCOLS

_STATUS = {"healthy": 0, "broken": 1, "unchecked": 2}
_INTERRUPTED = 130
_REPLY = {True: "streamed", False: "whole"}
_LARGEST_NUMBER = 10**6


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("url", metavar="URL", help="the server's base URL, or the whole URL of its endpoint")
    add("--model", metavar="NAME", required=True, help="the model, as the server names it")
    add("--key-env", metavar="VARIABLE", help="the environment variable that holds the key; without it none is sent")
    add("--protocol", choices=PROTOCOLS, help="default: chat, unless the URL shows another")
    add("--repeat", metavar="N", type=_number, default=1, help="send each probe N times, for a rate")
    add("--max-tokens", metavar="N", type=_number, default=8192, help="for each reply, with reasoning (default: 8192)")
    add("--timeout", metavar="SECONDS", type=_number, default=300, help="for each reply (default: 300)")
    take_options(parser, "an option to judge the replies under")
    add("-w", dest="file", metavar="FILE", type=Path, help="save the requests and replies as flows, with no key")


def _number(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= _LARGEST_NUMBER):
        raise argparse.ArgumentTypeError(f"not a whole number from 1 to {_LARGEST_NUMBER:,}")
    return int(text)


def main(options: argparse.Namespace) -> int:
    check = _check(options)
    if options.file:
        from dsml_lift.commands.check.saved_check import SavedCheck  # mitmproxy takes a second to load.

        saved = SavedCheck(options.file.expanduser(), check.endpoint)
        with saved.file:
            is_interrupted = _run(check, saved.keep)
        _tell(saved.last_line)
    else:
        is_interrupted = _run(check, None)
    conclusion = conclusion_of(check)
    print(json.dumps(_as_json(check, conclusion), indent=2) if options.json else _as_text(check, conclusion))
    return _INTERRUPTED if is_interrupted else _STATUS[conclusion.verdict]


def _check(options: argparse.Namespace) -> Check:
    key = _key_in(options.key_env)
    if not options.model.strip():
        raise Refusal("--model is empty", BAD_USAGE)
    try:
        endpoint = endpoint_at(options.url, options.protocol, key)
    except ValueError as error:
        raise Refusal(error, BAD_USAGE) from None
    return Check(endpoint, options.model, settings_in(options), options.repeat, options.max_tokens, options.timeout)


def _key_in(variable: str | None) -> str:
    if variable is None:
        return ""
    if key := os.environ.get(variable, "").strip():
        return key
    # What was given is not shown, since it may be the key itself.
    raise Refusal("the variable that --key-env names is not set, or empty. Give its name, with no $", BAD_USAGE)


def _run(check: Check, keep: Callable[[bytes, Answer], None] | None) -> bool:
    """Returns whether it was interrupted."""
    key = "with your key" if check.endpoint.sends_key else "with no key"
    _tell(f"Sending {check.planned} requests to {check.endpoint.shown_url}, {key}. No tool is run.")
    try:
        for number, trial in enumerate(check.run(keep), 1):
            _tell(f"{number}/{check.planned} {trial.probe.name}, {_REPLY[trial.streamed]}: {what_came_back(trial)}")
    except KeyboardInterrupt:
        return True
    return False


def _tell(line: str) -> None:
    print(one_line(line, 1000), file=sys.stderr, flush=True)


def _as_json(check: Check, conclusion: Conclusion) -> Json:
    return {
        "url": check.endpoint.shown_url,
        "protocol": check.endpoint.protocol.name,
        "model": check.model,
        "server": check.server.name if check.server else "",
        **conclusion._asdict(),
        "planned": check.planned,
        "answered": sum(not trial.obstacle for trial in check.trials),
        "broken": sum(trial.came_back.is_broken for trial in check.trials),
        "requests": [
            {
                "probe": trial.probe.name,
                "streamed": trial.streamed,
                "came_back": trial.came_back,
                "saved": trial.saved,
                "causes": [trial.obstacle] if trial.obstacle else trial.causes,
                "detail": trial.detail,
            }
            for trial in check.trials
        ],
    }


def _as_text(check: Check, conclusion: Conclusion) -> str:
    parts = []
    if any(not trial.obstacle for trial in check.trials):
        parts += [_probe_table(check), "\n".join(_details(check.trials))]
    lines = [_headline(check, conclusion)]
    if len(check.trials) < check.planned:
        lines.append(f"It stopped after {len(check.trials)} of {check.planned} requests.")
    if conclusion.verdict == "broken":
        lines.append(f"Likeliest cause: {conclusion.why} ({conclusion.cause})")
    if conclusion.cures:
        lines += ["What to do:", *(f"  {cure}" for cure in conclusion.cures)]
    return "\n\n".join(filter(None, [*parts, "\n".join(lines)]))


def _probe_table(check: Check) -> str:
    rows = [["Probe", "Reply", "What came back", "Saved by dsml-lift", "Broken"]]
    for probe, streamed in check.round:
        trials = [trial for trial in check.trials if (trial.probe, trial.streamed) == (probe, streamed)]
        helped = [SAVED[trial.saved] for trial in trials if trial.saved is not Saved.NOT_NEEDED]
        came_back = _counted(map(what_came_back, trials), check.repeat) or "not sent"
        saved = _counted(helped, check.repeat) or SAVED[Saved.NOT_NEEDED]
        rows.append([probe.name, _REPLY[streamed], came_back, saved, _rate(trials)])
    if check.repeat == 1:  # One request gives no rate.
        rows = [row[:-1] for row in rows]
    return table(rows)


def _counted(phrases: Iterable[str], repeat: int) -> str:
    counts = Counter(phrases).most_common()
    return "; ".join(f"{phrase} ({count})" if repeat > 1 else phrase for phrase, count in counts)


def _rate(trials: list[Trial]) -> str:
    answered = [trial for trial in trials if not trial.obstacle]
    broken = sum(trial.came_back.is_broken for trial in answered)
    return f"{broken} of {len(answered)} ({broken / len(answered):.0%})" if answered else "-"


def _details(trials: list[Trial]) -> list[str]:
    """One for each probe and kind of result."""
    details: dict[tuple[str, str], str] = {}
    for trial in trials:
        if trial.detail:
            details.setdefault((trial.probe.name, what_came_back(trial)), trial.detail)
    return [f"{probe}: {came_back}: {detail}" for (probe, came_back), detail in details.items()]


def _headline(check: Check, conclusion: Conclusion) -> str:
    trials = check.trials
    if conclusion.verdict == "unchecked":
        return f"Not checked: {conclusion.why}"
    if conclusion.verdict == "broken":
        saved = Counter(trial.saved for trial in trials if trial.came_back.is_broken)
        return (
            f"Broken: a call was leaked, spoiled or lost in {_rate(trials)}. dsml-lift would have saved "
            f"{saved[Saved.YES]}, asked again for {saved[Saved.WOULD_ASK_AGAIN]}, "
            f"and not helped with {saved[Saved.NO]}."
        )
    headline = "Healthy: no reply leaked or spoiled a call."
    if others := sum(not trial.came_back.is_sound for trial in trials):
        headline += f" {others} of the {len(trials)} requests showed nothing either way."
    return f"{headline} A rare leak may need a higher --repeat to show."
