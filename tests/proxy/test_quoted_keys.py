"""A key that upstream quotes reaches the client, and no file or log."""

import base64
import gzip
import json
from urllib.parse import quote

import pytest
from mitmproxy import http
from mitmproxy.test import tflow

from dsml_lift.common.settings import Settings
from dsml_lift.proxy import record
from dsml_lift.proxy.inspection import examine
from dsml_lift.proxy.masking import masked
from dsml_lift.proxy.own_keys import OwnKeys
from tests.support.cases import LEAK, PATHS, block, request_for, turn
from tests.support.proxy import mitmdump, post, saved_flows, wait_until
from tests.support.replies import sse, stream_for
from tests.support.upstream import Answer, Script, answer_for

KEY = "Qx7hidden0123456789abcdefghijklmnopqrstuvwxyz"
DEAD = turn(LEAK["content"].partition("s</")[0])
PADDING = b": " + b"a" * 2**17 + b"\n\n"


def error(padding=0):
    return {"error": {"message": f"{'a' * padding} bad key {KEY}"}}


def packed(body, content_type, status=200):
    return Answer([gzip.compress(body)], content_type, status, {"content-encoding": "gzip"})


def after_markup(padding):
    return Answer([*stream_for(DEAD, "chat", 40)[:-2], sse(error(padding))])


def answers():
    body = json.dumps(error()).encode()
    yield Answer([sse(error())])
    yield Answer([body], "application/json", headers={"x-why": f"bad {KEY}"}, with_length=True)
    yield Answer([PADDING, sse(error())])
    yield packed(PADDING + sse(error()), "text/event-stream")
    yield packed(b" " * 2**17 + body, "application/json", 401)
    yield answer_for(turn(block("bash", command=f"echo {KEY}")), "chat", 0)
    yield Script(answer_for(DEAD, "chat", 40), Answer([sse(error())]))
    yield Script(answer_for(DEAD, "chat", 40), Answer([body], "application/json", 401))
    # A line that is shortened may end anywhere in the key.
    yield from map(after_markup, range(0, 300, 20))


def all_that_is_in(flow):
    packed_parts = (value for value in flow.metadata.values() if isinstance(value, bytes))
    return repr([flow.get_state(), flow.response.content, *map(gzip.decompress, packed_parts)])


@pytest.mark.parametrize("flow_detail", [1, 4])
def test_whatever_the_status_length_or_compression(upstream, tmp_path, flow_detail):
    file, har = tmp_path / "out", tmp_path / "out.har"
    with mitmdump(upstream.url, "-w", file, hardump=har, flow_detail=flow_detail) as proxy:
        urls = [proxy.url + upstream.serve(answer) + PATHS["chat"] for answer in answers()]
        got = [post(url, request_for(LEAK, "chat"), {"authorization": f"Bearer {KEY}"}) for url in urls]
        wait_until(lambda: proxy.log.count("<< ") == len(urls))
        log = proxy.log
    flows, start = saved_flows(file), KEY[:6]
    assert KEY.encode() in got[0]
    assert flows[0].response.content == got[0].replace(KEY.encode(), b"masked-by-dsml-lift")
    assert [flow.comment for flow in flows if start in all_that_is_in(flow)] == []
    assert start not in log
    assert start not in har.read_text()
    recorded = [flow for flow in flows if record.exists(flow)]
    assert len(recorded) > 15
    assert all(examine(flow, Settings.model_validate({})).recorded for flow in recorded), "one counts as edited"


def flow_with(reply, headers, query="", prompt="{}"):
    request = http.Request.make("POST", f"http://a{PATHS['chat']}{query}", prompt, headers)
    return tflow.tflow(req=request, resp=http.Response.make(200, reply))


ODD_KEY = "abc/def+0123456789=="


@pytest.mark.parametrize(
    "quoted", [ODD_KEY, quote(ODD_KEY, safe=""), r"abc\/def\u002B0123456789\u003d\u003d", r"abc\\/def+0123456789=="]
)
@pytest.mark.parametrize(
    ("headers", "query"),
    [
        ({"x-api-key": ODD_KEY}, ""),
        ({"cookie": f"session={ODD_KEY}; theme=dark"}, ""),
        ({"authorization": "Basic " + base64.b64encode(f"me:{ODD_KEY}".encode()).decode()}, ""),
        ({}, "?key=" + quote(ODD_KEY, safe="")),
    ],
)
def test_wherever_it_was_sent_and_however_it_is_escaped(headers, query, quoted):
    flow = flow_with(f"bad key {quoted}.", headers, query)
    before = flow.get_state()
    with masked([flow]):
        assert flow.response.text == "bad key masked-by-dsml-lift."
    assert flow.get_state() == before


@pytest.mark.parametrize("cut", [0, 1, 20, len(KEY) - 1, len(KEY)])
def test_a_key_is_found_wherever_a_long_body_is_cut(cut):
    own = OwnKeys(flow_with("", {"x-api-key": KEY}).request)
    long, start, end = bytes(5 * 2**20), KEY[:cut].encode(), KEY[cut:].encode()
    assert own.occur_in([long, long + start, end, long, long])
    assert not own.occur_in([long, long + start[1:], end[:-1], long, long])


def test_the_prompt_and_other_keys_in_a_reply_stay():
    flow = flow_with("Use sk-an-example-0123456789 for ollama.", {"x-api-key": KEY, "api-key": "ollama"}, prompt=KEY)
    with masked([flow]):
        assert (flow.request.text, flow.response.text) == (KEY, "Use sk-an-example-0123456789 for ollama.")


def test_a_reply_that_was_edited_still_counts_as_edited(upstream, tmp_path):
    with mitmdump(upstream.url, "-w", tmp_path / "out") as proxy:
        post(proxy.url + upstream.serve(answer_for(LEAK, "chat")) + PATHS["chat"], request_for(LEAK, "chat"))
    (flow,) = saved_flows(tmp_path / "out")
    flow.request.headers["x-api-key"], flow.response.text = KEY, f"Now it says {KEY}."
    with masked([flow]):
        assert record.edited(flow) == ["reply"]
