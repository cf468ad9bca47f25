"""What the sessions of tests/agents/sessions.py must read as, whether fresh or cut down to a sample."""

import json
from pathlib import Path

from tests.support.cases import MODEL
from tests.support.proxy import dsml_lift

SAMPLES = Path(__file__).parents[1] / "cli" / "sessions"


def assert_reads_as_scripted(path):
    result = dsml_lift("report", path, "--json")
    assert (result.returncode, result.stderr) == (0, "")
    found = json.loads(result.stdout)
    outcomes = [turn["outcome"] for turn in found["turns"]]
    assert outcomes == ["clean", "clean", "lifted", "unrecovered", "echoed", "unrecovered"]
    assert [(each["model"], each["leaked"], each["lifted"]) for each in found["leak_rates"]] == [(MODEL, 3, 1)]
    broken = json.loads(dsml_lift("explain", found["turns"][0]["file"], "--json").stdout)["broken_turns"]
    assert [each["place"] for each in broken] == [each["place"] for each in found["turns"][2:]]
    assert list(broken[0]["calls"][0]["arguments"].values()) == ["ls -l"]
    assert broken[0]["text"].strip() == "Listing."
