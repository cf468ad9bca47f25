"""`report` and `explain`, on sessions that the real agents have just written with no addon in between."""

import json
import threading
import time

import pytest

from tests.agents.model import Model, leaked
from tests.agents.programs import ONE_EACH, claude, on_screen, opencode, run_agent
from tests.agents.sessions import FOLDERS, record
from tests.support.cases import turn
from tests.support.proxy import dsml_lift, wait_until
from tests.support.sessions import assert_reads_as_scripted
from tests.support.upstream import answer_for


def totals_of(agent, folder):
    return json.loads(dsml_lift("report", folder / "home" / FOLDERS[agent], "--json").stdout)["totals"]


@pytest.mark.parametrize(("agent", "protocol"), ONE_EACH)
def test_a_fresh_session(upstream, tmp_path, agent, protocol):
    assert_reads_as_scripted(record(agent, protocol, upstream, tmp_path))


def test_a_subagents_leak_counts(upstream, tmp_path):
    task = {"description": "d", "prompt": "look", "subagent_type": "general-purpose", "run_in_background": False}
    call = turn("Asking.", native_calls=[{"name": "Agent", "arguments": json.dumps(task)}], finish_reason="tool_calls")
    model = Model(upstream, "messages", call, turn(leaked(claude, "ls")))
    run_agent(claude, tmp_path, upstream.url + model.prefix, "messages")
    totals = totals_of(claude, tmp_path)
    assert (totals["leaked"], totals["lifted"]) == (1, 1)


@pytest.mark.parametrize(("agent", "protocol"), [setup for setup in ONE_EACH if setup[0] is not opencode])
def test_a_turn_that_the_user_interrupts_is_no_leak(upstream, tmp_path, agent, protocol):
    halfway, over = threading.Event(), threading.Event()
    text = "Halfway.\n\n" + leaked(agent, "x\n" * 200)
    answer = answer_for(turn(text, reasoning="Hm."), protocol, 5)
    answer.parts[60:] = [halfway.set, over.wait]
    model = Model(upstream, protocol, answer)

    def saved():
        return b"".join(file.read_bytes() for file in (tmp_path / "home" / FOLDERS[agent]).rglob("*.jsonl"))

    try:
        with on_screen(agent, tmp_path, upstream.url + model.prefix, protocol) as tmux:
            assert halfway.wait(120)
            time.sleep(2)  # Not every agent shows what it has got so far.
            tmux("send-keys", "Escape")
            wait_until(lambda: b'aborted"' in saved() or b"[Request interrupted" in saved(), 30)
    finally:
        over.set()
    totals = totals_of(agent, tmp_path)
    assert (totals["turns"], totals["unfinished"]) == (0, 1)
