"""No full collection may start while a heavy flow is under way, and they must come back after it."""

import gc

import pytest

from dsml_lift.proxy import garbage
from tests.support.cases import LEAK, block, turn
from tests.support.proxy import SCRIPT, ask, mitmdump, wait_until
from tests.support.reading import read
from tests.support.upstream import DROP, Answer, answer_for

# It runs before our addon, and then after it.
WATCHER = """
import gc

def response(flow):
    print("full collections:", "put off" if gc.get_threshold()[2] > 10**6 else "as usual", flush=True)

error = response
"""
LONG_CALL = turn(block("bash", command="a" * 2 * garbage.HEAVY))


@pytest.fixture(scope="module")
def watched(upstream, tmp_path_factory):
    folder = tmp_path_factory.mktemp("watchers")
    before, after = folder / "before.py", folder / "after.py"
    before.write_text(WATCHER)
    after.write_text(WATCHER)
    with mitmdump(upstream.url, scripts=(before, SCRIPT, after)) as proxy:
        yield proxy


def states(proxy):
    return [line.partition(": ")[2] for line in proxy.log.splitlines() if line.startswith("full collections")]


@pytest.mark.parametrize(
    ("case", "during"),
    [(LEAK, "as usual"), (LONG_CALL, "put off"), (LEAK | {"user": "a" * garbage.HEAVY}, "put off")],
    ids=["light", "long call", "long request"],
)
def test_they_wait_for_a_heavy_flow_alone(watched, upstream, case, during):
    earlier = len(states(watched))
    assert len(read(ask(watched, upstream, case, "chat", answer_for(case, "chat", 4000)), "chat").calls) == 1
    assert wait_until(lambda: states(watched)[earlier + 1 :])
    assert states(watched)[earlier:] == [during, "as usual"]


def test_they_come_back_after_a_heavy_flow_that_failed(watched, upstream):
    earlier = len(states(watched))
    ask(watched, upstream, LEAK | {"user": "a" * garbage.HEAVY}, "chat", DROP)
    ask(watched, upstream, LEAK, "chat", Answer([b"{}"], "application/json"))
    assert wait_until(lambda: states(watched)[earlier + 3 :])
    assert states(watched)[earlier:] == ["put off", "as usual", "as usual", "as usual"]


def test_heavy_flows_that_overlap_for_long_do_not_put_them_off_for_good(monkeypatch):
    clock, collected, usual = [0], [], gc.get_threshold()
    monkeypatch.setattr(garbage, "monotonic", lambda: clock[0])
    monkeypatch.setattr(gc, "collect", lambda: collected.append(clock[0]))
    collections = garbage.FullCollections()
    collections.put_off_for("0")
    for minute in range(1, 26):
        clock[0] = minute * 60
        collections.put_off_for(str(minute))
        collections.note_end_of(str(minute - 1))
    collections.note_end_of("25")
    assert collected == [600, 1200]
    assert gc.get_threshold() == usual
