import json

import pytest

from flows.build import make_flow
from tests.support.cases import LEAK, turn
from tests.support.proxy import FLOWS, dsml_lift, offline, save_flows


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    cases = [LEAK, turn("Hello."), turn("Hi.", model="other\x1b[2J"), LEAK | {"tool_choice": "none"}]
    save_flows(folder / "raw.flow", [make_flow(case, "chat", name=str(n)) for n, case in enumerate(cases)])
    offline("-r", folder / "raw.flow", "-w", folder / "lifted.flow")
    offline("-r", folder / "raw.flow", "--set", f"hardump={folder / 'raw.har'}", dsml_filter="~d elsewhere")
    return folder


@pytest.mark.parametrize("name", ["raw.flow", "lifted.flow", "raw.har"])
def test_json(files, name):
    before = (files / name).read_bytes()
    result = dsml_lift("report", files / name, "--json")
    found = json.loads(result.stdout)
    assert (result.returncode, result.stderr, (files / name).read_bytes()) == (0, "", before)
    assert found["turns"][0] == {
        "file": str(files / name),
        "place": "flow 1",
        "flow": 1,
        "host": "provider.invalid",
        "model": "deepseek-flash",
        "protocol": "chat",
        "outcome": "lifted",
        "leaked": True,
        "recorded": name == "lifted.flow",
        "calls": ["bash"],
        "reasons": [],
        "recoveries": [],
        "causes": ["server-parser"],
        "dialect": "dsml",
        "delivery": "offline",
        "retried": False,
        "gave_up": False,
        "stripped": False,
        "attempts": [],
        "extra": {"requests": 0, "input_tokens": 0, "output_tokens": 0, "uncounted": 0},
    }
    assert found["leak_rates"][0] == {
        "model": "deepseek-flash",
        "host": "provider.invalid",
        "turns": 3,
        "leaked": 2,
        "rate": 2 / 3,
        "lifted": 1,
    }
    assert found["outcomes"] == {"clean": 2, "lifted": 1, "unrecovered": 1}
    assert found["causes"] == {"server-parser": 1, "tool-choice-none": 1}


def test_tables(files):
    shown = dsml_lift("report", files / "raw.flow", FLOWS / "garbled-wrapper.flow").stdout
    assert all(words in shown for words in ("75.0%", "garbled-wrapper ", "Allow calls", r"other\x1b[2J"))


def test_options_apply_to_turns_with_no_record():
    result = dsml_lift("report", FLOWS / "unoffered-tool.flow", "--json", "--set", "dsml_unoffered=text")
    assert json.loads(result.stdout)["outcomes"] == {"unrecovered": 1}


@pytest.mark.parametrize(
    ("source", "damage", "message", "turns"),
    [
        ("raw.flow", None, "No such file", 0),
        ("raw.flow", lambda data: b"", "it is empty", 0),
        ("raw.flow", lambda data: data[:-100], "cut off after 3 whole flows", 3),
        ("raw.flow", lambda data: data + b"12", "cut off after 4 whole flows", 4),
        ("raw.flow", lambda data: data + b"junk", "flow 5 is damaged", 4),
        ("raw.har", lambda data: data[:-900], "it is cut off", 3),
        ("raw.har", lambda data: data.replace(b'"startedDateTime"', b'"x"', 1), "entry 1 is not a valid HAR entry", 3),
        ("raw.har", lambda data: b"\x89PNG\r\n", "neither a mitmproxy flow file nor a HAR file", 0),
        ("raw.har", lambda data: b'{"name": "x"}', "neither a mitmproxy flow file nor a HAR file", 0),
        ("raw.har", lambda data: b"12:30 lunch\n", "neither a mitmproxy flow file nor a HAR file", 0),
        ("lifted.flow", lambda data: data.replace(b"dsml_version;1:3#", b"dsml_version;1:9#", 1), "newer dsml-lift", 3),
    ],
)
def test_a_bad_file_is_named_and_the_rest_is_reported(files, tmp_path, source, damage, message, turns):
    if damage:
        (tmp_path / "bad").write_bytes(damage((files / source).read_bytes()))
    result = dsml_lift("report", tmp_path / "bad", FLOWS / "quoted.flow", "--json")
    assert (result.returncode, len(json.loads(result.stdout)["turns"])) == (1, turns + 1)
    assert message in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_har_files_as_windows_saves_them(files, tmp_path, encoding):
    (tmp_path / "w.har").write_text("\n" + (files / "raw.har").read_text(), encoding, newline="\r\n")
    assert len(json.loads(dsml_lift("report", tmp_path / "w.har", "--json").stdout)["turns"]) == 4


def test_progress_on_a_large_file(tmp_path):
    save_flows(tmp_path / "big", [make_flow(LEAK | {"user": "x" * 2**20}, "chat", name=str(n)) for n in range(12)])
    result = dsml_lift("report", tmp_path / "big", "--json")
    assert "reading big: 50%" in result.stderr
    assert json.loads(result.stdout)["outcomes"] == {"lifted": 12}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda entry: entry["request"].pop("postData"), "entry 2: its request was saved with no body"),
        (lambda entry: entry["request"]["postData"].pop("text"), "entry 2: its request was saved with no body"),
        (lambda entry: entry["response"]["content"].pop("text"), "entry 2: its reply was saved with no body"),
        (lambda entry: entry["response"]["content"].update(text="<html>"), "2: its reply is not chat JSON"),
        (lambda entry: entry.pop("response"), "entry 2 is not a valid HAR entry: it lacks the field 'status'"),
    ],
)
def test_a_bad_har_entry_is_named_with_its_cause(files, tmp_path, damage, message):
    har = json.loads((files / "raw.har").read_text("utf-8"))
    entries = har["log"]["entries"]
    damage(entries[1])
    entries[0]["request"] = {"method": "GET", "url": "https://provider.invalid/v1/models"}
    (tmp_path / "bad.har").write_text(json.dumps({"log": {"entries": entries[:2]}}))
    result = dsml_lift("report", tmp_path / "bad.har")
    assert (result.returncode, result.stdout) == (1, "No model turn could be read.\n")
    assert message in result.stderr
    assert "KeyError" not in result.stderr
