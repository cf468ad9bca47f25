"""Draws the conclusion from all the trials: healthy, broken or not checked, why, and what to do."""

from collections import Counter
from typing import Literal, NamedTuple

from dsml_lift.commands.check.judging import CameBack, Saved, Trial
from dsml_lift.commands.check.servers import cures_for
from dsml_lift.commands.check.session import Check
from dsml_lift.commands.check.wording import UNCHECKED
from dsml_lift.explain.advice import CAUSES
from dsml_lift.explain.explanation import diagnosis


class Conclusion(NamedTuple):
    verdict: Literal["healthy", "broken", "unchecked"]
    cause: str = ""
    why: str = ""
    cures: tuple[str, ...] = ()


# With these the server may be set up well.
_MODEL_SLIPS = ("model-damage", "spoiled-call", "empty-turn", "swallowed-call", "call-in-reasoning")
_NO_PARSER_HELPS = "No server setting is known to cure this: servers parse calls only where the request allows them."
_USE_THE_PROXY = "To keep an agent going, start it with: dsml-lift run -- AGENT"


def conclusion_of(check: Check) -> Conclusion:
    if broken := [trial for trial in check.trials if trial.came_back.is_broken]:
        return _broken(check, broken)
    if check.is_hopeless():
        return _unchecked(check.trials[-1].obstacle, check.trials[-1].detail)
    if len(check.trials) < check.planned:
        return _unchecked("interrupted")
    for streamed in (True, False):
        asked = [trial for trial in check.trials if trial.probe.wants_call and trial.streamed == streamed]
        missed = [trial for trial in asked if trial.came_back is not CameBack.NATIVE_CALL]
        if len(missed) * 2 > len(asked):
            return _too_few_calls(check, missed)
    return Conclusion("healthy")


def _broken(check: Check, broken: list[Trial]) -> Conclusion:
    # What goes wrong where a call was wanted says more about the server.
    telling = [trial for trial in broken if trial.probe.wants_call] or broken
    cause = Counter(trial.causes[0] for trial in telling).most_common(1)[0][0]
    example = next(trial for trial in telling if trial.causes[0] == cause)
    if example.probe.wants_call or example.came_back is CameBack.NOTHING:
        markup = "".join(text for each in telling if each.report for text in each.report.turns[0].markup)
        cures = cures_for(check.server, check.model, markup)
    else:
        cures = [_NO_PARSER_HELPS]
    if cause == "dialect-off":
        cures.append(f"For dsml-lift: {diagnosis(cause, example.report).step} Try that here with --set.")
    elif cause in _MODEL_SLIPS:
        cures.insert(0, CAUSES[cause].step)
    if any(trial.saved is not Saved.NO for trial in broken):
        cures.append(_USE_THE_PROXY)
    return Conclusion("broken", cause, CAUSES[cause].why, tuple(cures))


def _too_few_calls(check: Check, missed: list[Trial]) -> Conclusion:
    cause = Counter(trial.obstacle or trial.came_back.value for trial in missed).most_common(1)[0][0]
    detail = next((trial.detail for trial in missed if trial.obstacle == cause), "")
    if check.server and cause in ("refused", CameBack.PROSE):
        return _unchecked(cause, detail, *cures_for(check.server, check.model, ""))
    return _unchecked(cause, detail)


def _unchecked(cause: str, detail: str = "", *more_cures: str) -> Conclusion:
    words = UNCHECKED[cause]
    why = f"{words.why} ({detail})" if detail else words.why
    return Conclusion("unchecked", cause, why, (words.step, *more_cures))
