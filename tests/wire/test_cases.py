"""Every case, in every protocol, however it is cut."""

import json
import random
from collections import Counter

import pytest

from tests.support.asking import assert_asks_as_expected
from tests.support.cases import CASES, protocols_of, request_for
from tests.support.effort import rounds, spread
from tests.support.inprocess import pump, run, start
from tests.support.reading import assert_as_expected, read
from tests.support.replies import body_for, cut, parsed, stream_for

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def needs_no_change(case):
    native = [call | {"arguments": parsed(call["arguments"])} for call in case.get("native_calls", [])]
    expect = case["expect"]
    return expect["calls"] == native and (case.get("any_text") or expect["text"] == case["content"])


@every_case
def test_case(case):
    for protocol in protocols_of(case):
        sizes = spread((1, 3, 16), 1, case["id"] + protocol)
        replies = [stream_for(case, protocol, size, ascii_only=size == 3) for size in sizes]
        for chunks in replies + [[body_for(case, protocol)]] * (not case.get("streamed_only")):
            exchange = start(case, protocol)
            sent = pump(exchange, chunks)
            assert_as_expected(case, protocol, request_for(case, protocol), read(sent, protocol))
            assert (sent == b"".join(chunks)) == needs_no_change(case)
            if case.get("warns"):
                assert exchange.outcome == "unrecovered"
        if "asked_again" in case:
            assert_asks_as_expected(case, protocol)


@every_case
def test_any_cut_of_the_text_gives_one_result(case):
    rng = random.Random(case["id"])
    protocol = rng.choice(protocols_of(case))
    whole, whole_report = run(case, protocol, 10**6)
    for _ in range(rounds(1, 4)):
        assert run(case, protocol, lambda: rng.randint(1, 12)) == (whole, whole_report)


@every_case
def test_any_cut_of_the_bytes_and_either_path_give_the_same_bytes(case):
    rng = random.Random(case["id"])
    for protocol in spread(protocols_of(case), 1, case["id"] + "bytes"):
        events = stream_for(case, protocol, lambda: rng.randint(1, 9), ascii_only=rng.random() < 0.5)
        slow = pump(start(case, protocol, shortcuts=False), events)
        assert pump(start(case, protocol), events) == slow
        assert pump(start(case, protocol), cut(b"".join(events), lambda: rng.choice([1, 2, 7, 90, 900]))) == slow


# The unchecked cases are those under "What can't be told apart" in docs/design.md.
_CUTTABLE = {
    name: c for name, c in CASES.items() if c["finish_reason"] != "content_filter" and "prefix_unchecked" not in c
}


@pytest.mark.parametrize("case", _CUTTABLE.values(), ids=_CUTTABLE)
def test_no_prefix_has_a_call_that_the_whole_lacks(case):
    protocol = protocols_of(case)[0]
    # With its native twin cut away, a lifted call stands as it was written.
    whole = case.get("meant", case["expect"]["calls"]) + (
        run(case | {"native_calls": []}, protocol)[0].calls if "native_calls" in case else []
    )
    allowed = Counter(json.dumps(call, sort_keys=True) for call in whole)
    for key in ("reasoning", "content"):
        for end in spread(range(len(case.get(key, "")) + 1), 6, case["id"]):
            prefix = case | {"content": "", "native_calls": [], "finish_reason": "length", key: case.get(key, "")[:end]}
            seen, _ = run(prefix, protocol)
            assert not Counter(json.dumps(call, sort_keys=True) for call in seen.calls) - allowed, prefix[key]
            assert seen.finish == "length"


@every_case
def test_lifting_a_lifted_reply_changes_nothing(case):
    for protocol in spread(protocols_of(case), 1, case["id"] + "again"):
        once = pump(start(case, protocol), stream_for(case, protocol))
        assert pump(start(case, protocol), [once]) == once
