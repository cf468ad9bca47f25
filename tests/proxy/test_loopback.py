"""mitmproxy listens on every interface unless told otherwise, so each command that we show must tell it."""

import re

import pytest

from tests.support.proxy import ROOT

COMMAND = re.compile(r"\b(?:dsml-lift )?mitm(?:dump|web|proxy) +-[^`\n]*")
# A mode with an address, a host for every mode, or no server at all.
LOOPBACK = re.compile(r"@127\.0\.0\.1:|--listen-host 127\.0\.0\.1| -nr? | --no-server")


def open_commands(text):
    commands = COMMAND.findall(text.replace("\\\n", " "))
    # "mitmproxy -s" with no script only names the option.
    runnable = [command for command in commands if re.search(r"^dsml-lift | -s \S", command)]
    return [command for command in runnable if not LOOPBACK.search(command + " ")]


@pytest.mark.parametrize(
    "text, is_open",
    [
        ("mitmdump -s addon/dsml.py -w FILE", True),
        ("mitmweb -s addon/dsml.py --mode reverse:https://a@8080", True),
        ("mitmdump -s addon/dsml.py \\\n  --listen-host 127.0.0.1", False),
        ("mitmdump -s addon/dsml.py -nr a.flow", False),
        ("dsml-lift mitmdump -w FILE", True),
        ("dsml-lift mitmweb -n -r a.flow", False),
    ],
)
def test_an_open_command_is_noticed(text, is_open):
    assert bool(open_commands(text)) == is_open


def test_every_command_that_we_print_or_document_binds_loopback():
    files = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("addon/**/*.py"), *ROOT.glob("flows/*.py")]
    assert len(files) > 10
    assert [(file.name, command) for file in files for command in open_commands(file.read_text("utf-8"))] == []
