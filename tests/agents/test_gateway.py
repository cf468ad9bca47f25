"""The manual's recipe for `serve` in front of the real LiteLLM proxy."""

import json
import os
import re
import shlex
import subprocess

import pytest

from tests.agents.python_agents import ENVIRONMENT
from tests.support.cases import LEAK, LS, MODEL, PATHS, request_for, turn
from tests.support.manual import section
from tests.support.proxy import BIN, CONFDIR, KEY, free_port, is_listening, running, sending, wait_until
from tests.support.reading import read
from tests.support.upstream import Upstream, answer_for

GATEWAY_KEY = "sk-gateway-9876543210"
DEAD = turn(LEAK["content"].partition(">ls")[0])


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    """Yields `serve`, the model server, and the list of turns that the model will say."""
    folder, turns = tmp_path_factory.mktemp("gateway"), []
    ports = {"4000": free_port(), "8080": free_port()}
    commands = re.search(r"```sh\n(.*?) &\n(.*?)\n```", section("service.md", "In front of LiteLLM")).groups()
    litellm, serve = (shlex.split(re.sub("4000|8080", lambda port: str(ports[port[0]]), each)) for each in commands)
    with Upstream() as upstream:
        prefix = upstream.serve(lambda request: answer_for(turns.pop(0), "chat", 5 * request.json.get("stream", 0)))
        route = {"model": f"deepseek/{MODEL}", "api_base": f"{upstream.url}{prefix}/v1", "api_key": KEY}
        settings = {"model_list": [{"model_name": MODEL, "litellm_params": route}]}
        (folder / "litellm.yaml").write_text(json.dumps(settings | {"general_settings": {"master_key": GATEWAY_KEY}}))
        variables = {"HOME": folder, "PATH": f"{ENVIRONMENT / 'bin'}:{os.environ['PATH']}"}
        variables["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
        with subprocess.Popen(litellm, cwd=folder, env=variables, stdout=subprocess.DEVNULL) as gateway:
            try:
                wait_until(lambda: gateway.poll() is not None or is_listening(ports["4000"]), 300)
                with running([BIN / serve[0], *serve[1:], *CONFDIR], ports["8080"]) as proxy:
                    yield proxy, upstream, turns
            finally:
                gateway.kill()


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("said", [[LEAK], [DEAD, LEAK]], ids=["lifted", "asked again"])
def test_the_client_gets_its_call_with_the_gateways_key(recipe, said, stream):
    proxy, upstream, turns = recipe
    turns[:] = said
    key = {"authorization": f"Bearer {GATEWAY_KEY}"}
    with sending(proxy.url + PATHS["chat"], request_for(LEAK, "chat", stream), key, timeout=120) as response:
        assert read(response.read(), "chat").calls == [LS]
    assert turns == []
    assert upstream.received[-1].headers["authorization"] == f"Bearer {KEY}"
    assert wait_until(lambda: proxy.said(f'request_id="{response.headers["x-litellm-call-id"]}"'))
    assert GATEWAY_KEY not in proxy.log


def test_the_gateway_still_refuses_another_key(recipe):
    proxy, upstream, _ = recipe
    asked = len(upstream.received)
    with sending(proxy.url + PATHS["chat"], request_for(LEAK, "chat"), timeout=120) as response:
        assert response.status in (400, 401)
    assert len(upstream.received) == asked
