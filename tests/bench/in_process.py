"""The cost of the gate and parser alone."""

import time

import deepseek_recipe as recipe

from dsml_lift.turn.judge import judge
from dsml_lift.turn.turn import Ending, Turn
from tests.bench.workloads import FLOODS, argument
from tests.support.cases import PROTOCOLS, request_for, turn
from tests.support.inprocess import start
from tests.support.replies import cut

_REQUESTS = {
    "chat": recipe.ChatCompletionRequest,
    "responses": recipe.ResponsesRequest,
    "messages": recipe.MessagesRequest,
}


def _seconds(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def median_pair(baseline, work):
    """They run in turns, so that a slow stretch of the machine hits both."""
    pairs = [(_seconds(baseline), _seconds(work)) for _ in range(5)]
    return sorted(pairs, key=lambda pair: pair[1] / pair[0])[2]


def _lift(deltas, protocol="chat"):
    one = Turn(start(turn(), protocol).request)
    for delta in deltas:
        one.gate.feed(delta)
    one.ending = Ending.STOP
    return judge(one, one)


def _recipe(deltas, protocol):
    kind = _REQUESTS[protocol]
    request = kind(request_for(turn(model="DeepSeek-V4-Pro"), protocol)).convert(recipe.ConversionOptions())
    parser = recipe.StreamProcessor(kind.chunk_generator(request, "id", "m"), recipe.ParsingOptions())
    parser.push(recipe.InferenceChunk.ready())
    for delta in deltas:
        parser.push(recipe.InferenceChunk.text(delta))
    parser.finish()


def large_argument():
    deltas = list(cut(argument(10**6), 4))
    for protocol in PROTOCOLS:
        assert len(_lift(deltas, protocol).calls[0].arguments["content"]) == 10**6
        theirs, ours = median_pair(lambda p=protocol: _recipe(deltas, p), lambda p=protocol: _lift(deltas, p))
        yield (
            f"1 MB argument, {protocol}",
            f"{theirs * 1e3:.0f} ms",
            f"{ours * 1e3:.0f} ms",
            f"{theirs / ours:.1f}× faster",
            theirs >= 10 * ours,
        )


def growth():
    for name, make in FLOODS.items():
        small, large = (list(cut(make(size), 4)) for size in (10**5, 10**6))
        # Ten small runs are timed as one, so that both figures are equally open to noise.
        ten, once = median_pair(lambda d=small: [bool(_lift(d)) for _ in range(10)], lambda d=large: _lift(d))
        ratio = once / ten * 10
        yield f"10× the input, {name}", f"{ten * 100:.0f} ms", f"{once * 1e3:.0f} ms", f"{ratio:.1f}×", ratio <= 12
