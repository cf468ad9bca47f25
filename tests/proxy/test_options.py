"""An option works, or the start is refused by its name, wherever it was written."""

import pytest

from tests.support.proxy import BIN, FLOWS, SCRIPT, run_to_end


@pytest.fixture
def start(tmp_path):
    def run(config, *arguments):
        (tmp_path / "config.yaml").write_text(config)
        command = [BIN / "mitmdump", "--set", f"confdir={tmp_path}", "-nr", FLOWS / "unoffered-tool.flow"]
        result = run_to_end([*command, "-s", SCRIPT, *arguments])
        return result.returncode, result.stdout + result.stderr

    return run


def test_yamls_own_types_and_a_size_with_commas_work(start):
    config = "dsml_max_held: 8,000,000\ndsml_unoffered: text\ndsml_substring: no\ndsml_dialects: off\ndsml_history:\n"
    status, said = start(config + "dsml_keepalive: 0.5\ndsml_shell_names: sh\n")
    assert (status, "dsml: markup yielded no call: unoffered" in said) == (0, True)


@pytest.mark.parametrize(
    ("config", "arguments", "message"),
    [
        ("dsml-unoffered: text", [], "dsml-unoffered is not an option of dsml-lift. Did you mean dsml_unoffered?"),
        ("", ["--set", "DSML_HISTORY=clean"], "Did you mean dsml_history?"),
        ("", ["--set", "dsml_substring=maybe"], "dsml_substring='maybe'"),
        ("dsml_max_held: 8,00", [], "dsml_max_held='8,00'"),
        ("dsml_history: [keep, clean]", [], "dsml_history takes one value"),
        ("", ["--set", "dsml_filter=~nothing"], "dsml_filter: "),
    ],
)
def test_a_bad_option_stops_the_start_with_no_traceback(start, config, arguments, message):
    status, said = start(config, *arguments)
    assert status == 1
    assert message in said
    assert "Traceback" not in said
