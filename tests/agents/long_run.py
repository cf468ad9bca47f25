"""A long task for a real agent, with a model that breaks its turns in every way that the proxy can see.

Each request draws a fresh fate, also one that the proxy sends again, with or without a note. By design no turn is
broken four times in a row: its fourth request always gets a sound reply, since the proxy asks only three more times.
After three empty replies in a row it stops sooner, so a seed that draws those ends the task early.

tests/agents/on-loopback python -m tests.agents.long_run [SEED]
    prints the figures for every agent and protocol, with and without the addon
"""

import json
import random
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.agents.model import DONE, Model, native, native_as_written, proof_in, turns_seen_by
from tests.agents.programs import OTHERS, SETUPS, SHELLS, run_agent
from tests.support import blind
from tests.support.cases import dsml, turn
from tests.support.dialects import DSML_FORMS
from tests.support.proxy import mitmdump
from tests.support.replies import parsed
from tests.support.upstream import Upstream

STEPS = 60
COMPACTS_AFTER = (20, 40)
MOST_REQUESTS = 4
# The weights of a reply's fates.
WORK_FATES = {"native": 6, "leaked": 2, "damaged": 2, "empty": 1, "spoiled": 1}
SUMMARY_FATES = {"summary": 2, "leaked summary": 1}


def command(number):
    """What it prints stands nowhere in it."""
    return f"echo {number} >> proof.txt && echo finished-$(({number}))"


def progress_in(request):
    """The number of the last command that is known to have run."""
    printed = re.findall(rb"finished-(\d+)", request.body)
    # Qwen Code sometimes loses a quick command's output, but its result also names the command that it ran.
    named = re.findall(rb'"Command: echo (\d+) [^"]*Exit Code: 0', request.body)
    return max(map(int, printed + named), default=0)


class Worker(Model):
    """Like a real model, it knows how far the work has come only from the request."""

    def __init__(self, upstream, protocol, agent, seed):
        super().__init__(upstream, protocol)
        self._agent, self._rng = agent, random.Random(f"{seed} {agent.__name__} {protocol}")
        self._requests_for = Counter()
        self.fates = Counter()

    def say(self, purpose, request):
        done = progress_in(request)
        if purpose == "work" and done == STEPS:
            return DONE
        fate = self._draw_fate(purpose, done)
        self.fates[fate] += 1
        if purpose == "summary":
            call = self._markup(done + 1) if fate == "leaked summary" else ""
            return turn(f"<summary>\nThe last step printed finished-{done}.\n</summary>\n\n{call}")
        return self._step(fate, done + 1) | {"fills_context": done + 1 in COMPACTS_AFTER}

    def _draw_fate(self, purpose, done):
        self._requests_for[purpose, done] += 1
        if self._requests_for[purpose, done] >= MOST_REQUESTS:
            return "summary" if purpose == "summary" else "native"
        # The first summary always leaks, so that no seed spares the agent that.
        if purpose == "summary" and not self.fates["leaked summary"]:
            return "leaked summary"
        fates = SUMMARY_FATES if purpose == "summary" else WORK_FATES
        return self._rng.choices(list(fates), list(fates.values()))[0]

    def _step(self, fate, number):
        if fate == "native":
            return native(self._agent, command(number))
        if fate == "empty":
            return turn(reasoning=self._rng.choice(["", "The next step is due."]))
        if fate == "spoiled":
            return native_as_written(self._agent, self._spoiled_arguments(number))
        markup = self._damaged_markup(number) if fate == "damaged" else self._markup(number)
        return turn(f"Next.\n\n{markup}")

    def unintended_calls(self):
        """Those that the agent lists in its history, whether or not they could run."""
        intended = [self._call(number) for number in range(1, STEPS + 1)]
        seen = {json.dumps(call) for request in self.requests for call in _calls_in(request.json)}
        return [call for call in map(json.loads, seen) if call not in intended]

    def _call(self, number):
        name, key = SHELLS[self._agent]
        return {"name": name, "arguments": {key: command(number)}}

    def _markup(self, number):
        return self._rng.choice(DSML_FORMS).write([self._call(number)])

    def _damaged_markup(self, number):
        return blind.damaged_dsml([self._call(number)], self._rng)

    def _spoiled_arguments(self, number):
        """What a server's own parser makes of damaged markup."""
        name, key = SHELLS[self._agent]
        not_json = f'{{"{key}">{command(number)}: '
        key_twice = f'{{"{key}": "{command(number)}", "{key}": "echo spoiled >> proof.txt"}}'
        second_start = dsml(f'\nNo, wait.</think>\n\n<§tool_calls>\n<§invoke name="{name}">')
        runs_on = json.dumps({key: command(number) + second_start}, ensure_ascii=False)
        return self._rng.choice([not_json, key_twice, runs_on])


def _calls_in(body):
    for item in body.get("messages") or body["input"]:
        parts = item["content"] if isinstance(item.get("content"), list) else []
        for each in [item, *parts, *(call["function"] for call in item.get("tool_calls", []))]:
            if "name" in each and ("arguments" in each or "input" in each):
                yield {"name": each["name"], "arguments": each.get("input") or parsed(each.get("arguments", "{}"))}


def long_run(proxy, upstream, folder, agent, protocol, seed=1):
    worker = Worker(upstream, protocol, agent, seed)
    result = run_agent(agent, folder, proxy.url + worker.prefix, protocol)
    ran = (proof_in(folder) or "").split()
    return {
        "exit status": result.returncode,
        "commands run": sum(map(str.isdigit, set(ran))),
        "each once, in order": ran == [str(number) for number in range(1, len(ran) + 1)],
        "other calls": worker.unintended_calls(),
        "turns": turns_seen_by(proxy, worker),
        "requests": sum(map(len, worker.asked.values())),
        "fates": dict(worker.fates),
    }


def main(seed=1):
    with Upstream() as upstream:
        for label, options in ("with the addon", {}), ("without it", {"scripts": ()}):
            with mitmdump(upstream.url, **options) as proxy:
                for agent, protocol in SETUPS + OTHERS:
                    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                        figures = long_run(proxy, upstream, Path(folder), agent, protocol, seed)
                    print(f"{agent.__name__} on {protocol}, {label}: {figures}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
