"""Saved flows are for their owner alone, and hold no key."""

import os
import stat

import pytest

from dsml_lift.proxy.masking import masked_url
from tests.support.cases import LEAK, LS, PATHS, request_for
from tests.support.proxy import FLOWS, KEY, mitmdump, offline, post, saved_flows, wait_until
from tests.support.reading import read
from tests.support.upstream import answer_for


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(
    "name",
    ["key", "api_key", "api-key", "apiKey", "access_token", "accessToken", "X-Amz-Signature", "sig", "code", "%6Bey"],
)
def test_a_key_in_the_query_is_masked(name):
    url = "/v1/messages?beta=true&{}={}&api-version=1"
    assert masked_url(url.format(name, "a%2Fb=").encode()) == url.format(name, "masked-by-dsml-lift").encode()


def test_a_key_with_no_name_is_known_by_its_start():
    assert masked_url(f"/{KEY}/v1?k={KEY}".encode()) == b"/masked-by-dsml-lift/v1?k=masked-by-dsml-lift"


def test_the_rest_of_a_url_stays():
    url = b"/task-0123456789abcdef/key/v1?max_tokens=9&author=me&design=a&keyword=b&key="
    assert masked_url(url) == url


def test_a_flow_with_a_key_in_its_url_is_saved_privately_and_can_be_replayed(upstream, tmp_path):
    path, file = f"{upstream.serve(answer_for(LEAK, 'chat'))}{PATHS['chat']}?key=hidden&v=1", tmp_path / "out"
    file.touch(0o644)
    with mitmdump(upstream.url, "-w", f"+{file}") as proxy:
        post(proxy.url + path, request_for(LEAK, "chat"), {"referer": "http://app/?token=hidden"})
    assert upstream.received[-1].path == path
    assert (mode(file), b"hidden" in file.read_bytes()) == (0o600, False)
    assert saved_flows(file)[0].request.query["v"] == "1"
    with mitmdump(upstream.url, "--server-replay", file, server_replay_extra="404") as proxy:
        assert read(post(proxy.url + path, request_for(LEAK, "chat")), "chat").calls == [LS]


def test_client_replay_saves_no_key_in_its_backup(upstream, tmp_path):
    path = f"{upstream.serve(answer_for(LEAK, 'chat'))}{PATHS['chat']}?key=hidden"
    with mitmdump(upstream.url, "-w", tmp_path / "kept", dsml_keep_credentials="true") as proxy:
        post(proxy.url + path, request_for(LEAK, "chat"))
    offline("--client-replay", tmp_path / "kept", "-w", tmp_path / "again")
    assert [each.path for each in upstream.received[-2:]] == [path] * 2
    assert b"hidden" not in (tmp_path / "again").read_bytes()
    assert mode(tmp_path / "kept") == mode(tmp_path / "again") == 0o600


def test_each_new_file_of_a_dated_name_is_private(upstream, tmp_path):
    def written():  # mitmproxy opens a file before it loads us, and may leave that one empty.
        return [file for file in tmp_path.glob("*/out") if file.stat().st_size]

    with mitmdump(upstream.url, "-w", tmp_path / "%H%M%S" / "out", popen={"umask": 0}) as proxy:
        url = proxy.url + upstream.serve(answer_for(LEAK, "chat", 0)) + PATHS["chat"]
        wait_until(lambda: post(url, request_for(LEAK, "chat")) and len(written()) > 1)
    assert {mode(file) for file in written()} == {0o600}


def test_a_har_file_is_private_and_a_pipe_is_left_as_it_is(tmp_path):
    os.mkfifo(tmp_path / "pipe", 0o644)
    before, reader = mode(tmp_path / "pipe"), os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    offline("-r", FLOWS / "well-formed.flow", "-w", tmp_path / "pipe", hardump=tmp_path / "out.har")
    with open(reader, "rb") as pipe:
        assert b"dsml_outcome" in pipe.read()
    assert (mode(tmp_path / "pipe"), mode(tmp_path / "out.har")) == (before, 0o600)
