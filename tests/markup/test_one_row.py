"""A new spelling of the marker is one row, and every pattern follows from it."""

import shutil
import subprocess
import sys
from pathlib import Path

import dsml_lift

ROOT = Path(__file__).parents[2]
_TRIAL = """
import json, sys
sys.path[:0] = sys.argv[1:]
from tests.support.cases import LS, block, spelled, turn
from tests.support.inprocess import run

leak = spelled(block("bash", command="ls"), "¦TOOL¦")
swallowed = spelled('ls</§parameter>\\n<§parameter name="timeout" string="false">5', "¦TOOL¦")
native = [{"name": "bash", "arguments": json.dumps({"command": swallowed})}]
turns = {
    "streamed": turn("Listing.\\n" + leak),
    "echoed": turn(leak, user=json.dumps(leak)),
    "cut": turn(leak[:90]),
    "native": turn(native_calls=native, finish_reason="tool_calls"),
}
print(json.dumps({name: run(each | {"model": "other"}, size=1)[1].outcome for name, each in turns.items()}))
"""


def outcomes(folder):
    command = [sys.executable, "-c", _TRIAL, str(folder), str(ROOT)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def test_one_row_serves_the_stream_the_reader_the_echo_check_and_native_calls(tmp_path):
    package = shutil.copytree(Path(dsml_lift.__file__).parent, tmp_path / "dsml_lift")
    assert outcomes(tmp_path) == '{"streamed": "clean", "echoed": "clean", "cut": "clean", "native": "clean"}'
    table = package / "markup/spelling.py"
    table.write_text(table.read_text("utf-8").replace("\nTRACES = [\n", '\nTRACES = [\n    "¦TOOL¦",\n'), "utf-8")
    assert outcomes(tmp_path) == '{"streamed": "lifted", "echoed": "echoed", "cut": "unrecovered", "native": "mended"}'
