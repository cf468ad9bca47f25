"""Saved flows: writing them, reading them and replaying them."""

import json
import re
from contextlib import nullcontext
from pathlib import Path

import pytest

from dsml_lift.proxy import record
from flows.build import FLOWS as SHIPPED
from flows.build import build, make_flow
from tests.support.cases import CASES, LEAK, LS, PATHS, PROTOCOLS, request_for, turn
from tests.support.proxy import (
    BIN,
    CONFDIR,
    FLOWS,
    KEY,
    ROOT,
    ask,
    free_port,
    mitmdump,
    offline,
    post,
    running,
    save_flows,
    saved_flows,
    sending,
)
from tests.support.reading import assert_as_expected, read
from tests.support.upstream import Answer, answer_for

RUNS = [(protocol, size) for protocol in PROTOCOLS for size in (0, 4)]


def bodies(path):
    return [flow.response.content for flow in saved_flows(path)]


def record_leaks(upstream, path, *arguments, **options):
    """Save one leak for each protocol, streamed and not. Returns the paths asked for and what the client got."""
    with mitmdump(upstream.url, "-w", path, *arguments, **options) as proxy:
        paths = [upstream.serve(answer_for(LEAK, protocol, size)) + PATHS[protocol] for protocol, size in RUNS]
        return paths, [post(proxy.url + at, request_for(LEAK, run[0])) for at, run in zip(paths, RUNS, strict=True)]


@pytest.fixture(scope="module")
def live(upstream, tmp_path_factory):
    path = tmp_path_factory.mktemp("live") / "live.flow"
    return path, *record_leaks(upstream, path)


def test_the_shipped_flows_are_what_the_script_builds(tmp_path):
    def essence(folder):
        flows = {file.name: saved_flows(file)[0] for file in folder.glob("*.flow")}
        return {name: (flow.request.get_state(), flow.response.get_state()) for name, flow in flows.items()}

    build(tmp_path)
    assert essence(tmp_path) == essence(FLOWS)


def test_reading_rewrites_offline_and_a_second_pass_changes_nothing(tmp_path):
    (tmp_path / "in").write_bytes(b"".join((FLOWS / f"{name}.flow").read_bytes() for name in SHIPPED))
    first = offline("-r", tmp_path / "in", "-w", tmp_path / "once")
    assert "dsml: lifted exec_command [provider.invalid/v1/chat/completions]" in first.stdout
    assert "dsml: markup yielded no call: incomplete" in first.stdout
    for flow, (case, protocol, streamed) in zip(saved_flows(tmp_path / "once"), SHIPPED.values(), strict=True):
        seen = read(flow.response.content, protocol)
        assert_as_expected(CASES[case], protocol, request_for(CASES[case], protocol, streamed), seen)
    assert "dsml: " not in offline("-r", tmp_path / "once", "-w", tmp_path / "twice").stdout
    assert (tmp_path / "once").read_bytes() == (tmp_path / "twice").read_bytes()


def test_a_live_flow_holds_both_bodies_and_no_credential(live):
    path, _, received = live
    assert bodies(path) == received
    assert KEY.encode() not in path.read_bytes()
    for flow, run in zip(saved_flows(path), RUNS, strict=True):
        assert record.original_body(flow) == b"".join(answer_for(LEAK, *run).parts)
        assert (flow.marked, flow.comment) == (":wrench:", "dsml: lifted bash")
        assert (flow.metadata["dsml_outcome"], flow.metadata["dsml_version"]) == ("lifted", 3)


def test_a_clean_flow_is_saved_whole_and_unmarked_and_cookies_reach_the_client(upstream, tmp_path):
    answer = Answer([b'{"choices": []}'], "application/json", headers={"set-cookie": "a=secret"}, with_length=True)
    with mitmdump(upstream.url, "-w", tmp_path / "out") as proxy:
        sent = ask(proxy, upstream, LEAK, "chat", answer_for(turn("Hello."), "chat"))
        with sending(proxy.url + upstream.serve(answer) + PATHS["chat"], {"model": "m"}, {"x-api-key": KEY}) as reply:
            assert reply.headers["set-cookie"] == "a=secret"
    flow, _ = saved_flows(tmp_path / "out")
    assert (flow.response.content, flow.marked, flow.comment, flow.metadata) == (sent, "", "", {})
    assert not any(secret in (tmp_path / "out").read_bytes() for secret in (b"a=secret", KEY.encode()))


