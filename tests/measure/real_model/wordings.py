"""Compares wordings of the note that a later request carries.

The broken reply is not in a later request, and the seed is new. So what follows a note does not depend on how the first
reply broke, and every turn can stand for a broken one.
"""

from collections import Counter

from tests.measure.real_model import judging, relay, tasks

COLUMNS = [judging.RIGHT, judging.WRONG, judging.REPEAT, judging.STALL, judging.ANSWER]
# A second step gets the most, since the note does its harm there.
SEEDS = {tasks.FIRST_STEP: 3, tasks.SECOND_STEP: 6, tasks.FINISHED: 2}
_CONTROLS = {
    "none": "",
    "old": "A tool call in your last reply was malformed and could not be read. "
    "Nothing was run. Make every tool call of that reply again, complete and in the proper format.",
}
AFTER_CALLS = _CONTROLS | {
    "after-1": "The tool calls above have already run, so do not repeat them. "
    "Take the next step: make the next tool call, or give your answer if the task is done.",
    "after-2": "The calls above have run, so do not repeat them. Take the next step, or answer if the task is done.",
    "after-3": "The tool calls above have already run. Do not repeat them. "
    "If a step of the task is left, do it now with a tool call. Otherwise give your answer.",
    "after-4": "The tool calls above have run and must not be repeated. "
    "If the task is done, give your answer. If not, run its next step.",
}
NO_CALLS = _CONTROLS | {
    "first-1": "Take the next step: make a tool call, or give your answer if none is needed.",
    "first-2": "Do the task above now. Use a tool call if it needs one, or else give your answer.",
    "first-3": "Go ahead with my request, with a tool call if it needs one.",
    "first-4": "If my request needs no tool, give your answer. Otherwise run its first step.",
}
NAMES = list(AFTER_CALLS | NO_CALLS)


def measure(server, task_set, names, first_seed):
    """The verdicts for each kind of turn and each wording."""
    totals = {}
    for turn in tasks.turns(task_set):
        notes = AFTER_CALLS if turn.done else NO_CALLS
        for name in filter(notes.__contains__, names):
            row = totals.setdefault((turn.kind, name), Counter())
            for seed in range(first_seed, first_seed + SEEDS[turn.kind]):
                message = relay.ask(server, tasks.request(turn, seed, notes[name]))
                row[judging.verdict(turn, message)] += 1
    return totals
