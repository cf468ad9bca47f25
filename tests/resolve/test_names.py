import pytest

from tests.support.cases import BASH, READ, block, tool, turn
from tests.support.inprocess import run

EXEC = tool("exec_command", cmd="string!")


def resolved(name, tools, arguments=None, **options):
    seen, report = run(turn(block(name, **arguments or {"cmd": "ls"}), tools=tools), **options)
    return [call["name"] for call in seen.calls], [each for each in report.recoveries if each.startswith("name-")]


def test_rung_1_keeps_an_offered_name():
    assert resolved("exec_command", [BASH, EXEC]) == (["exec_command"], [])


@pytest.mark.parametrize("name", ["Shop__Find", "shop::find", "shop.find", "functions.shop__find"])
def test_rung_2_ignores_case_and_how_a_namespace_is_joined(name):
    assert resolved(name, [tool("shop__find"), tool("crm__find")]) == (["shop__find"], ["name-spelling"])


def test_rung_3_maps_a_shell_name_to_the_one_shell():
    assert resolved("RUN_TERMINAL_CMD", [BASH, READ]) == (["bash"], ["name-shell"])


def test_rung_3_takes_the_users_shell_names():
    tools = [tool("console", line="string!")]
    assert resolved("bash", tools) == (["bash"], [])
    assert resolved("bash", tools, shell_names=["zsh, Console"]) == (["console"], ["name-shell"])


def test_rung_4_takes_a_unique_substring_unless_it_is_off():
    assert resolved("exec", [EXEC, READ]) == (["exec_command"], ["name-substring"])
    assert resolved("exec", [EXEC, READ], substring="false") == (["exec"], [])


@pytest.mark.parametrize("offered", ["undeploy", "cancelDeploy", "deploy_dry_run", "force-deploy", "StopDeploy"])
def test_rung_4_refuses_another_action(offered):
    assert resolved("deploy", [tool(offered, cmd="string!")]) == (["deploy"], [])


def test_rung_4_does_not_put_a_command_into_a_tool_that_is_no_shell():
    assert resolved("bash", [tool("BashOutput", bash_id="string!")]) == (["bash"], [])


@pytest.mark.parametrize("arguments", [{"cmd": "ls", "workdir": "/"}, {"timeout": 5}, {"cmd": "ls", "timeout": "soon"}])
def test_rung_3_needs_arguments_that_fit(arguments):
    assert resolved("shell", [BASH], arguments) == (["shell"], [])


def test_rung_5_sends_the_recovered_name():
    assert resolved("mail", [BASH]) == (["mail"], [])


@pytest.mark.parametrize(
    ("name", "offered"),
    [("FIND", ["find", "Find"]), ("shell", ["bash", "run_shell_command"]), ("find", ["find_a", "find_b"])],
)
def test_two_candidates_mean_no_substitution(name, offered):
    assert resolved(name, [tool(each, cmd="string!") for each in offered]) == ([name], [])


@pytest.mark.parametrize("tools", [[], None])
def test_no_tools_mean_no_information(tools):
    assert resolved("Exec", tools) == (["Exec"], [])


@pytest.mark.parametrize("tools", [[], [READ]])
def test_an_unoffered_call_can_stay_text(tools):
    case = turn(block("mail", to="x"), tools=tools)
    seen, report = run(case, unoffered="text")
    assert (seen.calls, seen.text, report.outcome) == ([], case["content"], "unrecovered")