def test_every_kind_of_replay_gives_what_the_live_path_gave(live, upstream, tmp_path):
    path, paths, received = live
    raw = saved_flows(path)
    for flow in raw:
        record.restore(flow)
    save_flows(tmp_path / "raw", raw)
    offline("-r", tmp_path / "raw", "--set", f"hardump={tmp_path / 'raw.har'}", dsml_filter="~d elsewhere")
    assert "DSML" in json.loads((tmp_path / "raw.har").read_text())["log"]["entries"][0]["response"]["content"]["text"]
    for source in (tmp_path / "raw", tmp_path / "raw.har", path):
        offline("-r", source, "-w", tmp_path / "read")
        assert bodies(tmp_path / "read") == received
        asked = len(upstream.received)
        with mitmdump(upstream.url, "--server-replay", source, server_replay_extra="404") as proxy:
            assert [
                post(proxy.url + at, request_for(LEAK, run[0])) for at, run in zip(paths, RUNS, strict=True)
            ] == received
        assert len(upstream.received) == asked
    result = offline("--client-replay", path, "-w", tmp_path / "again")
    assert bodies(tmp_path / "again") == received
    assert "credentials were masked" in result.stdout
    assert "authorization" not in upstream.received[-1].headers
    assert {flow.comment for flow in saved_flows(tmp_path / "again")} == {"dsml: lifted bash"}


def test_credentials_can_be_kept_for_client_replay(upstream, tmp_path):
    record_leaks(upstream, tmp_path / "kept", dsml_keep_credentials="true")
    offline("--client-replay", tmp_path / "kept", "-w", tmp_path / "again")
    assert upstream.received[-1].headers["authorization"] == f"Bearer {KEY}"
    assert KEY.encode() not in (tmp_path / "again").read_bytes()


def test_client_replay_forgets_an_old_outcome(live, upstream, tmp_path):
    flow = saved_flows(live[0])[1]
    flow.request.path = upstream.serve(answer_for(turn("Hello."), "chat")) + PATHS["chat"]
    offline("--client-replay", save_flows(tmp_path / "in", [flow]), "-w", tmp_path / "out")
    (replayed,) = saved_flows(tmp_path / "out")
    assert (replayed.marked, replayed.comment, replayed.metadata) == ("", "", {})


@pytest.mark.parametrize("extra", ["404", "kill"])
def test_the_documented_server_replay_forwards_no_miss_even_after_its_last_flow(upstream, tmp_path, extra):
    flow, port = saved_flows(FLOWS / "garbled-wrapper.flow")[0], free_port()
    flow.request.url = upstream.url + PATHS["chat"]
    manual = (ROOT / "docs" / "explain.md").read_text("utf-8").replace("\\\n", "").replace("=404", f"={extra}")
    options = re.search(r"dsml-lift serve \S+ --server-replay \S+(.*)", manual)[1].split()
    serve = [BIN / "dsml-lift", "serve", upstream.url, "--port", str(port), *CONFDIR]
    asked = len(upstream.received)
    with running([*serve, "--server-replay", save_flows(tmp_path / "in", [flow]), *options], port) as proxy:

        def assert_refused(path):
            killed = pytest.raises(ConnectionError) if extra == "kill" else nullcontext()
            with killed, sending(proxy.url + path, request_for(LEAK, "chat")) as response:
                assert response.status == 404

        assert_refused("/v1/models")
        assert read(post(proxy.url + PATHS["chat"], request_for(LEAK, "chat")), "chat").calls[0]["name"] == "bash"
        assert_refused(PATHS["chat"])
        assert_refused("/v1/models")
    assert len(upstream.received) == asked


def test_a_flow_with_no_body_says_how_to_capture_one(tmp_path):
    flow = make_flow(LEAK, "chat")
    flow.response.raw_content = None
    assert "To capture one" in offline("-r", save_flows(tmp_path / "in", [flow])).stdout


def test_flows_of_record_version_1_open_whole(tmp_path):
    frozen = Path(__file__).parent / "record-v1.flow"
    offline("-r", frozen, "-w", tmp_path / "out")
    assert bodies(tmp_path / "out") == bodies(frozen)
    lifted, dead = saved_flows(tmp_path / "out")
    assert record.stored_report(lifted).calls[0].arguments == json.dumps(LS["arguments"])
    assert record.stored_report(dead).turns[0].ended_with_error
    for flow in (lifted, dead):
        record.restore(flow)
        assert flow.response.status_code == 200
        assert "DSML" in read(flow.response.content, "chat").text
