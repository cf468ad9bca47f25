"""`dsml-lift check` on llama.cpp and Ollama, with a model that leaks and with one whose calls they parse."""

from contextlib import ExitStack
from functools import cache

import pytest

from dsml_lift.commands.check.probes import SUMMARY
from tests.check.server import checked, results
from tests.servers import programs
from tests.servers.scripts import ROUTES, SCRIPTS
from tests.support.proxy import dsml_lift

NAMES = {"llama-cpp": "llama.cpp", "ollama": "Ollama"}
every_route = pytest.mark.parametrize(("server", "protocol"), ROUTES)


@pytest.fixture(scope="module")
def reciting(tmp_path_factory):
    """The model sums up when it is asked to, ends its work after a result, and otherwise recites the script."""
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        for template in ("_JINJA", "_GO"):
            patch.setattr(programs, template, getattr(programs, template).replace(programs.PROMPT, SUMMARY))

        @cache
        def start(server, script):
            folder = tmp_path_factory.mktemp(server)
            return stack.enter_context(programs.SERVERS[server](folder, "So far so good.", SCRIPTS[script]))

        yield start


@every_route
def test_a_server_that_parses_its_calls_is_healthy(reciting, server, protocol):
    found = checked(reciting(server, "clean"), "--protocol", protocol)
    assert (found.status, found.answered) == (0, found.planned), found.requests
    assert results(found, ["one call", "several calls", "long value"]) == {("native-call", "not-needed")}
    assert results(found, ["after a result"]) == {("prose", "not-needed")}
    assert results(found, ["summary, no tools", "tool_choice none"]) == {("text", "not-needed")}


@every_route
def test_a_server_that_leaks_is_named_with_its_cure(reciting, server, protocol, tmp_path):
    found = checked(reciting(server, "leak"), "--protocol", protocol, "-w", tmp_path / "check.flow")
    assert (found.status, found.answered, found.cause) == (1, found.planned, "server-parser"), found.requests
    assert results(found, ["one call", "several calls", "long value"]) == {("lifted-leak", "yes")}
    # In these two protocols only its usual port tells Ollama.
    is_anonymous = server == "ollama" and protocol in ("responses", "messages")
    assert found.server == ("" if is_anonymous else NAMES[server])
    assert any(f"{NAMES[server]}: Update it" in cure for cure in found.cures)
    assert dsml_lift("report", tmp_path / "check.flow").stdout.count("bash (server-parser)") == found.broken == 6


@every_route
def test_a_token_limit_is_not_taken_for_a_leak(reciting, server, protocol):
    found = checked(reciting(server, "clean"), "--protocol", protocol, "--max-tokens", 4)
    assert (found.status, found.cause) == (2, "cut-off"), found.requests


@pytest.mark.parametrize("protocol", ["chat", "responses", "messages", "ollama"])
def test_ollama_names_an_unknown_model(reciting, protocol):
    found = checked(reciting("ollama", "clean"), "--protocol", protocol, model="absent")
    assert (found.status, found.cause, len(found.requests)) == (2, "unknown-model", 1), found.why


@pytest.mark.parametrize("server", NAMES)
def test_a_wrong_path_is_named(reciting, server):
    found = checked(reciting(server, "clean") + "/wrong")
    assert (found.status, found.cause) == (2, "wrong-path"), found.why


@pytest.mark.parametrize(
    ("variable", "status", "result"),
    [
        ("LLAMA_ARG_SKIP_CHAT_PARSING=1", 1, ("lifted-leak", "yes")),
        ("LLAMA_ARG_JINJA=0", 2, ("no-answer", "not-needed")),
    ],
)
def test_the_flags_in_llama_servers_cure_matter(reciting, tmp_path, monkeypatch, variable, status, result):
    monkeypatch.setenv(*variable.split("="))
    if "JINJA" in variable:  # Without Jinja it takes only a template that it knows.
        monkeypatch.setenv("LLAMA_ARG_CHAT_TEMPLATE", "chatml")
    with programs.llama_server(tmp_path, "So far so good.", SCRIPTS["clean"]) as url:
        found = checked(url)
    assert found.status == status, found.requests
    assert results(found, ["one call"]) == {result}
    assert any("--jinja and without --skip-chat-parsing" in cure for cure in found.cures)


def test_llama_server_takes_its_key_and_refuses_another(reciting, tmp_path, monkeypatch, protocol):
    monkeypatch.setenv("LLAMA_API_KEY", "the-key-of-this-test")
    monkeypatch.setenv("OTHER_KEY", "not-the-key-of-this-test")
    with programs.llama_server(tmp_path, "So far so good.", SCRIPTS["clean"]) as url:
        assert checked(url, "--protocol", protocol).cause == "key-needed"
        assert checked(url, "--protocol", protocol, "--key-env", "OTHER_KEY").cause == "key-refused"
        assert checked(url, "--protocol", protocol, "--key-env", "LLAMA_API_KEY").verdict == "healthy"
