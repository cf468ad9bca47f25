"""Stands in for the model behind an agent."""

import json
import re

from tests.agents.programs import FULL, SHELLS
from tests.support.cases import PATHS, block, turn
from tests.support.upstream import Answer, answer_for

DONE = turn("All done.")


def leaked(agent, command):
    name, key = SHELLS[agent]
    return block(name, **{key: command})


def native(agent, *commands):
    _, key = SHELLS[agent]
    return native_as_written(agent, *(json.dumps({key: each}, ensure_ascii=False) for each in commands))


def native_as_written(agent, *arguments):
    name, _ = SHELLS[agent]
    calls = [{"name": name, "arguments": each} for each in arguments]
    return turn("Running.", native_calls=calls, finish_reason="tool_calls")


def proof_in(folder):
    file = folder / "work" / "proof.txt"
    return file.read_text() if file.exists() else None


def turns_seen_by(proxy, model):
    """How many requests the agent itself sent. mitmdump prints one line for each."""
    return len(re.findall(rf"POST \S+{model.prefix}/", proxy.log))


def purpose_of(request):
    """One of "work", "summary" and "title". Told by other signs than the addon uses."""
    if re.search(rb"You are a title generator|Generate a concise[^\"]{0,40} title", request.body):
        return "title"
    is_summary = not request.json.get("tools") or b"create a detailed summary" in request.body
    return "summary" if is_summary else "work"


class Model:
    """Gives each purpose its turns in order, and then says that it is done.

    A turn with "fills_context" reports so many tokens that the agent compacts its history.
    """

    def __init__(self, upstream, protocol, *turns, summaries=(), titles=()):
        self._protocol = protocol
        self._turns = {"work": list(turns), "summary": list(summaries), "title": list(titles)}
        self.asked = {purpose: [] for purpose in self._turns}
        self.requests = self.asked["work"]
        self.prefix = upstream.serve(self._answer)

    def say(self, purpose, request):
        return self._turns[purpose].pop(0) if self._turns[purpose] else DONE

    def _answer(self, request):
        if not (request.body and request.path.partition("?")[0].endswith(PATHS[self._protocol])):
            return Answer([b"{}"], "application/json", 404)
        self.asked[purpose := purpose_of(request)].append(request)
        said = self.say(purpose, request)
        if isinstance(said, Answer):
            return said
        # No id may repeat. Claude Code takes replies with the same one for one message.
        number = sum(map(len, self.asked.values()))
        calls = enumerate(said.get("native_calls", []))
        empty_thinking = "" if said.get("reasoning") else "ET_"
        said = said | {
            "native_calls": [call | {"id": f"call_{n:02}_{empty_thinking}{number:024}"} for n, call in calls]
        }
        answer = answer_for(said, self._protocol, 5 if request.json.get("stream") else 0)
        answer.parts = [re.sub(rb'"(msg|resp|item)_(\d+)"', rb'"\1_\2_%d"' % number, part) for part in answer.parts]
        # A summary's request holds the whole history too. Qwen Code works out from that how much was saved.
        if said.get("fills_context") or purpose == "summary":
            counts = rb'("(?:prompt|input|total)_tokens": ?)\d+'
            answer.parts = [re.sub(counts, rb"\g<1>%d" % FULL, part) for part in answer.parts]
        return answer
