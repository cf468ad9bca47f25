"""Slow work holds up no other stream, and huge input is refused under a cap on memory and time."""

import gzip
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from dsml_lift.proxy import record
from tests.support.cases import LEAK, LS, PATHS, block, request_for, turn
from tests.support.proxy import (
    SCRIPT,
    ask,
    cap_memory_and_time,
    dsml_lift,
    mitmdump,
    post,
    saved_flows,
    sending,
    wait_until,
)
from tests.support.reading import read
from tests.support.upstream import Answer, Script, answer_for

GATED = Path(__file__).parent / "addons" / "gated.py"
GZIP = {"content-encoding": "gzip"}
CAPPED = {"preexec_fn": partial(cap_memory_and_time, megabytes=400, seconds=30)}
# Less than a body of `record.LONGEST_BODY` needs beside the program.
TIGHTLY_CAPPED = {"preexec_fn": partial(cap_memory_and_time, megabytes=300, seconds=30)}


@pytest.fixture(scope="module")
def bomb():
    """A gigabyte when it is inflated."""
    packer = zlib.compressobj(wbits=31)
    start = packer.compress(b'{"messages": [], "x": "') + packer.flush(zlib.Z_FULL_FLUSH)
    return start + (packer.compress(b"a" * 2**20) + packer.flush(zlib.Z_FULL_FLUSH)) * 1024


def calls_for(proxy, upstream, case, size=4):
    return read(ask(proxy, upstream, case, "chat", answer_for(case, "chat", size)), "chat").calls


def test_slow_work_holds_up_no_other_stream_and_outlasts_a_hang_up(upstream, tmp_path):
    file = tmp_path / "saved.flow"
    with mitmdump(upstream.url, "-w", file, scripts=[SCRIPT, GATED]) as proxy, ThreadPoolExecutor(1) as pool:
        for size in (0, 4):
            (folder := tmp_path / str(size)).mkdir()
            slow = pool.submit(calls_for, proxy, upstream, LEAK | {"model": str(folder)}, size)
            wait_until((folder / "begun").exists)
            assert calls_for(proxy, upstream, LEAK) == [LS]
            (folder / "go").touch()
            assert slow.result() == [LS]
        broken = turn(block("bash", command="ls")[:-60], model=str(tmp_path))
        script = Script(answer_for(broken, "chat"))
        with sending(proxy.url + upstream.serve(script) + PATHS["chat"], request_for(broken, "chat")):
            wait_until((tmp_path / "begun").exists)
        assert calls_for(proxy, upstream, LEAK) == [LS]
        (tmp_path / "go").touch()
        wait_until(lambda: len(proxy.said()) == 6)
        assert calls_for(proxy, upstream, LEAK) == [LS]
        assert "Traceback" not in proxy.log
    assert len(script.requests) == 1
    deliveries = [record.stored_report(flow).delivery for flow in saved_flows(file)]
    assert sorted(deliveries) == ["broken", *["sent"] * 6]


@pytest.mark.parametrize("size", [0, 7, 20_000])
def test_a_long_turn_after_a_long_request_is_lifted_whole(proxy, upstream, protocol, size):
    prose = "a < b\n" * 5000
    case = turn(prose + "\n".join(block("bash", command=f"echo {n}") for n in range(50)), user="word " * 60_000)
    seen = read(ask(proxy, upstream, case, protocol, answer_for(case, protocol, size)), protocol)
    assert seen.text.strip() == prose.strip()
    assert [call["arguments"]["command"] for call in seen.calls] == [f"echo {n}" for n in range(50)]


def test_a_compressed_body_is_not_inflated_past_its_limit(upstream, bomb, tmp_path):
    limits = {"dsml_max_request": "10MB", "dsml_max_record": "10MB"}
    file = tmp_path / "out.flow"
    with mitmdump(upstream.url, "--flow-detail", "0", "-w", file, popen=TIGHTLY_CAPPED, **limits) as proxy:
        answer = answer_for(LEAK, "chat")
        assert post(proxy.url + upstream.serve(answer) + PATHS["chat"], bomb, GZIP) == b"".join(answer.parts)
        assert ask(proxy, upstream, LEAK, "chat", Answer([bomb], "application/json", headers=GZIP)) == bomb
        packed = Answer([gzip.compress(b"".join(answer.parts))], headers=GZIP)
        assert read(ask(proxy, upstream, LEAK, "chat", packed), "chat").calls == [LS]
        assert "MemoryError" not in proxy.log
        assert [len(proxy.said(limit)) for limit in limits] == [1, 1], proxy.log
    long_request, long_reply, _ = saved_flows(file)
    assert long_request.request.raw_content == long_reply.response.raw_content == bomb


@pytest.mark.parametrize(
    ("arguments", "start", "limit"),
    [
        (["explain"], b"", "dsml_max_event"),
        (["explain", "-", "--tools"], b"", "dsml_max_request"),
        (["report"], b'{"type": ', "dsml_max_event"),
        (["report"], b'{"log": ', "dsml_max_record"),
        (["report"], b"2000000000:4:type;", "dsml_max_record"),
    ],
)
def test_a_command_refuses_a_huge_file(tmp_path, arguments, start, limit):
    with (tmp_path / "huge").open("wb") as file:
        file.write(start)
        file.truncate(2**31)
    result = dsml_lift(*arguments, tmp_path / "huge", **CAPPED)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert limit in result.stderr
