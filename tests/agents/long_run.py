"""A long task for a real agent, with a model that leaks a third of its replies and damages half of those blindly.

python -m tests.agents.long_run [SEED]    prints the figures for every agent and protocol, with and without the addon
"""

import json
import random
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.agents.model import DONE, Model, native, proof_in
from tests.agents.programs import SETUPS, SHELLS, run_agent
from tests.support import blind
from tests.support.cases import turn
from tests.support.proxy import mitmdump
from tests.support.replies import parsed
from tests.support.upstream import Upstream

STEPS = 60
COMPACTS_AFTER = (20, 40)


def command(number):
    """What it prints stands nowhere in it."""
    return f"echo {number} >> proof.txt && echo finished-$(({number}))"


class Worker(Model):
    """Like a real model, it knows how far the work has come only from the request."""

    def __init__(self, upstream, protocol, agent, seed):
        super().__init__(upstream, protocol)
        self._agent, self._rng = agent, random.Random(f"{seed} {agent.__name__} {protocol}")
        self.replies = Counter()

    def say(self, purpose, request):
        done = max(map(int, re.findall(rb"finished-(\d+)", request.body)), default=0)
        leaks = self._rng.random() < 1 / 3
        if purpose == "summary":
            # The first always leaks, so that no seed spares the agent that.
            call = self._markup(done + 1) if leaks or len(self.asked["summary"]) == 1 else ""
            return turn(f"<summary>\nThe last step printed finished-{done}.\n</summary>\n\n{call}")
        if done == STEPS:
            return DONE
        said = turn("Next.\n\n" + self._markup(done + 1)) if leaks else native(self._agent, command(done + 1))
        return said | {"fills_context": done + 1 in COMPACTS_AFTER}

    def unintended_calls(self):
        """Those that the agent lists in its history, whether or not they could run."""
        intended = [self._call(number) for number in range(1, STEPS + 1)]
        seen = {json.dumps(call) for request in self.requests for call in _calls_in(request.json)}
        return [call for call in map(json.loads, seen) if call not in intended]

    def _call(self, number):
        name, key = SHELLS[self._agent]
        return {"name": name, "arguments": {key: command(number)}}

    def _markup(self, number):
        markup = blind.official_markup([self._call(number)], self._rng)
        self.replies["leaked"] += 1
        if self._rng.random() < 0.5:
            return markup
        self.replies["damaged"] += 1
        while (damaged := blind.damage(markup, self._rng)) is None:
            pass
        return damaged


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
        "commands run": len(ran),
        "each once, in order": ran == [str(number) for number in range(1, len(ran) + 1)],
        "other calls": worker.unintended_calls(),
        "replies": sum(map(len, worker.asked.values())),
        "leaked": worker.replies["leaked"],
        "damaged": worker.replies["damaged"],
        "retried": sum(f"{worker.prefix}/" in line for line in proxy.said("to be retried")),
        "summaries": len(worker.asked["summary"]),
    }


def main(seed=1):
    with Upstream() as upstream:
        for label, options in ("with the addon", {}), ("without it", {"scripts": ()}):
            with mitmdump(upstream.url, **options) as proxy:
                for agent, protocol in SETUPS:
                    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                        figures = long_run(proxy, upstream, Path(folder), agent, protocol, seed)
                    print(f"{agent.__name__} on {protocol}, {label}: {figures}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
